"""ONNX Runtime, on a CPU or through its CUDA provider."""

import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from ...core.errors import MafError, first_line, is_out_of_memory
from ...core.stored import StoredModel
from ..options import RuntimeOptions
from .contract import INPUT, Backend, RuntimeInfo, Unavailable, cpu_precision, cpu_shape, gpu_batch, on_gpu

_GPU_SLOTS = 2
_NAME, _CUDA = f"onnxruntime {onnxruntime.__version__}", "CUDAExecutionProvider"
_INSTALL = "pip install 'onnxruntime-gpu[cuda,cudnn]'"


def session(graph: str | bytes, threads: int, optimise: bool = True, simplified_to: Path | None = None) -> Any:
    """On the CPU. `simplified_to` gets the graph with what is constant folded, still in standard operators."""
    options, levels = _options(threads), onnxruntime.GraphOptimizationLevel
    if simplified_to:
        options.graph_optimization_level, options.optimized_model_filepath = levels.ORT_ENABLE_BASIC, str(simplified_to)
    elif not optimise:
        options.graph_optimization_level = levels.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"], enable_fallback=False)


def _options(threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4  # Its errors are raised too.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Spinning starves the readers.
    return options


def load(model: StoredModel, options: RuntimeOptions, device: str, images: int | None) -> Backend:
    if device == "cuda":
        return _load_on_gpu(model, options)
    slots, batch = cpu_shape(options, model.card, images)
    try:  # The slots share one session, whose own threads join whichever calls it.
        opened = session(str(model.path), options.cores - slots + 1)
    except Exception as error:  # Its errors share no class.
        raise MafError(
            f"ONNX Runtime cannot load {model.path}: {first_line(error)}. Copy or export it again."
        ) from error
    return Backend(RuntimeInfo(_NAME, device, cpu_precision(model.card)), batch, [partial(_run, opened)] * slots)


def _run(opened: Any, pixels: np.ndarray) -> list[np.ndarray]:
    return opened.run(None, {INPUT: pixels})


def _load_on_gpu(model: StoredModel, options: RuntimeOptions) -> Backend:
    """Left to itself, ONNX Runtime would take the CPU instead, and say so among the results on standard output."""
    if _CUDA not in onnxruntime.get_available_providers():
        raise Unavailable(f"This build of ONNX Runtime is for CPUs. Uninstall it, and {_INSTALL}.")
    from ..lowering import with_fewest_nodes

    graph, provider = with_fewest_nodes(model), (_CUDA, {"device_id": options.gpu, "use_tf32": 0})
    inputs = model.card.inputs
    try:
        with redirect_stdout(sys.stderr):
            onnxruntime.preload_dlls()
            opened = onnxruntime.InferenceSession(graph, _options(1), [provider], enable_fallback=False)
        if _CUDA not in opened.get_providers():
            raise RuntimeError("its libraries cannot be loaded")
        _run(opened, np.zeros((1, *inputs.shape), inputs.dtype))  # Only a run shows that cuDNN or a kernel is missing.
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise Unavailable(
            f"ONNX Runtime cannot start CUDA: {first_line(error)}. For its libraries, {_INSTALL}."
        ) from error
    precision = "INT8 values computed in FP32" if model.card.precision == "int8" else model.card.precision.upper()
    info, batch = RuntimeInfo(_NAME, "cuda", precision), gpu_batch(model.card, options.batch_size)
    return on_gpu(info, batch, _GPU_SLOTS, lambda _: partial(_run, opened), fixed=True)
