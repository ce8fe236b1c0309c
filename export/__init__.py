"""Lowering to ONNX, FP16 and INT8, TensorRT engines, and the checks that each must pass."""

from typing import TYPE_CHECKING

from ..core.lazy import exports

if TYPE_CHECKING:
    from .exporting import export
    from .parity import check

__all__ = ["check", "export"]
__getattr__ = exports(__name__, export="exporting", check="parity")
