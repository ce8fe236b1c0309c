"""Writing a run folder. An earlier run in it stays whole until the new one has finished, and so does all else."""

import csv
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path

import safetensors
from torch import Tensor

from ..core.card import Card
from ..core.errors import MafError
from ..core.files import PathLike, naming, write
from ..core.run_record import (
    CARD,
    DICTIONARY,
    FOLDS,
    HISTORY,
    METRICS,
    REPORT,
    SAMPLES,
    SETTINGS,
    SPLIT,
    STATE,
    TILES,
    WEIGHTS,
    RunRecord,
    read_record,
)
from ..core.tables import csv_bytes
from ..models import checkpoints, weights
from ..models.network import Network

History = list[dict[str, float]]
_REPLACEMENT = ".next-run"
_WRITTEN_BY_TRAINING = (HISTORY, STATE, WEIGHTS, CARD, SETTINGS)


class RunFolder:
    """The run is written in `work`: `out` itself, or a hidden folder in it while an earlier run stands there.

    `stored` is the record of the run that is resumed, if one is.
    """

    def __init__(self, out: Path, resume: bool) -> None:
        replacement = out / _REPLACEMENT
        replaces = (replacement / SETTINGS).exists() if resume else (out / SETTINGS).exists()
        self.out, self.work = out, replacement if replaces else out
        self.stored = read_record(self.work) if resume else None
        self.is_stopped = self.stored is not None and (self.work / STATE).exists()
        self.is_finished = self.stored is not None and not self.is_stopped and (self.work / HISTORY).exists()

    def check_free(self, data: Iterable[Path], may_hold_run: bool) -> None:
        out = self.out
        if out.exists() and not out.is_dir():
            raise MafError(f"{out} is a file. Give --out the name of a folder.")
        if read_record(out) is None:
            for name in (*_WRITTEN_BY_TRAINING, SPLIT, FOLDS, SAMPLES, TILES, REPORT, METRICS, DICTIONARY):
                if (out / name).exists():
                    raise MafError(f"{out / name} exists, and {out} is not a run folder. Choose another --out.")
        elif not may_hold_run:
            raise MafError(
                f"{out} holds a run. Go on with --resume, replace it with --overwrite, or choose another --out."
            )
        if any(out.resolve().is_relative_to(each.resolve()) for each in data):
            raise MafError(f"{out} lies inside the data, where it would be taken for a class. Choose another --out.")

    @contextmanager
    def begin(
        self, record: RunRecord, contents: Mapping[str, bytes | Path], inputs: Iterable[PathLike]
    ) -> Iterator[None]:
        """Record a new run, and write its `contents` by name. `record.files` are any that it will add later.

        If the block fails before an epoch is saved, nothing is left to stand in the way of the next try.
        """
        record = replace(record, files=(*_WRITTEN_BY_TRAINING, *contents, *record.files))
        self._refuse_to_replace(record.files, inputs)
        shutil.rmtree(self.out / _REPLACEMENT, ignore_errors=True)
        try:
            write(self.work / SETTINGS, json.dumps(asdict(record), indent=2))
            for name, content in contents.items():
                (self.work / name).parent.mkdir(exist_ok=True)
                with naming(self.work / name):
                    (self.work / name).write_bytes(content if isinstance(content, bytes) else content.read_bytes())
            yield
        except Exception:
            if not (self.work / STATE).exists():
                self._remove(self.work, record.files)
                shutil.rmtree(self.out / _REPLACEMENT, ignore_errors=True)
            raise

    def add_files(self, names: Iterable[str]) -> None:
        """For a resumed run that will write more than it said when it began."""
        assert self.stored
        if new := [name for name in names if name not in self.stored.files]:
            self._refuse_to_replace(new, ())
            record = replace(self.stored, files=(*self.stored.files, *new))
            write(self.work / SETTINGS, json.dumps(asdict(record), indent=2))

    def _refuse_to_replace(self, files: Iterable[str], inputs: Iterable[PathLike]) -> None:
        """A new run may take the place of an earlier run's files alone, and of none that it reads."""
        records = read_record(self.out), read_record(self.out / _REPLACEMENT)
        earlier = {name for record in records if record for name in record.files}
        in_the_way = [name for name in files if os.path.lexists(self.out / name)]
        read = {os.path.realpath(path) for path in inputs} if in_the_way else set()
        for name in in_the_way:
            path = self.out / name
            if name not in earlier:
                raise MafError(f"{path} is not part of the run in {self.out}. Move it, or choose another --out.")
            if os.path.realpath(path) in read:
                raise MafError(f"{path} is an input of this run, which would replace it. Choose another --out.")

    def save_best(self, network: Network, card: Card) -> None:
        weights.save(self.work / WEIGHTS, network, card)
        write(self.work / CARD, card.to_json(indent=2))

    def save_progress(self, state: dict[str, Tensor], history: History) -> None:
        weights.save_tensors(self.work / STATE, state, {"history": json.dumps(history)})
        self._save_history(history)

    def _save_history(self, history: History) -> None:
        write(self.work / HISTORY, csv_bytes([history[0], *(row.values() for row in history)]))

    def load_progress(self) -> tuple[dict[str, Tensor], History]:
        state = checkpoints.read_tensors(self.work / STATE)
        with safetensors.safe_open(self.work / STATE, "pt") as file:
            return state, json.loads(file.metadata()["history"])

    def read_history(self) -> History:
        with open(self.work / HISTORY, newline="") as file:
            return [{name: float(cell) for name, cell in row.items()} for row in csv.DictReader(file)]

    def finish(self, history: History) -> None:
        """Put right what a kill may have left. A history with no state beside it then marks the run as finished."""
        self._save_history(history)
        for name in (*_WRITTEN_BY_TRAINING, REPORT, METRICS, DICTIONARY):
            for scratch in self.work.glob(f".{name}.*.partial"):
                shutil.rmtree(scratch)
        (self.work / STATE).unlink(missing_ok=True)

    def replace_earlier(self, inputs: Iterable[PathLike]) -> None:
        """Put the finished run in the place of the earlier one, if there is one. After a kill it can be done again."""
        earlier, new = read_record(self.out), read_record(self.work)
        if self.work == self.out or earlier is None or new is None:
            return
        read = {os.path.realpath(path) for path in inputs}
        outdated = {STATE, *(set(earlier.files) - set(new.files))}
        self._remove(self.out, [name for name in outdated if os.path.realpath(self.out / name) not in read])
        last = (HISTORY, SETTINGS)  # While these stay in `work`, --resume finds a finished run there.
        for name in (*(name for name in new.files if name not in last), *last):
            if (self.work / name).exists():
                (self.out / name).parent.mkdir(exist_ok=True)
                shutil.move(self.work / name, self.out / name)
        shutil.rmtree(self.work)

    @staticmethod
    def _remove(folder: Path, names: Iterable[str]) -> None:
        """With the folders that only they were in."""
        paths = [folder / name for name in names]
        for path in paths:
            path.unlink(missing_ok=True)
        for parent in {path.parent for path in paths} - {folder}:
            with suppress(OSError):
                parent.rmdir()
