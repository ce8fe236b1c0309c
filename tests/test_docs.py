"""The examples of the docs run, in the order of their page, on tiny data and with tiny networks."""

import json
import re
import shlex
import shutil

import pytest
from rasterio.warp import transform_geom
from support import ROOT, TINY_FLAGS, maf

from maf.workflows.synthetic import draw_scene

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"```(sh|python)\n(.*?)```", re.DOTALL)
SMALL = {
    "train": [*TINY_FLAGS, "--image-size", 32],
    "study": ["--config", "tiny.toml"],
    "export": [],
    "infer": [],
    "eval": [],
}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda page: page.name
)
def test_examples_run(page, run, model, tiles, spectral_tiles, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, source in {
        "eurosat-rgb": tiles,
        "tiles": tiles / "val",
        "eurosat-ms": spectral_tiles,
        "run": run,
    }.items():
        shutil.copytree(source, name)
    shutil.copy(model, "model.onnx")
    draw_scene(tmp_path / "scene.tif", 0, 4, 8)
    features = []
    for number in range(4):
        left = 500_000 + 640 * number
        ring = [(left, 20_000), (left + 640, 20_000), (left + 640, 18_720), (left, 18_720), (left, 20_000)]
        geometry = transform_geom("EPSG:32631", "EPSG:4326", {"type": "Polygon", "coordinates": [ring]})
        features.append({"type": "Feature", "properties": {"label": "ab"[number % 2]}, "geometry": geometry})
    (tmp_path / "areas.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    (tmp_path / "tiny.toml").write_text('weights = "none"\nstages = 1\nepochs = 1\nimage_size = 16')

    for language, code in EXAMPLE.findall(page.read_text()):
        if language == "python":
            exec(code, {})
            continue
        for line in code.replace("\\\n", "").splitlines():
            command, *arguments = shlex.split(line, comments=True)
            if "tensorrt" in arguments:
                pytest.importorskip("tensorrt_rtx")
            maf(name := command.removeprefix("maf-"), *arguments, *SMALL[name], "--overwrite")
            assert all(
                (tmp_path / arguments[at + 1]).exists()
                for at, word in enumerate(arguments)
                if word in ("--out", "--map")
            )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if heading:
            assert heading in [
                title.lower().replace(" ", "-") for title in re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            ]
