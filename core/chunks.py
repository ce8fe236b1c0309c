"""An ordered series of chunks, worked on by several threads at once."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from itertools import islice
from typing import Generic, Protocol, TypeVar

T = TypeVar("T")
R = TypeVar("R", covariant=True)
_SECONDS_OF_A_PAUSE = 0.01


class _Worker(threading.local):
    """In a thread of `in_threads`, `stop` is set once nobody waits for its result any more."""

    stop = threading.Event()


_worker = _Worker()


class Pending(Protocol[R]):
    def done(self) -> bool: ...
    def result(self) -> R: ...
    def cancel(self) -> object: ...


def chunked(items: Iterable[T], size: int) -> Iterator[list[T]]:
    source = iter(items)
    while chunk := list(islice(source, size)):
        yield chunk


class Arrivals(Generic[T]):
    """Items that come at their own pace, as the lines of a pipe do. A thread waits for them."""

    def __init__(self, items: Iterable[T], most_held: int) -> None:
        self._held: queue.Queue[list[T]] = queue.Queue(most_held)
        self.has_ended = False
        self._reading = in_background(lambda: self._read(items))

    def _read(self, items: Iterable[T]) -> None:
        try:
            for item in items:
                self._held.put([item])
        finally:
            self._held.put([])

    def take(self, most: int, wait: bool) -> list[T]:
        """Those that follow each other closely. With `wait`, at least one, unless they have ended."""
        taken: list[T] = []
        with suppress(queue.Empty):
            while len(taken) < most and not self.has_ended:
                one = self._held.get(timeout=None if wait and not taken else _SECONDS_OF_A_PAUSE)
                self.has_ended = not one
                taken += one
        if self.has_ended:
            self._reading.result()
        return taken

    def chunks(self, size: int) -> Iterator[list[T]]:
        """An empty one marks each pause, before the next item is waited for."""
        is_paused = False
        while not self.has_ended:
            if chunk := self.take(size, wait=is_paused):
                yield chunk
            if is_paused := len(chunk) < size:
                yield []


def in_order(submit: Callable[[T], Pending[R]], chunks: Iterable[T], ahead: int) -> Generator[R, None, None]:
    """Results in the order of `chunks`, with at most `ahead` of them under way, so that memory stays flat.

    An empty chunk has no result, and brings out all those before it.
    """
    pending: deque[Pending[R]] = deque()
    try:
        for chunk in chunks:
            is_pause = isinstance(chunk, list) and not chunk
            if not is_pause:
                pending.append(submit(chunk))
            while pending and (is_pause or len(pending) >= ahead or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def in_threads(
    work: Callable[[T], R], chunks: Iterable[T], threads: int, on_stop: Callable[[], None] = lambda: None
) -> Generator[R, None, None]:
    """After Ctrl-C or an error, the chunks that are under way end at their next `stop_if_cancelled`.

    `on_stop` is called before the threads are waited for, to free any that wait for something else.
    """
    stop = threading.Event()
    with ThreadPoolExecutor(threads, initializer=lambda: setattr(_worker, "stop", stop)) as pool:
        try:
            yield from in_order(lambda chunk: pool.submit(work, chunk), chunks, 3 * threads)
        finally:
            stop.set()
            on_stop()


def stop_if_cancelled() -> None:
    if _worker.stop.is_set():
        raise CancelledError


def in_background(work: Callable[[], T]) -> Future[T]:
    """For work that waits on the network. Unlike a pool's threads, its own does not keep a stopped command alive."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def wait_for(future: Future[T]) -> T:
    while not future.done():
        stop_if_cancelled()
        wait([future], 0.1)
    return future.result()
