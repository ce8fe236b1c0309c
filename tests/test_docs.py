"""The examples of the docs run as they are written, in the order of their page, on small drawn data."""

import itertools
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
from support import COMMANDS, ROOT, maf, rows, write_shapes

from maf.core.stored import open_model
from maf.serve import Classifier
from maf.workflows.synthetic import CLASSES, draw_scene, draw_tiles

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"```(sh|python)\n(.*?)```", re.DOTALL)


@pytest.fixture
def truth(spectral_tiles, tmp_path, monkeypatch):
    """A folder with the data that the pages speak of, and nothing that they make. Gives the classes of its scene."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("maf.train.schedule._MOST_EPOCHS", 5)  # Drawn tiles are learnt by then.
    for seed, (folder, each) in enumerate({"eurosat-rgb/train": 12, "eurosat-rgb/val": 5, "tiles": 5}.items()):
        draw_tiles(Path(folder), each, seed)
    for path in sorted(spectral_tiles.glob("*/?.tif")):
        Path("eurosat-ms", path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, Path("eurosat-ms", path.parent.name))
    shutil.copy(next(Path("tiles").rglob("*.png")), "tile.png")
    classes = draw_scene(Path("scene.tif"), 0, 6, 10)
    corners = [(CLASSES[classes[y, x]], 500_000 + 320 * x, 20_000 - 320 * y) for y, x in np.ndindex(5, 10)]
    write_shapes(Path("areas.geojson"), [(label, shapely.box(x, y - 320, x + 320, y)) for label, x, y in corners])
    return classes


def check_output(command, path, arguments, truth):
    """That what a command made is right, and not just there."""
    if command == "train":
        assert json.loads((path / "metrics.json").read_text())["accuracy"] >= (0.7 if "-ms" not in path.name else 0)
        assert open_model(path).card.classes in (CLASSES, ("dry", "wet"))
    elif "--sample" in arguments:
        assert pyogrio.read_info(path)["features"] == int(arguments[arguments.index("--sample") + 1])
    elif command == "eval":
        assert json.loads((path / "metrics.json").read_text())["accuracy"] >= 0.9
    elif command == "study":
        assert [float(row["accuracy"]) > 70 for row in rows(path / "study.csv")] == [True, True]
    elif path.suffix == ".engine":
        assert open_model(path).card.precision == "fp16" and path.stat().st_size > 100_000
    elif command == "export" and open_model(path).card.is_per_pixel:
        assert open_model(path).card.checks["parity"]
    elif command == "export":
        assert np.mean([each.label in each.path for each in Classifier(path).predict("tiles")]) >= 0.7
    elif path.suffix == ".tif":
        cells = rasterio.open(path).read(1)
        assert (cells != 255).mean() > 0.8
        if arguments[0] != "eurosat-rgb" and cells.shape == truth.shape:
            assert (cells == truth).mean() >= 0.7
        if "pixel" in arguments[0]:
            assert (cells == truth.repeat(32, 0).repeat(32, 1)).mean() >= 0.9
    elif path.suffix == ".csv":
        assert np.mean([row["label"] in row["path"] for row in rows(path)]) >= 0.7
    elif path.suffix == ".gpkg":
        assert pyogrio.read_info(path)["features"] == 10 * 20
    else:
        import pyarrow.parquet

        assert pyarrow.parquet.read_table(path).column("label").to_pylist() == sorted(5 * CLASSES)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda page: page.name
)
def test_examples_run(page, run, model, truth, request):
    for language, code in EXAMPLE.findall(page.read_text()):
        if language == "python":
            exec(code, {})
            continue
        for line in code.replace("\\\n", "").splitlines():
            command, *arguments = shlex.split(line, comments=True)
            command = command.removeprefix("maf-")
            if "tensorrt" in arguments:
                pytest.importorskip("tensorrt_rtx")
            if command in ("train", "study"):
                request.getfixturevalue("imagenet")
            if arguments[0] == "run" and not Path("run").exists():  # Another page made it.
                shutil.copytree(run, "run")
            if arguments[0] == "model.onnx" and not Path("model.onnx").exists():
                shutil.copy(model, "model.onnx")
            outputs = [Path(value) for flag, value in itertools.pairwise(arguments) if flag in ("--out", "--map")]
            assert not any(path.exists() for path in outputs)
            printed = maf(command, *arguments).stdout
            assert outputs or re.search("Parity passed|cpu: works", printed) or printed.startswith("path,label")
            for path in outputs:
                check_output(command, path, arguments, truth)


def test_every_flag_in_the_docs_is_one_of_a_command():
    ours = {flag for command in COMMANDS.values() for parameter in command.params for flag in parameter.opts}
    for page in PAGES:
        prose = re.sub(r"```console.*?```", "", page.read_text(), flags=re.DOTALL)
        assert set(re.findall(r"(?<![\w-])--[a-z][a-z0-9-]*", prose)) <= {*ours, "--help", "--rehearse"}, page.name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if heading:
            assert heading in [
                title.lower().replace(" ", "-") for title in re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            ]
