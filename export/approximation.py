"""Cheaper forms of a MAF site, for INT8: beside 8-bit rounding, their error is small."""

import itertools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..runtime.graphs import Writer
from ..runtime.lowering import Form, Site, exact

_CLOSE_ENOUGH = 0.025  # RMS error, as a share of the standard deviation of the site's output.
_NEGLIGIBLE = 0.02
_KNOTS = np.arange(-3, 3.01, 0.25)


class Cheaper(NamedTuple):
    form: Form
    description: str


def cheaper(site: Site, x: np.ndarray, y: np.ndarray) -> Cheaper | None:
    """The cheapest form that is close to the site on a sample of its inputs `x` and outputs `y`, if any is."""
    used = list(site.blend)
    if set(used) <= {"relu", "leaky_relu"}:
        return None
    x, y = x.astype(np.float64), y.astype(np.float64)
    for count in (1, 2):
        error, knots, coefficients = _fit(x, y, count)
        if error <= _CLOSE_ENOUGH * y.std():
            return Cheaper(_lines(knots, coefficients), f"{count + 1} fitted lines")
    least = _NEGLIGIBLE * max(map(abs, site.weights))
    pruned = replace(site, weights=tuple(weight if abs(weight) >= least else 0 for weight in site.weights))
    if dropped := [
        name for name, weight in zip(site.activations, pruned.weights, strict=True) if name in used and not weight
    ]:
        return Cheaper(lambda op, _: exact(op, pruned), f"without {' and '.join(dropped)}")
    return None


def _fit(x: np.ndarray, y: np.ndarray, count: int) -> tuple[float, tuple[float, ...], np.ndarray]:
    """Least squares for `y = c₀ + c₁·x + Σ cᵢ·relu(x − knotᵢ)`, over a grid of knots.

    Of three lines, the first two must slope the same way, or `_lines` could not chain them.
    """
    basis = np.column_stack([np.ones_like(x), x, np.maximum(x[:, None] - _KNOTS, 0)])
    gram, moments, total = basis.T @ basis, basis.T @ y, float(y @ y)
    best = np.inf, (), np.zeros(0)
    for places, flat in itertools.product(itertools.combinations(range(len(_KNOTS)), count), (True, False)):
        chosen = [0, *([] if flat else [1]), *(place + 2 for place in places)]
        solved = np.linalg.lstsq(gram[np.ix_(chosen, chosen)], moments[chosen])[0]
        error = math.sqrt(max(float(total - solved @ moments[chosen]), 0) / len(x))
        coefficients = np.insert(solved, 1, 0) if flat else solved
        slopes = np.cumsum(coefficients[1:])
        if np.abs(slopes[1:]).min() > 1e-3 and (count == 1 or slopes[0] * slopes[1] >= 0) and error < best[0]:
            best = error, tuple(_KNOTS[list(places)].tolist()), coefficients
    return best


def _lines(knots: tuple[float, ...], coefficients: np.ndarray) -> Form:
    """A chain with no branch in it, since a runtime can then run it inside the convolution before it."""
    slopes = np.cumsum(coefficients[1:]).tolist()
    height = float(coefficients @ [1, knots[-1], *(knots[-1] - knot for knot in knots)])

    def form(op: Writer, site: Site) -> str:
        value, origin = site.input, 0.0
        for knot, (left, right) in zip(knots, itertools.pairwise(slopes), strict=True):
            value = value if knot == origin else op("Add", value, origin - knot)
            value, origin = op("LeakyRelu", value, alpha=left / right) if left else op("Relu", value), knot
        return op("Add", op("Mul", value, slopes[-1]), height)

    return form
