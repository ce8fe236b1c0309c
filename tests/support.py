"""Tiny files in the real formats, and the real commands in-process."""

import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from click.testing import CliRunner

from maf.core.card import Architecture, Band, Card, Inputs, TrainingFiles
from maf.evaluation.cli import eval_command
from maf.export.cli import export_command
from maf.imagery.options import ImageryOptions
from maf.imagery.preprocessing import Preprocessor
from maf.imagery.sources import FileSource
from maf.serve.cli import infer_command
from maf.serve.http.cli import serve_command
from maf.train.cli import train_command
from maf.workflows.cli import demo_command, study_command
from maf.workflows.synthetic import draw_tile

ROOT = Path(__file__).parents[1]
COMMANDS = {
    "train": train_command,
    "export": export_command,
    "infer": infer_command,
    "serve": serve_command,
    "eval": eval_command,
    "demo": demo_command,
    "study": study_command,
}
TINY = {"weights": "none", "stages": 1, "epochs": 4, "batch_size": 16, "precision": "fp32"}
TINY_FLAGS = [part for name, value in TINY.items() for part in (f"--{name.replace('_', '-')}", value)]
SENTINEL = ["B01", "B02", "B03", "B04", "B05", "B06", "B07", "B08", "B09", "B10", "B11", "B12", "B8A"]
SPECTRUM = np.array([1350, 1100, 1040, 950, 1200, 2000, 2370, 2300, 730, 60, 1800, 1100, 2600])


def maf(name, *arguments, status=0):
    """Run a command, and require its exit status. A traceback fails the test."""
    result = CliRunner().invoke(COMMANDS[name], list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def process(name, *arguments):
    """The command line of a command in a process of its own."""
    command = COMMANDS[name]
    module = sys.modules[command.callback.__module__]
    attribute = next(key for key, value in vars(module).items() if value is command)
    return [sys.executable, "-c", f"from {module.__name__} import {attribute} as c; c()", *map(str, arguments)]


def python(code, *arguments, **options):
    done = subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def rows(source):
    text = source.read_text("utf-8") if isinstance(source, Path) else source.stdout
    return list(csv.DictReader(io.StringIO(text)))


def cells(path):
    import rasterio

    with rasterio.open(path) as dataset:
        return dataset.read(1)


def scores(source):
    return np.array([[float(cell) for name, cell in row.items() if name.startswith("p_")] for row in rows(source)])


def write_tif(path, values, names=None, colours=None, scaling=None, size=10, **profile):
    """`values` is (rows, columns, bands). It lies in UTM unless `crs` and `transform` say otherwise."""
    import rasterio
    from rasterio.enums import ColorInterp

    values = np.atleast_3d(values)
    path.parent.mkdir(parents=True, exist_ok=True)
    place = {"crs": "EPSG:32632", "transform": rasterio.Affine(size, 0, 500_000, 0, -size, 5_500_000)}
    shape = {"height": values.shape[0], "width": values.shape[1], "count": values.shape[2], "dtype": values.dtype}
    with rasterio.open(path, "w", **{"driver": "GTiff"} | place | shape | profile) as dataset:
        if colours:
            dataset.colorinterp = [ColorInterp[colour] for colour in colours]
        dataset.write(values.transpose(2, 0, 1))
        if names:
            dataset.descriptions = names
        if scaling:
            dataset.scales, dataset.offsets = ([value] * values.shape[2] for value in scaling)
    return path


def spectral_tile(label, random, size=16):
    """Like Sentinel-2. The classes differ in band 11 alone."""
    values = SPECTRUM * random.normal(1, 0.06) * random.normal(1, 0.03, (size, size, 13))
    values[..., 10] *= {"dry": 1.4, "wet": 0.6}[label]
    return values.astype(np.uint16)


def inputs_of(bands=3, size=16, dtype="uint8", stored=None, **changes):
    colours = ("red", "green", "blue") if bands == 3 else (None,) * bands
    described = tuple(Band(None, colour, 100.0, 50.0, (0, 10, 100, 200, 255)) for colour in colours)
    return Inputs(
        **{"bands": described, "size": size, "dtype": dtype, "tile": size, "longest": size}
        | {"files": TrainingFiles(stored or dtype, bands)}
        | changes
    )


def model_inputs(paths, inputs, **options):
    """Files as a model with these `inputs` takes them."""
    preprocessor = Preprocessor(inputs, ImageryOptions().updated(options))
    return np.stack([preprocessor.model_input(FileSource(path)) for path in paths])


def card_of(model="resnet18", activations=("sigmoid", "relu", "mish"), bands=3, size=64, **plan):
    inputs = inputs_of(bands, size, "uint8" if bands == 3 else "float32")
    return Card(("a", "b", "c"), inputs, Architecture(model, activations, **plan))


def empty_graph(inputs, outputs):
    from onnx import helper

    return helper.make_model(helper.make_graph([], "", inputs, outputs), opset_imports=[helper.make_opsetid("", 20)])


def write_shapes(path, shapes, crs="EPSG:32631"):
    """GeoJSON in longitude and latitude, from (label, shapely geometry) pairs in `crs`."""
    from rasterio.warp import transform_geom

    features = [
        {"type": "Feature", "properties": {"label": label}, "geometry": transform_geom(crs, "EPSG:4326", shape)}
        for label, shape in shapes
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


def labelled_scene(folder):
    """A scene of forest beside water, 128 × 256 pixels, and a file of two polygons on each."""
    import shapely

    random = np.random.default_rng(0)
    halves = [draw_tile(label, random, 128) for label in ("forest", "water")]
    lefts = {500_000: "forest", 500_640: "forest", 501_280: "water", 501_920: "water"}
    shapes = [(label, shapely.box(left, 5_498_720, left + 640, 5_500_000)) for left, label in lefts.items()]
    scene = write_tif(folder / "scene.tif", np.hstack(halves))
    return scene, write_shapes(folder / "areas.geojson", shapes, "EPSG:32632")
