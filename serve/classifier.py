"""A model, ready to classify files or images in memory."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..core.files import PathLike
from ..core.options import Options
from ..imagery.in_memory import sources_of
from ..imagery.options import ImageryOptions
from ..imagery.sources import FileSource
from ..runtime.options import RuntimeOptions
from ..runtime.predictor import Predictor
from ..runtime.shipped import find_model


class Prediction(NamedTuple):
    """`path` is None for an image in memory. `probabilities` follows `Classifier.classes`.

    The `label` is "unfamiliar" for an image far from all the training data. With an `error`, the rest is None.
    """

    path: str | None
    label: str | None
    confidence: float | None
    probabilities: np.ndarray | None
    error: str | None = None


@dataclass(frozen=True)
class ClassifierOptions(Options):
    runtime: RuntimeOptions = field(default_factory=RuntimeOptions)
    imagery: ImageryOptions = field(default_factory=ImageryOptions)


class Classifier(Predictor):
    """`model` is an ONNX file, an engine, a run folder or a shipped model's name. Several threads may share one.

    `options` are those under Runtime and Imagery in `maf-infer --help`, such as `threads=2` or `bands="B04,B03,B02"`.
    """

    def __init__(self, model: PathLike, **options: object) -> None:
        chosen = ClassifierOptions().updated(options)
        super().__init__(find_model(model), chosen.runtime, chosen.imagery)
        self.require_backend()

    def predict(self, images: object) -> list[Prediction]:
        """One prediction for each image, in order.

        `images` is a path, a folder, a file's bytes, an image of NumPy, Pillow, torch or xarray, a stack of such
        arrays, or a list of any of these. Arrays hold values as a file would store them, at any size.
        """
        sources = list(sources_of(images, self.preprocessor.hints))
        paths = (source.name if isinstance(source, FileSource) or source.is_remote else None for source in sources)
        predictions = []
        for chunk in self.score_all(sources):
            probabilities = chunk.results.probabilities
            answers, confidence = self.task.withheld(self.task.decode(probabilities), chunk.results.unfamiliar)
            rows = zip(self.task.labels(answers), confidence.tolist(), probabilities, strict=True)
            for place, row in enumerate(rows):
                if place in chunk.errors:
                    predictions.append(Prediction(next(paths), None, None, None, chunk.errors[place]))
                else:
                    predictions.append(Prediction(next(paths), *row))
        return predictions
