"""Folder and scene jobs, their writers, and the Python names for classifying. Importing it loads no runtime."""

from typing import TYPE_CHECKING

from ..core.lazy import exports

if TYPE_CHECKING:
    from .api import evaluate, infer, map_scenes
    from .classifier import Classifier, Prediction

__all__ = ["Classifier", "Prediction", "evaluate", "infer", "map_scenes"]
__getattr__ = exports(
    __name__, Classifier="classifier", Prediction="classifier", evaluate="api", infer="api", map_scenes="api"
)
