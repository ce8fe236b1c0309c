"""One export, from a source to a checked file. A model that fails a check is never written."""

import hashlib
import os
import tempfile
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import onnx

from ..core.addresses import without_query
from ..core.card import Card
from ..core.console import log
from ..core.errors import MafError, UsageError, first_line
from ..core.files import PathLike, check_outputs, claim, publish, scratch_for, write
from ..core.stored import ENGINE_SUFFIXES, NoCardError, StoredModel, engine_card_path, name_of
from ..core.tasks import Outputs, task_of
from ..runtime import engines, probes
from ..runtime.backends import gpu_count, open_backend
from ..runtime.backends.contract import gpu_batch
from ..runtime.graphs import with_card
from ..runtime.options import RuntimeOptions
from ..runtime.shipped import find_model
from . import gate, parity, repository, samples
from .foreign import Foreign, bring
from .options import ExportOptions
from .precision import as_fp16, as_int8


def export(source: PathLike, out: PathLike, **options: object) -> Card:
    """Write `out`, and return its card, whose `checks` say what was verified. `options` are those of `maf-export`."""
    return export_model(source, Path(out), ExportOptions().updated(options))


def export_model(source: PathLike, out: Path, options: ExportOptions) -> Card:
    if options.to == "triton":
        return _for_triton(source, out, options)
    to_engine = _is_for_an_engine(out, options)
    outputs = [out, engine_card_path(out)] if to_engine else [out]
    model, foreign = _open_source(source, outputs, options)
    precision, threads = options.precision or model.card.precision, options.checks.cores
    _check_source(model, precision, to_engine)
    trt = engines.flavour() if to_engine else None
    images = samples.SampleImages(model, options.checks)
    calibration = gate_sample = None
    if precision == model.card.precision:
        options.checks.refuse_unread_imagery(but="pixel_size" if foreign else None)
    else:
        calibration, gate_sample = images.calibration_and_gate(calibrate=precision == "int8")
    real = images.for_parity(parity.IMAGES)

    with claim(out), scratch_for(out) as scratch:
        path = scratch.with_name("graph.onnx")
        fp32, card = (
            _held_to_original(foreign, real, path, threads) if foreign else _first_graph(model, real, path, threads)
        )
        graph = fp32
        if gate_sample:
            if calibration:
                graph, card = as_int8(fp32, card, "tensorrt" if trt else "cpu", calibration, gate_sample, threads)
            else:
                graph, card = as_fp16(fp32, card, gate_sample, threads)
            card = _checked(graph, card, fp32.ByteSize(), real, path, threads)
        path.write_bytes(with_card(graph, card))
        if trt:
            card = _build_engine(trt, path, scratch, card, gpu_batch(card, options.max_batch))
            if gpu_count():
                card = _check_engine(scratch, card, graph, real, threads)
                card = _gate_engine(scratch, card, fp32, gate_sample, threads) if gate_sample else card
            write(engine_card_path(scratch), card.to_json(indent=2))
            publish(engine_card_path(scratch), engine_card_path(out), options.overwrite)
        publish(scratch if trt else path, out, options.overwrite)
    return card


def _open_source(source: PathLike, outputs: list[Path], options: ExportOptions) -> tuple[StoredModel, Foreign | None]:
    """One of our own models, or else one from elsewhere. No output may be in the way, or be one of its files."""
    try:
        model = find_model(source)
    except NoCardError:
        read = filter(None, (source, options.foreign.classes))
        check_outputs(outputs, options.overwrite, read)
        pixel_size = options.checks.imagery.overrides.pixel_size
        foreign = bring(Path(source), options.foreign, pixel_size, options.checks.cores)
        return StoredModel("onnx", Path(source), foreign.card), foreign
    options.refuse(options.foreign.changed(), f"is for a model from elsewhere, and {model.path} has its own card.")
    check_outputs(outputs, options.overwrite, model.files)
    return model, None


def _for_triton(source: PathLike, out: Path, options: ExportOptions) -> Card:
    """An engine goes in as it is, and anything else as its ONNX export."""
    name, is_engine = name_of(source), PurePath(without_query(os.fspath(source))).suffix in ENGINE_SUFFIXES
    files = repository.files_of(out, name, is_engine)
    check_outputs(files, options.overwrite, [source])
    with tempfile.TemporaryDirectory() as folder:
        if is_engine:
            model = find_model(source)
            _check_engine_as_it_is(model, options)
        else:
            path = Path(folder, "model.onnx")
            model = StoredModel("onnx", path, export_model(source, path, replace(options, to="onnx", max_batch=None)))
        repository.write_repository(model, files, options.max_batch)
    return model.card


def _check_engine_as_it_is(engine: StoredModel, options: ExportOptions) -> None:
    built = engine.card.engine or {}
    idle = [*options.checks.changed(), *options.foreign.changed()]
    idle += ["precision"] if options.precision != engine.card.precision else []
    options.refuse(idle, "cannot apply to an engine, which goes into the repository as it is.")
    if (options.max_batch or 0) > built["max_batch"]:
        raise UsageError(f"{engine.path} takes batches of up to {built['max_batch']}. Lower --max-batch.")
    engines.require_whole(engine)


def _is_for_an_engine(out: Path, options: ExportOptions) -> bool:
    named_as_engine = out.suffix in ENGINE_SUFFIXES
    to = options.to or ("tensorrt" if named_as_engine else "onnx")
    if (to == "tensorrt") != named_as_engine or out.suffix == ".safetensors":
        raise UsageError(f"End --out in {' or '.join(ENGINE_SUFFIXES) if to == 'tensorrt' else '.onnx'} for --to {to}.")
    if to == "onnx":
        options.refuse(["max_batch"], "is for an engine. An ONNX file takes any batch.")
    return named_as_engine


