"""Scoring a model on labelled images, through the path that serves it."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..core.console import log, progress, some
from ..core.errors import MafError
from ..core.files import PathLike, refuse_existing, write
from ..core.run_record import METRICS, REPORT
from ..imagery.labels import Example, held_out, read_labels, run_examples
from . import page
from .classifier import Classifier
from .metrics import Scores, score

_MISTAKES_SHOWN = 24


def evaluate(
    model: PathLike | Classifier,
    data: PathLike,
    out: PathLike | None = None,
    *,
    split: str | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Scores:
    """Score the test split of `data`, or else its val split, or else all of it. `options` go to `Classifier`.

    The folder `out` gets metrics.json and report.html.
    """
    classifier = model if isinstance(model, Classifier) else Classifier(model, **options)
    if out:
        refuse_existing([Path(out, METRICS), Path(out, REPORT)], overwrite)
    every = read_labels(Path(data))
    examples = [example for example in every if example.split == split] if split else held_out(every, "test", "val")
    if not examples:
        raise MafError(
            f"{data} has no {split or 'val or test'} split. Give a folder of class folders, or another --split."
        )
    trained = {example.path for example in run_examples(classifier.model) if example.split == "train"}
    notes = []
    if seen := trained and sum(os.path.abspath(example.path) in trained for example in examples):
        notes.append(f"The model was trained on {seen:,} of these {len(examples):,} images, which flatters its scores.")
        log.warning(notes[0])
    title = f"{model if not isinstance(model, Classifier) else classifier.model.path} on {data}"
    return report(
        classifier,
        examples,
        Path(out) if out else None,
        title + (f" ({examples[0].split})" if examples[0].split else ""),
        notes,
    )


def report(
    classifier: Classifier,
    examples: Sequence[Example],
    out: Path | None,
    title: str,
    notes: Sequence[str] = (),
    sections: Sequence[str] = (),
) -> Scores:
    """Score `examples` and write the two files. `sections` are more HTML for the page."""
    places = {name: place for place, name in enumerate(classifier.classes)}
    if unknown := sorted({example.label for example in examples} - places.keys()):
        raise MafError(
            f"The model has no class {some(unknown)}: it has {some(classifier.classes, 12)}. Correct the labels."
        )
    paths = [example.path for example in examples]
    classifier.reader.check(paths)
    predicted, confidence, errors = [], [], []
    with progress("Scoring", len(paths)) as advance:
        for chunk in classifier.stream(paths, len(paths)):
            predicted += chunk.probabilities.argmax(axis=1).tolist()
            confidence += chunk.probabilities.max(axis=1).tolist()
            errors += chunk.errors.values()
            advance(len(chunk.sources))
    read = np.flatnonzero(confidence)
    if not len(read):
        raise MafError(f"None of the images could be read. {errors[0]}")
    if errors:
        log.warning(f"Left out {len(errors):,} images: {some(errors, 5, ' ')}")
    truth = np.array([places[example.label] for example in examples])[read]
    labels, sure = np.array(predicted)[read], np.array(confidence)[read]
    backend = str(classifier.backend(len(paths)).statement)
    scores = replace(score(classifier.classes, truth, labels, sure), backend=backend, errors=tuple(errors))
    if out:
        wrong = sorted(read[truth != labels], key=lambda at: -confidence[at])[:_MISTAKES_SHOWN]
        mistakes = [(examples[at], classifier.classes[predicted[at]], confidence[at]) for at in wrong]
        write(out / METRICS, json.dumps(asdict(scores), indent=1))
        write(out / REPORT, page.render(title, scores, notes, [_mistakes(classifier, mistakes), *sections]))
    return scores


def _mistakes(classifier: Classifier, mistakes: list[tuple[Example, str, float]]) -> str:
    if not mistakes:
        return page.section("The most confident mistakes", "<p>There are none.</p>")
    pixels, heat = np.stack([classifier.reader.read(example.path) for example, _, _ in mistakes]), None
    if classifier.model.kind == "run":
        from .backends.with_torch import activation_maps

        heat = activation_maps(classifier.model, pixels)
    return page.mistakes(mistakes, pixels, heat, classifier.card.inputs)
