"""The MAF module, patching, backbones and checkpoints."""

from .activation import MAF
from .patching import patch

__all__ = ["MAF", "patch"]
