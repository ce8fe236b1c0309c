"""Outputs that appear whole or not at all, and never replace a file unasked."""

import glob
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .errors import MafError

PathLike = str | os.PathLike[str]


def refuse_existing(paths: Iterable[Path], overwrite: bool, inputs: Iterable[PathLike] = ()) -> None:
    """Stop before any work if an output is in the way. Not even `overwrite` replaces one of the job's `inputs`."""
    inputs = list(inputs)
    for path in filter(Path.exists, paths):
        if not path.is_file():
            raise MafError(f"{path} is not a plain file. Give the name of a file to write.")
        if any(os.path.exists(source) and path.samefile(source) for source in inputs):
            raise MafError(f"{path} is an input of this job. Give the output another name.")
        if not overwrite:
            raise MafError(f"{path} exists. Choose another name, or pass --overwrite to replace it.")


@contextmanager
def aside(path: Path) -> Iterator[Path]:
    """Yield a scratch path on the same disk as `path`.

    It has the same name, in a hidden folder of its own, since some formats go by the name or keep files beside it.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", f".{path.name}.", path.parent) as folder:
        try:
            yield Path(folder, path.name)
        except OSError as error:
            error.filename = error.filename or path
            raise


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path to write in place of `path`; it takes the final name only if the block succeeds."""
    with aside(path) as scratch:
        yield scratch
        with open(scratch, "rb+") as written:
            os.fsync(written.fileno())
        os.replace(scratch, path)


@contextmanager
def claim(path: Path) -> Iterator[None]:
    """Keep other jobs from writing `path` meanwhile. The system frees the claim of a job that is killed."""
    from filelock import FileLock, Timeout

    lock = FileLock(path.resolve().with_name(f".{path.resolve().name}.lock"), timeout=0)
    try:
        lock.acquire()
    except Timeout as error:
        raise MafError(f"Another job is writing {path}. Wait for it, or choose another name.") from error
    try:
        for left in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):  # The scratch of a job that was killed.
            shutil.rmtree(left, ignore_errors=True)
        yield
    finally:
        with suppress(OSError):
            os.unlink(lock.lock_file)
        lock.release()


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write(path: Path, content: bytes | str) -> None:
    """Write a whole file atomically."""
    with atomic(path) as scratch:
        scratch.write_bytes(content.encode(errors="backslashreplace") if isinstance(content, str) else content)


def cache_folder() -> Path:
    """Where rebuildable files go: `$MAF_CACHE`, or `maf-tiles` in the user's cache folder."""
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    folder = Path(os.environ.get("MAF_CACHE") or Path(home) / "maf-tiles")
    with suppress(FileExistsError):
        folder.mkdir(parents=True, mode=0o700)
    return folder
