"""Output that grows chunk by chunk, and can go on after the job is killed at any moment."""

import filecmp
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from .errors import MafError
from .files import claim


class Journal:
    """Chunks go to `path`. Once one is there, a line with the file's length and the caller's `mark` confirms it."""

    def __init__(self, path: Path, data: BinaryIO, lines: BinaryIO, mark: Any) -> None:
        self.path, self.mark, self._data, self._lines = path, mark, data, lines

    def append(self, chunk: bytes, mark: Any) -> None:
        self._data.write(chunk)
        self._data.flush()
        self._lines.write(json.dumps([self._data.tell(), mark]).encode() + b"\n")
        self._lines.flush()
        self.mark = mark


@contextmanager
def journal(out: Path, job: dict[str, Any], resume: bool, overwrite: bool) -> Iterator[Journal]:
    """The journal of `out`, which is removed if the block succeeds. `job` holds all that decides the output."""
    partial, record = out.with_name(f"{out.name}.partial"), out.with_name(f".{out.name}.journal")
    job = json.loads(json.dumps(job))
    with claim(out):
        length, mark, kept = 0, None, 0
        if partial.exists() and partial.stat().st_size:
            if resume and record.exists():
                length, mark, kept = _confirmed(record, partial, job)
            elif not overwrite:
                raise MafError(f"{partial} is a stopped job. Go on with --resume, or start again with --overwrite.")
        done = False
        with open(partial, "ab") as data, open(record, "ab") as lines:
            for file, size in ((data, length), (lines, kept)):
                file.truncate(size)
                file.seek(size)
            if not kept:
                lines.write(json.dumps(job).encode() + b"\n")
                lines.flush()
            opened = Journal(partial, data, lines, mark)
            try:
                yield opened
                done = True
            except OSError as error:
                error.filename = error.filename or partial
                for file in (data, lines):  # On a full disk, closing fails too, and would hide this error.
                    with suppress(OSError):
                        file.close()
                raise
            finally:
                if done or opened.mark is None:
                    partial.unlink(missing_ok=True)
                    record.unlink()


def _confirmed(record: Path, partial: Path, job: dict[str, Any]) -> tuple[int, Any, int]:
    """The length of the data and the mark at the last confirmed chunk, and the length of the record up to it."""
    length, mark, kept, size = 0, None, 0, partial.stat().st_size
    with open(record, "rb") as lines, suppress(ValueError, TypeError, AttributeError):
        began = json.loads(first := lines.readline())
        if changed := [name.replace("_", "-") for name in job if began.get(name) != job[name]]:
            raise MafError(
                f"The {', '.join(changed)} changed since {partial} was begun. "
                "Resume with what it had, or start again with --overwrite."
            )
        kept = len(first)
        for line in lines:
            end, reached = json.loads(line)
            if not line.endswith(b"\n") or end > size:
                break
            length, mark, kept = end, reached, kept + len(line)
    return length, mark, kept


def publish(finished: Path, out: Path, overwrite: bool) -> None:
    """Give a finished file its name. A resumed job may find that it had got that far, with the very same content."""
    if out.exists() and not overwrite and not filecmp.cmp(finished, out, shallow=False):
        raise MafError(f"{out} exists, with other results: the model, inputs or settings differ. Pass --overwrite.")
    with open(finished, "rb+") as file:
        os.fsync(file.fileno())
    os.replace(finished, out)
