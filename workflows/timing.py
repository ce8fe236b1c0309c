"""What each arm of a study costs in speed."""

from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median

import numpy as np

from ..core.stored import open_model
from ..export import gate
from ..export.tracing import to_onnx
from ..models import weights
from ..runtime import probes

_TURNS, _SECONDS_A_TURN = 9, 0.25


def rates(baseline: Path, others: Sequence[Path], threads: int) -> list[float]:
    """Images a second of each run's FP32 ONNX graph on the CPU, the baseline's first.

    A machine's speed drifts by more than a MAF costs, so each other run takes short turns with the baseline.
    """
    plain = _timer(baseline, threads)
    timers = (_timer(run, threads) for run in others)
    rate = median(plain() for _ in range(_TURNS))
    return [rate, *(rate * median(other() / plain() for _ in range(_TURNS)) for other in timers)]


def _timer(run: Path, threads: int) -> Callable[[], float]:
    model = open_model(run)
    backend = gate.on_cpu(to_onnx(weights.load(model), model.card), model.card, threads)
    pixels = probes.probes(model.card.inputs)
    wanted = gate.run(backend, pixels).images_a_second * _SECONDS_A_TURN
    count = int(np.clip(wanted, 8 * backend.slots, 2**28 // pixels[0].nbytes))
    pixels = np.resize(pixels, (count, *pixels.shape[1:]))
    return lambda: gate.run(backend, pixels).images_a_second
