"""The page that a run ends with: the validation report, the learning curves, and what each MAF became."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import torch

from ..core import charts
from ..core.reading import Reading
from ..core.run_record import DICTIONARY
from ..imagery.labels import Example
from ..models import weights
from ..models.patching import sites
from ..serve import page
from ..serve.classifier import Classifier
from ..serve.evaluation import report
from .settings import Settings

_NOTE = "These images chose the checkpoint and the temperature. For an unbiased score, run maf-eval on others."


def write_report(
    run: Path,
    name: Path,
    validation: Sequence[Example],
    history: Sequence[dict[str, float]],
    reading: Reading,
    settings: Settings,
) -> None:
    classifier = Classifier(
        run, device=settings.device, threads=settings.threads, **asdict(reading) | {"skip_checks": True}
    )
    sections = [page.section("Training", _curves(history))]
    if shapes := _shapes(classifier):
        sections.append(page.section("The learnt shape of each MAF", shapes, "The dashed line is ReLU."))
    if (run / DICTIONARY).exists():
        sections.append(page.section("The dictionary", page.image((run / DICTIONARY).read_bytes(), "Its atoms")))
    report(classifier, validation, run, f"{name} on its validation split", [_NOTE], sections)


def _curves(history: Sequence[dict[str, float]]) -> str:
    figure, (loss, accuracy) = charts.chart(8, 3, 1, 2)
    lines = {loss: ("train_loss", "val_loss"), accuracy: ("val_accuracy", "val_balanced_accuracy")}
    for axes, names in lines.items():
        for name, colour in zip(names, (charts.BLUE, charts.ORANGE), strict=True):
            axes.plot(
                [row["epoch"] for row in history],
                [row[name] for row in history],
                ".-",
                color=colour,
                label=name.replace("_", " "),
            )
        axes.set_xlabel("epoch")
        axes.locator_params("x", integer=True)
        axes.legend(frameon=False)
    return page.image(charts.png(figure), "Loss and accuracy by epoch")


@torch.no_grad()
def _shapes(classifier: Classifier) -> str:
    found = sites(weights.load(classifier.model))
    if not found:
        return ""
    columns = min(len(found), 4)
    rows = math.ceil(len(found) / columns)
    figure, axes = charts.chart(2.4 * columns, 1.9 * rows, rows, columns)
    x = torch.linspace(-4, 4, 161)
    for each, (name, site) in zip(axes, found.items(), strict=False):
        each.plot(x, x.relu(), "--", color=charts.GREY, linewidth=1)
        each.plot(x, site(x), color=charts.BLUE)
        blend = "\n".join(
            f"{weight:+.2f} {branch}" for branch, weight in zip(site.activations, site.weights.tolist(), strict=True)
        )
        each.text(0.04, 0.96, blend, transform=each.transAxes, va="top", fontsize=8)
        each.set_title(name, fontsize=9)
        each.tick_params(labelsize=8)
    for each in axes[len(found) :]:
        each.set_visible(False)
    return page.image(charts.png(figure), "Each MAF from -4 to 4")
