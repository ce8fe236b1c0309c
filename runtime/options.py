"""How to run a model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from ..core.limits import MAX_BATCH
from ..core.machine import usable_cores
from ..core.options import Device, Options, device_option, option, threads_option

BackendName = Literal["auto", "tensorrt", "onnxruntime", "openvino", "torch"]


@dataclass(frozen=True)
class RuntimeOptions(Options):
    """The last two are no options of users.

    `gpu` numbers the device, since a cluster's workers take their host's GPUs in turn. A job `keeps_compiled` graphs
    for its next start, and an export's checks do not.
    """

    SECTION = "Runtime"
    backend: BackendName = option("auto", "auto takes the fastest that is present.")
    device: Device = device_option()
    threads: int | None = threads_option()
    batch_size: int | None = option(
        None, "Images at a time.  [default: by the model and device]", within=(1, MAX_BATCH)
    )
    precision: Literal["fp32", "fp16"] | None = option(
        None, "For a run on a GPU, or fp32 for a shipped model.  [default: the fastest]"
    )
    allow_unfamiliar: bool = option(False, "Give every input a class, however unlike the training data it is.")
    gpu: int = 0
    keeps_compiled: bool = False

    @cached_property
    def cores(self) -> int:
        """Asked of the system once, and not again for every small image."""
        return self.threads or usable_cores()
