"""The folder job: files in, one row each out, in a stable order."""

import os
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ..core.addresses import shown
from ..core.chunks import Arrivals, chunked
from ..core.console import log
from ..core.errors import MafError, NotFoundError
from ..core.files import check_outputs, digest
from ..imagery.find import STANDARD_INPUT, find_images
from ..imagery.formats import SUFFIXES
from ..imagery.sources import EncodedSource
from ..imagery.stats import evenly_spaced
from ..runtime.predictor import Predictor, Scored, Session, say_unfamiliar_share
from .inputs import sort_inputs
from .options import InferOptions
from .runner import run_job
from .table import Table

if TYPE_CHECKING:
    from ..imagery.ground import Ring

_FILES_TO_LOOK_AHEAD = 10_000
_MOST_UNFETCHED_IN_A_ROW = 20  # Then the network is down, or the links have expired.


@dataclass(frozen=True)
class Summary:
    """`failed` counts the rows that hold an error, and `unfamiliar` those that have that label."""

    files: int
    failed: int
    seconds: float
    unfamiliar: int = 0


def classify_tiles(predictor: Predictor, given: Sequence[str], options: InferOptions) -> Summary:
    began = time.perf_counter()
    predictor.require_tile_model()
    inputs, table = sort_inputs(given, options.job.files_from), Table(predictor.task, options.table)
    for path in inputs.paths:
        if path.rstrip("/").endswith(".SAFE"):
            raise MafError(f"{shown(path)} is one scene, and no folder of tiles. Map it with --map map.tif.")
    if table.out:
        may_exist = options.job.overwrite or options.job.resume
        check_outputs([table.out], may_exist, [*predictor.model.files, *inputs.paths, *inputs.lists])

    found = find_images(inputs.paths, inputs.lists)
    is_live = STANDARD_INPUT in inputs.lists and not table.out  # Its caller may wait for each answer.
    arrivals = Arrivals(found, _FILES_TO_LOOK_AHEAD) if is_live else None
    first = arrivals.take(_FILES_TO_LOOK_AHEAD, wait=True) if arrivals else list(islice(found, _FILES_TO_LOOK_AHEAD))
    if not first:
        raise MafError(f"There is no image in {inputs}. They end in {', '.join(SUFFIXES)}.")
    predictor.preprocessor.check_sources(first)
    if table.has_outlines and not any(_outlines(evenly_spaced(first, 16))):
        raise MafError(
            f"{first[0].name} has no place on Earth (a CRS and a transform), which {table.out} needs. Write a CSV."
        )
    has_all = arrivals.has_ended if arrivals else len(first) < _FILES_TO_LOOK_AHEAD
    sources = _released(first) if arrivals else chain(_released(first), found)
    job = TileJob(predictor, sources, arrivals, len(first) if has_all else None, table, options.job.overwrite)
    job.fetches = any(source.is_remote for source in first)
    run_job(job, predictor, options.job)
    if table.out and not job.is_whole:
        log.warning("Some files could not be fetched. --resume tries again from the first of them.")
    if predictor.marks_unfamiliar and job.done > job.failed:
        say_unfamiliar_share(job.unfamiliar / (job.done - job.failed), "the data")
    return Summary(job.done, job.failed, time.perf_counter() - began, job.unfamiliar)


def _released(sources: list[EncodedSource]) -> Iterator[EncodedSource]:
    """Each in turn, while the list lets go of it, and so of whatever it has fetched."""
    waiting = deque(sources)
    sources.clear()
    while waiting:
        yield waiting.popleft()


class _Mark(NamedTuple):
    """`checksum` is of the names and contents of the files done. `draft` is the digest of an output that has gaps."""

    done: int = 0
    failed: int = 0
    checksum: int = 0
    draft: str | None = None
    unfamiliar: int = 0


class _Tiles(NamedTuple):
    scored: Scored
    outlines: "list[Ring | None] | None"


