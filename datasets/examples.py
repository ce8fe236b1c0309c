"""A labelled image, and ways to choose among them."""

import itertools
import math
import random
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..core.console import counted, first_few, log
from ..core.errors import ImageError, MafError
from ..imagery.raster import METRES_A_DEGREE
from ..imagery.sources import FileSource

SPLIT_NAMES = {"train": "train", "training": "train", "test": "test", "testing": "test"} | dict.fromkeys(
    ("val", "valid", "validation"), "val"
)


@dataclass(frozen=True, slots=True)
class Example:
    """`split` is train, val, test or None. `position` is (east, north) in metres on some flat map."""

    path: str
    label: str
    split: str | None = None
    group: str | None = None
    position: tuple[float, float] | None = None

    @property
    def source(self) -> FileSource:
        return FileSource(self.path)


def in_split(examples: Iterable[Example], split: str | None) -> list[Example]:
    return [example for example in examples if example.split == split]


def held_out(examples: Sequence[Example]) -> list[Example]:
    """The test split, or else the validation split, or else all of data that has no splits."""
    return in_split(examples, "test") or in_split(examples, "val") or in_split(examples, None)


def across_classes(examples: Sequence[Example], most: int) -> list[Example]:
    """Up to `most` examples, taken from each class in turn, and at random within it. Always the same ones."""
    by_class: dict[str, list[Example]] = {}
    for example in random.Random(0).sample(examples, len(examples)):
        by_class.setdefault(example.label, []).append(example)
    turns = itertools.chain.from_iterable(itertools.zip_longest(*by_class.values()))
    return list(itertools.islice(filter(None, turns), most))


def label_text(text: str, origin: object) -> str:
    """A class's name, from wherever it comes. macOS spells é as two characters, and others as one."""
    label = unicodedata.normalize("NFC", text.strip())
    if any(unicodedata.category(character) in ("Cc", "Zl", "Zp") and character != "\t" for character in label):
        raise MafError(
            f"The class {label!r} in {origin} has a line break or a control character in its name. Rename it."
        )
    return label


def position_of(longitude: float, latitude: float) -> tuple[float, float]:
    """Metres on the sinusoidal projection, whose squares have equal areas."""
    return longitude * METRES_A_DEGREE * math.cos(math.radians(latitude)), latitude * METRES_A_DEGREE


def warn_of_unusable(errors: Sequence[ImageError | str]) -> None:
    if errors:
        log.warning(f"Left out {counted(len(errors), 'image')}:\n  " + first_few(errors, 20, "\n  "))
