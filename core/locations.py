"""Paths that a run or a report can hold without telling where things lie on this machine.

A path is named from the run folder, as in `../tiles`, if that shows no more of it than its last part or what the
user typed; otherwise by that part alone. Where each name leads is kept in the user's cache, and not in the run.
"""

import hashlib
import itertools
import json
import os
from contextlib import suppress
from pathlib import Path

from .files import PathLike, cache_folder, write


def short_name(path: PathLike) -> str:
    """A path below the current folder as it was typed, and the last part of any other."""
    path = Path(os.path.normpath(path))
    if not path.is_absolute() and ".." not in path.parts:
        return path.as_posix()
    whole = Path(os.path.abspath(path))
    return "." if whole == Path.home() else whole.name or "."


class Locations:
    """The names that the run in `folder` has for folders and files outside it."""

    def __init__(self, folder: Path, key: str | None = None) -> None:
        """`key` is what `save` returned when the run was written."""
        self._folder = os.path.abspath(folder)
        self._paths: dict[str, str] = {}
        self._names: dict[str, str] = {}
        with suppress(OSError, ValueError):  # On another machine, there is no such record.
            self._paths = json.loads(_record(key).read_bytes()) if key else {}

    def name_of(self, path: PathLike, root: PathLike | None = None) -> str:
        """Whatever lies below `root`, the folder of a data set, keeps its path from there."""
        whole = os.path.abspath(path)
        if whole not in self._names:
            if root is not None and Path(whole).is_relative_to(os.path.abspath(root)):
                wanted = Path(self._discreet(root), os.path.relpath(whole, root)).as_posix()
            else:
                wanted = self._discreet(path)
            numbered = (f"{wanted}-{number}" for number in itertools.count(len(self._paths)))
            name = next(name for name in itertools.chain([wanted], numbered) if name not in self._paths)
            self._names[whole], self._paths[name] = name, whole
        return self._names[whole]

    def _discreet(self, path: PathLike) -> str:
        shown = Path(short_name(path))
        with suppress(ValueError):  # Windows has no path from one drive to another.
            from_run = Path(os.path.relpath(path, self._folder))
            names = [part for part in from_run.parts if part != ".."]
            if ".." not in from_run.parts or len(names) <= len(shown.parts):
                return from_run.as_posix()
        return shown.as_posix()

    def path_of(self, name: str) -> str:
        """Where `name` leads: to where it led when it was given, unless the run has moved together with it."""
        from_run, known = os.path.normpath(os.path.join(self._folder, name)), self._paths.get(name)
        is_known_better = known is not None and os.path.exists(known) and not name.startswith("..")
        return from_run if os.path.exists(from_run) and not is_known_better else known or name

    def save(self) -> str:
        """Keep where the names lead, and return the key to it. Without a cache, names still lead from the run."""
        content = json.dumps(self._paths, sort_keys=True)
        key = hashlib.sha256(content.encode()).hexdigest()[:32]
        with suppress(OSError):
            write(_record(key), content)
        return key


def _record(key: str) -> Path:
    return cache_folder() / "locations" / f"{Path(key).name}.json"
