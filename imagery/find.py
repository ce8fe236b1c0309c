"""Which files are images, in a stable order."""

import os
from collections.abc import Iterable, Iterator

from ..core.errors import MafError
from ..core.files import PathLike

SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".jp2", ".vrt", ".bmp", ".webp", ".gif")
_CLUTTER = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information")


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name in _CLUTTER


def find_images(inputs: Iterable[PathLike]) -> Iterator[str]:
    """Each named file, and the images under each named folder, once. Folders are listed as they are reached."""
    inputs = [os.fspath(given) for given in inputs]
    for given in inputs:
        if not os.path.exists(given):
            raise MafError(f"There is no file or folder at {given}. Check the path.")
    return _find(inputs)


def listed_paths(source: PathLike) -> Iterator[str]:
    """The lines of a text file, or of standard input for "-", as they come. Relative paths start from here."""
    piped = os.fspath(source) == "-"
    with open(0 if piped else source, encoding="utf-8-sig", errors="surrogateescape", closefd=not piped) as lines:
        for line in filter(str.strip, lines):
            if "\0" in line:
                raise MafError(f"{source} is not UTF-8 text with one path a line. Save it as that.")
            path = line.rstrip("\n")
            path = path if os.path.lexists(path) else path.strip().strip('"')
            yield from find_images([path]) if os.path.isdir(path) else [path]


def _find(inputs: list[str]) -> Iterator[str]:
    folders: set[str] = set()
    named: dict[str, set[str]] = {}
    for given in inputs:
        if os.path.isdir(given):
            yield from _walk(given, os.path.realpath(given), folders, named)
            continue
        folder, name = os.path.realpath(os.path.dirname(given)), os.path.basename(given)
        listed = folder in folders and _is_image(name)
        if not listed and name not in named.setdefault(folder, set()):
            named[folder].add(name)
            yield given


def _is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not name.startswith(".")


def _walk(folder: str, root: str, visited: set[str], named: dict[str, set[str]]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in visited:
        return
    visited.add(real)
    files, folders = [], []
    with os.scandir(folder) as entries:
        for entry in entries:
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                if not is_clutter(entry.name) and not (entry.is_symlink() and _leads_back(entry.path, root)):
                    folders.append(entry.name)
            elif _is_image(entry.name) and (entry.is_symlink() or entry.is_file()):
                files.append(entry.name)
    prefix, given = os.path.join(folder, ""), named.get(real, ())
    files.sort()
    yield from (prefix + name for name in files if name not in given)
    for name in sorted(folders):
        yield from _walk(prefix + name, root, visited, named)


def _leads_back(link: str, root: str) -> bool:
    """A link into the tree would give its files a second name, and one above it would bring in their neighbours."""
    target, root = os.path.join(os.path.realpath(link), ""), os.path.join(root, "")
    return target.startswith(root) or root.startswith(target)
