"""Where and how training computes: the device, its precision, and the other processes under `torchrun`."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import distributed, nn

from ..core.errors import MafError
from ..core.machine import usable_cores
from .settings import Settings

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    threads: int
    rank: int = 0
    world: int = 1

    def half_type(self, network: nn.Module, precision: str) -> torch.dtype | None:
        """The type of mixed precision, if any. A CPU gains only with bfloat16 units, and not on depthwise layers."""
        groups = {module.groups for module in network.modules() if isinstance(module, nn.Conv2d)}
        if precision == "fp32" or not groups:  # The baselines are too small to gain, and a solver needs its digits.
            return None
        if self.device.type == "cuda":
            return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
        gains = torch.cpu._is_avx512_bf16_supported() and groups == {1}
        return torch.bfloat16 if gains or precision == "mixed" else None

    def wait_for_all(self) -> None:
        if self.world > 1:
            distributed.barrier()


@contextmanager
def hardware(settings: Settings) -> Iterator[Hardware]:
    if settings.device == "cuda" and not torch.cuda.is_available():
        raise MafError("--device cuda was asked for, and PyTorch finds no GPU. Check nvidia-smi, or use --device cpu.")
    cuda = settings.device != "cpu" and torch.cuda.is_available()
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))) if cuda else torch.device("cpu")
    threads = settings.threads or max(1, usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    before, world = torch.get_num_threads(), int(os.environ.get("WORLD_SIZE", 1))
    torch.set_num_threads(threads)
    if cuda:
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
    else:
        keep_freed_memory()
    if world > 1:
        distributed.init_process_group("nccl" if cuda else "gloo")
    try:
        with torch.random.fork_rng(devices=[device] if cuda else []):
            yield Hardware(device, threads, distributed.get_rank() if world > 1 else 0, world)
    finally:
        torch.set_num_threads(before)
        if world > 1:
            distributed.destroy_process_group()


def keep_freed_memory() -> None:
    """glibc hands large tensors back to the system at once, and every step then pays to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        for setting in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(setting, 1 << 30)
