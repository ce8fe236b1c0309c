"""Chunks on a Dask cluster. A worker runs the same function on a chunk as a local thread does."""

import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from typing import Any, TypeVar

from ..core.chunks import in_order
from ..core.console import log
from ..core.errors import MafError, first_line
from .backends import gpu_count
from .classifier import Classifier

T = TypeVar("T")
R = TypeVar("R")
_SECONDS_TO_CONNECT, _SECONDS_WITHOUT_WORKERS = 10, 120
_loading = threading.Lock()
_loaded: dict[str, Classifier] = {}


def on_cluster(
    address: str, classifier: Classifier, work: Callable[[Classifier, T], R], chunks: Iterable[T]
) -> Iterator[R]:
    """`work` on each chunk, in order. The scheduler runs again whatever a dead worker held."""
    try:
        import distributed
    except ImportError as error:
        raise MafError("--scheduler needs Dask. It installs with pip install 'maf-tiles[cluster]'.") from error
    try:
        client = distributed.Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise MafError(
            f"No Dask scheduler answers at {address}: {first_line(error)}. Start one with dask scheduler."
        ) from error

    def threads() -> dict[str, int]:
        try:
            client.wait_for_workers(1, _SECONDS_WITHOUT_WORKERS)
        except TimeoutError as error:
            raise MafError(f"The scheduler at {address} has no worker. Start some with dask worker.") from error
        return dict(client.nthreads())  # type: ignore[arg-type]

    class Watched:
        """A task's future, which does not wait for ever on a cluster that has lost all its workers."""

        def __init__(self, chunk: T) -> None:
            self.future = client.submit(_on_worker, *job, work, chunk, pure=False)
            self.done, self.cancel = self.future.done, self.future.cancel

        def result(self) -> R:
            while True:
                try:
                    return self.future.result(timeout=5)
                except TimeoutError:
                    threads()

    with client:
        workers = threads()
        log.info(f"Running on {len(workers)} workers with {sum(workers.values())} threads.")
        options = asdict(classifier.serving) | asdict(classifier.reader.reading)
        job = str(classifier.model.path.resolve()), classifier.identity["model"], options, sorted(workers)
        try:
            yield from in_order(Watched, chunks, max(64, 4 * sum(workers.values())))  # type: ignore[arg-type]
        except distributed.KilledWorker as error:
            raise MafError(
                "One chunk killed every worker that took it. See their logs, and their memory limit."
            ) from error
        except (distributed.CancelledError, distributed.comm.CommClosedError) as error:  # type: ignore[attr-defined]
            raise MafError(f"The scheduler at {address} was lost. Start it again, and go on with --resume.") from error


def _on_worker(
    path: str, digest: str, options: dict[str, Any], workers: list[str], work: Callable[[Classifier, T], R], chunk: T
) -> R:
    import distributed

    with _loading:
        if (key := repr((digest, options))) not in _loaded:
            worker = distributed.get_worker()
            host = worker.address.rpartition(":")[0]
            before = sum(other < worker.address and other.rpartition(":")[0] == host for other in workers)
            own = {"threads": worker.state.nthreads, "gpu": before % max(1, gpu_count())}
            classifier = Classifier(path, **options | own)
            if classifier.identity["model"] != digest:
                raise MafError(f"{path} on {worker.address} is another model than the job's. Copy it there again.")
            classifier.backend()
            _loaded.clear()
            _loaded[key] = classifier
        classifier = _loaded[key]
    return work(classifier, chunk)
