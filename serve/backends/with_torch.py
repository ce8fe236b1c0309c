"""PyTorch, for run folders. On a GPU: FP16, channels-last, folded BatchNorm, fused MAFs and CUDA graphs."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...core.stored import StoredModel
from ...models import weights
from ...models.baselines import SparseCoder
from ...models.network import Network
from ...models.rewrite import fold_batch_norm
from .contract import Backend, Serving, Slot, Statement, Unavailable

_GPU_SLOTS = 3
_WARM_UP_RUNS = 3


def load(model: StoredModel, serving: Serving, device: str, images: int | None) -> Backend:
    if device == "cuda" and not torch.cuda.is_available():
        raise Unavailable("This build of PyTorch cannot use the GPU. Install one for your CUDA from pytorch.org.")
    network = weights.load(model)
    half = device == "cuda" and serving.precision != "fp32" and not isinstance(network.body, SparseCoder)
    network = for_inference(network, half)
    statement = Statement(f"torch {torch.__version__}", device, "FP16" if half else "FP32")
    if device == "cuda":
        batch = min(serving.gpu_batch(model.card), serving.batch_size or images or 1 << 30)
        like = np.zeros((batch, *model.card.inputs.shape), model.card.inputs.dtype)
        with torch.cuda.device(serving.gpu), _without_tf32():
            return Backend(statement, batch, [_graphed(network.cuda(), like) for _ in range(_GPU_SLOTS)])

    streams, batch = serving.cpu_shape(model.card, images)

    def run(pixels: np.ndarray) -> np.ndarray:
        before = torch.get_num_threads()
        torch.set_num_threads(serving.cores // streams)
        try:
            with torch.inference_mode():
                return network(torch.tensor(pixels)).numpy()
        finally:
            torch.set_num_threads(before)

    return Backend(statement, batch, [run] * streams)


def for_inference(network: Network, half: bool) -> Network:
    """With `half`, normalisation and softmax stay in FP32."""
    fold_batch_norm(network.body)
    if half:
        network.body.half().register_forward_pre_hook(lambda _, inputs: inputs[0].half())
    return network.requires_grad_(False).to(memory_format=torch.channels_last)  # type: ignore[call-overload]


@contextmanager
def _without_tf32() -> Iterator[None]:
    """Convolutions default to TF32, which has FP16's precision. A graph keeps the kernels that it was captured with."""
    switches = (torch.backends.cudnn.conv, torch.backends.cuda.matmul)  # type: ignore[attr-defined]
    before = [switch.fp32_precision for switch in switches], torch.backends.cudnn.benchmark
    for switch in switches:
        switch.fp32_precision = "ieee"
    torch.backends.cudnn.benchmark = True
    try:
        yield
    finally:
        for switch, value in zip(switches, before[0], strict=True):
            switch.fp32_precision = value
        torch.backends.cudnn.benchmark = before[1]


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


def activation_maps(model: StoredModel, pixels: np.ndarray) -> np.ndarray | None:
    """Grad-CAM of each image's predicted class, from 0 to 1, as (images, size, size). None for an MLP."""
    network, maps = weights.load(model), []

    def keep(_: nn.Module, __: object, output: Tensor) -> Tensor | None:
        if isinstance(output, Tensor) and output.ndim == 4 and output.shape[2] > 1:
            maps[:] = [output]
            return output.clone()  # The next layer may work in place.
        return None

    for module in network.body.modules():
        module.register_forward_hook(keep)
    heats = []
    for image in torch.tensor(pixels).split(1):
        top = network.body(network.normalise(image).requires_grad_()).max()
        if not maps:
            return None
        heat = (torch.autograd.grad(top, maps[0])[0].mean((2, 3), keepdim=True) * maps[0]).sum(1, keepdim=True).relu()
        heats.append(F.interpolate(heat / heat.max().clamp(min=1e-12), pixels.shape[1:3], mode="bilinear")[0, 0])
    return torch.stack(heats).detach().numpy()
