"""Weights as integers, rounded so that each layer's output changes least.

Rounding each weight to its nearest step is most of INT8's error. Here each is rounded in turn, and its error is made
up for by those that are left, as far as their inputs move together with its own. That is the method of Frantar et al.
(2023), in the form of Chee et al. (2023). The bias then takes what is left of the mean error.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper

from ..core.chunks import chunked
from ..runtime.backends.contract import INPUT
from ..runtime.backends.with_onnxruntime import session
from ..runtime.graphs import exposing

_MOST_INPUTS = 5000  # Of one output. Their covariance grows with the square.
_PATCHES_AN_INPUT, _FEWEST_PATCHES = 3, 4096
_IMAGES_AT_ONCE = 64
_DAMPING = 0.01
_BLOCK = 64


class Rounded(NamedTuple):
    """`integers` has the weights' shape. `scales` and the bias's `shift` have a value for each output."""

    integers: np.ndarray
    scales: np.ndarray
    shift: np.ndarray


def to_nearest(weights: np.ndarray, largest: int) -> Rounded:
    peaks = np.abs(weights).reshape(len(weights), -1).max(axis=1)
    scales = np.maximum(peaks, peaks.max() * 1e-4 + 1e-12) / np.float32(largest)
    return Rounded(np.rint(weights.T / scales).T.astype(np.int8), scales, np.zeros_like(scales))


def round_layers(
    model: onnx.ModelProto, layers: Sequence[onnx.NodeProto], pixels: np.ndarray, largest: int, threads: int
) -> dict[str, Rounded]:
    """By each layer's output. One that is too wide, or of an unusual kind, is left out."""
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    watched = [_Inputs(node, tuple(stored[node.input[1]].dims), len(pixels)) for node in layers]
    watched = [each for each in watched if each.is_usual]
    names = list(dict.fromkeys(each.node.input[0] for each in watched))
    if not names:
        return {}
    running, random = session(exposing(model, names), threads), np.random.default_rng(0)
    for images in chunked(pixels, _IMAGES_AT_ONCE):
        for image in images:
            values = dict(zip(names, running.run(None, {INPUT: image[None]}), strict=True))
            for each in watched:
                each.sample(values[each.node.input[0]], random)
        for each in watched:
            each.add_up()
    return {
        each.node.output[0]: with_least_error(
            numpy_helper.to_array(stored[each.node.input[1]]), *each.moments(), largest
        )
        for each in watched
    }


class _Inputs:
    """The mean and the covariance of the patches that one layer multiplies by its weights, for each of its groups."""

    def __init__(self, node: onnx.NodeProto, shape: tuple[int, ...], images: int) -> None:
        self.node, self._kernel, self._width = node, shape[2:], int(np.prod(shape[1:]))
        self._attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        is_dilated = set(self._attributes.get("dilations", [1])) != {1}
        self.is_usual = len(shape) in (2, 4) and not is_dilated and self._width <= _MOST_INPUTS
        self._an_image = -(-max(_PATCHES_AN_INPUT * self._width, _FEWEST_PATCHES) // images)
        self._patches: list[np.ndarray] = []
        self._count, self._sums, self._products = 0, np.float32(0), np.float32(0)

    def sample(self, x: np.ndarray, random: np.random.Generator) -> None:
        if self._kernel:
            top, left, bottom, right = self._attributes.get("pads", [0] * 4)
            down, across = self._attributes.get("strides", [1, 1])
            missing = np.subtract(self._kernel, np.add(x.shape[2:], (top + bottom, left + right))).clip(0)
            padded = np.pad(x[0], ((0, 0), (top, bottom + missing[0]), (left, right + missing[1])))
            windows = sliding_window_view(padded, self._kernel, (1, 2))[:, ::down, ::across]  # type: ignore[call-overload]
            places = random.permutation(windows.shape[1] * windows.shape[2])[: self._an_image]
            x = np.moveaxis(windows[:, *np.divmod(places, windows.shape[2])], 1, 0)
        self._patches.append(x.reshape(len(x), -1, self._width)[: self._an_image])

    def add_up(self) -> None:
        patches = np.ascontiguousarray(np.concatenate(self._patches).swapaxes(0, 1))
        self._patches.clear()
        self._count += patches.shape[1]
        self._sums = self._sums + patches.sum(axis=1)
        self._products = self._products + patches.swapaxes(1, 2) @ patches

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """(groups, inputs) and (groups, inputs, inputs). The fewer the patches, the less they are trusted."""
        mean = np.asarray(self._sums) / self._count
        covariance = np.asarray(self._products, np.float64) / self._count - mean[:, :, None] * mean[:, None, :]
        self._products = np.float32(0)
        variances = np.einsum("gii->gi", covariance)
        floor = _DAMPING * (variances.clip(0) + 0.01 * mean**2).mean(axis=1, keepdims=True) + 1e-12
        variances += floor + variances.clip(0) * 0.1 * self._width / self._count
        return mean, covariance


def with_least_error(weights: np.ndarray, mean: np.ndarray, covariance: np.ndarray, largest: int) -> Rounded:
    groups, width = mean.shape
    scales = to_nearest(weights, largest).scales
    steps = (weights.reshape(len(weights), width) / scales[:, None]).reshape(groups, -1, width).swapaxes(1, 2)
    upper = np.linalg.cholesky(covariance[:, ::-1, ::-1])[:, ::-1, ::-1]
    feedback = (upper / np.einsum("gii->gi", upper)[:, None]).swapaxes(1, 2).astype(np.float32)
    errors = np.zeros(steps.shape, np.float32)
    for start in range(0, width, _BLOCK):
        aims = steps[:, start : start + _BLOCK] + feedback[:, start : start + _BLOCK, :start] @ errors[:, :start]
        for place in range(start, min(start + _BLOCK, width)):
            aim = aims[:, place - start] + (feedback[:, place, None, start:place] @ errors[:, start:place])[:, 0]
            errors[:, place] = steps[:, place] - np.rint(aim).clip(-largest, largest)
    integers = np.rint(steps - errors).swapaxes(1, 2).reshape(weights.shape).astype(np.int8)
    return Rounded(integers, scales, ((mean[:, None] @ errors).ravel() * scales).astype(np.float32))
