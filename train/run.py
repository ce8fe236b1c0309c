"""One training run, from the data to a finished run folder."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from ..core.card import Card
from ..core.console import first_few, log
from ..core.errors import ImageError, MafError, UsageError, is_out_of_memory
from ..core.files import PathLike, claim_folder
from ..core.run_record import DICTIONARY, METRICS, REPORT
from ..core.stored import open_model
from ..core.tasks.scores import wilson
from ..datasets.examples import in_split
from ..models import checkpoints, weights
from ..models.baselines import SparseCoder
from ..models.narrowing import narrow_like
from ..models.network import Network
from . import freezing, pruning, record, start
from .config import RECIPES, read_config
from .epochs import train_epochs
from .familiarity import fit_for_tiles
from .folder import History, RunFolder
from .hardware import Hardware, use_hardware
from .loading import LoadedImages
from .loop import Trainer
from .material import Material, gather
from .options import PIXEL_MODEL, NetworkOptions, RunOptions, TrainOptions
from .schedule import resolve_schedule


@dataclass(frozen=True)
class Run:
    """`accuracy` is that of the saved weights on `count` validation images, with its 95% `interval`.

    For a per-pixel model it is cross-validated on `count` pixels, and NaN if the labels are too few for that.
    `failed` names each image that was left out.
    """

    folder: Path
    card: Card
    accuracy: float
    interval: tuple[float, float]
    count: int
    history: History
    failed: tuple[str, ...] = ()


def train(data: PathLike | Iterable[PathLike], out: PathLike, *, report: bool = True, **options: object) -> Run:
    """Train on `data`, and write the run folder `out`. `options` are those of `maf-train`, and outrank a `config`.

    With `labels`, `data` may be several scenes.
    """
    paths = [os.fspath(each) for each in ([data] if isinstance(data, str | os.PathLike) else data)]
    run_options, for_training = RunOptions.taken_from(options)
    folder = RunFolder(Path(out), run_options.resume)
    given = (read_config(run_options.config) if run_options.config else {}) | for_training
    chosen = _with_inherited(given, folder)
    if len(paths) != 1 and not (paths and chosen.shapes.labels):
        raise UsageError("Give one folder or CSV of labelled images, or scenes with --labels.")
    start.architecture_of(chosen.network)  # A misspelt activation need not wait for the data to be read.

    with ExitStack() as stack:
        hardware = stack.enter_context(use_hardware(chosen.hardware))
        stack.enter_context(_explaining_out_of_memory())
        chosen.account_for(given)
        if hardware.is_first:
            folder.check_free(map(Path, paths), may_hold_run=run_options.resume or run_options.overwrite)
            stack.enter_context(claim_folder(folder.out))
        if chosen.is_per_pixel:
            return _run_per_pixel(paths, chosen, folder, hardware, report)
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory())) if chosen.shapes.labels else None
        for_photos = None if folder.stored else _for_photos(given)
        material = gather(paths, chosen, for_photos, scratch, hardware.threads)
        return _run(material, material.options, folder, hardware, report)


def _for_photos(given: Mapping[str, object]) -> TrainOptions | None:
    """The options for large photos. Whoever has a network in mind, or settings for one, gets none."""
    stated = {name: value for name, value in given.items() if value is not None}
    if stated.keys() & {*NetworkOptions.declared(), "labels", "image_size", "lr", "batch_norm", "optimizer"}:
        return None
    return TrainOptions().updated(read_config(RECIPES / "photos.toml") | stated)


def _with_inherited(given: Mapping[str, object], folder: RunFolder) -> TrainOptions:
    """What the user gave, over the options of the run that is resumed, or of the one that `--weights` names."""
    if folder.stored:
        stated = {name: value for name, value in given.items() if value is not None}
        return TrainOptions().updated(record.stored_options(folder.stored, folder.out) | stated)
    earlier = start.earlier_run(TrainOptions.declared()["weights"].checked(given.get("weights")))
    values = (start.inherited_options(earlier) if earlier else {}) | dict(given)
    if values.get("labels") and not values.get("tile_size") and not values.get("model"):
        values["model"] = PIXEL_MODEL
    return TrainOptions().updated(values)


@contextmanager
def _explaining_out_of_memory() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            raise MafError(
                "Training ran out of memory. Try a smaller --batch-size, --image-size or --model."
            ) from error
        raise


def _run(material: Material, options: TrainOptions, folder: RunFolder, hardware: Hardware, report: bool) -> Run:
    teaching = record.teaching_digest(material.teacher, material.unlabelled)
    if folder.stored:
        record.check_unchanged(folder.stored, folder.out, options, material.dataset, teaching)
    if folder.is_finished:
        log.info(f"The run in {folder.out} has finished already.")
        history, errors = folder.read_history(), []
    else:
        history, errors = _train(material, options, folder, hardware, teaching, report)
    hardware.wait_for_all()
    if hardware.is_first:
        if not folder.is_finished:
            if report:
                from .report import write_run_report

                write_run_report(folder, history, material.dataset, options.hardware)
            folder.finish(history)
        folder.replace_earlier(material.files())
    hardware.wait_for_all()
    accuracy = [row["val_accuracy"] for row in history if row["saved"]][-1]
    count = len(in_split(material.dataset.examples, "val"))
    card, interval = open_model(folder.out).card, wilson(accuracy * count, count)
    return Run(folder.out, card, accuracy, interval, count, history, tuple(map(str, errors)))


def _run_per_pixel(data: list[str], options: TrainOptions, folder: RunFolder, hardware: Hardware, report: bool) -> Run:
    from .pixel_run import PixelMaterial, train_pixels

    if hardware.world > 1:
        raise UsageError("A per-pixel model trains in seconds in one process. Start it without torchrun.")
    material = PixelMaterial.gather(data, options, hardware.threads)
    if folder.stored:
        record.check_unchanged(folder.stored, folder.out, options, material.dataset, None)
    if folder.is_finished:
        log.info(f"The run in {folder.out} has finished already.")
        history = folder.read_history()
    else:
        folder.finish(history := train_pixels(material, options, folder, report))
    folder.replace_earlier(material.files)
    accuracy, pixels, places = (history[-1][name] for name in ("val_accuracy", "val_pixels", "val_places"))
    interval = wilson(accuracy * places, places) if pixels else (0.0, 1.0)
    return Run(folder.out, open_model(folder.out).card, accuracy, interval, int(pixels), history)


def _train(
    material: Material, options: TrainOptions, folder: RunFolder, hardware: Hardware, teaching: str, report: bool
) -> tuple[History, list[ImageError]]:
    """The history of the epochs, and the errors of the images that were left out."""
    dataset, seed = material.dataset, options.recipe.seed
    network, card = start.start_network(material.card, options.network, seed, folder.is_stopped)
    schedule = resolve_schedule(options, network, card, len(in_split(dataset.examples, "train")))
    learns_dictionary = isinstance(network.body, SparseCoder) and not folder.is_stopped

    with closing(LoadedImages(material, network.task, hardware, folder.out)) as images, ExitStack() as stack:
        hardware.wait_for_all()
        later = (*([REPORT, METRICS] if report else []), *([DICTIONARY] if learns_dictionary else []))
        if hardware.is_first and folder.is_stopped:
            folder.add_files(later)
        elif hardware.is_first:
            new, contents = record.new_record(material.data, folder.out, options, schedule, dataset, images.store)
            stack.enter_context(folder.begin(replace(new, files=later, teaching=teaching), contents, material.files()))
        if learns_dictionary:
            from .dictionary import learn_dictionary

            drawing = folder.work / DICTIONARY if hardware.is_first else None
            learn_dictionary(network, images.store, images.with_unlabelled.rows, seed, drawing)
        network.to(hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        card = _prune_if_asked(network, card, images, options, folder)
        if options.schedule.freeze:
            freezing.freeze(network, options.schedule.freeze, len(card.inputs.bands))
            if options.network.weights == "imagenet" and not folder.is_stopped:
                freezing.fit_head(network, images.store, images.training, options.recipe.smoothing, seed)
        training = images.with_unlabelled if images.teacher else images.training
        trainer = Trainer(network, images.store, training, options.recipe, schedule, hardware, images.teacher)
        log.info(
            f"Training {options.network.model} on {hardware.device} in {trainer.precision}: "
            f"{len(images.training.rows):,} images of {len(card.classes)} classes at {card.inputs.size} px, "
            f"{len(images.validation.rows):,} to validate, {schedule.epochs} epochs of batch {schedule.batch_size}"
            + (", with BatchNorm frozen." if schedule.batch_norm == "frozen" else ".")
        )
        log.info(f"The classes are {first_few(card.classes, 30)}.")
        history = train_epochs(trainer, images.validation, card, folder)
        if hardware.is_first:
            _add_familiarity(trainer, images.validation.rows, folder)
        return history, dataset.errors + images.store.errors


def _prune_if_asked(
    network: Network, card: Card, images: LoadedImages, options: TrainOptions, folder: RunFolder
) -> Card:
    """A resumed run gets the channels that it had."""
    if folder.is_stopped and (best := open_model(folder.work)).card.architecture.is_pruned:
        narrow_like(network.body, weights.of_body(checkpoints.read_tensors(best.path)))
    elif options.network.prune:
        pixels = pruning.sample_for(card, images.store.batch, images.training.rows, options.recipe)
        pruning.prune(network, pixels, options.network.prune)
    else:
        return card
    pruned = start.as_pruned(card, network)
    log.info(f"Pruned to {pruned.macs / 1e6:,.1f} million multiply-adds an image, from {card.macs / 1e6:,.1f}.")
    return pruned


def _add_familiarity(trainer: Trainer, validation: np.ndarray, folder: RunFolder) -> None:
    """To the best weights. A run that was stopped just after this step has it already."""
    if not (best := open_model(folder.work)).card.measures_familiarity:
        network = weights.load(best).to(trainer.hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        images = trainer.store, trainer.training.rows, validation
        folder.save_best(
            network, fit_for_tiles(network, best.card, *images, trainer.recipe, trainer.schedule.batch_size)
        )
