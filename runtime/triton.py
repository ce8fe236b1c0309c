"""A model as NVIDIA's Triton describes one: its config, by the names in Triton's `model_config.proto`."""

from typing import Any

from ..core.card import Card
from .backends.contract import INPUT

_TYPES = {"uint8": "TYPE_UINT8", "float32": "TYPE_FP32"}


def model_config(name: str, card: Card, max_batch: int) -> dict[str, Any]:
    """Shapes leave out the batch. Triton takes no empty one, so a lone number is declared as one of length 1."""
    outputs = [
        {"name": output, "data_type": "TYPE_FP32", "dims": list(shape) or [1]} | ({} if shape else {"reshape": {}})
        for output, shape in card.output_shapes.items()
    ]
    return {
        "name": name,
        "max_batch_size": max_batch,
        "input": [{"name": INPUT, "data_type": _TYPES[card.inputs.dtype], "dims": list(card.inputs.shape)}],
        "output": outputs,
        "dynamic_batching": {},
    }
