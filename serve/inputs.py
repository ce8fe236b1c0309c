"""A job's inputs as the user gave them: files and folders, and text files that list more."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..core.errors import UsageError
from ..imagery.find import STANDARD_INPUT


class JobInputs(NamedTuple):
    paths: list[str]
    lists: list[str]

    def __str__(self) -> str:
        return ", ".join(self.paths + self.lists)


def sort_inputs(given: Sequence[str], files_from: Sequence[Path]) -> JobInputs:
    """A `.txt` file among the inputs is a list, and so is "-". Each list is read once."""
    paths, lists = [], []
    for path in given:
        is_list = path == STANDARD_INPUT or (path.lower().endswith(".txt") and not os.path.isdir(path))
        (lists if is_list else paths).append(path)
    lists = list(dict.fromkeys(os.path.normpath(path) for path in (*lists, *files_from)))
    if not paths and not lists:
        raise UsageError("Give files or folders to classify.")
    return JobInputs(paths, lists)
