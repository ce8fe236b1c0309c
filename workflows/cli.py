"""The `maf-demo` and `maf-study` commands."""

import tomllib
from typing import Any

import click

from ..core import command as shared
from ..core.errors import UsageError


@shared.command("maf-demo", "  maf-demo --out demo")
@shared.option("--out", default="maf-demo", metavar="DIR", help="The folder for all that it makes.")
@shared.overwrite_option
def demo_command(out: str, overwrite: bool) -> None:
    """Draw a small synthetic data set, then train, export, classify and map. It downloads nothing."""
    from ..serve.preview import area_table
    from .demonstration import demo

    scores, drawn = demo(out, overwrite)
    print(f"\n{scores.accuracy:.0%} of {scores.images} unseen tiles are right. They are synthetic, and so are easy.")
    print(f"The map of the synthetic scene:\n{area_table(drawn.areas, drawn.unit)}")
    print(f"Look at {out}/map.preview.png, {out}/run/report.html and {out}/results.csv.")


@shared.command(
    "maf-study",
    "  maf-study maize --out study --models resnet18,resnet50 --image-size 64 --epochs 5\n"
    "  maf-study tiles --out study --activations sigmoid,relu,mish --activations relu,tanh --variant maf-init=uniform",
)
@click.argument("data")
@shared.section(
    "Options",
    ("--out", {"required": True, "metavar": "DIR", "help": "The study's folder. A stopped study goes on in it."}),
    (
        "--models",
        {"multiple": True, "metavar": "LIST", "help": "Networks, or a family such as vgg.  [default: resnet18]"},
    ),
    (
        "--activations",
        {"multiple": True, "metavar": "LIST", "help": "A subset to set against ReLU; repeat it, or give all."},
    ),
    ("--seeds", {"type": int, "help": "Runs of each.  [default: 3]"}),
    (
        "--variant",
        {"multiple": True, "metavar": "NAME=VALUE", "help": "One more arm: the first subset with this setting."},
    ),
)
@shared.section(
    "For every run",
    ("--config", {"metavar": "FILE", "help": "Any options of maf-train, as a TOML file or a recipe's name."}),
    ("--epochs", {"type": int}),
    ("--image-size", {"type": int}),
    ("--weights", {"metavar": "SOURCE", "help": "imagenet, none or a file."}),
    ("--device", {"type": click.Choice(shared.DEVICES)}),
    ("--threads", {"type": int}),
)
@shared.reading_options
@shared.option("--resume", is_flag=True, expose_value=False, section="Other", help="Implied: a study always goes on.")
@shared.overwrite_option
def study_command(
    data: str, models: tuple[str, ...], activations: tuple[str, ...], variant: tuple[str, ...], **options: Any
) -> None:
    """Compare networks with each other, and MAF subsets with plain ReLU, on the same splits and seeds."""
    from .studies import study

    found = study(
        data,
        models=" ".join(models).replace(",", " ").split(),
        activations=[
            names.replace("+", ",")
            for given in activations
            for names in given.replace(", ", ",").replace(";", " ").split()
        ],
        variants=[dict(map(_setting, given.split())) for given in variant],
        **shared.given(options),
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
