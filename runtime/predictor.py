"""A model with its preprocessing and its backend: sources in, results out."""

import copy
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from ..core.card import Card
from ..core.chunks import chunked, in_threads
from ..core.console import log
from ..core.errors import FetchError, UsageError
from ..core.files import digest
from ..core.stored import StoredModel
from ..core.tasks import Outputs, Results, task_of
from ..imagery.options import ImageryOptions
from ..imagery.preprocessing import Preprocessor
from ..imagery.sources import Source
from ..imagery.workers import ParallelReader
from .backends import candidates, open_backend
from .backends.contract import Backend
from .options import RuntimeOptions
from .shipped import int8_form

T = TypeVar("T")
R = TypeVar("R")
_MACS_A_CHUNK, _MOST_IMAGES_A_CHUNK = 10**10, 128
_FETCHING_THREADS = 6


class Scored(NamedTuple):
    """One chunk of sources. `errors` has the cause at the place of each that has no result.

    `unfetched` are those of these places where a later try may succeed.
    """

    names: list[str]
    results: Results
    errors: dict[int, str]
    fingerprints: list[int]
    unfetched: list[int]


class Predictor:
    """Several threads may use it at once. Its backend is opened at the first use."""

    def __init__(self, model: StoredModel, runtime: RuntimeOptions, imagery: ImageryOptions) -> None:
        self.model, self.card, self.task = model, model.card, task_of(model.card)
        self.preprocessor = Preprocessor(model.card.inputs, imagery)
        self._backends = _Backends(model, runtime)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.card.classes

    @property
    def runtime(self) -> RuntimeOptions:
        return self._backends.options

    @property
    def imagery(self) -> ImageryOptions:
        return self.preprocessor.options

    @property
    def marks_unfamiliar(self) -> bool:
        return self.card.measures_familiarity and not self.runtime.allow_unfamiliar

    def with_options(self, runtime: RuntimeOptions, imagery: ImageryOptions) -> Self:
        """The same model with other options. It shares the backends that are open, if `runtime` is the same."""
        if (runtime, imagery) == (self.runtime, self.imagery):
            return self
        other = copy.copy(self)
        if imagery != self.imagery:
            other.preprocessor = Preprocessor(self.card.inputs, imagery)
        if runtime != self.runtime:
            other._backends = _Backends(self.model, runtime)
        return other

    def require_backend(self) -> None:
        """Refuse at once what cannot run on this machine."""
        candidates(self.model, self.runtime)

    def backend(self, images: int | None = None) -> Backend:
        """The backend for a job of so many images. A small job's is tuned for latency, and a large one's for rate."""
        return self._backends.get(few=images is not None and images < 2 * self.runtime.cores)

    def session(self, images: int | None, threads: int | None = None, fetches: bool = False) -> "Session":
        """For one job of so many images, if that is known. By default, its threads keep all the cores busy.

        A job that `fetches` its inputs has more, which wait for the network while the others compute.
        """
        backend = self.backend(images)
        threads = threads or self.threads_for(backend) + (_FETCHING_THREADS if fetches else 0)
        size = chunk_size(self.card, backend.batch, self.runtime.cores, images)
        return Session(self, backend, ParallelReader(self.preprocessor, threads), threads, size)

    def threads_for(self, backend: Backend) -> int:
        """Enough to keep the cores busy. Those that wait for a GPU leave their cores to read."""
        return self.runtime.cores + (0 if backend.info.device == "cpu" else backend.slots)

    def as_asked(self, outputs: Outputs) -> Outputs:
        """Without the unfamiliarity, if every input is to get a class."""
        return outputs if self.marks_unfamiliar else Outputs(outputs.probabilities)

    def require_tile_model(self) -> None:
        if self.card.is_per_pixel:
            raise UsageError(
                f"{self.model.path} gives a class for each pixel, and none for a whole image. Make a map with "
                "maf-infer --map map.tif, or map_scenes. Then maf-eval map.tif REFERENCE scores it."
            )

    def score_all(self, sources: Sequence[Source]) -> Iterator[Scored]:
        """Chunks in order, while later ones are read and run."""
        self.require_tile_model()
        self.preprocessor.check_sources(sources)
        with closing(self.session(len(sources), fetches=any(source.is_remote for source in sources))) as session:
            if 0 < len(sources) <= session.chunk_size:  # Threads would cost more than they gain.
                yield session.score(sources)
            else:
                yield from session.map(Session.score, chunked(sources, session.chunk_size))

    @cached_property
    def model_digest(self) -> str:
        return digest(self.model.path)

    def identity(self) -> dict[str, Any]:
        """All that decides the answers, for telling whether a stopped job is this one."""
        runtime = {"precision": self.runtime.precision, "allow_unfamiliar": self.runtime.allow_unfamiliar}
        return {"model": self.model_digest} | runtime | self.imagery.values()


