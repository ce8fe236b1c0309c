"""Where and how training computes: the device, its precision, and the other processes under `torchrun`."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch
from torch import distributed, nn

from ..core.console import log
from ..core.errors import MafError, first_line
from ..core.machine import usable_cores
from ..models.host import changed, errors_only, torch_threads
from ..runtime import driver
from .options import HardwareOptions

# glibc's numbers for its two thresholds, the variable that sets each at start-up, and where its own tuning ends.
_MALLOC_THRESHOLDS = ((-1, "MALLOC_TRIM_THRESHOLD_", 64 << 20), (-3, "MALLOC_MMAP_THRESHOLD_", 32 << 20))


@dataclass(frozen=True)
class Hardware:
    """This process is number `rank` of `world`."""

    device: torch.device
    threads: int
    precision: str
    rank: int = 0
    world: int = 1

    @property
    def is_first(self) -> bool:
        """The first process alone writes, and speaks."""
        return self.rank == 0

    def half_type(self, network: nn.Module) -> torch.dtype | None:
        """The type of mixed precision, if any. A CPU gains only with bfloat16 units, and not on depthwise layers."""
        groups = {module.groups for module in network.modules() if isinstance(module, nn.Conv2d)}
        is_baseline = not groups  # Too small to gain, and a solver needs its digits.
        if self.precision == "fp32" or is_baseline:
            return None
        if self.device.type == "cuda":
            return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
        gains = torch.cpu._is_avx512_bf16_supported() and groups == {1}
        return torch.bfloat16 if gains or self.precision == "mixed" else None

    def wait_for_all(self) -> None:
        if self.world > 1:
            distributed.barrier()


@contextmanager
def use_hardware(options: HardwareOptions) -> Iterator[Hardware]:
    """Whatever it sets for the process is set back afterwards."""
    cuda = options.device != "cpu" and _gpu_works(is_required=options.device == "cuda")
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))) if cuda else torch.device("cpu")
    threads = options.threads or max(1, usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    rank, world = 0, int(os.environ.get("WORLD_SIZE", 1))
    with ExitStack() as stack:
        stack.enter_context(torch_threads(threads))
        if cuda:
            stack.enter_context(torch.cuda.device(device))
            stack.enter_context(changed(torch.backends.cudnn, "benchmark", True))
        elif platform.libc_ver()[0] == "glibc":
            stack.enter_context(_keeping_freed_memory())
        if world > 1:
            distributed.init_process_group("nccl" if cuda else "gloo")
            stack.callback(distributed.destroy_process_group)
            rank = distributed.get_rank()
        if rank:
            stack.enter_context(errors_only(log.name))
        stack.enter_context(torch.random.fork_rng(devices=[device] if cuda else []))
        yield Hardware(device, threads, options.precision, rank, world)


def _gpu_works(is_required: bool) -> bool:
    """PyTorch lists a GPU that it has no kernels for, so one is run."""
    try:
        problem = "" if torch.cuda.is_available() else "PyTorch finds no GPU. Check nvidia-smi, or use --device cpu."
        if not problem:
            torch.ones(1, device=f"cuda:{os.environ.get('LOCAL_RANK', 0)}").item()
    except RuntimeError as error:
        problem = f"PyTorch fails on the GPU: {first_line(error)}."
    if problem and is_required:
        raise MafError(f"--device cuda was asked for, and {problem} {driver.likely_cause()}".strip())
    if problem and driver.gpu_count():
        log.warning(f"Training on the CPU. {driver.likely_cause() or problem}")
    return not problem


@contextmanager
def _keeping_freed_memory() -> Iterator[None]:
    """glibc hands large tensors back to the system at once, and every step then pays to fault them in again.

    Its thresholds cannot be read. Afterwards they are those that the process was started with, or else those at which
    glibc's own tuning ends in any process that frees large blocks.
    """
    libc = ctypes.CDLL(None)
    for setting, _, _ in _MALLOC_THRESHOLDS:
        libc.mallopt(setting, 1 << 30)
    try:
        yield
    finally:
        for setting, variable, tuned in _MALLOC_THRESHOLDS:
            libc.mallopt(setting, int(os.environ.get(variable, tuned)))
        libc.malloc_trim(0)
