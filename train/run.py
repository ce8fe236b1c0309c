"""One training run, from the data to a finished run folder."""

import csv
import hashlib
import logging
import os
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..core.card import Card
from ..core.console import log, some
from ..core.errors import ImageError, MafError
from ..core.files import PathLike, claim
from ..core.reading import Reading
from ..core.run_record import WEIGHTS, RunRecord, read_record
from ..core.stored import open_model
from ..imagery.find import find_images
from ..imagery.labels import Example, read_labels
from ..imagery.pixels import Reader
from ..models import weights
from ..models.baselines import BASELINES, SparseCoder
from . import defaults, folder, splits, start, survey
from .epochs import History, fit
from .hardware import Hardware, hardware
from .loop import UNLABELLED, Part, Teacher, Trainer
from .settings import Settings, read_config, split_options
from .store import Store


@dataclass(frozen=True)
class Run:
    """`accuracy` is that of the saved weights on the validation split. `failed` names each image that was left out."""

    folder: Path
    card: Card
    accuracy: float
    history: History
    failed: tuple[str, ...] = ()


def train(
    data: PathLike,
    out: PathLike,
    *,
    config: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    report: bool = True,
    **options: Any,
) -> Run:
    """Train on `data`, and write the run folder `out`. `options` are those of `maf-train`, and outrank `config`."""
    data, out = Path(data), Path(out)
    options = (read_config(Path(config)) if config else {}) | options
    work = folder.working_folder(out, resume)
    stored = read_record(work) if resume else None
    if stored:
        options = stored.options | options
    elif earlier := start.earlier_run(split_options(options)[0].weights):
        options = start.inherited_options(earlier) | options
    settings, reading = split_options(options)
    if settings.model in BASELINES and settings.weights == "imagenet":
        settings = replace(settings, weights="none")
    start.architecture_of(settings)  # A misspelt activation need not wait for the data to be read.

    with ExitStack() as stack:
        machine = stack.enter_context(hardware(settings))
        if machine.rank:
            stack.callback(log.setLevel, log.level)
            log.setLevel(logging.ERROR)
        else:
            stack.enter_context(claim(out))
            folder.check_free(out, data, resume, overwrite)
        tiles = Path(stack.enter_context(tempfile.TemporaryDirectory())) if settings.labels else None
        examples = _examples(data, tiles, settings, reading)
        inputs = _inputs(data, examples, settings)
        run = _run(examples, tiles, inputs, out, work, settings, reading, machine, stored, report)
        if not machine.rank:
            folder.replace_earlier(out, work, inputs)
        return replace(run, folder=out)


def _inputs(data: Path, examples: Sequence[Example], settings: Settings) -> list[str]:
    """Every file that the run reads."""
    runs = [os.path.join(given, WEIGHTS) for given in (settings.weights, settings.teacher) if given]
    named = [str(data), *filter(None, (settings.weights, settings.teacher, settings.labels))]
    return [*named, *runs, *(example.path for example in examples), *find_images(filter(None, [settings.unlabeled]))]


def _examples(data: Path, tiles: Path | None, settings: Settings, reading: Reading) -> list[Example]:
    if tiles is None:
        return read_labels(data)
    from ..imagery.cutting import cut_tiles

    size = settings.tile_size or settings.image_size or 64
    return cut_tiles(data, Path(settings.labels or ""), settings.label_field, size, reading, tiles)


def _prepare(
    examples: list[Example], settings: Settings, reading: Reading, threads: int
) -> tuple[list[Example], Card, str, list[ImageError]]:
    """The usable examples with their splits, the card, a digest of the data, and the errors of the rest."""
    paths = list(dict.fromkeys(example.path for example in examples))
    seen = [example.path for example in examples if example.split != "test"] or paths
    inputs = survey.first_inputs(seen, reading, settings.image_size)
    reader = Reader(inputs, replace(reading, alpha=inputs.reading.alpha, skip_checks=True))  # No sizes are known yet.
    found = survey.look_at(paths, reader, threads)
    looks = {path: look for path, look in found.items() if not isinstance(look, ImageError)}
    errors = [look for look in found.values() if isinstance(look, ImageError)]
    _warn_of(errors)
    examples = splits.split([example for example in examples if example.path in looks], looks, settings)
    classes = splits.classes_of(examples)
    survey.report_flaws(examples, looks)
    inputs = survey.measured(reader, [example for example in examples if example.split == "train"], looks)
    content = repr([(looks[example.path].digest, example.label, example.split) for example in examples])
    card = Card(classes, inputs, start.architecture_of(settings), notes=settings.notes)
    return examples, card, hashlib.sha256(content.encode()).hexdigest(), errors


