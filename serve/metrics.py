"""Scores of a classifier, from its probabilities and the true classes."""

import math
from dataclasses import dataclass

import numpy as np

Z_95 = 1.959964
_BINS = 15


@dataclass(frozen=True)
class ClassScores:
    """`precision` is None for a class that was never predicted, and `recall` for one with no images."""

    precision: float | None
    recall: float | None
    f1: float | None
    support: int


@dataclass(frozen=True)
class Scores:
    """`confusion` has a row for each true class. `calibration` has (confidence, accuracy, images) by bin."""

    images: int
    accuracy: float
    accuracy_interval: tuple[float, float]
    balanced_accuracy: float
    expected_calibration_error: float
    classes: dict[str, ClassScores]
    confusion: list[list[int]]
    calibration: list[tuple[float, float, int]]
    backend: str = ""
    errors: tuple[str, ...] = ()


def wilson(successes: int, trials: int) -> tuple[float, float]:
    """The 95% interval of a proportion."""
    middle = (successes + Z_95**2 / 2) / (trials + Z_95**2)
    half = Z_95 * math.sqrt(successes * (trials - successes) / trials + Z_95**2 / 4) / (trials + Z_95**2)
    return max(middle - half, 0), min(middle + half, 1)


def score(classes: tuple[str, ...], truth: np.ndarray, predicted: np.ndarray, confidence: np.ndarray) -> Scores:
    right, count = truth == predicted, len(classes)
    confusion = np.bincount(truth * count + predicted, minlength=count**2).reshape(count, count)
    each = {}
    for name, hits, support, claimed in zip(
        classes,
        *(values.tolist() for values in (confusion.diagonal(), confusion.sum(1), confusion.sum(0))),
        strict=True,
    ):
        f1 = 2 * hits / (support + claimed) if support + claimed else None
        each[name] = ClassScores(hits / claimed if claimed else None, hits / support if support else None, f1, support)
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    calibration = [
        (float(confidence[bins == at].mean()), float(right[bins == at].mean()), int((bins == at).sum()))
        for at in np.unique(bins)
    ]
    return Scores(
        images=len(truth),
        accuracy=float(right.mean()),
        accuracy_interval=wilson(int(right.sum()), len(truth)),
        balanced_accuracy=float(np.mean([scores.recall for scores in each.values() if scores.recall is not None])),
        expected_calibration_error=sum(abs(sure - true) * images for sure, true, images in calibration) / len(truth),
        classes=each,
        confusion=confusion.tolist(),
        calibration=calibration,
    )
