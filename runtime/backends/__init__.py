"""Choosing a backend. One that is asked for is used or refused; `auto` takes the fastest that works, and says which."""

import importlib
import importlib.util

from ...core.console import log
from ...core.errors import MafError, first_line, is_out_of_memory
from ...core.options import Device
from ...core.stored import StoredModel
from ..driver import gpu_count, likely_cause
from ..options import BackendName, RuntimeOptions
from .contract import FIRST_USE, Backend, Unavailable

INSTALL = {
    "tensorrt": "pip install 'maf-tiles[tensorrt]' (or 'maf-tiles[tensorrt-rtx]')",
    "onnxruntime": "pip install 'onnxruntime-gpu[cuda,cudnn]' onnx",
    "openvino": "pip install openvino",
    "torch": "pip install torch torchvision timm safetensors",
}
FASTEST_FIRST: dict[str, tuple[tuple[BackendName, Device], ...]] = {
    "onnx": (("tensorrt", "cuda"), ("onnxruntime", "cuda"), ("openvino", "cpu"), ("onnxruntime", "cpu")),
    "run": (("torch", "cuda"), ("torch", "cpu")),
    "engine": (("tensorrt", "cuda"),),
}
_KINDS = {"onnx": "an ONNX file", "run": "a run folder", "engine": "a TensorRT engine"}


def is_installed(backend: str) -> bool:
    modules = ("tensorrt", "tensorrt_rtx") if backend == "tensorrt" else (backend,)
    return any(importlib.util.find_spec(module) for module in modules)


def candidates(model: StoredModel, options: RuntimeOptions) -> list[tuple[BackendName, Device]]:
    """The (backend, device) pairs that may run `model` here, fastest first. Raises if there is none."""
    pairs = FASTEST_FIRST[model.kind]
    asked = [pair for pair in pairs if options.backend in ("auto", pair[0]) and options.device in ("auto", pair[1])]
    if options.backend == "auto" and options.device == "auto" and model.card.target == "cpu":
        asked = [pair for pair in asked if pair[1] == "cpu"]
    if not asked:
        raise MafError(
            f"{model.path} is {_KINDS[model.kind]}, which runs on {', '.join(' with '.join(pair) for pair in pairs)}. "
            "Choose one of those, or make another form with maf-export."
        )
    usable = [pair for pair in asked if is_installed(pair[0]) and (pair[1] == "cpu" or gpu_count())]
    if not usable:
        name, device = asked[-1]
        causes = [] if is_installed(name) else [f"{name} is not installed"]
        causes += (
            ["CUDA finds no NVIDIA GPU or driver (see nvidia-smi)"] if device == "cuda" and not gpu_count() else []
        )
        cpu = " Install driver 580 or later, or use --device cpu." if device == "cuda" and not gpu_count() else ""
        install = "" if is_installed(name) else f" It installs with {INSTALL[name]}."
        raise Unavailable(f"Cannot run {name} on {device}: {', and '.join(causes)}.{install}{cpu}")
    return usable if options.backend == "auto" else usable[:1]


def open_backend(model: StoredModel, options: RuntimeOptions, images: int | None = None) -> Backend:
    """`images` is the size of the job, where known: a few get all the cores each, and many get a core each."""
    pairs = candidates(model, options)
    for name, device in pairs[:-1]:
        try:
            return _open(name, device, model, options, images)
        except Unavailable as error:
            log.info(f"Passing over {name} on {device}. {error}")
    return _open(*pairs[-1], model, options, images)


def _open(name: str, device: str, model: StoredModel, options: RuntimeOptions, images: int | None) -> Backend:
    if options.precision and options.precision != model.card.precision and (name, device) != ("torch", "cuda"):
        raise MafError(f"{model.path} is {model.card.precision}. Export it with --precision {options.precision}.")
    try:
        with FIRST_USE:
            return importlib.import_module(f"{__name__}.with_{name}").load(model, options, device, images)
    except ImportError as error:
        raise Unavailable(f"{name} cannot be loaded: {error}. It installs with {INSTALL[name]}.") from error
    except Exception as error:
        is_final = isinstance(error, MafError) and not isinstance(error, Unavailable)
        if device == "cpu" or is_final:
            raise
        if is_out_of_memory(error):
            raise MafError(f"The GPU has too little free memory for {name}. Lower --batch-size.") from error
        said = str(error) if isinstance(error, MafError) else f"{name} fails on this GPU: {first_line(error)}."
        raise Unavailable(f"{said} {likely_cause()}".strip()) from error