def _check_source(model: StoredModel, precision: str, to_engine: bool) -> None:
    has_lost_precision = model.card.precision not in ("fp32", precision)
    is_for_other_hardware = model.card.target == "cpu" and to_engine
    if model.kind == "engine" or has_lost_precision or is_for_other_hardware:
        raise MafError(f"{model.path} cannot be turned into that. Export from the run, or from its FP32 ONNX file.")


def _first_graph(model: StoredModel, real: np.ndarray | None, path: Path, threads: int) -> tuple[onnx.ModelProto, Card]:
    """The source as an ONNX graph that has passed parity."""
    if model.kind == "onnx":
        parity.against_card(model, real, threads)
        return onnx.load(model.path, load_external_data=False), model.card
    from ..models import weights
    from ..models.host import torch_threads
    from .tracing import to_onnx

    log.info("Lowering to ONNX.")
    with torch_threads(threads):
        graph = to_onnx(weights.load(model), model.card)
    differences, answers = parity.against_run(_stored(graph, model.card, path), model, real, threads)
    return graph, replace(model.card, checks={"parity": differences, "probes": _for_the_card(answers)})


def _held_to_original(
    foreign: Foreign, real: np.ndarray | None, path: Path, threads: int
) -> tuple[onnx.ModelProto, Card]:
    pixels = parity.with_probes(foreign.card, real)
    expected = foreign.original(pixels)
    if not np.isfinite(expected).all():
        raise MafError("The model gives scores that are not finite. Check its weights, and --mean and --std.")
    try:
        stored = _stored(foreign.graph, foreign.card, path)
        differences = parity.compare(stored, parity.Reference(pixels, Outputs(expected)), threads)
    except MafError as error:
        raise MafError(f"{error} Export the original in FP32, with a free batch, and give that file.") from error
    checks = {"parity": differences, "probes": _for_the_card(expected[: probes.COUNT])}
    return foreign.graph, replace(foreign.card, checks=checks)


def _for_the_card(answers: np.ndarray) -> list[Any]:
    return probes.thinned(answers).astype(float).round(7).tolist()


def _stored(graph: onnx.ModelProto, card: Card, path: Path) -> StoredModel:
    path.write_bytes(with_card(graph, card))
    try:
        onnx.checker.check_model(os.fspath(path))
    except onnx.checker.ValidationError as error:
        raise MafError(f"The exported graph is not valid ONNX: {first_line(error)}. Serve the run folder.") from error
    return StoredModel("onnx", path, card)


def _as_defined(graph: onnx.ModelProto, card: Card, real: np.ndarray | None, threads: int) -> parity.Reference:
    """The probes and the real images, with the answers that the graph's operators define."""
    pixels = parity.with_probes(card, real)
    return parity.Reference(pixels, gate.run(gate.simulated(graph, card, threads), pixels).outputs)


def _checked(
    graph: onnx.ModelProto, card: Card, fp32_bytes: int, real: np.ndarray | None, path: Path, threads: int
) -> Card:
    """The card of a graph that passed the gate, once every backend that may serve it agrees on it."""
    stored, reference = _stored(graph, card, path), _as_defined(graph, card, real, threads)
    differences = {} if card.target == "tensorrt" else parity.compare(stored, reference, threads)
    answers = _for_the_card(reference.outputs.probabilities[: probes.COUNT])
    return replace(card, checks=card.checks | {"parity": differences, "probes": answers, "fp32_bytes": fp32_bytes})


def _build_engine(trt: Any, graph_file: Path, path: Path, card: Card, batch: int) -> Card:
    log.info(f"Building the engine with {trt.__name__} {trt.__version__}.")
    if card.precision == "int8" and trt.__name__ == "tensorrt_rtx":
        log.warning("TensorRT-RTX writes FP32 after each INT8 convolution, so FP16 may be faster. Time both.")
    path.write_bytes(plan := engines.build_engine(trt, graph_file, card, batch))
    built = {
        "flavour": trt.__name__,
        "version": trt.__version__,
        "max_batch": batch,
        "sha256": hashlib.sha256(plan).hexdigest(),
        "checked": bool(gpu_count()),
    }
    return replace(card, engine=built)


def _check_engine(path: Path, card: Card, graph: onnx.ModelProto, real: np.ndarray | None, threads: int) -> Card:
    differences = parity.compare(StoredModel("engine", path, card), _as_defined(graph, card, real, threads), threads)
    return replace(card, checks=card.checks | {"parity": card.checks["parity"] | differences})


def _gate_engine(path: Path, card: Card, fp32: onnx.ModelProto, sample: samples.Sample, threads: int) -> Card:
    engine = open_backend(StoredModel("engine", path, card), RuntimeOptions(threads=threads))
    exact = gate.on_cpu(fp32, replace(card, precision="fp32"), threads)
    (got, rate), (expected, _) = (gate.run(backend, sample.pixels) for backend in (engine, exact))
    verdict = gate.judge(task_of(card), got, expected, sample.targets)
    if not verdict.passed:
        raise MafError(f"The engine failed the gate: {verdict} Export in a higher precision.")
    timed = {"runtime": f"{engine.info.runtime} on {engine.info.device}", "images_a_second": round(rate, 1)}
    return replace(card, checks=card.checks | {"gate": card.checks["gate"] | verdict.record() | timed})
