"""Batches of whatever is waiting. Nothing waits for a batch to fill, so they grow with the load."""

import asyncio
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from ...core.errors import MafError
from ...core.tasks import Outputs
from ...runtime import probes
from ...runtime.predictor import Predictor
from .bodies import busy
from .metrics import Metrics
from .options import Limits


class _Request(NamedTuple):
    """`read` gives its `images` as the model takes them. Decoding is most of a small model's work, so workers do it."""

    read: Callable[[], np.ndarray]
    images: int
    answer: "asyncio.Future[Outputs]"


T = TypeVar("T")
Outcome = Outputs | Exception


class Batcher:
    """Its threads each take a batch of requests, read them and run them. Close it to end them."""

    def __init__(self, predictor: Predictor, limits: Limits, metrics: Metrics) -> None:
        self._limits, self._metrics = limits, metrics
        self._for_rate = self._for_latency = predictor.backend()
        if self._for_rate.info.device == "cpu":  # A GPU's backend has smaller batches of its own.
            one_at_a_time = predictor.with_options(replace(predictor.runtime, batch_size=None), predictor.imagery)
            self._for_latency = one_at_a_time.backend(images=1)
        for backend in (self._for_rate, self._for_latency):  # A first run is slow, and no caller should wait for it.
            backend.run(probes.probes(predictor.card.inputs)[:1])
        self._waiting: queue.SimpleQueue[_Request | None] = queue.SimpleQueue()
        self._taking = threading.Lock()
        self._images = 0
        metrics.queued.set_function(lambda: self._images)
        threads = predictor.threads_for(self._for_rate)
        self._threads = [threading.Thread(target=self._work, daemon=True) for _ in range(threads)]
        for thread in self._threads:
            thread.start()

    def require_room(self, images: int = 1) -> None:
        if self._images + images > self._limits.max_queue:
            raise busy(f"{self._images:,} images are waiting")

    async def run(self, read: Callable[[], np.ndarray], images: int) -> Outputs:
        """From the event loop. It raises what `read` raised, and no other request notices."""
        self.require_room(images)
        answer = asyncio.get_running_loop().create_future()
        self._images += images
        self._waiting.put(_Request(read, images, answer))
        try:
            return await answer
        finally:
            self._images -= images
            del answer  # A failure's traceback leads here, and the cycle would keep the body.

    def close(self) -> None:
        for _ in self._threads:
            self._waiting.put(None)
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        while requests := self._take():
            outcomes = self._outcomes(requests)
            with suppress(RuntimeError):  # The loop has closed, after the time to drain ran out.
                requests[0].answer.get_loop().call_soon_threadsafe(_answer, requests, outcomes)
            del requests, outcomes

    def _take(self) -> list[_Request]:
        """It waits for one request, and takes those behind it until a batch is full. None are left after `close`."""
        requests, images = [], 0
        with self._taking:
            while images < self._for_rate.batch and not (requests and self._waiting.empty()):
                if (request := self._waiting.get()) is None:
                    return []
                requests.append(request)
                images += request.images
        return requests

    def _outcomes(self, requests: list[_Request]) -> list[Outcome]:
        read = [_or_error(request.read) for request in requests]
        answers = iter(self._run_together([each for each in read if isinstance(each, np.ndarray)]))
        return [next(answers) if isinstance(each, np.ndarray) else each for each in read]

    def _run_together(self, parts: list[np.ndarray]) -> list[Outcome]:
        """Values that overflow in the network fail their whole batch, whose requests are then run one by one."""
        if len(parts) < 2:
            return [_or_error(lambda part=part: self._run(part)) for part in parts]
        try:
            outputs = self._run(np.concatenate(parts))
        except Exception:
            return [outcome for part in parts for outcome in self._run_together([part])]
        ends = np.cumsum([len(part) for part in parts]).tolist()
        return [outputs.where(slice(end - len(part), end)) for part, end in zip(parts, ends, strict=True)]

    def _run(self, pixels: np.ndarray) -> Outputs:
        """On a CPU a batch has a fixed size, and a few images are done sooner one at a time on all the cores."""
        backend = self._for_latency if 2 * len(pixels) < self._for_rate.batch or len(pixels) == 1 else self._for_rate
        outputs = backend.run(pixels)
        self._metrics.batch_size.observe(len(pixels))
        return outputs


def _or_error(work: Callable[[], T]) -> T | Exception:
    """One of our errors is made anew, so that it holds no frames, and so no pixels."""
    try:
        return work()
    except MafError as error:
        return type(error)(str(error))
    except Exception as error:
        return error


def _answer(requests: list[_Request], outcomes: list[Outcome]) -> None:
    for request, outcome in zip(requests, outcomes, strict=True):
        if request.answer.cancelled():
            continue
        if isinstance(outcome, Exception):
            request.answer.set_exception(outcome)
        else:
            request.answer.set_result(outcome)
