"""The one job runner. A job is an ordered series of chunks; resuming and clusters change only which run, and where."""

import sys
from collections.abc import Callable, Generator, Iterable
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path
from typing import Any, Protocol, TypeVar

from ..core.console import progress
from ..core.journal import Journal, open_journal
from ..runtime.predictor import Predictor, Session
from .options import JobOptions

Chunk = TypeVar("Chunk")
Result = TypeVar("Result")
Outcome = TypeVar("Outcome", covariant=True)


class Job(Protocol[Chunk, Result, Outcome]):
    """`total` and `done` count images or windows; the total may not be known. With no `out`, it prints its chunks.

    It `fetches` if its inputs are remote. It is no longer `is_whole` once a chunk lacks some that could not be fetched.
    """

    title: str
    out: Path | None
    total: int | None
    done: int
    fetches: bool
    is_whole: bool

    def identity(self) -> dict[str, Any]:
        """All that decides the output. A stopped job goes on only if this is unchanged."""
        ...

    def mark(self) -> Any:
        """How far it has come while it was whole, as JSON."""
        ...

    def skip_to(self, mark: Any) -> None:
        """Go on from where a stopped job had come, or raise if its inputs have changed."""
        ...

    def chunks(self, size: int, remote: bool) -> Iterable[Chunk]:
        """What is left, at about `size` images a chunk. If `remote`, they go to machines with other current folders."""
        ...

    def work(self, remote: bool) -> Callable[[Session, Chunk], Result]:
        """What is done to each chunk, in any thread or on any worker."""
        ...

    def encode(self, result: Result) -> bytes:
        """Take in the next chunk's result, and give what to keep of it."""
        ...

    def finish(self, kept: Path | None) -> Outcome:
        """Make the outputs from the file of all that `encode` gave."""
        ...


class Executor(Protocol):
    """Where chunks run: a `Session` on this machine, or a `Cluster`."""

    @property
    def chunk_size(self) -> int: ...

    def map(
        self, work: Callable[[Session, Chunk], Result], chunks: Iterable[Chunk]
    ) -> Generator[Result, None, None]: ...

    def close(self) -> None: ...


def run_job(job: Job[Chunk, Result, Outcome], predictor: Predictor, options: JobOptions) -> Outcome:
    remote = options.scheduler is not None
    if not remote:  # A cluster's head node needs no GPU.
        predictor.require_backend()
    with _journal(job, options) as journal:
        if journal and journal.mark is not None:
            job.skip_to(journal.mark)
        left = None if job.total is None else job.total - job.done
        with (
            closing(_executor(predictor, left, options.scheduler, job.fetches)) as executor,
            closing(executor.map(job.work(remote), job.chunks(executor.chunk_size, remote))) as results,
            progress(job.title, job.total) as advance,
        ):
            advance(job.done)
            for result in results:
                before, content = job.done, job.encode(result)
                if journal:
                    journal.append(content, job.mark(), job.is_whole)
                else:
                    sys.stdout.buffer.write(content)
                    sys.stdout.buffer.flush()
                advance(job.done - before)
        outcome = job.finish(journal.path if journal else None)
        if journal and not job.is_whole:
            journal.append(b"", job.mark(), is_whole=False)
        return outcome


def _journal(job: Job[Any, Any, Any], options: JobOptions) -> AbstractContextManager[Journal | None]:
    return open_journal(job.out, job.identity(), options.resume, options.overwrite) if job.out else nullcontext()


def _executor(predictor: Predictor, images: int | None, scheduler: str | None, fetches: bool) -> Executor:
    if scheduler is None:
        return predictor.session(images, fetches=fetches)
    from .cluster import Cluster

    return Cluster(scheduler, predictor, images)
