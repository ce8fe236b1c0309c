"""A STAND-IN for a GPU: it is not hardware, and no figure may come from it.

It replaces the CUDA runtime and TensorRT's run path. Engines are built by the real TensorRT-RTX; "running" one
computes its ONNX graph on the CPU from the device buffers. Work is queued on streams and done only when they are
synchronised, as on a GPU. Every call is checked against the real function or class.
"""

import ctypes
import inspect
from types import SimpleNamespace

import numpy as np
import tensorrt_rtx
from cuda.bindings import runtime as real_cuda

from maf.runtime import backends, driver, engines
from maf.runtime.backends import with_onnxruntime, with_tensorrt

OK = real_cuda.cudaError_t.cudaSuccess


class Gpu:
    """`calls` lists the CUDA functions called, and `builds` counts engines."""

    def __init__(self, monkeypatch):
        self.calls, self.builds, self.graphs, self.memory, self.streams, self.captured = [], 0, {}, {}, [], None
        self.can_capture, self.distort = True, lambda probabilities: probabilities
        build = engines.build_engine

        def recording(trt, graph, card, batch, gpu=0):
            self.builds += 1
            self.graphs[plan := build(trt, graph, card, batch, gpu)] = graph.read_bytes(), card, batch
            return plan

        monkeypatch.setenv("MAF_TENSORRT", "tensorrt_rtx")
        monkeypatch.setattr(engines, "build_engine", recording)
        monkeypatch.setattr(backends, "gpu_count", lambda: 1)
        self.batches, self.kernels_read = [], []
        monkeypatch.setattr(with_tensorrt, "cuda", self)
        runtime = checked(tensorrt_rtx.Runtime, deserialize_cuda_engine=self._engine)
        monkeypatch.setattr(tensorrt_rtx, "Runtime", lambda logger: runtime)

    def __getattr__(self, name):
        real = getattr(real_cuda, name)
        if inspect.isclass(real) or not callable(real):
            return real

        def call(*arguments):
            inspect.signature(real).bind(*arguments)
            self.calls.append(name)
            result = getattr(type(self), f"_{name}", lambda *_: None)(self, *arguments)
            return result if isinstance(result, tuple) else (OK,) if result is None else (OK, result)

        return call

    def _allocate(self, size, kind):
        block = np.full(size + 256, 255, np.uint8)
        address = -(-block.ctypes.data // 256) * 256
        self.memory[address] = SimpleNamespace(block=block, size=size, kind=kind)
        return address

    def _cudaGetDeviceProperties(self, device):
        return checked(real_cuda.cudaDeviceProp, name=b"stand-in GPU", major=8, minor=9)

    def _cudaDriverGetVersion(self):
        return 13000

    def _cudaMalloc(self, size):
        return self._allocate(size, "device")

    def _cudaHostAlloc(self, size, flags):
        return self._allocate(size, "pinned")

    def _cudaFree(self, address):
        del self.memory[address]

    _cudaFreeHost = _cudaFree

    def _cudaStreamCreateWithFlags(self, flags):
        self.streams.append([])
        return len(self.streams) - 1

    def _cudaMemcpyAsync(self, target, source, size, kind, stream):
        ends = self.memory[source], self.memory[target]
        up = kind == real_cuda.cudaMemcpyKind.cudaMemcpyHostToDevice
        assert [end.kind for end in ends] == ["pinned", "device"][:: 1 if up else -1]
        assert size <= min(end.size for end in ends)
        self.streams[stream].append(lambda: ctypes.memmove(target, source, size))

    def _cudaStreamSynchronize(self, stream):
        while self.streams[stream]:
            self.streams[stream].pop(0)()

    def _cudaStreamBeginCapture(self, stream, mode):
        assert not self.streams[stream]

    def _cudaStreamEndCapture(self, stream):
        work, self.streams[stream] = self.streams[stream], []
        return (OK, work) if self.can_capture else (real_cuda.cudaError_t.cudaErrorStreamCaptureInvalidated, None)

    def _cudaGraphInstantiate(self, graph, flags):
        return list(graph)

    def _cudaGraphLaunch(self, graph, stream):
        self.streams[stream] += graph

    def _engine(self, plan):
        if plan not in self.graphs:
            return None
        graph, card, batch = self.graphs[plan]
        session = with_onnxruntime.session(graph, 1, optimise=False)

        def runtime_config():
            kernels = checked(
                tensorrt_rtx.IRuntimeCache,
                serialize=lambda: b"kernels",
                deserialize=lambda blob: self.kernels_read.append(blob) or True,
            )
            return checked(
                tensorrt_rtx.IRuntimeConfig,
                dynamic_shapes_kernel_specialization_strategy=None,
                create_runtime_cache=lambda: kernels,
                set_runtime_cache=lambda cache: cache is kernels,
            )

        def context(runtime_config):
            assert runtime_config.dynamic_shapes_kernel_specialization_strategy.name == "EAGER"
            bound = {}

            def view(name, shape, dtype):
                block = self.memory[bound[name]]
                return np.ndarray(shape, dtype, (ctypes.c_byte * block.size).from_address(bound[name]))

            def compute():
                pixels = view("pixels", bound["shape"], card.inputs.dtype)
                self.batches.append(len(pixels))
                scores, *others = session.run(None, {"pixels": pixels})
                for values in others:
                    view("unfamiliarity", values.shape, np.float32)[:] = values
                view("probabilities", scores.shape, np.float32)[:] = self.distort(scores)

            return checked(
                tensorrt_rtx.IExecutionContext,
                set_input_shape=lambda name, shape: (
                    bound.update(shape=shape) or (name == "pixels" and shape[0] <= batch)
                ),
                set_tensor_address=lambda name, memory: bound.update({name: memory}) or memory % 256 == 0,
                execute_async_v3=lambda stream_handle: self.streams[stream_handle].append(compute) or True,
            )

        return checked(
            tensorrt_rtx.ICudaEngine,
            create_runtime_config=runtime_config,
            create_execution_context=context,
            get_tensor_profile_shape=lambda name, profile_index: [
                (size, *card.inputs.shape) for size in (1, batch, batch)
            ],
        )


class Driver:
    """A MOCK of NVIDIA's driver, with one GPU. The runtimes do not see it, and fail as on a driver that is too old."""

    def __init__(self, monkeypatch, cuda=13000, capability=(8, 9)):
        def answering(value):
            return lambda answer, *arguments: setattr(answer._obj, "value", value(*arguments))

        self.cuDeviceGetCount, self.cuDriverGetVersion = answering(lambda: 1), answering(lambda: cuda)
        self.cuDeviceGet = answering(lambda number: number)
        self.cuDeviceGetAttribute = answering(lambda attribute, device: capability[attribute - 75])
        self.cuDeviceGetName = lambda name, length, device: setattr(name, "value", b"mock GPU")
        monkeypatch.setattr(driver, "_library", lambda: self)


def checked(real, **members):
    """An object whose members all exist on the class `real`, with as many arguments as its documentation gives."""
    for name, member in members.items():
        documented = getattr(real, name).__doc__
        if callable(member) and (count := len(inspect.signature(member).parameters)):
            signatures = [line for line in documented.splitlines() if f"{name}(self" in line]
            assert any(line.count(": ") - 1 == count for line in signatures), documented
    return SimpleNamespace(**members)
