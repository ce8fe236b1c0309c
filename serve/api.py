"""`maf-infer` and `maf-eval` as Python functions. Their `options` are the commands' own, as in `top_k=2`.

Given a Classifier, each starts from that one's options, and uses its loaded backend unless a runtime option differs.
"""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from ..core.files import PathLike
from ..core.tasks.scores import Scores
from ..evaluation.options import EvaluationOptions
from ..runtime.predictor import Predictor
from ..runtime.shipped import find_model
from .classifier import Classifier
from .options import InferOptions
from .tile_job import Summary, classify_tiles

if TYPE_CHECKING:
    from .mapping import Map

Chosen = TypeVar("Chosen", InferOptions, EvaluationOptions)


def infer(
    model: PathLike | Classifier,
    inputs: PathLike | Iterable[PathLike] = (),
    out: PathLike | None = None,
    **options: object,
) -> Summary:
    """Classify files and folders into `out`, or standard output."""
    predictor, chosen = _open(model, InferOptions, options | {"out": out})
    chosen.refuse(["map"], "is not for infer. Call map_scenes.")
    return classify_tiles(predictor, _paths(inputs), chosen)


def map_scenes(
    model: PathLike | Classifier,
    inputs: PathLike | Iterable[PathLike],
    map: PathLike,
    out: PathLike | None = None,
    **options: object,
) -> "list[Map]":
    """Map one scene to the GeoTIFF `map`, or several into the folder `map`. `out` also gets the cells of one scene."""
    from .mapping import make_maps

    predictor, chosen = _open(model, InferOptions, options | {"map": map, "out": out})
    return make_maps(predictor, _paths(inputs), Path(map), chosen)


def evaluate(model: PathLike | Classifier, data: PathLike, out: PathLike | None = None, **options: object) -> Scores:
    """Score the test split of `data`, or else its val split, or else all of it. The folder `out` gets the report."""
    from ..evaluation.scoring import evaluate_model

    predictor, chosen = _open(model, EvaluationOptions, options | {"out": out})
    return evaluate_model(predictor, Path(data), chosen)


def _open(model: PathLike | Classifier, kind: type[Chosen], given: Mapping[str, object]) -> tuple[Predictor, Chosen]:
    if isinstance(model, Predictor):
        chosen = kind(runtime=model.runtime, imagery=model.imagery).updated(given)
        return model.with_options(chosen.runtime, chosen.imagery), chosen
    chosen = kind().updated(given)
    return Predictor(find_model(model), chosen.runtime, chosen.imagery), chosen


def _paths(inputs: PathLike | Iterable[PathLike]) -> list[str]:
    return [os.fspath(path) for path in ([inputs] if isinstance(inputs, str | os.PathLike) else inputs)]
