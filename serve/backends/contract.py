"""What every backend promises: pixels in, probabilities out, and a true statement of what ran."""

import queue
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ...core.card import Card
from ...core.command import BACKENDS, DEVICES
from ...core.errors import MafError, UsageError
from ...core.machine import usable_cores

INPUT, OUTPUT = "pixels", "probabilities"
MAX_BATCH = 1024
Slot = Callable[[np.ndarray], np.ndarray]

# Runtimes set up native tables at first use, holding a lock of their own while they wait for the interpreter's. Two
# threads that meet there hang for good, so in the whole process only one loads a backend or makes its first call.
FIRST_USE = threading.RLock()


class Unavailable(MafError):
    """This backend cannot run this model here. `auto` says so and tries the next."""


@dataclass(frozen=True)
class Serving:
    """How to run a model. `precision` is for a run folder on a GPU: an exported file has its own."""

    backend: str = "auto"
    device: str = "auto"
    threads: int | None = None
    batch_size: int | None = None
    precision: str | None = None
    gpu: int = 0

    def __post_init__(self) -> None:
        for name, choices in (("backend", BACKENDS), ("device", DEVICES), ("precision", (None, "fp32", "fp16"))):
            if getattr(self, name) not in choices:
                raise UsageError(
                    f"--{name} is {getattr(self, name)!r}. Choose from {', '.join(filter(None, choices))}."
                )
        for name, value in (("threads", self.threads), ("batch-size", self.batch_size)):
            if value is not None and not 1 <= value <= MAX_BATCH:
                raise UsageError(f"--{name} is {value}, and must be from 1 to {MAX_BATCH}.")

    @property
    def cores(self) -> int:
        return self.threads or usable_cores()

    def cpu_shape(self, card: Card, images: int | None) -> tuple[int, int]:
        """Streams and batch. Streams of one core each scale best, with a batch that stays in its cache."""
        images = images or self.cores * MAX_BATCH
        streams = min(self.cores, images)
        return streams, self.batch_size or max(1, min(8, 2**16 // card.inputs.size**2, images // streams))

    def gpu_batch(self, card: Card) -> int:
        return self.batch_size or max(1, min(512, 2 ** (2**23 // card.inputs.size**2).bit_length() // 2))


@dataclass(frozen=True)
class Statement:
    runtime: str
    device: str
    precision: str

    def __str__(self) -> str:
        return f"{self.runtime} on {self.device}, {self.precision}"


class Backend:
    """Runs batches on `slots`, each of which one thread holds at a time, so that their work overlaps.

    A slot takes up to `batch` images, or exactly that many if `fixed`, and returns at least as many rows.
    """

    def __init__(self, statement: Statement, batch: int, slots: Sequence[Slot], fixed: bool = False) -> None:
        self.statement, self.batch, self.slots, self._fixed = statement, batch, len(slots), fixed
        self._has_run = False
        self._free: queue.SimpleQueue[Slot] = queue.SimpleQueue()
        for slot in slots:
            self._free.put(slot)

    def run(self, pixels: np.ndarray) -> np.ndarray:
        """Any number of images (images, size, size, bands), but not none, to float32 (images, classes)."""
        parts = []
        for start in range(0, len(pixels), self.batch):
            batch = np.ascontiguousarray(pixels[start : start + self.batch])
            count = len(batch)
            if self._fixed and count < self.batch:
                batch = np.resize(batch, (self.batch, *batch.shape[1:]))
            parts.append(self._run_batch(batch)[:count])
        probabilities = np.concatenate(parts)
        if not np.isfinite(probabilities).all():
            raise MafError(
                f"{self.statement} gave scores that are not finite. Check the data's range, or use an FP32 model."
            )
        return probabilities

    def _run_batch(self, batch: np.ndarray) -> np.ndarray:
        if not self._has_run:
            with FIRST_USE:
                if not self._has_run:
                    probabilities = self._run_on_free_slot(batch)
                    self._has_run = True
                    return probabilities
        return self._run_on_free_slot(batch)

    def _run_on_free_slot(self, batch: np.ndarray) -> np.ndarray:
        slot = self._free.get()
        try:
            return slot(batch).copy()  # The slot writes its next answers into the same memory.
        finally:
            self._free.put(slot)


def cpu_precision(card: Card) -> str:
    return "FP16 weights computed in FP32" if card.precision == "fp16" else card.precision.upper()
