"""A model, ready to classify files or arrays."""

import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, fields
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..core.chunks import chunked, in_threads
from ..core.console import log
from ..core.errors import MafError
from ..core.files import PathLike, digest
from ..core.reading import Reading
from ..core.stored import StoredModel, open_model
from ..imagery.find import find_images
from ..imagery.pixels import Reader
from ..imagery.workers import Workers
from .backends import candidates, open_backend
from .backends.contract import Backend, Serving

SHIPPED = Path(__file__).parent / "shipped"
_MACS_A_CHUNK = 10**10
Source = str | np.ndarray


class Prediction(NamedTuple):
    """`path` is None for an array. `probabilities` follows `Classifier.classes`. With an `error`, the rest is None."""

    path: str | None
    label: str | None
    confidence: float | None
    probabilities: np.ndarray | None
    error: str | None = None


class Scored(NamedTuple):
    """One chunk. `probabilities` has a row for each source: zeros at the positions in `errors`."""

    sources: Sequence[Any]
    probabilities: np.ndarray
    errors: dict[int, str]


def find_model(model: PathLike) -> StoredModel:
    """A path, or the name of a shipped model. A folder of that name is no obstacle unless it is a run."""
    shipped = {path.stem: path for path in SHIPPED.glob("*.onnx")}.get(os.fspath(model))
    try:
        return open_model(Path(model))
    except MafError:
        if shipped is None:
            raise
    return open_model(shipped)


class Classifier:
    """`model` is an ONNX file, an engine, a run folder or a shipped model's name.

    `options` are the fields of `Serving` (backend, device, threads, batch_size, precision) and of `Reading` (bands,
    scale, offset and so on). One instance may be used from several threads.
    """

    def __init__(self, model: PathLike, **options: Any) -> None:
        self.serving = Serving(
            **{each.name: options.pop(each.name) for each in fields(Serving) if each.name in options}
        )
        self.model = find_model(model)
        self.card, self.classes = self.model.card, self.model.card.classes
        self.reader = Reader(self.card.inputs, Reading(**options))
        self._backends: dict[bool, Backend] = {}
        self._opening = threading.Lock()
        candidates(self.model, self.serving)

    def predict(self, images: PathLike | np.ndarray | Iterable[PathLike | np.ndarray]) -> list[Prediction]:
        """One prediction for each file, each image in a folder, and each array (rows, columns, bands), in order.

        Arrays hold values as a file would store them, at any size.
        """
        sources = self._sources(images)
        self.reader.check(sources)
        predictions = []
        for chunk in self.stream(sources, len(sources)):
            best = chunk.probabilities.argmax(axis=1).tolist()
            for place, (source, row) in enumerate(zip(chunk.sources, chunk.probabilities, strict=True)):
                path = source if isinstance(source, str) else None
                if place in chunk.errors:
                    predictions.append(Prediction(path, None, None, None, chunk.errors[place]))
                else:
                    predictions.append(Prediction(path, self.classes[best[place]], float(row[best[place]]), row))
        return predictions

    def _sources(self, images: Any) -> list[Source]:
        grey_stack = isinstance(images, np.ndarray) and images.ndim == 3 and len(self.card.inputs.bands) == 1
        one_array = isinstance(images, np.ndarray) and images.ndim < 4 and images.dtype.kind in "uif"
        if isinstance(images, str | os.PathLike) or (one_array and not (grey_stack and images.shape[2] > 4)):
            images = [images]
        sources: list[Source] = []
        for image in images:
            if not isinstance(image, str | os.PathLike):
                sources.append(np.asarray(image))
            else:
                sources += find_images([image]) if os.path.isdir(image) else [os.fspath(image)]
        return sources

    def backend(self, images: int | None = None) -> Backend:
        """The backend for a job of so many images. A small job's is tuned for latency, and a large one's for rate."""
        few = images is not None and images < 2 * self.serving.cores
        with self._opening:
            if few not in self._backends:
                on_cpu = candidates(self.model, self.serving)[0][1] == "cpu"
                shared = None if on_cpu else next(iter(self._backends.values()), None)
                self._backends[few] = shared or open_backend(self.model, self.serving, 1 if few and on_cpu else None)
                log.info(f"Running {self._backends[few].statement}.")
        return self._backends[few]

    def lanes(self, backend: Backend) -> int:
        """Threads that each read a chunk and then run it. A GPU's slots wait, and leave their cores to read."""
        return self.serving.cores + (0 if backend.statement.device == "cpu" else backend.slots)

    def chunk_size(self, batch: int, images: int | None) -> int:
        """Whole batches: enough to hide the cost of a hand-over, and few enough to share a small job out."""
        size = min(_MACS_A_CHUNK // max(self.card.macs, 1), 128, (images or 1 << 30) // (8 * self.serving.cores))
        return batch * max(1, size // batch)

    def score(self, backend: Backend, reader: Reader | Workers, sources: Sequence[Any]) -> Scored:
        pixels, errors = reader.read_all(sources)
        probabilities = np.zeros((len(sources), len(self.classes)), np.float32)
        if len(pixels):
            probabilities[np.delete(np.arange(len(sources)), list(errors))] = backend.run(pixels)
        return Scored(sources, probabilities, {place: str(error) for place, error in errors.items()})

    def stream(self, sources: Iterable[Source], count: int | None) -> Iterator[Scored]:
        """Chunks in order, while later ones are read and run. `count` is the number of sources, if known."""
        backend = self.backend(count)
        size, lanes = self.chunk_size(backend.batch, count), self.lanes(backend)
        if count is not None and count <= size:
            yield from (self.score(backend, self.reader, chunk) for chunk in chunked(sources, size))
            return
        with closing(Workers(self.reader, lanes)) as workers:
            yield from in_threads(partial(self.score, backend, workers), chunked(sources, size), lanes)

    @cached_property
    def identity(self) -> dict[str, Any]:
        """All that decides the answers, for telling whether a stopped job is this one."""
        return {"model": digest(self.model.path), "precision": self.serving.precision} | asdict(self.reader.reading)
