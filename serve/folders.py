"""The folder job: files in, one row each out, in a stable order."""

import os
import sys
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ..core.chunks import chunked
from ..core.console import progress
from ..core.errors import MafError, UsageError
from ..core.files import PathLike, refuse_existing
from ..core.journal import journal
from ..imagery.find import SUFFIXES, find_images, listed_paths
from .classifier import Classifier, Scored
from .results import VECTORS, Columns, Ring, format_of

_FILES_TO_LOOK_AHEAD = 10_000


@dataclass(frozen=True)
class Summary:
    """`failed` counts the rows that hold an error."""

    files: int
    failed: int
    seconds: float


def infer(
    model: PathLike | Classifier,
    inputs: PathLike | Iterable[PathLike] = (),
    out: PathLike | None = None,
    *,
    files_from: PathLike | None = None,
    format: str | None = None,
    probabilities: bool = False,
    top_k: int = 1,
    min_confidence: float = 0,
    resume: bool = False,
    overwrite: bool = False,
    scheduler: str | None = None,
    **options: Any,
) -> Summary:
    """Classify files and folders into `out`, or standard output. `options` go to `Classifier`.

    `files_from` is a text file of paths, one a line; "-" is standard input.
    """
    began, target = time.perf_counter(), Path(out) if out else None
    given = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    if not given and not files_from:
        raise UsageError("Give files or folders to classify.")
    if resume and not target:
        raise UsageError("--resume needs the --out of the stopped job.")
    classifier = model if isinstance(model, Classifier) else Classifier(model, **options)
    columns = Columns(classifier.classes, format_of(target, format), probabilities, top_k, min_confidence)
    if target:
        refuse_existing([target], overwrite or resume, [classifier.model.path, *given, *filter(None, [files_from])])

    found = chain(find_images(given), listed_paths(files_from) if files_from else ())
    first = list(islice(found, _FILES_TO_LOOK_AHEAD))
    if not first:
        raise MafError(
            f"There is no image in {', '.join(map(str, given or [files_from]))}. They end in {', '.join(SUFFIXES)}."
        )
    classifier.reader.check(first)
    if columns.format in VECTORS and not any(_rings(first[:: max(1, len(first) // 16)])):
        raise MafError(f"{first[0]} has no place on Earth (a CRS and a transform), which {target} needs. Write a CSV.")
    paths, total = chain(first, found), len(first) if len(first) < _FILES_TO_LOOK_AHEAD else None

    with ExitStack() as stack:
        rows = None
        if target:
            rows = stack.enter_context(journal(target, classifier.identity | asdict(columns), resume, overwrite))
        files, failed, names = (rows and rows.mark) or (0, 0, 0)
        if _checksum(islice(paths, files), 0) != names:
            raise MafError(f"The inputs changed since the job for {target} was begun. Start again with --overwrite.")
        advance = stack.enter_context(progress("Classifying", total))
        advance(files)
        write: Callable[[bytes, Any], None] = rows.append if rows else _print
        for chunk in stack.enter_context(closing(_scored(classifier, paths, total and total - files, scheduler))):
            rings = _rings(chunk.sources) if columns.format in VECTORS else None
            content = (b"" if files else columns.header()) + columns.encode(
                chunk.sources, chunk.probabilities, chunk.errors, rings
            )
            files, failed, names = (
                files + len(chunk.sources),
                failed + len(chunk.errors),
                _checksum(chunk.sources, names),
            )
            write(content, (files, failed, names))
            advance(len(chunk.sources))
        if rows and target:
            columns.finish(rows.path, target, overwrite)
    return Summary(files, failed, time.perf_counter() - began)


def _scored(classifier: Classifier, paths: Iterator[str], count: int | None, scheduler: str | None) -> Any:
    if scheduler is None:
        return classifier.stream(paths, count)
    from .cluster import on_cluster

    size = classifier.chunk_size(classifier.serving.cpu_shape(classifier.card, None)[1], count)
    return on_cluster(scheduler, classifier, _score_from, ((os.getcwd(), chunk) for chunk in chunked(paths, 8 * size)))


def _score_from(classifier: Classifier, chunk: tuple[str, list[str]]) -> Scored:
    """For a worker, whose current folder is not the job's."""
    folder, paths = chunk
    whole = [os.path.join(folder, path) for path in paths]
    scored = classifier.score(classifier.backend(), classifier.reader, whole)
    errors = {place: error.replace(whole[place], paths[place]) for place, error in scored.errors.items()}
    return Scored(paths, scored.probabilities, errors)


def _checksum(paths: Iterable[str], value: int) -> int:
    for path in paths:
        value = zlib.crc32(os.fsencode(path) + b"\0", value)
    return value


def _rings(paths: Sequence[str]) -> list[Ring | None]:
    from ..imagery.ground import tile_ring

    return [tile_ring(path) for path in paths]


def _print(content: bytes, _: object) -> None:
    sys.stdout.buffer.write(content)
    sys.stdout.buffer.flush()