def _warn_of(errors: Sequence[ImageError]) -> None:
    if errors:
        log.warning(f"Left out {len(errors):,} images:\n  " + some(errors, 20, "\n  "))


def _run(
    examples: list[Example],
    tiles: Path | None,
    inputs: Sequence[str],
    final: Path,
    out: Path,
    settings: Settings,
    reading: Reading,
    machine: Hardware,
    stored: RunRecord | None,
    report: bool,
) -> Run:
    examples, card, content, errors = _prepare(examples, settings, reading, machine.threads)
    images = sum(example.split == "train" for example in examples)
    settings = settings.for_data(images, card.inputs.size)
    if stored:
        folder.check_unchanged(stored, folder.options_of(settings, reading), card, content)
    resuming = stored is not None and (out / folder.STATE).exists()
    if stored and not resuming and (out / folder.HISTORY).exists():
        log.info(f"The run in {out} has finished already.")
        with open(out / folder.HISTORY, newline="") as file:
            return _result(
                out if (out / WEIGHTS).exists() else final,
                [{name: float(cell) for name, cell in row.items()} for row in csv.DictReader(file)],
                [],
            )
    network, card = start.start_network(card, settings, resuming)
    settings = defaults.for_network(settings, network, card, images)
    teaching = start.open_teacher(settings.teacher, card, examples) if settings.teacher else None
    held = {os.path.abspath(example.path) for example in examples if example.split != "train"}
    unlabelled = [path for path in find_images(filter(None, [settings.unlabeled])) if os.path.abspath(path) not in held]
    paths = list(dict.fromkeys([example.path for example in examples if example.split != "test"] + unlabelled))

    with ExitStack() as stack:

        @cache
        def store_at(size: int) -> Store:
            reader = Reader(replace(card.inputs, size=size), replace(reading, alpha=card.inputs.reading.alpha))
            return stack.enter_context(closing(Store(paths, reader, machine.threads, final.parent)))

        store = store_at(card.inputs.size)
        teacher = teaching and Teacher(
            weights.load(teaching).requires_grad_(False), store_at(teaching.card.inputs.size)
        )
        _warn_of(store.errors)
        training, validation = (_part(examples, name, card, store) for name in ("train", "val"))
        if len(training.rows) < 2 or not len(validation.rows):
            raise MafError("Too few images are left to train and validate on. Correct those named above.")
        spare = np.array([store.rows[path] for path in unlabelled if path in store.rows], int)
        everything = Part(
            np.append(training.rows, spare), np.append(training.labels, [UNLABELLED] * len(spare)).astype(int)
        )
        machine.wait_for_all()
        if not resuming and not machine.rank:
            record = RunRecord(folder.options_of(settings, reading), card.classes, content, ())
            folder.begin(final, out, record, examples, tiles, report, inputs)
        if isinstance(network.body, SparseCoder) and not resuming:
            from .dictionary import learn_dictionary

            learn_dictionary(network, store, everything.rows, settings.seed, None if machine.rank else out)
        trainer = Trainer(
            network, store, everything if teacher else training, len(card.classes), settings, machine, teacher
        )
        precision = str(trainer.half or torch.float32).removeprefix("torch.")
        log.info(
            f"Training {settings.model} on {machine.device} in {precision}: "
            f"{len(training.rows):,} images of {len(card.classes)} classes at {card.inputs.size} px, "
            f"{len(validation.rows):,} to validate, {settings.epochs} epochs of batch {settings.batch_size}"
            + (", with BatchNorm frozen." if settings.batch_norm == "frozen" else ".")
        )
        history = fit(trainer, validation, card, out, resuming)
    machine.wait_for_all()
    run = _result(out, history, errors + store.errors)
    if not machine.rank:
        if report:
            from .report import write_report

            write_report(out, final, [each for each in examples if each.split == "val"], history, reading, settings)
        folder.finish(out, history)
    machine.wait_for_all()
    return run


def _part(examples: Sequence[Example], split: str, card: Card, store: Store) -> Part:
    chosen = [example for example in examples if example.split == split and example.path in store.rows]
    places = {name: place for place, name in enumerate(card.classes)}
    return Part(np.array([store.rows[each.path] for each in chosen]), np.array([places[each.label] for each in chosen]))


def _result(out: Path, history: History, errors: Sequence[ImageError]) -> Run:
    accuracy = [row["val_accuracy"] for row in history if row["saved"]][-1]
    return Run(out, open_model(out).card, accuracy, history, tuple(map(str, errors)))
