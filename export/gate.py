"""The gate for FP16 and INT8: the same images through FP32 and through the new graph, compared one by one."""

import math
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ..core.card import Card
from ..core.chunks import in_threads
from ..core.machine import usable_cores
from ..core.stored import StoredModel
from ..serve.backends import open_backend
from ..serve.backends.contract import INPUT, Backend, Serving, Statement
from ..serve.backends.with_onnxruntime import session
from ..serve.metrics import Z_95, wilson
from .samples import Sample

MOST_POINTS_LOST = 0.3


@dataclass(frozen=True)
class Verdict:
    """`lost` is in points: of accuracy, or without labels, of agreement. `interval` is its 95% interval."""

    images: int
    agreement: float
    accuracy: float | None
    fp32_accuracy: float | None
    lost: float
    interval: tuple[float, float]
    passed: bool
    conclusive: bool

    def record(self) -> dict[str, Any]:
        return asdict(self) | {"summary": str(self)}

    def __str__(self) -> str:
        measure = "agreement with FP32" if self.accuracy is None else "accuracy"
        text = (
            f"{self.lost:.2f} points of {measure} lost on {self.images:,} images "
            f"(95% interval {self.interval[0]:.2f} to {self.interval[1]:.2f}; {MOST_POINTS_LOST} allowed)."
        )
        return text if self.conclusive else f"{text} The sample is too small to tell for certain."


def judge(probabilities: np.ndarray, fp32: np.ndarray, sample: Sample) -> Verdict:
    ours, theirs, count = probabilities.argmax(axis=1), fp32.argmax(axis=1), len(fp32)
    truth = theirs if sample.labels is None else sample.labels
    worse, better = int(((theirs == truth) & (ours != truth)).sum()), int(((theirs != truth) & (ours == truth)).sum())
    if sample.labels is None:
        low, high = wilson(worse, count)
    else:  # Agresti and Min's interval for paired proportions.
        middle = (worse - better) / (count + 2)
        half = Z_95 * math.sqrt(((worse + better + 1) / (count + 2) - middle**2) / (count + 2))
        low, high = middle - half, middle + half
    lost = round(100 * (worse - better) / count, 6)
    accuracies = [None if sample.labels is None else float((labels == truth).mean()) for labels in (ours, theirs)]
    return Verdict(
        count,
        float((ours == theirs).mean()),
        accuracies[0],
        accuracies[1],
        lost,
        (round(100 * low, 3), round(100 * high, 3)),
        passed=lost <= MOST_POINTS_LOST,
        conclusive=not 100 * low <= MOST_POINTS_LOST < 100 * high,
    )


def on_cpu(model: onnx.ModelProto, card: Card) -> Backend:
    """The backend that would serve this graph on a CPU."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        path.write_bytes(model.SerializeToString())
        return open_backend(StoredModel("onnx", path, card), Serving(device="cpu"))


def run(backend: Backend, pixels: np.ndarray) -> tuple[np.ndarray, float]:
    """The probabilities, and the images a second on all the backend's slots."""
    backend.run(pixels[:1])
    began, step = time.perf_counter(), 4 * backend.batch
    parts = in_threads(
        lambda start: backend.run(pixels[start : start + step]), range(0, len(pixels), step), backend.slots
    )
    return np.concatenate(list(parts)), len(pixels) / (time.perf_counter() - began)


def simulated(model: onnx.ModelProto, card: Card) -> Backend:
    """Each operator as ONNX defines it, with nothing fused or simplified."""
    running, cores = session(model.SerializeToString(), 1, optimise=False), usable_cores()
    statement = Statement("onnxruntime, unoptimised,", "cpu", card.precision.upper())
    return Backend(statement, 2, [lambda pixels: running.run(None, {INPUT: pixels})[0]] * cores)
