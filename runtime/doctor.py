"""`maf-infer --doctor`: what this machine has, and which backends work on it. Each is run on a shipped model."""

import platform
from collections.abc import Iterator
from importlib import metadata

import numpy as np

from ..core.errors import MafError
from ..core.machine import usable_cores
from ..core.options import Device
from . import driver, probes
from .backends import FASTEST_FIRST, open_backend
from .options import BackendName, RuntimeOptions
from .shipped import find_model

_RUNTIMES = ("openvino", "onnxruntime", "onnxruntime-gpu", "tensorrt", "tensorrt-rtx", "cuda-bindings", "torch")
_FORMS = {"onnx": ".onnx", "run": ".safetensors"}


def diagnose() -> Iterator[str]:
    """The lines of the report, as they become known."""
    python = f"Python {platform.python_version()}"
    yield f"maf-tiles {metadata.version('maf-tiles')}, {python}, {platform.platform()}, {usable_cores()} cores"
    major, minor = driver.cuda_version()
    yield f"NVIDIA driver: for CUDA {major}.{minor}" if major else "NVIDIA driver: none that has a GPU"
    yield from (f"  {gpu}" for gpu in driver.gpus())
    if cause := driver.likely_cause():
        yield f"  {cause}"

    yield "Runtimes:"
    versions = {name: next((each.version for each in metadata.distributions(name=name)), None) for name in _RUNTIMES}
    yield from (f"  {name}: {version or 'not installed'}" for name, version in versions.items())
    if versions["onnxruntime"] and versions["onnxruntime-gpu"]:
        yield "  The two builds of onnxruntime overwrite each other. Uninstall both, and install one."

    yield "Backends, fastest first:"
    for kind, form in _FORMS.items():
        for backend, device in FASTEST_FIRST[kind]:
            yield f"  {backend} on {device}: {_try(backend, device, form)}"


def _try(backend: BackendName, device: Device, form: str) -> str:
    model = find_model("sentinel-2", form)
    expected = np.array(find_model("sentinel-2").card.checks["probes"])
    try:
        opened = open_backend(model, RuntimeOptions(backend, device, batch_size=probes.COUNT))
        got = opened.run(probes.probes(model.card.inputs)).probabilities
    except MafError as error:
        return f"does not work. {error}"
    apart, allowed = probes.difference(
        got, expected, "fp16" if "FP16" in opened.info.precision else model.card.precision
    )
    return "works" if apart <= allowed else f"gives answers that are off by {apart:.2g}. Use another --backend."
