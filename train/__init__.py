"""From labelled images to a run folder."""

from typing import TYPE_CHECKING

from ..core.lazy import exports

if TYPE_CHECKING:
    from .run import Run, train

__all__ = ["Run", "train"]
__getattr__ = exports(__name__, Run="run", train="run")
