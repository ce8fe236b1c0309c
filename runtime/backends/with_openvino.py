"""OpenVINO on a CPU: one stream a core, on a graph of fixed shape."""

import importlib
import sys
from functools import partial
from typing import Any

import numpy as np

from ...core.errors import MafError
from ...core.lazy import exports
from ...core.stored import StoredModel
from ..options import RuntimeOptions
from .compiled_cache import compiled_once
from .contract import Backend, RuntimeInfo, cpu_precision, cpu_shape

_CONVERTER = "openvino.tools.ovc"


def _import_openvino() -> Any:
    """Without its model converter, which takes most of its import time. A host program gets that when it asks."""
    if "openvino" in sys.modules:
        return importlib.import_module("openvino")
    sys.modules[_CONVERTER] = None  # type: ignore[assignment]
    try:
        openvino = importlib.import_module("openvino")
    finally:
        del sys.modules[_CONVERTER]
    vars(openvino).setdefault("__getattr__", exports("openvino", convert_model="tools.ovc"))
    return openvino


def load(model: StoredModel, options: RuntimeOptions, device: str, images: int | None) -> Backend:
    openvino = _import_openvino()
    streams, batch = cpu_shape(options, model.card, images)
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",  # The default is bfloat16 wherever the processor has it.
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
        "NUM_STREAMS": streams,
        "INFERENCE_NUM_THREADS": options.cores,
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,  # Two jobs on one machine would pin themselves to the same cores.
    }
    core = openvino.Core()

    def compile_it() -> Any:
        reader = openvino.frontend.FrontEndManager().load_by_framework("onnx")
        graph = reader.convert(reader.load(str(model.path)))
        graph.reshape([batch, *model.card.inputs.shape])
        return core.compile_model(graph, "CPU", settings)

    try:
        if options.keeps_compiled:
            compiled = compiled_once(openvino, core, model.path, batch, settings, compile_it)
        else:
            compiled = compile_it()
    except Exception as error:  # Its front end has error classes of its own.
        cause = str(error).strip().splitlines()[-1]
        raise MafError(f"OpenVINO cannot load {model.path}: {cause}. Copy or export it again.") from error

    def run(request: Any, pixels: np.ndarray) -> tuple[np.ndarray, ...]:
        return request.infer(pixels, share_inputs=True, share_outputs=True).to_tuple()

    info = RuntimeInfo(f"openvino {openvino.__version__.partition('-')[0]}", device, cpu_precision(model.card))
    return Backend(info, batch, [partial(run, compiled.create_infer_request()) for _ in range(streams)], fixed=True)
