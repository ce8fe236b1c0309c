"""What runs several stages: the demo, and studies."""

from typing import TYPE_CHECKING

from ..core.lazy import exports

if TYPE_CHECKING:
    from .demonstration import demo
    from .studies import study

__all__ = ["demo", "study"]
__getattr__ = exports(__name__, demo="demonstration", study="studies")
