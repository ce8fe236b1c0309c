"""The one definition of a MAF: `y = Σ wᵢ·fᵢ(x)` over a subset of these branches."""

from collections.abc import Callable, Iterable

import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.errors import UsageError

LEAKY_SLOPE = 0.01
BRANCHES: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": F.relu,
    "leaky_relu": lambda x: F.leaky_relu(x, LEAKY_SLOPE),
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "mish": F.mish,
}
DEFAULT_SUBSET = ("sigmoid", "relu", "mish")


def subset(names: str | Iterable[str]) -> tuple[str, ...]:
    """Branch names from a list or from comma-separated text, in any case. "none" is the empty subset."""
    known = {name.replace("_", ""): name for name in BRANCHES}
    given = [name.strip().lower() for name in (names.split(",") if isinstance(names, str) else names)]
    if given == ["none"]:
        return ()
    keys = [name.replace("_", "").replace("-", "") for name in given]
    for name, key in zip(given, keys, strict=True):
        if key not in known:
            raise UsageError(f"{name!r} is not an activation. Choose from {', '.join(BRANCHES)}, or give none.")
    return tuple(dict.fromkeys(known[key] for key in keys))


def plain(x: Tensor, weights: Tensor, names: tuple[str, ...]) -> Tensor:
    """The formula as written. Every faster form is held to this one."""
    first, *rest = (weights[place] * BRANCHES[name](x) for place, name in enumerate(names))
    return sum(rest, first)
