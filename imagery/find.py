"""Which files are images, in a stable order, and which were passed over."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..core.console import counted, log
from ..core.errors import MafError
from ..core.files import PathLike
from .formats import SIDECAR_SUFFIXES, SUFFIXES
from .sources import FileSource

STANDARD_INPUT = "-"
_CLUTTER = {
    "__MACOSX",
    "__pycache__",
    "@eaDir",
    "$RECYCLE.BIN",
    "System Volume Information",
    "Thumbs.db",
    "desktop.ini",
}
_MOST_NAMED = 8


def is_clutter(name: str) -> bool:
    """What operating systems and editors leave in folders."""
    return name.startswith(".") or name in _CLUTTER


def is_image_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not name.startswith(".")


class PassedOver:
    """Counts the files that are no images, and keeps the first of each ending to name."""

    def __init__(self) -> None:
        self.count = 0
        self._by_suffix: dict[str, tuple[str, int]] = {}

    def add(self, path: str) -> None:
        name = os.path.basename(path)
        if is_clutter(name) or name.lower().endswith(SIDECAR_SUFFIXES):
            return
        self.count += 1
        suffix = os.path.splitext(name)[1].lower()
        if suffix in self._by_suffix or len(self._by_suffix) < _MOST_NAMED:
            first, count = self._by_suffix.get(suffix, (path, 0))
            self._by_suffix[suffix] = min(first, path), count + 1

    def warn(self) -> None:
        if self.count:
            kinds = sorted(self._by_suffix.values())
            named = [first + (f" and {count - 1:,} more like it" if count > 1 else "") for first, count in kinds]
            if others := self.count - sum(count for _, count in kinds):
                named.append(f"{others:,} of other kinds")
            log.warning(f"Passed over {counted(self.count, 'file')} with no image's ending: {'; '.join(named)}.")


def find_images(
    inputs: Iterable[PathLike], lists: Iterable[PathLike] = (), passed_over: PassedOver | None = None
) -> Iterator[FileSource]:
    """Each named file and the images under each named folder, once; then every line of each of the text files `lists`.

    Folders are listed as they are reached. What is passed over is named at the end, or left in `passed_over`.
    """
    inputs, lists = [os.fspath(given) for given in inputs], [os.fspath(given) for given in lists]
    for given in (*inputs, *(each for each in lists if each != STANDARD_INPUT)):
        if not os.path.exists(given):
            raise MafError(f"There is no file or folder at {given}. Check the path.")
    return _find(inputs, lists, passed_over)


def _find(inputs: list[str], lists: list[str], passed_over: PassedOver | None) -> Iterator[FileSource]:
    others = passed_over or PassedOver()
    yield from map(FileSource, _Search(others).paths(inputs))
    for listing in lists:
        for path in listed_paths(listing):
            yield from map(FileSource, _Search(others).paths([path]) if os.path.isdir(path) else [path])
    if passed_over is None:
        others.warn()


def listed_paths(listing: PathLike) -> Iterator[str]:
    """The lines of a text file, or of standard input for "-", as they come. Relative paths start from here."""
    piped = os.fspath(listing) == STANDARD_INPUT
    with open(0 if piped else listing, encoding="utf-8-sig", errors="surrogateescape", closefd=not piped) as lines:
        for line in filter(str.strip, lines):
            if "\0" in line:
                raise MafError(f"{listing} is not UTF-8 text with one path a line. Save it as that.")
            path = line.rstrip("\n")
            yield path if os.path.lexists(path) else path.strip().strip('"')


class _Search:
    """It remembers folders and the files that were named, and not every file, so that memory stays flat."""

    def __init__(self, passed_over: PassedOver) -> None:
        self._passed_over = passed_over
        self._visited: set[str] = set()
        self._named: dict[str, set[str]] = {}

    def paths(self, inputs: list[str]) -> Iterator[str]:
        for given in inputs:
            if os.path.isdir(given):
                yield from self._walk(given, Path(given).resolve())
                continue
            folder, name = os.path.realpath(os.path.dirname(given)), os.path.basename(given)
            was_listed = folder in self._visited and is_image_name(name)
            if not was_listed and name not in self._named.setdefault(folder, set()):
                self._named[folder].add(name)
                yield given

    def _walk(self, folder: str, root: Path) -> Iterator[str]:
        real = os.path.realpath(folder)
        if real in self._visited:
            return
        self._visited.add(real)
        named, files, folders = self._named.get(real, ()), [], []
        with os.scandir(folder) as entries:
            for entry in entries:
                if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                    if not is_clutter(entry.name) and not _leads_back(entry, root):
                        folders.append(entry.name)
                elif entry.name in named:
                    continue
                elif is_image_name(entry.name) and (entry.is_symlink() or entry.is_file()):
                    files.append(entry.name)
                else:
                    self._passed_over.add(entry.path)
        prefix = os.path.join(folder, "")
        files.sort()
        yield from (prefix + name for name in files)
        for name in sorted(folders):
            yield from self._walk(prefix + name, root)


def _leads_back(entry: os.DirEntry[str], root: Path) -> bool:
    """A link into the tree would give its files a second name, and one above it would bring in their neighbours."""
    if not entry.is_symlink():
        return False
    target = Path(entry.path).resolve()
    return target.is_relative_to(root) or root.is_relative_to(target)
