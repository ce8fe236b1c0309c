"""TensorRT through `cuda-bindings`: pinned buffers, a stream for each slot, and replayed CUDA graphs."""

import ctypes
import hashlib
import platform
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from cuda.bindings import runtime as cuda  # type: ignore[import-not-found]
from filelock import FileLock

from ...core.card import FORMAT, Card
from ...core.console import log
from ...core.errors import MafError
from ...core.files import cache_folder, digest, write
from ...core.stored import StoredModel
from .. import engines, probes
from ..options import RuntimeOptions
from . import with_onnxruntime
from .contract import INPUT, Backend, RuntimeInfo, Unavailable, gpu_batch, on_gpu

_SLOTS = 2  # One computes while the other is filled and copies in.


def load(model: StoredModel, options: RuntimeOptions, device: str, images: int | None) -> Backend:
    card, built = model.card, model.card.engine or {}
    if card.target == "cpu":
        raise Unavailable(f"{model.path} is INT8 for CPUs. Export with --to tensorrt --precision int8.")
    trt = engines.flavour(built.get("flavour"))
    _call(cuda.cudaSetDevice, options.gpu)
    gpu = _call(cuda.cudaGetDeviceProperties, options.gpu)
    name = gpu.name.decode().rstrip("\0")
    errors = engines.logger(trt)
    runtime = trt.Runtime(errors)
    in_cache = _cache_entry(trt, model, f"{name} {gpu.major}.{gpu.minor}")
    if model.kind == "engine":
        engines.require_whole(model)
        engine = runtime.deserialize_cuda_engine(model.path.read_bytes())
        if engine is None:
            raise MafError(
                f"{model.path} was built for {built.get('flavour')} {built.get('version')}, and {trt.__name__} "
                f"{trt.__version__} on {name} cannot load it: {errors.cause()} Export it again on this machine."
            )
        batch = min(options.batch_size or 1 << 30, engine.get_tensor_profile_shape(INPUT, 0)[2][0])
        expected = np.array(card.checks.get("probes", ()))
    else:
        batch = gpu_batch(card, options.batch_size)
        engine = _cached_engine(trt, runtime, model, batch, options.gpu, in_cache.with_suffix(f".{batch}.engine"))
        if engine is None:
            raise Unavailable(f"{trt.__name__} cannot load its own engine on {name}: {errors.cause()}")
        on_cpu = with_onnxruntime.session(str(model.path), options.cores, optimise=False)
        expected = on_cpu.run(None, {INPUT: probes.probes(card.inputs)})[0]

    info = RuntimeInfo(f"{trt.__name__} {trt.__version__}", f"cuda ({name})", card.precision.upper())
    with _contexts(trt, engine, in_cache.with_suffix(".kernels")) as (new_context, config):
        owners = engine, runtime, config
        backend = on_gpu(
            info, batch, _SLOTS, lambda size: _Slot(new_context(), card, size, options.gpu, errors, owners)
        )
    got = backend.run(probes.probes(card.inputs)).probabilities
    apart, allowed = probes.difference(got, expected, card.precision)
    if not apart <= allowed:
        raise MafError(
            f"The engine's probabilities differ from its graph's by {apart:.2g}, and {allowed:g} is allowed. "
            "Export in a higher precision, or use --backend onnxruntime."
        )
    return backend


def _cache_entry(trt: Any, model: StoredModel, gpu: str) -> Path:
    """The name, but for its ending, of what is kept for this model on this machine."""
    versions = trt.__name__, trt.__version__, _call(cuda.cudaDriverGetVersion) // 1000, FORMAT
    key = repr((digest(model.path), gpu, versions, platform.system(), platform.machine()))
    return cache_folder() / hashlib.sha256(key.encode()).hexdigest()[:32]


def _read_whole(path: Path) -> bytes | None:
    """A cached file ends in its hash, since TensorRT is not safe to run on a damaged one."""
    stored = path.read_bytes() if path.exists() else b""
    return stored[:-32] if hashlib.sha256(stored[:-32]).digest() == stored[-32:] else None


def _keep(path: Path, content: bytes) -> None:
    write(path, content + hashlib.sha256(content).digest())


def _cached_engine(trt: Any, runtime: Any, model: StoredModel, batch: int, gpu: int, path: Path) -> Any:
    with FileLock(path.with_suffix(".lock")):  # A second job waits, and then finds the first one's engine.
        if (plan := _read_whole(path)) and (engine := runtime.deserialize_cuda_engine(plan)) is not None:
            return engine
        log.info(f"Building a TensorRT engine. It is kept in {path.parent} for later jobs.")
        _keep(path, plan := engines.build_engine(trt, model.path, model.card, batch, gpu))
    return runtime.deserialize_cuda_engine(plan)


