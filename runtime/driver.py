"""What NVIDIA's driver says of this machine. The runtimes list CUDA whether or not there is a GPU."""

import ctypes
import sys
from functools import cache
from typing import NamedTuple

CUDA, OLDEST_CAPABILITY = 13, (7, 5)  # Of the wheels that pip installs by default.
_CAPABILITY_ATTRIBUTES = (75, 76)


class Gpu(NamedTuple):
    name: str
    capability: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.name} (compute capability {'.'.join(map(str, self.capability))})"


@cache
def _library() -> ctypes.CDLL | None:
    try:
        library = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    return None if library.cuInit(0) else library


def _ask(function: str, *arguments: int) -> int:
    """The number that the driver writes to the function's first argument, or 0."""
    library, answer = _library(), ctypes.c_int()
    return 0 if library is None or getattr(library, function)(ctypes.byref(answer), *arguments) else answer.value


def gpu_count() -> int:
    return _ask("cuDeviceGetCount")


def cuda_version() -> tuple[int, int]:
    """The newest that the driver can run; (0, 0) with no driver."""
    version = _ask("cuDriverGetVersion")
    return version // 1000, version % 1000 // 10


def gpus() -> list[Gpu]:
    found, library = [], _library()
    for number in range(gpu_count()):
        device, name = _ask("cuDeviceGet", number), ctypes.create_string_buffer(256)
        assert library
        library.cuDeviceGetName(name, len(name), device)
        capability = tuple(_ask("cuDeviceGetAttribute", each, device) for each in _CAPABILITY_ATTRIBUTES)
        found.append(Gpu(name.value.decode(errors="replace"), capability))
    return found


def likely_cause() -> str:
    """Of a runtime's failure on this machine's GPUs, with the remedy. Empty if they and their driver are supported."""
    if old := [gpu for gpu in gpus() if (0, 0) < gpu.capability < OLDEST_CAPABILITY]:
        return f"{old[0]} is older than Turing, which CUDA {CUDA} needs. Use --device cpu, or builds for CUDA 12."
    major, minor = cuda_version()
    if 0 < major < CUDA:
        return f"The driver is for CUDA {major}.{minor}, and {CUDA} is needed: install driver 580 or later."
    return ""
