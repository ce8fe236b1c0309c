"""What every backend promises: pixels in, outputs back, and a true statement of what ran."""

import queue
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ...core.card import Card
from ...core.chunks import stop_if_cancelled
from ...core.errors import MafError
from ...core.limits import MAX_BATCH
from ...core.tasks import Outputs
from ..options import RuntimeOptions

INPUT = "pixels"
_PIXELS_A_CPU_BATCH, _PIXELS_A_GPU_BATCH = 2**16, 2**23
_WINDOWS_A_GPU_BATCH = 32  # Of a per-pixel model: about those of one block of a scene.
Slot = Callable[[np.ndarray], Sequence[np.ndarray]]

# Runtimes set up native tables at first use, holding a lock of their own while they wait for the interpreter's. Two
# threads that meet there hang for good, so in the whole process only one loads a backend or makes its first call.
FIRST_USE = threading.RLock()


class Unavailable(MafError):
    """This backend cannot run this model here. `auto` says so and tries the next."""


def cpu_shape(options: RuntimeOptions, card: Card, images: int | None) -> tuple[int, int]:
    """Streams and batch. Streams of one core each scale best, with a batch that stays in its cache."""
    images = images or options.cores * MAX_BATCH
    streams = min(options.cores, images)
    fitting = 1 if card.is_per_pixel else min(8, _PIXELS_A_CPU_BATCH // card.inputs.size**2)
    return streams, options.batch_size or max(1, min(fitting, images // streams))


def gpu_batch(card: Card, asked: int | None) -> int:
    """By default a power of two, up to 512."""
    fitting = max(1, _PIXELS_A_GPU_BATCH // card.inputs.size**2)
    return asked or min(_WINDOWS_A_GPU_BATCH if card.is_per_pixel else 512, 2 ** (fitting.bit_length() - 1))


@dataclass(frozen=True)
class RuntimeInfo:
    runtime: str
    device: str
    precision: str

    def __str__(self) -> str:
        return f"{self.runtime} on {self.device}, {self.precision}"


class Backend:
    """Runs batches on `slots`, each of which one thread holds at a time, so that their work overlaps.

    A slot takes up to `batch` images, or exactly that many if `fixed`, and returns each of the card's outputs, with
    at least as many rows. What would leave much of a batch empty goes to the `smaller` backend, if there is one.
    """

    def __init__(
        self,
        info: RuntimeInfo,
        batch: int,
        slots: Sequence[Slot],
        fixed: bool = False,
        smaller: "Backend | None" = None,
    ) -> None:
        self._smaller = smaller
        self.info, self.batch, self.slots, self._fixed = info, batch, len(slots), fixed
        self._has_run = False
        self._free: queue.SimpleQueue[Slot] = queue.SimpleQueue()
        for slot in slots:
            self._free.put(slot)

    def run(self, pixels: np.ndarray) -> Outputs:
        """For any number of images (images, size, size, bands), but not none."""
        parts = []
        for start in range(0, len(pixels), self.batch):
            stop_if_cancelled()
            batch = np.ascontiguousarray(pixels[start : start + self.batch])
            count = len(batch)
            if self._smaller and count <= self.batch - self._smaller.batch:
                parts.append(self._smaller.run(batch))
                continue
            if self._fixed and count < self.batch:
                batch = np.resize(batch, (self.batch, *batch.shape[1:]))
            parts.append(Outputs(*(each[:count] for each in self._run_batch(batch))))
        outputs = Outputs.joined(parts)
        if not np.isfinite(outputs.probabilities.max()):  # NaN is the largest of any that hold it.
            raise MafError(
                f"{self.info} gave scores that are not finite. Check the data's range, or use an FP32 model."
            )
        return outputs

    def _run_batch(self, batch: np.ndarray) -> list[np.ndarray]:
        if not self._has_run:
            with FIRST_USE:
                if not self._has_run:
                    outputs = self._run_on_free_slot(batch)
                    self._has_run = True
                    return outputs
        return self._run_on_free_slot(batch)

    def _run_on_free_slot(self, batch: np.ndarray) -> list[np.ndarray]:
        slot = self._free.get()
        try:
            return [each.copy() for each in slot(batch)]  # The slot writes its next answers into the same memory.
        finally:
            self._free.put(slot)


def on_gpu(info: RuntimeInfo, batch: int, slots: int, slot_for: Callable[[int], Slot], fixed: bool = False) -> Backend:
    """A GPU's kernels are chosen and recorded for one batch size, so a quarter and a sixteenth each get a slot too."""
    smaller = None
    for size in sorted({batch // 16, batch // 4} - {0}):
        smaller = Backend(info, size, [slot_for(size)], fixed, smaller)
    return Backend(info, batch, [slot_for(batch) for _ in range(slots)], fixed, smaller)


def cpu_precision(card: Card) -> str:
    return "FP16 weights computed in FP32" if card.precision == "fp16" else card.precision.upper()
