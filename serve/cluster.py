"""Chunks on a Dask cluster. A worker runs the same function on a chunk as a local thread does."""

import threading
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from ..core.addresses import shown
from ..core.chunks import in_order
from ..core.console import log
from ..core.errors import MafError, first_line
from ..imagery.options import ImageryOptions
from ..runtime.backends.contract import cpu_shape, gpu_batch
from ..runtime.driver import gpu_count
from ..runtime.options import RuntimeOptions
from ..runtime.predictor import Predictor, Session, chunk_size
from ..runtime.shipped import find_model

try:
    import distributed
except ImportError as error:
    raise MafError("--scheduler needs Dask. It installs with pip install 'maf-tiles[cluster]'.") from error

T = TypeVar("T")
R = TypeVar("R")
_SECONDS_TO_CONNECT, _SECONDS_WITHOUT_WORKERS = 10, 120
_LOCAL_CHUNKS_A_TASK, _GPU_BATCHES_A_TASK = 8, 2  # Each task costs the scheduler time.


@dataclass(frozen=True)
class _Model:
    """What a worker needs to open the job's predictor. Dask logs it if a task fails, so it shows no URL."""

    address: str = field(repr=False)
    digest: str
    runtime: RuntimeOptions
    imagery: ImageryOptions


class Cluster:
    """The scheduler runs again whatever a dead worker held."""

    def __init__(self, address: str, predictor: Predictor, images: int | None) -> None:
        self._address, runtime = address, predictor.runtime
        model = predictor.model.url or str(predictor.model.path.resolve())
        self._model = _Model(model, predictor.model_digest, runtime, predictor.imagery)
        self._card, self._images = predictor.card, images
        if runtime.threads:
            log.warning("--threads has no effect on a cluster, where each worker has its own --nthreads.")
        try:
            self._client = distributed.Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
        except (OSError, ValueError) as error:
            raise MafError(
                f"No Dask scheduler answers at {address}: {first_line(error)}. Start one with dask scheduler."
            ) from error

    @property
    def chunk_size(self) -> int:
        """If any worker has a GPU, a task is whole batches of one."""
        runtime, card = self._model.runtime, self._card
        self.wait_for_workers()
        gpus: Any = {} if runtime.device == "cpu" or card.target == "cpu" else self._client.run(gpu_count)
        if any(gpus.values()):
            return _GPU_BATCHES_A_TASK * gpu_batch(card, runtime.batch_size)
        return _LOCAL_CHUNKS_A_TASK * chunk_size(card, cpu_shape(runtime, card, None)[1], runtime.cores, self._images)

    def map(self, work: Callable[[Session, T], R], chunks: Iterable[T]) -> Generator[R, None, None]:
        threads = self.wait_for_workers()
        log.info(f"Running on {len(threads)} workers with {sum(threads.values())} threads.")

        def submit(chunk: T) -> _Task:
            return _Task(self, self._client.submit(_on_worker, self._model, sorted(threads), work, chunk, pure=False))

        try:
            yield from in_order(submit, chunks, max(64, 4 * sum(threads.values())))
        except distributed.KilledWorker as error:
            raise MafError(
                "One chunk killed every worker that took it. See their logs, and their memory limit."
            ) from error
        except (distributed.CancelledError, distributed.comm.CommClosedError) as error:  # type: ignore[attr-defined]
            raise MafError(
                f"The scheduler at {self._address} was lost. Start it again, and go on with --resume."
            ) from error

    def wait_for_workers(self) -> dict[str, int]:
        """The threads of each worker, by its address."""
        try:
            self._client.wait_for_workers(1, _SECONDS_WITHOUT_WORKERS)
        except TimeoutError as error:
            raise MafError(f"The scheduler at {self._address} has no worker. Start some with dask worker.") from error
        return dict(self._client.nthreads())  # type: ignore[arg-type]

    def close(self) -> None:
        self._client.close()


class _Task:
    """A future that does not wait for ever on a cluster that has lost all its workers."""

    def __init__(self, cluster: Cluster, future: Any) -> None:
        self._cluster, self._future = cluster, future

    def done(self) -> bool:
        return self._future.done()

    def cancel(self) -> None:
        self._future.cancel()

    def result(self) -> Any:
        while True:
            try:
                return self._future.result(timeout=5)
            except TimeoutError:
                self._cluster.wait_for_workers()


_opening = threading.Lock()
_sessions: dict[_Model, Session] = {}


def _on_worker(model: _Model, workers: list[str], work: Callable[[Session, T], R], chunk: T) -> R:
    with _opening:
        if model not in _sessions:
            _sessions.clear()
            _sessions[model] = _open_session(model, workers)
        session = _sessions[model]
    return work(session, chunk)


def _open_session(model: _Model, workers: list[str]) -> Session:
    worker = distributed.get_worker()
    host = worker.address.rpartition(":")[0]
    before_on_host = sum(other < worker.address and other.rpartition(":")[0] == host for other in workers)
    runtime = replace(model.runtime, threads=worker.state.nthreads, gpu=before_on_host % max(1, gpu_count()))
    predictor = Predictor(find_model(model.address), runtime, model.imagery)
    if predictor.model_digest != model.digest:
        raise MafError(
            f"{shown(model.address)} on {worker.address} is another model than the job's. Copy it there again."
        )
    return predictor.session(None, threads=1)  # Dask brings the threads.