@contextmanager
def _contexts(trt: Any, engine: Any, kept: Path) -> Iterator[tuple[Callable[[], Any], object]]:
    """Yields what makes execution contexts, and what must outlive them.

    TensorRT-RTX compiles its kernels as it runs. By default it uses slow ones meanwhile, which a CUDA graph would keep
    for good, so it is told to compile at once. What it compiled in the block is `kept` for later jobs.
    """
    if trt.__name__ != "tensorrt_rtx":
        yield engine.create_execution_context, None
        return
    config = engine.create_runtime_config()
    config.dynamic_shapes_kernel_specialization_strategy = trt.DynamicShapesKernelSpecializationStrategy.EAGER
    kernels = config.create_runtime_cache()
    if (before := _read_whole(kept)) and not kernels.deserialize(before):
        kernels.reset()
    config.set_runtime_cache(kernels)
    yield partial(engine.create_execution_context, config), (config, kernels)
    if (after := bytes(kernels.serialize())) != before:
        _keep(kept, after)


def _call(function: Any, *arguments: Any) -> Any:
    status, *results = function(*arguments)
    if status == cuda.cudaError_t.cudaErrorMemoryAllocation:
        raise MafError("The GPU has too little free memory. Lower --batch-size.")
    if status != cuda.cudaError_t.cudaSuccess:
        raise Unavailable(f"CUDA failed in {function.__name__} with {status.name}.")
    return results[0] if results else None


def _release(gpu: int, held: list[tuple[Any, Any]]) -> None:
    cuda.cudaSetDevice(gpu)
    for free, handle in reversed(held):
        free(handle)


class _Slot:
    """A graph fixes shapes and addresses, so a short batch runs whole, over what the buffer last held."""

    def __init__(self, context: Any, card: Card, batch: int, gpu: int, errors: Any, owners: object) -> None:
        self._context, self._gpu, self._errors, self._owners = context, gpu, errors, owners
        self._require(self._context is not None)
        self._held: list[tuple[Any, Any]] = []
        weakref.finalize(self, _release, gpu, self._held).atexit = False
        self._stream = self._hold(cuda.cudaStreamDestroy, cuda.cudaStreamCreateWithFlags, cuda.cudaStreamNonBlocking)
        self._pixels, self._device_pixels = self._buffers(INPUT, (batch, *card.inputs.shape), card.inputs.dtype)
        self._outputs = [self._buffers(name, (batch, *shape), "float32") for name, shape in card.output_shapes.items()]
        self._require(self._context.set_input_shape(INPUT, self._pixels.shape))
        self._graph = None
        self(self._pixels)  # The first run allocates and compiles, which a capture does not allow.
        _call(cuda.cudaStreamBeginCapture, self._stream, cuda.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal)
        queued = self._context.execute_async_v3(int(self._stream))
        status, captured = cuda.cudaStreamEndCapture(self._stream)
        if queued and status == cuda.cudaError_t.cudaSuccess:
            self._held.append((cuda.cudaGraphDestroy, captured))
            self._graph = self._hold(cuda.cudaGraphExecDestroy, cuda.cudaGraphInstantiate, captured, 0)
        else:
            cuda.cudaGetLastError()
            log.info("This engine cannot be captured in a CUDA graph, and is launched step by step.")

    def _hold(self, free: Any, make: Any, *arguments: Any) -> Any:
        self._held.append((free, handle := _call(make, *arguments)))
        return handle

    def _buffers(self, name: str, shape: tuple[int, ...], dtype: str) -> tuple[np.ndarray, int]:
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        pinned = self._hold(cuda.cudaFreeHost, cuda.cudaHostAlloc, size, cuda.cudaHostAllocDefault)
        host = np.ctypeslib.as_array((ctypes.c_byte * size).from_address(pinned)).view(dtype).reshape(shape)
        host[:] = 0
        address = self._hold(cuda.cudaFree, cuda.cudaMalloc, size)
        self._require(self._context.set_tensor_address(name, address))
        return host, address

    def _require(self, done: bool) -> None:
        if not done:
            raise Unavailable(f"TensorRT cannot run the engine: {self._errors.cause()}")

    def __call__(self, pixels: np.ndarray) -> list[np.ndarray]:
        self._pixels[: len(pixels)] = pixels
        up, down = cuda.cudaMemcpyKind.cudaMemcpyHostToDevice, cuda.cudaMemcpyKind.cudaMemcpyDeviceToHost
        _call(cuda.cudaSetDevice, self._gpu)  # Each thread has a current device of its own.
        _call(cuda.cudaMemcpyAsync, self._device_pixels, self._pixels.ctypes.data, pixels.nbytes, up, self._stream)
        if self._graph is None:
            self._require(self._context.execute_async_v3(int(self._stream)))
        else:
            _call(cuda.cudaGraphLaunch, self._graph, self._stream)
        for on_host, on_device in self._outputs:
            _call(cuda.cudaMemcpyAsync, on_host.ctypes.data, on_device, on_host.nbytes, down, self._stream)
        _call(cuda.cudaStreamSynchronize, self._stream)
        return [on_host for on_host, _ in self._outputs]