class TileJob:
    """A `Job` whose chunks are lists of files: those of `sources`, and then any `arrivals` as they come."""

    title = "Classifying"

    def __init__(
        self,
        predictor: Predictor,
        sources: Iterator[EncodedSource],
        arrivals: Arrivals[EncodedSource] | None,
        total: int | None,
        table: Table,
        overwrite: bool,
    ) -> None:
        self._predictor, self._sources, self._table, self._overwrite = predictor, sources, table, overwrite
        self.out, self.total, self.fetches, self.is_whole = table.out, total, False, True
        self.done = self.failed = self.unfamiliar = self._unfetched_in_a_row = 0
        self._arrivals, self._mark = arrivals, _Mark()

    def identity(self) -> dict[str, Any]:
        return self._predictor.identity() | self._table.identity()

    def mark(self) -> _Mark:
        return self._mark

    def skip_to(self, mark: list[Any]) -> None:
        self._mark, checksum = _Mark(*mark), 0
        self.done, self.failed, self.unfamiliar = self._mark.done, self._mark.failed, self._mark.unfamiliar
        for chunk in chunked(islice(self._sources, self.done), 256):
            checksum = _checksum([source.name for source in chunk], _fingerprints(chunk), checksum)
        if checksum != self._mark.checksum:
            raise MafError(
                f"The inputs changed since the job for {self.out} was begun: files that it had finished were "
                "changed, added or removed. Start again with --overwrite."
            )

    def chunks(self, size: int, remote: bool) -> Iterator[list[EncodedSource]]:
        later = chain([[]], self._arrivals.chunks(size)) if self._arrivals else ()
        for chunk in chain(chunked(self._sources, size), later):
            yield [source.anywhere() for source in chunk] if remote else chunk

    def work(self, remote: bool) -> Callable[[Session, list[EncodedSource]], _Tiles]:
        return partial(_score, self._table.has_outlines)

    def encode(self, result: _Tiles) -> bytes:
        scored, header = result.scored, b"" if self.done else self._table.header()
        self._stop_if_nothing_comes(scored)
        self.done += len(scored.names)
        self.failed += len(scored.errors)
        self.unfamiliar += int(scored.results.unfamiliar.sum())
        self.is_whole = self.is_whole and not scored.unfetched
        if self.is_whole:
            checksum = _checksum(scored.names, scored.fingerprints, self._mark.checksum)
            self._mark = _Mark(self.done, self.failed, checksum, self._mark.draft, self.unfamiliar)
        return header + self._table.encode(scored.names, scored.results, scored.errors, result.outlines)

    def _stop_if_nothing_comes(self, scored: Scored) -> None:
        if not scored.unfetched:
            self._unfetched_in_a_row = 0
            return
        for place in range(len(scored.names)):
            self._unfetched_in_a_row = self._unfetched_in_a_row + 1 if place in scored.unfetched else 0
            if self._unfetched_in_a_row == _MOST_UNFETCHED_IN_A_ROW:
                go_on = " Then go on with --resume." if self.out else ""
                raise MafError(f"{_MOST_UNFETCHED_IN_A_ROW} files in a row failed. {scored.errors[place]}{go_on}")

    def finish(self, kept: Path | None) -> None:
        if kept and self.out:
            is_own_draft = self._mark.draft is not None and self.out.exists() and digest(self.out) == self._mark.draft
            self._table.finish(kept, self._overwrite or is_own_draft, keep=not self.is_whole)
            if not self.is_whole:
                self._mark = self._mark._replace(draft=digest(self.out))


def _score(with_outlines: bool, session: Session, sources: list[EncodedSource]) -> _Tiles:
    return _Tiles(session.score(sources), _outlines(sources) if with_outlines else None)


def _checksum(names: Iterable[str], fingerprints: Iterable[int], before: int) -> int:
    lines = [f"{name}\0{fingerprint}\0" for name, fingerprint in zip(names, fingerprints, strict=True)]
    return zlib.crc32(os.fsencode("".join(lines)), before)


def _fingerprints(sources: Sequence[EncodedSource]) -> list[int]:
    """A file that cannot be fetched now is named for that, and not taken for one that has changed."""
    _held = [source.prefetch([(0, 1)]) for source in sources]
    for source in sources:
        if source.is_remote:
            with suppress(NotFoundError):
                source.read_range(0, 1)
    return [source.fingerprint() for source in sources]


def _outlines(sources: Iterable[EncodedSource]) -> "list[Ring | None]":
    from ..imagery.gdal import outline_of

    return list(map(outline_of, sources))
