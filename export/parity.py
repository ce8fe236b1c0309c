"""Parity: whether each installed backend gives the answers that it should, at several batch sizes."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..core.card import Card
from ..core.console import log
from ..core.errors import MafError, UsageError
from ..core.files import PathLike
from ..core.stored import StoredModel, open_model
from ..core.tasks import Outputs
from ..runtime import probes
from ..runtime.backends import candidates, open_backend
from ..runtime.backends.contract import INPUT, Unavailable
from ..runtime.options import RuntimeOptions
from ..runtime.shipped import find_model
from .options import CheckOptions
from .samples import SampleImages

IMAGES = 16
_BATCHES = (1, 2, 5)
_UNFAMILIARITY_TOLERANCES = {"fp32": 1e-3, "fp16": 0.05, "int8": 0.25}


class Reference(NamedTuple):
    """Images as the model takes them, and what it should give. A card keeps the probabilities alone."""

    pixels: np.ndarray
    outputs: Outputs


def with_probes(card: Card, real: np.ndarray | None) -> np.ndarray:
    """The drawn images, and then any real ones."""
    return np.concatenate([probes.probes(card.inputs), *([] if real is None else [real])])


def check(
    model: PathLike, run: PathLike | None = None, data: PathLike | None = None, **options: object
) -> dict[str, float]:
    """Repeat an export's parity on this machine, and return the largest difference on each backend.

    With `run`, the reference is PyTorch on real images. Without it, torch is not needed: the answers stored in the
    card are the reference, and on `data` the backends must agree with each other.
    """
    return check_model(find_model(model), Path(run) if run else None, CheckOptions().updated(options | {"data": data}))


def check_model(model: StoredModel, run_folder: Path | None, options: CheckOptions) -> dict[str, float]:
    run = open_model(run_folder) if run_folder else None
    if model.kind == "run" or (run and run.kind != "run"):
        raise UsageError("--check takes an exported model, and optionally its run: maf-export --check model.onnx run")
    if run and (run.card.classes, run.card.inputs.shape) != (model.card.classes, model.card.inputs.shape):
        raise MafError(f"{model.path} has other classes or inputs than {run_folder}. Give the run that it came from.")
    options.refuse_unread_imagery()
    real = SampleImages(run or model, options).for_parity(IMAGES)
    if run and model.card.precision == "fp32":
        differences, _ = against_run(model, run, real, options.cores, with_tensorrt=True)
        return differences
    return against_card(model, real, options.cores, run, with_tensorrt=True)


def against_card(
    model: StoredModel,
    real: np.ndarray | None,
    threads: int,
    run: StoredModel | None = None,
    with_tensorrt: bool = False,
) -> dict[str, float]:
    """Hold a model to the answers in its card. On `real` images, the reference is its run, or else itself."""
    pixels, expected = probes.probes(model.card.inputs), np.array(model.card.checks.get("probes", ()))
    if expected.shape != probes.thinned(np.empty((len(pixels), *model.card.output_shape))).shape:
        raise MafError(f"The card of {model.path} holds no answers to check. Export it again.")
    if real is not None:
        source = run or model
        way = RuntimeOptions(device="auto" if source.kind == "engine" else "cpu", threads=threads, batch_size=1)
        answers = probes.thinned(open_backend(source, way).run(real).probabilities)
        pixels, expected = np.concatenate([pixels, real]), np.concatenate([expected, answers])
    return compare(model, Reference(pixels, Outputs(expected)), threads, with_tensorrt)


def against_run(
    model: StoredModel, run: StoredModel, real: np.ndarray | None, threads: int, with_tensorrt: bool = False
) -> tuple[dict[str, float], np.ndarray]:
    """Hold an FP32 model and the torch backend to the plain formula. Also returns its answers to the probes."""
    from ..models import weights
    from ..models.host import torch_threads
    from .tracing import by_plain_formula

    if real is None:
        raise MafError(f"{run.path.parent} has lost its sample images, which parity needs. Give some with --data.")
    pixels = with_probes(run.card, real)
    with torch_threads(threads):
        network = weights.load(run)
        reference = Reference(pixels, by_plain_formula(network, pixels))

    def locate(worst: int) -> str:
        outputs: dict[str, np.ndarray] = {}
        by_plain_formula(network, pixels[worst : worst + 1], outputs)
        return _first_divergence(model.path, pixels[worst : worst + 1], outputs) if model.kind == "onnx" else ""

    differences = compare(model, reference, threads, with_tensorrt, locate)
    return differences | compare(run, reference, threads), reference.outputs.probabilities[: probes.COUNT]


def compare(
    model: StoredModel,
    reference: Reference,
    threads: int,
    with_tensorrt: bool = False,
    locate: Callable[[int], str] = lambda _: "",
) -> dict[str, float]:
    """The difference from the reference on each backend. Raises at the first that is too large."""
    pixels, (expected, unfamiliarity) = reference
    differences: dict[str, float] = {}
    for way in _ways_to_run(model, threads, with_tensorrt):
        try:
            # An engine is slow to build, and a run has no graph whose batch could have been fixed: they load once.
            once = (
                open_backend(model, replace(way, batch_size=max(_BATCHES)))
                if way.backend in ("tensorrt", "torch")
                else None
            )
            backends = [once or open_backend(model, replace(way, batch_size=batch), 1) for batch in _BATCHES]
        except Unavailable as error:
            if model.kind == "engine":
                raise
            log.info(f"Not checked on {way.backend} with {way.device}. {error}")
            continue
        for batch, backend in zip(_BATCHES, backends, strict=True):
            starts = range(0, len(pixels), batch)
            got, measured = Outputs.joined([backend.run(pixels[start : start + batch]) for start in starts])
            if len(got) != len(pixels):
                raise MafError(f"Parity failed with {backend.info}: the graph does not take a batch of {batch}.")
            apart, allowed = probes.difference(got, expected, model.card.precision)
            if not apart <= allowed:
                got = got if got.shape == expected.shape else probes.thinned(got)
                worst = int(np.argsort(np.abs(got - expected).reshape(len(got), -1).max(axis=1))[-1])
                raise MafError(
                    f"Parity failed with {backend.info}, at batch {batch}: probabilities differ by {apart:.2g}, "
                    f"and {allowed:g} is allowed. {locate(worst)}".strip()
                )
            if unfamiliarity is not None and not _measure_alike(measured, unfamiliarity, model.card.precision):
                raise MafError(f"Parity failed with {backend.info}, at batch {batch}: unfamiliarity differs.")
            differences[str(backend.info)] = max(apart, differences.get(str(backend.info), 0))
    if not differences:
        raise MafError(f"No installed backend can run {model.path}. Install openvino or onnxruntime.")
    return differences


def _measure_alike(got: np.ndarray | None, expected: np.ndarray, precision: str) -> bool:
    """By their mean difference, as a share of the limit or of the larger value. The gate counts the labels."""
    if got is None or got.shape != expected.shape:
        return False
    return float(np.mean(np.abs(got - expected) / np.maximum(expected, 1))) <= _UNFAMILIARITY_TOLERANCES[precision]


def _ways_to_run(model: StoredModel, threads: int, with_tensorrt: bool) -> Iterator[RuntimeOptions]:
    precision = "fp32" if model.kind == "run" else None
    for backend, device in candidates(model, RuntimeOptions()):
        if backend != "tensorrt" or with_tensorrt or model.kind == "engine":
            yield RuntimeOptions(backend, device, threads, precision=precision)


def _first_divergence(path: Path, pixels: np.ndarray, expected: dict[str, np.ndarray]) -> str:
    import onnx

    from ..runtime.backends.with_onnxruntime import session
    from ..runtime.graphs import exposing
    from ..runtime.lowering import sites_of

    model = onnx.load(path, load_external_data=False)
    with suppress(Exception):  # A graph that was edited may have lost the tensors; the failure stands without a place.
        sites = sites_of(model)
        outputs = session(exposing(model, [site.output for site in sites]), 1).run(None, {INPUT: pixels})
        for number, (site, got) in enumerate(zip(sites, outputs, strict=True), 1):
            apart = np.abs(got - expected[site.name]).max()
            if not apart <= 1e-4 * max(1, np.abs(expected[site.name]).max()):
                return f"The first MAF site that diverges is {site.name} ({number} of {len(sites)}), by {apart:.2g}."
        return "Every MAF site agrees, so the fault lies after the last one, or in that runtime."
    return ""
