"""Outputs that appear whole or not at all, never replace a file unasked, and never replace an input."""

import filecmp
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


def check_outputs(outputs: Iterable[Path], overwrite: bool, inputs: Iterable[PathLike] = ()) -> None:
    """Stop before any work if an output cannot be written or is in the way. `inputs` are listed only if one exists."""
    outputs = list(outputs)
    for folder in {path.parent for path in outputs}:
        check_writable(folder)
    existing = [path for path in outputs if os.path.exists(path)]
    read = {_identity(path) for path in inputs if os.path.exists(path)} if existing else set()
    for path in existing:
        if not path.is_file():
            raise MafError(f"{path} is not a plain file. Give the name of a file to write.")
        if _identity(path) in read:
            raise MafError(f"{path} is an input of this job. Give the output another name.")
    if existing and not overwrite:
        raise MafError(f"{existing[0]} exists. Choose another name, or pass --overwrite to replace it.")


def _identity(path: PathLike) -> tuple[int, int]:
    """The same for every name of one file."""
    status = os.stat(path)
    return status.st_dev, status.st_ino


def check_writable(folder: Path) -> None:
    """Raise unless files can be made in `folder`, or the folder itself if it is not there yet."""
    nearest = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise MafError(f"Nothing can be written in {nearest}: {error.strerror}. Choose another output.") from error


@contextmanager
def scratch_for(path: Path) -> Iterator[Path]:
    """Yield a scratch path on the same disk as `path`.

    It has the same name, in a hidden folder of its own, since some formats go by the name or keep files beside it.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with naming(path), tempfile.TemporaryDirectory(".partial", f".{path.name}.", path.parent) as folder:
        yield Path(folder, path.name)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """An error of the system in the block names `path`, unless it names another: a failed write names no file."""
    try:
        yield
    except OSError as error:
        if error.errno and (not error.filename or f".{path.name}." in str(error.filename)):
            error.filename = os.fspath(path)
        raise


def publish(finished: Path, out: Path, overwrite: bool) -> None:
    """Give a finished file its name. A resumed job may find that it had got that far, with the very same content."""
    if out.exists() and not overwrite and not filecmp.cmp(finished, out, shallow=False):
        raise MafError(f"{out} exists, with other results: the model, inputs or settings differ. Pass --overwrite.")
    with open(finished, "rb+") as file:
        os.fsync(file.fileno())
    os.replace(finished, out)


def write(path: Path, content: bytes | str) -> None:
    """Write a whole file atomically."""
    with scratch_for(path) as scratch:
        scratch.write_bytes(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
        publish(scratch, path, overwrite=True)


@contextmanager
def claim(path: Path) -> Iterator[None]:
    """Keep other jobs from writing the file `path` meanwhile. The system frees the claim of a job that is killed."""
    with _locked(path.with_name(f".{path.name}.lock"), path):
        for left in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):  # The scratch of a job that was killed.
            shutil.rmtree(left, ignore_errors=True)
        yield


@contextmanager
def claim_folder(folder: Path) -> Iterator[None]:
    """As `claim`. The lock lies inside, since a container's volume is often all that can be written."""
    check_writable(folder)
    is_new = not folder.exists()
    try:
        with _locked(folder / ".maf.lock", folder):
            yield
    finally:
        if is_new:
            with suppress(OSError):
                folder.rmdir()


@contextmanager
def _locked(lock_file: Path, output: Path) -> Iterator[None]:
    from filelock import FileLock, Timeout

    lock = FileLock(lock_file, timeout=0)
    try:
        lock.acquire()
    except Timeout as error:
        raise MafError(f"Another job is writing {output}. Wait for it, or choose another name.") from error
    try:
        yield
    finally:
        with suppress(OSError):
            lock_file.unlink()
        lock.release()


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def cache_folder() -> Path:
    """Where this machine's own files go: `$MAF_CACHE`, or `maf-tiles` in the user's cache folder."""
    from platformdirs import user_cache_path

    folder = Path(os.environ.get("MAF_CACHE") or user_cache_path("maf-tiles", appauthor=False))
    folder.mkdir(parents=True, mode=0o700, exist_ok=True)
    return folder
