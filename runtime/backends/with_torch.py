"""PyTorch, for run folders. On a GPU: FP16, channels-last, folded BatchNorm, fused MAFs and CUDA graphs."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch

from ...core.card import Inputs
from ...core.stored import StoredModel
from ...models import weights
from ...models.baselines import SparseCoder
from ...models.fusing import fuse_layers
from ...models.host import changed, torch_threads
from ...models.network import Network
from ...models.per_pixel import PixelClassifier
from ...models.rewrite import fold_batch_norm
from ..options import RuntimeOptions
from .contract import Backend, RuntimeInfo, Unavailable, cpu_shape, gpu_batch, on_gpu

_IN_FP32 = (SparseCoder, PixelClassifier)  # A solver and a whitening need their digits.
_GPU_SLOTS = 3
_WARM_UP_RUNS = 3


def load(model: StoredModel, options: RuntimeOptions, device: str, images: int | None) -> Backend:
    if device == "cuda" and not torch.cuda.is_available():
        raise Unavailable("This build of PyTorch cannot use the GPU. Install one for your CUDA from pytorch.org.")
    network = weights.load(model)
    half = device == "cuda" and options.precision != "fp32" and not isinstance(network.body, _IN_FP32)
    network = for_inference(network, half)
    info = RuntimeInfo(f"torch {torch.__version__}", device, "FP16" if half else "FP32")
    if device == "cuda":
        batch = min(gpu_batch(model.card, options.batch_size), options.batch_size or images or 1 << 30)
        with torch.cuda.device(options.gpu), _without_tf32():
            return on_gpu(info, batch, _GPU_SLOTS, partial(_GpuSlot, network.cuda(), model.card.inputs))

    streams, batch = cpu_shape(options, model.card, images)

    def run(pixels: np.ndarray) -> list[np.ndarray]:
        with torch_threads(options.cores // streams), torch.inference_mode():
            return [each.numpy() for each in network(torch.tensor(pixels))]

    return Backend(info, batch, [run] * streams)


def for_inference(network: Network, half: bool) -> Network:
    """With `half`, normalisation and softmax stay in FP32."""
    fold_batch_norm(network.body)
    fuse_layers(network.body)
    if half:
        network.body.half().register_forward_pre_hook(lambda _, inputs: inputs[0].half())
    return network.requires_grad_(False).to(memory_format=torch.channels_last)  # type: ignore[call-overload]


@contextmanager
def _without_tf32() -> Iterator[None]:
    """Convolutions default to TF32, which has FP16's precision. A graph keeps the kernels that it was captured with."""
    with (
        changed(torch.backends.cudnn.conv, "fp32_precision", "ieee"),  # type: ignore[attr-defined]
        changed(torch.backends.cuda.matmul, "fp32_precision", "ieee"),
        changed(torch.backends.cudnn, "benchmark", True),
    ):
        yield


class _GpuSlot:
    """It has its own stream and pinned buffers, so that its copies overlap the others' compute."""

    @torch.no_grad()
    def __init__(self, network: Network, inputs: Inputs, batch: int) -> None:
        self._network = network  # The graph holds only the addresses of its weights.
        self._stream, self._graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        self._host_in = torch.from_numpy(np.zeros((batch, *inputs.shape), inputs.dtype)).pin_memory()
        self._device_in = self._host_in.cuda()
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            for _ in range(_WARM_UP_RUNS):
                network(self._device_in)
        with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
            self._device_out = network(self._device_in)
        self._host_out = [torch.empty(each.shape, pin_memory=True) for each in self._device_out]

    def __call__(self, pixels: np.ndarray) -> list[np.ndarray]:
        count = len(pixels)
        self._host_in.numpy()[:count] = pixels
        with torch.cuda.stream(self._stream):
            self._device_in[:count].copy_(self._host_in[:count], non_blocking=True)
            self._graph.replay()
            for on_host, on_device in zip(self._host_out, self._device_out, strict=True):
                on_host[:count].copy_(on_device[:count], non_blocking=True)
        self._stream.synchronize()
        return [each.numpy() for each in self._host_out]
