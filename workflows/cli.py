"""The `maf-demo` and `maf-study` commands."""

import tomllib
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from ..core.command import command
from ..core.errors import UsageError
from ..core.options import FIRST_SECTION, LAST_SECTION
from ..imagery.options import ImageryOptions
from ..train.options import RunOptions, TrainOptions

_OF_TRAINING = RunOptions.declared() | TrainOptions.declared()
_FOR_EVERY_RUN = ("config", "epochs", "image_size", "weights", "device", "threads")
_OUT, _OVERWRITE = replace(_OF_TRAINING["out"], metavar="DIR", section=FIRST_SECTION), _OF_TRAINING["overwrite"]


@command(
    "maf-demo",
    [replace(_OUT, help="The folder for all that it makes.", default=Path("maf-demo")), _OVERWRITE],
    "  maf-demo --out demo",
)
def demo_command(out: str = "maf-demo", overwrite: bool = False) -> None:
    """Draw a small synthetic data set, then train, export, classify and map. It downloads nothing."""
    from ..serve.preview import area_table
    from .demonstration import demo

    scores, drawn = demo(out, overwrite)
    print(f"\n{scores.accuracy:.0%} of {scores.images} unseen tiles are right. They are synthetic, and so are easy.")
    print(f"The map of the synthetic scene:\n{area_table(drawn.areas, drawn.unit)}")
    print(f"Look at {out}/map.preview.png, {out}/run/report.html and {out}/results.csv.")


@command(
    "maf-study",
    [
        replace(_OUT, help="The study's folder. A stopped study goes on in it.  [required]"),
        *(replace(_OF_TRAINING[name], section="For every run") for name in _FOR_EVERY_RUN),
        *ImageryOptions.declared().values(),
        replace(_OF_TRAINING["resume"], help="Implied: a study always goes on.", section=LAST_SECTION),
        _OVERWRITE,
    ],
    "  maf-study maize --out study --models resnet18,resnet50 --image-size 64 --epochs 5\n"
    "  maf-study tiles --out study --activations sigmoid,relu,mish --activations relu,tanh --variant maf-init=uniform",
)
@click.argument("data")
@click.option("--models", multiple=True, metavar="LIST", help="Networks, or a family such as vgg.  [default: resnet18]")
@click.option(
    "--activations", multiple=True, metavar="LIST", help="A subset to set against ReLU; repeat it, or give all."
)
@click.option("--seeds", type=int, default=3, show_default=True, help="Runs of each.")
@click.option(
    "--variant", multiple=True, metavar="NAME=VALUE", help="One more arm: the first subset with this setting."
)
def study_command(
    data: str,
    models: tuple[str, ...],
    activations: tuple[str, ...],
    variant: tuple[str, ...],
    resume: bool = True,
    **given: Any,
) -> None:
    """Compare networks with each other, and MAF subsets with plain ReLU, on the same splits and seeds."""
    if "out" not in given:
        raise UsageError("Give the study's folder with --out.")
    from .studies import study

    subsets = " ".join(activations).replace(", ", ",").replace(";", " ").replace("+", ",").split()
    variants = [dict(map(_setting, words.split())) for words in variant]
    found = study(
        data, models=" ".join(models).replace(",", " ").split(), activations=subsets, variants=variants, **given
    )
    print(found.table())


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise UsageError(f"--variant is {text}. Write it like maf-init=uniform.")
    try:
        return name.replace("-", "_"), tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return name.replace("-", "_"), value
