"""Backends behind one contract, folder and scene jobs, and evaluation. Only the torch backend imports torch."""

from typing import TYPE_CHECKING

from ..core.lazy import exports

if TYPE_CHECKING:
    from .classifier import Classifier, Prediction
    from .evaluation import evaluate
    from .folders import infer
    from .scenes import map_scenes

__all__ = ["Classifier", "Prediction", "evaluate", "infer", "map_scenes"]
__getattr__ = exports(
    __name__,
    Classifier="classifier",
    Prediction="classifier",
    evaluate="evaluation",
    infer="folders",
    map_scenes="scenes",
)
