"""The `maf-infer` command."""

import atexit
import gc
import sys
from functools import partial
from typing import TYPE_CHECKING

import click

from ..core.command import SOME_INPUTS_FAILED, command
from .options import InferOptions

if TYPE_CHECKING:
    from .mapping import Map
    from .tile_job import Summary


def _doctor(context: click.Context, _: click.Parameter, is_asked: bool) -> None:
    if is_asked:
        from ..runtime.doctor import diagnose

        for line in diagnose():
            print(line, flush=True)
        context.exit()


@command(
    "maf-infer",
    InferOptions.declared().values(),
    "  maf-infer model.onnx tiles/ --out results.csv\n"
    "  maf-infer sentinel-2 S2B_MSIL2A.SAFE.zip --map map.tif --mask area.geojson",
)
@click.argument("model")
@click.argument("inputs", nargs=-1, metavar="INPUT...")
@click.option(
    "--doctor",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_doctor,
    help="Show the driver, the runtimes and which backends work, and exit.",
)
def infer_command(model: str, inputs: tuple[str, ...], **given: object) -> None:
    """Classify image files and folders, or map scenes.

    MODEL is an .onnx file, a TensorRT engine, a run folder, or a shipped model: sentinel-2 or eurosat-rgb. With --map,
    an INPUT may be a delivery's folder or archive, or a STAC item. Both may be https, s3, gs or az URLs.
    """
    options = InferOptions().updated(given)
    _spare_the_collector()
    from ..runtime.predictor import Predictor
    from ..runtime.shipped import find_model

    predictor = Predictor(find_model(model), options.runtime, options.imagery)
    if options.scene.map:
        from .mapping import make_maps

        failed = _print_maps(make_maps(predictor, inputs, options.scene.map, options))
    else:
        from .tile_job import classify_tiles

        failed = _print_summary(classify_tiles(predictor, inputs, options))
    sys.exit(SOME_INPUTS_FAILED if failed else 0)


def _spare_the_collector() -> None:
    """Searching the modules for garbage, as they load and again at the exit, takes a tenth of a small job's time."""
    click.get_current_context().call_on_close(partial(gc.set_threshold, *gc.get_threshold()))
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def _print_summary(done: "Summary") -> int:
    from ..core.console import log

    log.info(f"Classified {done.files - done.failed:,} images in {done.seconds:.1f} s.")
    if done.failed:
        log.warning(f"{done.failed:,} of {done.files:,} files could not be used. The error column says why.")
    return done.failed


def _print_maps(maps: "list[Map]") -> int:
    from .preview import area_table

    for done in maps:
        if done.error is None:
            print(f"{done.scene} -> {done.path}\n{area_table(done.areas, done.unit)}")
    return sum(done.error is not None for done in maps)
