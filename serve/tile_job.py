"""The folder job: files in, one row each out, in a stable order."""

import os
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.chunks import chunked
from ..core.errors import MafError
from ..core.files import check_outputs
from ..imagery.find import find_images
from ..imagery.formats import SUFFIXES
from ..imagery.sources import FileSource
from ..imagery.stats import evenly_spaced
from ..runtime.predictor import Predictor, Scored, Session
from .inputs import sort_inputs
from .options import InferOptions
from .runner import run_job
from .table import Table

if TYPE_CHECKING:
    from ..imagery.ground import Ring

_FILES_TO_LOOK_AHEAD = 10_000


@dataclass(frozen=True)
class Summary:
    """`failed` counts the rows that hold an error."""

    files: int
    failed: int
    seconds: float


def classify_tiles(predictor: Predictor, given: Sequence[str], options: InferOptions) -> Summary:
    began = time.perf_counter()
    inputs, table = sort_inputs(given, options.job.files_from), Table(predictor.task, options.table)
    if table.out:
        may_exist = options.job.overwrite or options.job.resume
        check_outputs([table.out], may_exist, [*predictor.model.files, *inputs.paths, *inputs.lists])

    found = find_images(inputs.paths, inputs.lists)
    first = list(islice(found, _FILES_TO_LOOK_AHEAD))
    if not first:
        raise MafError(f"There is no image in {inputs}. They end in {', '.join(SUFFIXES)}.")
    predictor.preprocessor.check_sources(first)
    if table.has_outlines and not any(_outlines(evenly_spaced(first, 16))):
        raise MafError(
            f"{first[0].name} has no place on Earth (a CRS and a transform), which {table.out} needs. Write a CSV."
        )
    total = len(first) if len(first) < _FILES_TO_LOOK_AHEAD else None
    job = TileJob(predictor, chain(first, found), total, table, options.job.overwrite)
    run_job(job, predictor, options.job)
    return Summary(job.done, job.failed, time.perf_counter() - began)


class TileJob:
    """A `Job` whose chunks are lists of files. Its mark holds a checksum of the names and contents of those done."""

    title = "Classifying"

    def __init__(
        self, predictor: Predictor, sources: Iterator[FileSource], total: int | None, table: Table, overwrite: bool
    ) -> None:
        self._predictor, self._sources, self._table, self._overwrite = predictor, sources, table, overwrite
        self.out, self.total = table.out, total
        self.done = self.failed = self._checksum = 0

    def identity(self) -> dict[str, Any]:
        return self._predictor.identity() | self._table.identity()

    def mark(self) -> list[int]:
        return [self.done, self.failed, self._checksum]

    def skip_to(self, mark: list[int]) -> None:
        self.done, self.failed, checksum = mark
        for source in islice(self._sources, self.done):
            self._add_to_checksum([source.name], [source.fingerprint()])
        if self._checksum != checksum:
            raise MafError(
                f"The inputs changed since the job for {self.out} was begun: files that it had finished were "
                "changed, added or removed. Start again with --overwrite."
            )

    def _add_to_checksum(self, names: Iterable[str], fingerprints: Iterable[int]) -> None:
        lines = [f"{name}\0{fingerprint}\0" for name, fingerprint in zip(names, fingerprints, strict=True)]
        self._checksum = zlib.crc32(os.fsencode("".join(lines)), self._checksum)

    def chunks(self, size: int, remote: bool) -> Iterator[list[FileSource]]:
        return chunked(map(FileSource.anywhere, self._sources) if remote else self._sources, size)

    def work(self, remote: bool) -> Callable[[Session, list[FileSource]], Scored]:
        return Session.score

    def encode(self, result: Scored) -> bytes:
        header = b"" if self.done else self._table.header()
        outlines = _outlines(map(FileSource, result.names)) if self._table.has_outlines else None
        self.done += len(result.names)
        self.failed += len(result.errors)
        self._add_to_checksum(result.names, result.fingerprints)
        return header + self._table.encode(result.names, result.results, result.errors, outlines)

    def finish(self, kept: Path | None) -> None:
        if kept:
            self._table.finish(kept, self._overwrite)


def _outlines(sources: Iterable[FileSource]) -> "list[Ring | None]":
    from ..imagery.ground import tile_ring

    return [tile_ring(source) for source in sources]
