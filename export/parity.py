"""Parity: whether each installed backend gives the answers that it should, at several batch sizes."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..core.console import log
from ..core.errors import MafError, UsageError
from ..core.files import PathLike
from ..core.reading import Reading
from ..core.stored import StoredModel, open_model
from ..imagery.pixels import Reader
from ..serve import probes
from ..serve.backends import candidates, open_backend
from ..serve.backends.contract import INPUT, Serving, Unavailable
from ..serve.classifier import find_model
from . import samples

IMAGES = 16
_BATCHES = (1, 2, 5)


def check(
    model: PathLike, run: PathLike | None = None, data: PathLike | None = None, **reading: Any
) -> dict[str, float]:
    """Repeat an export's parity on this machine, and return the largest difference on each backend.

    With `run`, the reference is PyTorch on real images. Without it, torch is not needed: the answers stored in the
    card are the reference, and on `data` the backends must agree with each other.
    """
    stored, source = find_model(model), open_model(Path(run)) if run else None
    if stored.kind == "run" or (source and source.kind != "run"):
        raise UsageError("--check takes an exported model, and optionally its run: maf-export --check model.onnx run")
    if source and (source.card.classes, source.card.inputs.shape) != (stored.card.classes, stored.card.inputs.shape):
        raise MafError(f"{stored.path} has other classes or inputs than {run}. Give the run that it came from.")
    reader = Reader(stored.card.inputs, Reading(**reading))
    real = samples.parity_pixels(source or stored, Path(data) if data else None, reader, IMAGES)
    if source and stored.card.precision == "fp32":
        return against_run(stored, source, real, with_tensorrt=True)[0]
    pixels, expected = stored_answers(stored)
    if real is not None:
        first = open_backend(source or stored, replace(next(_servings(source or stored, True)), batch_size=1))
        pixels, expected = np.concatenate([pixels, real]), np.concatenate([expected, first.run(real)])
    return compare(stored, pixels, expected, with_tensorrt=True)


def stored_answers(model: StoredModel) -> tuple[np.ndarray, np.ndarray]:
    pixels, expected = probes.probes(model.card.inputs), np.array(model.card.checks.get("probes", ()))
    if expected.shape != (len(pixels), len(model.card.classes)):
        raise MafError(f"The card of {model.path} holds no answers to check. Export it again.")
    return pixels, expected


def against_run(
    model: StoredModel, run: StoredModel, real: np.ndarray | None, with_tensorrt: bool = False
) -> tuple[dict[str, float], np.ndarray]:
    """Hold an FP32 model and the torch backend to the plain formula. Also returns its answers to the probes."""
    from ..models import weights
    from .tracing import reference

    if real is None:
        raise MafError(f"{run.path.parent} has lost its sample images, which parity needs. Give some with --data.")
    network = weights.load(run)
    pixels = np.concatenate([probes.probes(run.card.inputs), real])
    expected = reference(network, pixels)

    def locate(worst: int) -> str:
        outputs: dict[str, np.ndarray] = {}
        reference(network, pixels[worst : worst + 1], outputs)
        return _first_divergence(model.path, pixels[worst : worst + 1], outputs) if model.kind == "onnx" else ""

    differences = compare(model, pixels, expected, with_tensorrt, locate)
    return differences | compare(run, pixels, expected), expected[: probes.COUNT]


def compare(
    model: StoredModel,
    pixels: np.ndarray,
    expected: np.ndarray,
    with_tensorrt: bool = False,
    locate: Callable[[int], str] = lambda _: "",
) -> dict[str, float]:
    """The difference from `expected` on each backend. Raises at the first that is too large."""
    differences: dict[str, float] = {}
    for serving in _servings(model, with_tensorrt):
        try:
            # An engine is slow to build, and a run has no graph whose batch could have been fixed: they load once.
            once = open_backend(model, serving) if serving.backend in ("tensorrt", "torch") else None
            backends = [once or open_backend(model, replace(serving, batch_size=batch), 1) for batch in _BATCHES]
        except Unavailable as error:
            if model.kind == "engine":
                raise
            log.info(f"Not checked on {serving.backend} with {serving.device}. {error}")
            continue
        for batch, backend in zip(_BATCHES, backends, strict=True):
            got = np.concatenate([backend.run(pixels[start : start + batch]) for start in range(0, len(pixels), batch)])
            apart, allowed = probes.difference(got, expected, model.card.precision)
            if not apart <= allowed:
                raise MafError(
                    f"Parity failed with {backend.statement}, at batch {batch}: probabilities differ by {apart:.2g}, "
                    f"and {allowed:g} is allowed. {locate(int(np.abs(got - expected).max(axis=1).argmax()))}".strip()
                )
            differences[str(backend.statement)] = max(apart, differences.get(str(backend.statement), 0))
    if not differences:
        raise MafError(f"No installed backend can run {model.path}. Install openvino or onnxruntime.")
    return differences


def _servings(model: StoredModel, with_tensorrt: bool) -> Iterator[Serving]:
    precision = "fp32" if model.kind == "run" else None
    for backend, device in candidates(model, Serving()):
        if backend != "tensorrt" or with_tensorrt or model.kind == "engine":
            yield Serving(backend, device, precision=precision)


def _first_divergence(path: Path, pixels: np.ndarray, expected: dict[str, np.ndarray]) -> str:
    import onnx

    from ..serve.backends.with_onnxruntime import session
    from .graphs import exposing
    from .lowering import sites_of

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
