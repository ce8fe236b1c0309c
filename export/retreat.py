"""Which parts of an INT8 graph go back to float if the gate fails: those that do most harm for the time they save.

A part is a layer or a MAF site, and goes by its output's name.
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np
import onnx

from ..core.console import progress
from ..runtime.backends.contract import INPUT
from ..runtime.backends.with_onnxruntime import session
from ..runtime.graphs import exposing
from .quantising import layers_of

_SHARES_OF_THE_GAIN = (0.02, 0.06, 0.12, 0.25, 0.5)
_MOST_GROUPS = 16
_MACS_A_SITE_VALUE = 80  # An exact MAF takes about as long as so many multiply-adds.


def steps_back(
    model: onnx.ModelProto, parts: Sequence[str], image: np.ndarray, harm_of: Callable[[Collection[str]], float]
) -> Iterator[tuple[list[str], float]]:
    """Ever more parts to return, with their share of the time that all save. `harm_of` approximates some alone."""
    groups = [group.tolist() for group in np.array_split(parts, min(len(parts), _MOST_GROUPS))]
    work, harm = _work_of(model, parts, image), []
    with progress("Finding the sensitive layers", len(groups)) as advance:
        for group in groups:
            harm.append(harm_of(group))
            advance(1)
    gains = np.array([sum(work[name] for name in group) for group in groups]) / sum(work.values())
    order = np.argsort(-np.array(harm) / gains)
    given_up, count = np.cumsum(gains[order]), 0
    for share in _SHARES_OF_THE_GAIN:
        count = max(count + 1, int(np.searchsorted(given_up, share)))
        if count >= len(groups):
            return
        yield [name for place in order[:count] for name in groups[place]], float(given_up[count - 1])


def _work_of(model: onnx.ModelProto, parts: Sequence[str], image: np.ndarray) -> dict[str, int]:
    """In multiply-adds."""
    shapes = {tensor.name: tensor.dims for tensor in model.graph.initializer}
    for_each_value = {node.output[0]: math.prod(shapes[node.input[1]][1:]) for node in layers_of(model)}
    outputs = session(exposing(model, parts), 1).run(None, {INPUT: image[None]})
    pairs = zip(parts, outputs, strict=True)
    return {name: values.size * for_each_value.get(name, _MACS_A_SITE_VALUE) for name, values in pairs}
