"""The models that come with the package, which go by their names."""

import os
from pathlib import Path

from ...core.addresses import is_url
from ...core.errors import MafError
from ...core.files import PathLike
from ...core.stored import StoredModel, open_model

SHIPPED = ("eurosat-rgb", "sentinel-2")


def find_model(model: PathLike, form: str = ".onnx") -> StoredModel:
    """A path, a URL, or the name of a shipped model. A folder of that name is no obstacle unless it is a run.

    Each shipped model also has the `form` .safetensors, from which training can go on.
    """
    if isinstance(model, str) and is_url(model):
        from ..downloads import download_model

        return download_model(model)
    try:
        return open_model(Path(model))
    except MafError:
        if os.fspath(model) not in SHIPPED:
            raise
    return open_model(Path(__file__).with_name(f"{model}{form}"))


def int8_form(model: StoredModel) -> StoredModel | None:
    """A shipped model's ONNX file has a twin in INT8, for CPUs. Any other model has none."""
    is_shipped = model.path in [Path(__file__).with_name(f"{name}.onnx") for name in SHIPPED]
    return open_model(model.path.with_suffix(".int8.onnx")) if is_shipped else None
