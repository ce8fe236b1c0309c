"""A job as an ordered series of chunks, worked on by several threads at once."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def chunked(items: Iterable[T], size: int) -> Iterator[list[T]]:
    source = iter(items)
    while chunk := list(islice(source, size)):
        yield chunk


def in_order(submit: Callable[[T], "Future[R]"], chunks: Iterable[T], ahead: int) -> Iterator[R]:
    """Results in the order of `chunks`, with at most `ahead` of them under way, so that memory stays flat."""
    pending: deque[Future[R]] = deque()
    try:
        for chunk in chunks:
            pending.append(submit(chunk))
            while len(pending) >= ahead or (pending and pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def in_threads(work: Callable[[T], R], chunks: Iterable[T], threads: int) -> Iterator[R]:
    with ThreadPoolExecutor(threads) as pool:
        yield from in_order(lambda chunk: pool.submit(work, chunk), chunks, 3 * threads)
