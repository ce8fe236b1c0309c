"""The `maf-infer` and `maf-eval` commands."""

import sys
from typing import Any

import click

from ..core import command as shared
from ..core.console import log
from ..core.errors import UsageError

_serving_options = shared.section(
    "Runtime",
    ("--backend", {"type": click.Choice(shared.BACKENDS), "help": "auto takes the fastest that is present."}),
    ("--device", {"type": click.Choice(shared.DEVICES), "help": "auto takes a GPU if there is one."}),
    ("--threads", {"type": int, "help": "Cores to use.  [default: all that the process may]"}),
    ("--batch-size", {"type": int, "help": "Images at a time.  [default: by the model and device]"}),
    ("--precision", {"type": click.Choice(["fp32", "fp16"]), "help": "For a run folder on a GPU.  [default: fp16]"}),
)
_SCENE_OPTIONS = ("stride", "mask", "mask_values", "resample")


def _numbers(_: click.Context, __: click.Parameter, text: str | None) -> tuple[float, ...] | None:
    try:
        return None if text is None else tuple(map(float, text.split(",")))
    except ValueError as error:
        raise click.BadParameter("give numbers, such as 3,8,9,10") from error


@shared.command(
    "maf-infer",
    "  maf-infer model.onnx tiles/ --out results.csv\n  maf-infer eurosat-rgb scene.tif --map map.tif --stride 32",
)
@click.argument("model")
@click.argument("inputs", nargs=-1, metavar="INPUT...")
@shared.section(
    "Options",
    ("--out", {"metavar": "FILE", "help": ".csv, .jsonl, .parquet, .geojson or .gpkg.  [default: standard output]"}),
    ("--map", {"metavar": "FILE", "help": "Map a scene to this GeoTIFF, or several scenes into this folder."}),
    ("--probabilities", {"is_flag": True, "help": "Add a column for each class."}),
    ("--min-confidence", {"type": float, "help": "Mark rows and cells below this as uncertain."}),
    ("--top-k", {"type": int, "help": "Give this many of the likeliest classes."}),
)
@shared.section(
    "Scenes",
    ("--stride", {"type": int, "help": "Pixels between windows, and the side of a cell.  [default: the tile size]"}),
    ("--mask", {"metavar": "FILE", "help": "A raster whose non-zero pixels are left out, or polygons to keep."}),
    ("--mask-values", {"metavar": "LIST", "callback": _numbers, "help": "Leave out these values of it instead."}),
    ("--resample", {"is_flag": True, "help": "Bring the scene to the model's pixel size."}),
)
@shared.reading_options
@_serving_options
@shared.section(
    "Big jobs",
    (
        "--files-from",
        {"metavar": "FILE", "help": "A text file of paths, one a line. As INPUT, - reads them from a pipe."},
    ),
    ("--format", {"type": click.Choice(["csv", "jsonl"]), "help": "For standard output.  [default: csv]"}),
    ("--resume", {"is_flag": True, "help": "Go on with a job that was stopped."}),
    ("--scheduler", {"metavar": "ADDRESS", "help": "Spread the job over this Dask cluster."}),
)
@shared.overwrite_option
def infer_command(model: str, inputs: tuple[str, ...], **options: Any) -> None:
    """Classify image files and folders, or map scenes.

    MODEL is an .onnx file, a TensorRT engine, a run folder, or the shipped model eurosat-rgb.
    """
    options = shared.given(options)
    for given in inputs:
        if given == "-" or given.lower().endswith(".txt"):
            inputs, options["files_from"] = tuple(other for other in inputs if other != given), given
            break
    failed = _map(model, inputs, options) if "map" in options else _classify(model, inputs, options)
    sys.exit(shared.SOME_INPUTS_FAILED if failed else 0)


def _classify(model: str, inputs: tuple[str, ...], options: dict[str, Any]) -> int:
    from .folders import infer

    if stray := [name for name in _SCENE_OPTIONS if name in options]:
        raise UsageError(f"--{stray[0].replace('_', '-')} is for scenes. Add --map map.tif.")
    done = infer(model, inputs, **options)
    log.info(f"Classified {done.files - done.failed:,} images in {done.seconds:.1f} s.")
    if done.failed:
        log.warning(f"{done.failed:,} of {done.files:,} files could not be used. The error column says why.")
    return done.failed


def _map(model: str, inputs: tuple[str, ...], options: dict[str, Any]) -> int:
    from ..imagery.find import listed_paths
    from .preview import area_table
    from .scenes import map_scenes

    listed = listed_paths(options.pop("files_from")) if "files_from" in options else ()
    maps = map_scenes(model, [*inputs, *listed], **options)
    for done in filter(lambda each: not each.error, maps):
        print(f"{done.scene} -> {done.path}\n{area_table(done.areas, done.unit)}")
    return sum(done.error is not None for done in maps)


@shared.command("maf-eval", "  maf-eval model.onnx eurosat-rgb/val --out report")
@click.argument("model")
@click.argument("data")
@shared.section(
    "Options",
    ("--out", {"required": True, "metavar": "DIR", "help": "The folder for metrics.json and report.html."}),
    (
        "--split",
        {"type": click.Choice(["train", "val", "test"]), "help": "[default: test if DATA has it, or else val]"},
    ),
)
@shared.reading_options
@_serving_options
@shared.overwrite_option
def eval_command(model: str, data: str, **options: Any) -> None:
    """Score MODEL on the labelled images of DATA, through the path that serves it."""
    from .evaluation import evaluate

    scores = evaluate(model, data, **shared.given(options))
    low, high = scores.accuracy_interval
    print(f"Accuracy {scores.accuracy:.2%} (95% interval {low:.2%} to {high:.2%}) on {scores.images:,} images.")
    print(
        f"Balanced accuracy {scores.balanced_accuracy:.2%}; calibration error {scores.expected_calibration_error:.3f}."
    )
    print(f"The report is {options['out']}/report.html.")
    sys.exit(shared.SOME_INPUTS_FAILED if scores.errors else 0)
