"""PyTorch, for run folders. On a GPU: FP16, channels-last, folded BatchNorm, fused MAFs and CUDA graphs."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from ...core.stored import StoredModel
from ...models import weights
from ...models.baselines import SparseCoder
from ...models.host import changed, torch_threads
from ...models.network import Network
from ...models.rewrite import fold_batch_norm
from ..options import RuntimeOptions
from .contract import Backend, RuntimeInfo, Slot, Unavailable, cpu_shape, gpu_batch

_GPU_SLOTS = 3
_WARM_UP_RUNS = 3


def load(model: StoredModel, options: RuntimeOptions, device: str, images: int | None) -> Backend:
    if device == "cuda" and not torch.cuda.is_available():
        raise Unavailable("This build of PyTorch cannot use the GPU. Install one for your CUDA from pytorch.org.")
    network = weights.load(model)
    half = device == "cuda" and options.precision != "fp32" and not isinstance(network.body, SparseCoder)
    network = for_inference(network, half)
    info = RuntimeInfo(f"torch {torch.__version__}", device, "FP16" if half else "FP32")
    if device == "cuda":
        batch = min(gpu_batch(model.card, options.batch_size), options.batch_size or images or 1 << 30)
        like = np.zeros((batch, *model.card.inputs.shape), model.card.inputs.dtype)
        with torch.cuda.device(options.gpu), _without_tf32():
            return Backend(info, batch, [_graphed(network.cuda(), like) for _ in range(_GPU_SLOTS)])

    streams, batch = cpu_shape(options, model.card, images)

    def run(pixels: np.ndarray) -> np.ndarray:
        with torch_threads(options.cores // streams), torch.inference_mode():
            return network(torch.tensor(pixels)).numpy()

    return Backend(info, batch, [run] * streams)


def for_inference(network: Network, half: bool) -> Network:
    """With `half`, normalisation and softmax stay in FP32."""
    fold_batch_norm(network.body)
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


@torch.no_grad()
def _graphed(network: Network, like: np.ndarray) -> Slot:
    """A slot with its own stream and pinned buffers, so that its copies overlap the others' compute."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    host_in = torch.from_numpy(like).pin_memory()
    device_in = host_in.cuda()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(_WARM_UP_RUNS):
            network(device_in)
    with torch.cuda.graph(graph, stream=stream):
        device_out = network(device_in)
    host_out = torch.empty(device_out.shape, pin_memory=True)

    def run(pixels: np.ndarray, _weights: Network = network) -> np.ndarray:  # The graph holds only their addresses.
        host_in.numpy()[: len(pixels)] = pixels
        with torch.cuda.stream(stream):
            device_in.copy_(host_in, non_blocking=True)
            graph.replay()
            host_out.copy_(device_out, non_blocking=True)
        stream.synchronize()
        return host_out.numpy()

    return run
