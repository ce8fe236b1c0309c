"""All that a run reads: its labelled data, and any teacher and unlabelled images."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..core.addresses import shown
from ..core.card import Card
from ..core.console import first_few, log
from ..core.errors import MafError
from ..core.files import PathLike
from ..core.run_record import WEIGHTS
from ..core.sketch import sketch_of
from ..core.stored import StoredModel
from ..datasets.dataset import Dataset, prepare
from ..datasets.examples import Example, in_split, marks_of
from ..datasets.labels import read_labels
from ..datasets.survey import Reading, provisional_inputs
from ..imagery.find import find_images
from ..imagery.sources import FileSource
from . import start
from .options import TrainOptions

_TILE_SIZE = 64
_LARGE_PHOTO, _MANY_PHOTOS = 160, 10_000


@dataclass(frozen=True)
class Material:
    """`data` is as the user gave it. `card` describes the data and the network, and nothing is trained yet.

    `others` are the files that it was made from, besides the images.
    """

    data: Path
    options: TrainOptions
    dataset: Dataset
    card: Card
    teacher: StoredModel | None
    unlabelled: list[str]
    others: list[PathLike]

    def files(self) -> Iterator[PathLike]:
        """Every file that the run reads, which it must never remove."""
        yield from self.others
        for path in (*(example.path for example in self.dataset.examples), *self.unlabelled):
            yield from FileSource(path).files() if path.lower().endswith(".vrt") else [path]


def gather(
    data: Sequence[str], options: TrainOptions, for_photos: TrainOptions | None, scratch: Path | None, threads: int
) -> Material:
    """The options `for_photos` stand instead if the data is such.

    `scratch` is the folder for the tiles that are cut, where `data` is scenes with labels.
    """
    examples = [] if scratch else read_labels(Path(data[0]))
    if for_photos and _are_few_large_photos(examples, options):
        log.info("These are large photos, so this run takes the recipe photos. For ResNet-18, pass --model resnet18.")
        options = for_photos
    network, shapes, size = options.network, options.shapes, options.schedule.image_size
    others: list[PathLike] = [*data, network.weights, Path(network.weights, WEIGHTS), *shapes.labels]
    reading, marks = Reading(options.imagery, size, options.reflectance_scale, is_announced=bool(scratch)), []
    if scratch:
        from ..datasets.cutting import cut_tiles
        from ..datasets.scenes import LabelledScenes

        tile = shapes.tile_size or size or _TILE_SIZE
        scenes = LabelledScenes.open(data, reading, shapes, tile)
        examples, marks = cut_tiles(scenes, tile, scratch), scenes.marks()
        others += scenes.files()
        if scenes.scenes[0].scene.selection.layout.in_band_files:  # Its tiles hold the chosen bands alone, by name.
            reading = reading._replace(imagery=reading.imagery.updated({"bands": None, "band_names": None}))
    dataset = prepare(examples, reading, options.splits, options.recipe.seed, threads)
    sketch = sketch_of([*marks, *marks_of(in_split(dataset.examples, "train"))])
    card = Card(dataset.classes, dataset.inputs, start.architecture_of(network), notes=options.notes, trained_on=sketch)

    teacher = start.open_teacher(network.teacher, card, dataset.examples) if network.teacher else None
    others += teacher.files if teacher else []
    unlabelled = _unlabelled(network.unlabeled, dataset)
    return Material(Path(shown(data[0])), options, dataset, card, teacher, unlabelled, others)


def _are_few_large_photos(examples: Sequence[Example], options: TrainOptions) -> bool:
    """By a sample of the files' headers. Of these, a stronger network at a smaller size learns more in less time."""
    paths = [example.path for example in examples if example.split != "test"]
    if not 0 < len(paths) < _MANY_PHOTOS:
        return False
    inputs = provisional_inputs(paths, Reading(options.imagery, is_announced=True))
    return inputs.is_rgb and inputs.tile >= _LARGE_PHOTO


def _unlabelled(folders: tuple[Path, ...], dataset: Dataset) -> list[str]:
    """Validation and test images stay out of training, even without their labels."""
    if not folders:
        return []
    found = [source.path for source in find_images(folders)]
    if not found:
        raise MafError(f"There is no image in --unlabeled {first_few(folders)}. Check the path.")
    held_out = {os.path.abspath(example.path) for example in dataset.examples if example.split != "train"}
    return [path for path in found if os.path.abspath(path) not in held_out]
