"""Cheaper forms of a MAF site, for INT8: beside 8-bit rounding, their error is small."""

import itertools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..runtime.graphs import Writer
from ..runtime.lowering import Form, Site, exact

# For each number of knots, the RMS error as a share of the standard deviation of the site's output.
_CLOSE_ENOUGH = {1: 0.01, 2: 0.012, 3: 0.04}
_NO_LIMIT = 1e30
_NEGLIGIBLE = 0.02
_KNOTS = np.array([-6, -5, -4, -3.5, -3, -2.5, -2, *np.arange(-1.5, 1.01, 0.125), 1.5, 2, 3])


class Cheaper(NamedTuple):
    form: Form
    description: str


def cheaper(site: Site, x: np.ndarray, y: np.ndarray) -> Cheaper | None:
    """The cheapest form that is close to the site on a sample of its inputs `x` and outputs `y`, if any is."""
    used = list(site.blend)
    if set(used) <= {"relu", "leaky_relu"}:
        return None
    x, y = x.astype(np.float64), y.astype(np.float64)
    for count, allowed in _CLOSE_ENOUGH.items():
        if (lines := _fit(x, y, count)).error <= allowed * y.std():
            return Cheaper(lines.form, f"{count + 1} fitted lines")
    least = _NEGLIGIBLE * max(map(abs, site.weights))
    pruned = replace(site, weights=tuple(weight if abs(weight) >= least else 0 for weight in site.weights))
    if dropped := [
        name for name, weight in zip(site.activations, pruned.weights, strict=True) if name in used and not weight
    ]:
        return Cheaper(lambda op, _: exact(op, pruned), f"without {' and '.join(dropped)}")
    return None


def _fit(x: np.ndarray, y: np.ndarray, count: int) -> "_Lines":
    """Least squares for `y = c₀ + c₁·x + Σ cᵢ·relu(x − knotᵢ)`, over a grid of so many knots."""
    basis = np.column_stack([np.ones_like(x), x, np.maximum(x[:, None] - _KNOTS, 0)])
    gram, moments, total = basis.T @ basis, basis.T @ y, float(y @ y)
    places = np.array(list(itertools.combinations(range(len(_KNOTS)), count)))
    chosen = np.tile(np.column_stack([np.zeros_like(places[:, 0]), np.ones_like(places[:, 0]), places + 2]), (2, 1))
    ridge = np.full(chosen.shape, 1e-6)
    ridge[len(places) :, 1] = 1e30  # Each choice of knots is also tried with a first line that is flat.
    systems = gram[chosen[:, :, None], chosen[:, None]] + ridge[..., None] * np.eye(count + 2)
    solved = np.linalg.solve(systems, moments[chosen][..., None])[..., 0]
    solved[len(places) :, 1] = 0
    errors = np.sqrt((total - (solved * moments[chosen]).sum(axis=1)).clip(0) / len(x))
    for best in np.argsort(errors):
        coefficients, knots = solved[best], _KNOTS[chosen[best, 2:] - 2]
        height = float(coefficients @ [1, knots[-1], *(knots[-1] - knots)])
        lines = _Lines(errors[best], tuple(knots.tolist()), tuple(np.cumsum(coefficients[1:]).tolist()), height)
        if lines.can_be_chained():
            return lines
    return _Lines(math.inf, (), (), 0)


class _Lines(NamedTuple):
    """Straight lines that meet at `knots`, and pass the last at `height`. `error` is their RMS error."""

    error: float
    knots: tuple[float, ...]
    slopes: tuple[float, ...]
    height: float

    def can_be_chained(self) -> bool:
        """Each bend sees the result of those before it, and must still tell from that which side of its knot x is."""
        first, *others = self.slopes
        if min(map(abs, others)) < 1e-3:
            return False
        if len(others) == 1 or first * others[0] < 0:
            return len(others) == 1
        if len(others) == 2 or others[0] * others[1] > 0:
            return True
        # The second line runs against the third, as in the dip of Mish. It must be short, and start from a flat one.
        gaps = np.diff(self.knots)
        return first == 0 and -gaps[0] * others[0] / others[1] <= gaps[1]

    def form(self, op: Writer, site: Site) -> str:
        """A chain with no branch in it, since a runtime can then run it inside the convolution before it."""
        value, origin = site.input, 0.0
        bends = list(zip(self.knots, itertools.pairwise(self.slopes), strict=True))
        if len(bends) > 1 and not self.slopes[0]:  # One step fewer than a shift and a ReLU.
            value, bends = op("Clip", value, self.knots[0], _NO_LIMIT), bends[1:]
        for knot, (left, right) in bends:
            value = value if knot == origin else op("Add", value, origin - knot)
            value, origin = op("LeakyRelu", value, alpha=left / right) if left else op("Relu", value), knot
        return op("Add", op("Mul", value, self.slopes[-1]), self.height)