class _Backends:
    def __init__(self, model: StoredModel, options: RuntimeOptions) -> None:
        self._model, self.options = model, options
        self._open: dict[bool, Backend] = {}
        self._opening = threading.Lock()

    def __reduce__(self) -> tuple[object, ...]:
        """Another process opens its own."""
        return _Backends, (self._model, self.options)

    @cached_property
    def first_choice(self) -> tuple[str, str]:
        """The backend that will be tried first, and its device. It raises if none can run here."""
        return candidates(self._model, self.options)[0]

    def _fastest_form(self) -> StoredModel:
        """Of the CPU backends, OpenVINO alone gains by INT8 on the depthwise layers of the shipped models."""
        wants_int8 = self.options.precision is None and self.first_choice == ("openvino", "cpu")
        return (int8_form(self._model) if wants_int8 else None) or self._model

    def get(self, few: bool) -> Backend:
        few = few and self.first_choice[1] == "cpu"  # A GPU's is too slow to build twice.
        with self._opening:
            if few not in self._open:
                options = replace(self.options, keeps_compiled=True)
                self._open[few] = open_backend(self._fastest_form(), options, 1 if few else None)
                if len({backend.info for backend in self._open.values()}) == len(self._open):
                    log.info(f"Running {self._open[few].info}.")
            return self._open[few]


def say_unfamiliar_share(share: float, what: str) -> None:
    if share <= 0.5:
        log.info(f"{share:.1%} of {what} is unfamiliar.")
        return
    log.warning(
        f"Most of {what} ({share:.1%}) is unfamiliar: it is unlike the training data, as cloud, another season or "
        "another sensor is. Train on data like it. --allow-unfamiliar gives it classes, which cannot be trusted."
    )


def chunk_size(card: Card, batch: int, cores: int, images: int | None) -> int:
    """Whole batches: enough to hide the cost of a hand-over, and few enough to share a small job out."""
    size = min(_MACS_A_CHUNK // max(card.macs, 1), _MOST_IMAGES_A_CHUNK)
    if images is not None:
        size = min(size, images // (8 * cores))
    return batch * max(1, size // batch)


@dataclass(frozen=True)
class Session:
    """What the work on a chunk has at hand, on this machine. Close it when the job ends."""

    predictor: Predictor
    backend: Backend
    reader: ParallelReader
    threads: int
    chunk_size: int

    def run(self, pixels: np.ndarray) -> Outputs:
        return self.predictor.as_asked(self.backend.run(pixels))

    def score(self, sources: Sequence[Source]) -> Scored:
        pixels, errors, fingerprints = self.reader.batch(sources)
        results = Results.empty(len(sources), len(self.predictor.classes))
        if len(pixels):
            results.set([place for place in range(len(sources)) if place not in errors], self.run(pixels))
        messages = {place: str(error) for place, error in errors.items()}
        unfetched = [place for place, error in errors.items() if isinstance(error, FetchError)]
        return Scored([source.name for source in sources], results, messages, fingerprints, unfetched)

    def map(self, work: Callable[["Session", T], R], chunks: Iterable[T]) -> Generator[R, None, None]:
        """`work` on each chunk, in order. Each thread reads a chunk, and then runs it."""
        return in_threads(lambda chunk: work(self, chunk), chunks, self.threads, on_stop=self.reader.kill)

    def close(self) -> None:
        self.reader.close()
