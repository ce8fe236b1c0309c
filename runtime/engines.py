"""Building TensorRT engines, with either flavour: `tensorrt` or `tensorrt_rtx`."""

import importlib
import importlib.util
import os
from pathlib import Path
from typing import Any

from ..core.card import Card
from ..core.errors import MafError
from ..core.files import cache_folder, digest, write
from ..core.stored import StoredModel
from . import driver
from .backends import INSTALL, gpu_count
from .backends.contract import INPUT, Unavailable

_OLDEST = (10, 12)
_TURING = (7, 5)
_NO_DRIVER = "driver version is insufficient"


def flavour(wanted: str | None = None) -> Any:
    """The module named by `wanted` or `$MAF_TENSORRT`, or else the first that is installed."""
    wanted = wanted or os.environ.get("MAF_TENSORRT")
    for name in ("tensorrt", "tensorrt_rtx"):
        if wanted in (None, name) and importlib.util.find_spec(name):
            try:
                trt = importlib.import_module(name)
            except (ImportError, OSError) as error:
                raise Unavailable(
                    f"{name} cannot be loaded: {error}. It installs with {INSTALL['tensorrt']}."
                ) from error
            if name == "tensorrt" and tuple(map(int, trt.__version__.split(".")[:2])) < _OLDEST:
                raise Unavailable(f"tensorrt {trt.__version__} is too old. Install 10.12 or later.")
            if name == "tensorrt_rtx" or gpu_count():  # Without a driver, objects of tensorrt crash when freed.
                return trt
    if wanted in (None, "tensorrt") and importlib.util.find_spec("tensorrt"):
        raise Unavailable(
            "tensorrt needs a GPU, and CUDA finds none. Without one, build with 'maf-tiles[tensorrt-rtx]'."
        )
    raise Unavailable(f"{wanted or 'TensorRT'} is not installed. It installs with {INSTALL['tensorrt']}.")


def logger(trt: Any) -> Any:
    """TensorRT reports most failures as None and a log line. This keeps the lines; it must outlive what uses it."""

    class Errors(trt.ILogger):
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.lines: list[str] = []

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.ERROR):
                self.lines.append(message)

        def cause(self) -> str:
            """The first error. With no driver, a complaint about that comes with every real one."""
            real = [line for line in self.lines if _NO_DRIVER not in line]
            return " ".join((real or self.lines or ["it gave no reason"])[0].split())

    return Errors()


def require_whole(engine: StoredModel) -> None:
    if digest(engine.path) != (engine.card.engine or {}).get("sha256"):
        raise MafError(f"{engine.path} is cut short, or is not the engine that its card describes. Copy both again.")


def build_engine(trt: Any, graph: Path, card: Card, batch: int, gpu: int = 0) -> bytes:
    """A plain plan for batches of 1 to `batch`, in the precision that the graph itself states."""
    capability = next((each.capability for each in driver.gpus()[gpu:]), ())
    for_turing = trt.__name__ == "tensorrt_rtx" and capability == _TURING
    errors = logger(trt)
    builder = trt.Builder(errors)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, errors)
    if not parser.parse(_with_products_as_convolutions(graph) if for_turing else graph.read_bytes()):
        cause = " ".join(parser.get_error(0).desc().split()) if parser.num_errors else errors.cause()
        raise Unavailable(f"{trt.__name__} cannot parse the model: {cause}")
    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED  # Its log and its inspector then name each kernel.
    if trt.__name__ == "tensorrt_rtx":
        config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)  # Or it allocates as it runs, and cannot be captured.
    if for_turing:  # Its default engines are for every later GPU.
        config.num_compute_capabilities = 1
        config.set_compute_capability(trt.ComputeCapability.SM75, 0)
    profile = builder.create_optimization_profile()
    shape = card.inputs.shape
    profile.set_shape(INPUT, (1, *shape), (batch, *shape), (batch, *shape))
    config.add_optimization_profile(profile)

    timings = None
    if trt.__name__ == "tensorrt":  # RTX times nothing while it builds.
        stored = cache_folder() / f"timings-{trt.__version__}.cache"
        for content in (stored.read_bytes() if stored.exists() else b"", b""):  # One from another GPU is refused.
            cache = config.create_timing_cache(content)
            if cache is not None and config.set_timing_cache(cache, False):
                timings = stored, cache
                break
        errors.lines.clear()
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise Unavailable(f"{trt.__name__} cannot build the engine: {errors.cause()}")
    if timings:
        write(timings[0], bytes(timings[1].serialize()))
    return bytes(plan)


def _with_products_as_convolutions(path: Path) -> bytes:
    """For Turing, TensorRT-RTX builds no matrix product in FP32, but does the 1 × 1 convolution that equals it."""
    import onnx

    from .graphs import products_as_convolutions

    return products_as_convolutions(onnx.load(path, load_external_data=False)).SerializeToString()
