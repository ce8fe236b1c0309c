"""One export, from a run or an FP32 ONNX file to a checked file. A model that fails a check is never written."""

import hashlib
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ..core.card import Card
from ..core.console import log
from ..core.errors import MafError, UsageError, first_line
from ..core.files import PathLike, aside, claim, refuse_existing, write
from ..core.journal import publish
from ..core.reading import Reading
from ..core.stored import ENGINE_SUFFIXES, StoredModel, engine_card_path
from ..imagery.pixels import Reader
from ..serve import engines, probes
from ..serve.backends import gpu_count, open_backend
from ..serve.backends.contract import Serving
from ..serve.classifier import find_model
from . import gate, parity, samples
from .graphs import with_card
from .precision import as_fp16, as_int8


def export(
    source: PathLike,
    out: PathLike,
    *,
    to: str | None = None,
    precision: str | None = None,
    data: PathLike | None = None,
    max_batch: int | None = None,
    overwrite: bool = False,
    **reading: Any,
) -> Card:
    """Write `out`, and return its card, whose `checks` say what was verified.

    `to` is onnx or tensorrt, and follows the name of `out` by default. `precision` is fp32, fp16 or int8, and that
    of the source by default. `reading` describes the files of `data`.
    """
    out, data = Path(out), Path(data) if data else None
    to = to or ("tensorrt" if out.suffix in ENGINE_SUFFIXES else "onnx")
    if to not in ("onnx", "tensorrt") or precision not in (None, "fp32", "fp16", "int8"):
        raise UsageError("--to is onnx or tensorrt, and --precision is fp32, fp16 or int8.")
    if (to == "tensorrt") != (out.suffix in ENGINE_SUFFIXES) or out.suffix == ".safetensors":
        raise UsageError(f"End --out in {' or '.join(ENGINE_SUFFIXES) if to == 'tensorrt' else '.onnx'} for --to {to}.")
    model = find_model(source)
    precision = precision or model.card.precision
    if (
        model.kind == "engine"
        or model.card.precision not in ("fp32", precision)
        or (model.card.target == "cpu" and to == "tensorrt")
    ):
        raise MafError(f"{model.path} cannot be turned into that. Export from the run, or from its FP32 ONNX file.")
    refuse_existing([out, *([engine_card_path(out)] if to == "tensorrt" else [])], overwrite, [model.path])
    trt = engines.flavour() if to == "tensorrt" else None
    batch = Serving(batch_size=max_batch).gpu_batch(model.card)
    reader = Reader(model.card.inputs, Reading(**reading))
    calibration = sample = None
    if precision != model.card.precision:
        examples = samples.examples_for(model, data)
        calibration, sample = samples.calibration_and_gate(examples, reader, model.card, precision == "int8")
    real = samples.parity_pixels(model, data, reader, parity.IMAGES)

    with claim(out), aside(out) as scratch:
        path = scratch.with_name("graph.onnx")
        fp32, card = _first_graph(model, real, path)
        graph = fp32
        if sample:
            target = "tensorrt" if trt else "cpu"
            graph, card = (
                as_int8(fp32, card, target, calibration, sample) if calibration else as_fp16(fp32, card, sample)
            )
            card = _checked(graph, card, fp32.ByteSize(), real, path)
        path.write_bytes(with_card(graph, card))
        if trt:
            card = _engine(trt, path, scratch, card, batch, graph, real)
            if sample and gpu_count():
                card = _gate_engine(scratch, card, fp32, sample)
            write(engine_card_path(scratch), card.to_json(indent=2))
            publish(engine_card_path(scratch), engine_card_path(out), overwrite)
        publish(scratch if trt else path, out, overwrite)
    return card


def _first_graph(model: StoredModel, real: np.ndarray | None, path: Path) -> tuple[onnx.ModelProto, Card]:
    """The source as an ONNX graph that has passed parity."""
    if model.kind == "onnx":
        parity.compare(model, *parity.stored_answers(model))
        return onnx.load(model.path, load_external_data=False), model.card
    from ..models import weights
    from .tracing import to_onnx

    log.info("Lowering to ONNX.")
    graph = to_onnx(weights.load(model), model.card)
    differences, answers = parity.against_run(_stored(graph, model.card, path), model, real)
    return graph, replace(model.card, checks={"parity": differences, "probes": answers.astype(float).round(7).tolist()})


def _stored(graph: onnx.ModelProto, card: Card, path: Path) -> StoredModel:
    path.write_bytes(with_card(graph, card))
    try:
        onnx.checker.check_model(os.fspath(path))
    except onnx.checker.ValidationError as error:
        raise MafError(f"The exported graph is not valid ONNX: {first_line(error)}. Serve the run folder.") from error
    return StoredModel("onnx", path, card)


def _as_defined(graph: onnx.ModelProto, card: Card, real: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The probes and the real images, with the answers that the graph's operators define."""
    pixels = np.concatenate([probes.probes(card.inputs), *([] if real is None else [real])])
    return pixels, gate.run(gate.simulated(graph, card), pixels)[0]


def _checked(graph: onnx.ModelProto, card: Card, fp32_bytes: int, real: np.ndarray | None, path: Path) -> Card:
    """The card of a graph that passed the gate, once every backend that may serve it agrees on it."""
    stored, (pixels, expected) = _stored(graph, card, path), _as_defined(graph, card, real)
    differences = {} if card.target == "tensorrt" else parity.compare(stored, pixels, expected)
    answers = expected[: probes.COUNT].astype(float).round(7).tolist()
    return replace(card, checks=card.checks | {"parity": differences, "probes": answers, "fp32_bytes": fp32_bytes})


def _engine(
    trt: Any, source: Path, path: Path, card: Card, batch: int, graph: onnx.ModelProto, real: np.ndarray | None
) -> Card:
    log.info(f"Building the engine with {trt.__name__} {trt.__version__}.")
    path.write_bytes(plan := engines.build_engine(trt, source, card, batch))
    built = {
        "flavour": trt.__name__,
        "version": trt.__version__,
        "max_batch": batch,
        "sha256": hashlib.sha256(plan).hexdigest(),
    }
    card = replace(card, engine=built | {"checked": bool(gpu_count())})
    if not gpu_count():
        return card
    differences = parity.compare(StoredModel("engine", path, card), *_as_defined(graph, card, real))
    return replace(card, checks=card.checks | {"parity": card.checks["parity"] | differences})


def _gate_engine(path: Path, card: Card, fp32: onnx.ModelProto, sample: samples.Sample) -> Card:
    engine = open_backend(StoredModel("engine", path, card), Serving())
    expected = gate.run(gate.on_cpu(fp32, replace(card, precision="fp32")), sample.pixels)[0]
    verdict = gate.judge(gate.run(engine, sample.pixels)[0], expected, sample)
    if not verdict.passed:
        raise MafError(f"The engine failed the gate: {verdict} Export in a higher precision.")
    return replace(card, checks=card.checks | {"gate": card.checks["gate"] | verdict.record()})
