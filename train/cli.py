"""The `maf-train` command."""

import os
import sys
from typing import Any

import click

from ..core import command as shared
from .settings import CHOICES, Settings, flag


def _setting(name: str, kind: Any, text: str, metavar: str | None = None) -> tuple[str, dict[str, Any]]:
    """An option with no default of its own, so that a config file or a resumed run can supply the value."""
    default = getattr(Settings, name)
    shown = text if default in (None, "") else f"{text}  [default: {default}]"
    return flag(name), {
        "type": click.Choice(CHOICES[name]) if name in CHOICES else kind,
        "help": shown,
        "metavar": metavar,
    }


@shared.command(
    "maf-train",
    "  maf-train eurosat-rgb --out run\n"
    "  maf-train labels.csv --out run --model resnet50 --bands B04,B03,B02,B08\n"
    "  maf-train scene.tif --labels areas.geojson --out run",
)
@click.argument("data")
@shared.section(
    "Options",
    ("--out", {"required": True, "metavar": "RUN", "help": "The run folder to write."}),
    _setting("model", str, "A torchvision family, any timm CNN, mlp or sparse-coding.", "NAME"),
    _setting("epochs", int, "Passes over the data.  [default: 8 to 30, by its size]"),
    _setting("image_size", int, "The network's input side.  [default: the images', within 64 to 224]"),
    _setting("activations", str, "Any of relu, leaky_relu, sigmoid, tanh and mish; or none.", "LIST"),
)
@shared.section(
    "Network",
    _setting("weights", str, "imagenet, none, a weights file, or an earlier run.", "SOURCE"),
    _setting("stages", int, "Keep only the first stages: 3 ends at 1/16 of the input's size."),
    _setting("maf_init", str, "Start each MAF as the activation that it replaces, or as an even blend."),
    _setting("placement", str, "Patch the paper's sites, or every activation."),
    _setting("teacher", str, "Learn from this run's outputs too.", "RUN"),
    _setting("unlabeled", str, "More images, for a teacher or for sparse coding.", "DIR"),
)
@shared.section(
    "Labels and splits",
    _setting("labels", str, "Labelled polygons or points; DATA is then a scene.", "FILE"),
    _setting("label_field", str, "The field of --labels that holds the class.", "NAME"),
    _setting("tile_size", int, "The side of the tiles cut from a scene.  [default: --image-size, or 64]"),
    _setting("val_fraction", float, "The share held out where the data has no val."),
    _setting("split_by", str, "auto keeps the data's own split and groups; the others make a new split."),
    _setting("block_size", float, "The side of a spatial block.  [default: 1/12 of the data's extent]", "METRES"),
)
@shared.reading_options
@shared.section(
    "Recipe",
    ("--config", {"metavar": "FILE", "help": "A TOML file of these options, or a recipe: paper, eurosat-rgb."}),
    _setting("batch_size", int, "Images a step, over all processes.  [default: 16 to 64, by the data]"),
    _setting("optimizer", str, "SGD has momentum 0.9."),
    _setting("lr", float, "The peak learning rate.  [default: by the network]"),
    _setting("maf_lr", float, "That of the blend weights; 0 fixes them."),
    _setting("batch_norm", str, "frozen keeps the pretrained statistics.  [default: by the network and the data]"),
    _setting("weight_decay", float, "On matrices and filters alone."),
    _setting("warmup", float, "The share of the run in which the rate climbs."),
    _setting("loss", str, "The bi-tempered loss bounds what a wrong label costs."),
    _setting("t1", float, "Its first temperature, which bounds the loss."),
    _setting("t2", float, "Its second, which makes the tails heavy."),
    _setting("smoothing", float, "Label smoothing."),
    _setting("augment", str, "overhead turns and flips images every way; photo only mirrors them."),
    _setting("mix", float, "The share of batches with mixup or CutMix."),
    _setting("dehaze", float, "The share of images shown with less haze and another exposure."),
    _setting("ema", float, "The share of the run that the saved weights average over."),
    _setting("balance", float, "Weight classes by their size to the power of minus this."),
    _setting("patience", int, "Stop after this many epochs with no gain; 0 never stops early."),
    _setting("seed", int, "Equal seeds repeat a run on a CPU."),
)
@shared.section(
    "Other",
    _setting("notes", str, "Text for the model card, such as the data's credit."),
    _setting("device", str, "auto takes a GPU if there is one."),
    _setting("precision", str, "auto is mixed where the hardware gains by it."),
    _setting("threads", int, "Cores to use.  [default: all]"),
    ("--resume", {"is_flag": True, "help": "Go on from the last finished epoch."}),
)
@shared.overwrite_option
def command(data: str, **options: Any) -> None:
    """Train a classifier on DATA: class folders; train, val and test folders of them; or a CSV of paths and labels."""
    from .run import train

    run = train(data, **shared.given(options))
    if os.environ.get("RANK", "0") == "0":
        print(f"Validation accuracy {run.accuracy:.2%}. The run is in {run.folder}; open its report.html.")
        sys.exit(shared.SOME_INPUTS_FAILED if run.failed else 0)
