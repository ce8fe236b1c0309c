"""Labels drawn on a scene."""

import json
import shutil

import numpy as np
import pyogrio.raw
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from support import TINY_FLAGS, labelled_scene, maf, rows

from maf.datasets import cutting

FLAGS = [*TINY_FLAGS, "--image-size", 16, "--tile-size", 32]


def test_every_file_of_labels_is_used(tmp_path):
    scene, labels = labelled_scene(tmp_path)
    meta, _, shapes, fields = pyogrio.raw.read(labels)
    for name, part in {"a.shp": slice(2), "b.gpkg": slice(2, 4)}.items():
        pyogrio.raw.write(
            tmp_path / name, shapes[part], [fields[0][part]], ["label"], crs=meta["crs"], geometry_type="Polygon"
        )
    maf(
        "train",
        scene,
        "--labels",
        tmp_path / "a.shp",
        "--labels",
        tmp_path / "b.gpkg",
        "--out",
        tmp_path / "run",
        *FLAGS,
    )
    assert [row["label"] for row in rows(tmp_path / "run/split.csv")] == ["forest"] * 16 + ["water"] * 16


@pytest.mark.parametrize("use", ["labels", "mask"])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: b"", "is empty"),
        (lambda text: b'{"type": "FeatureCollection", "features": []}', "has no shapes"),
        (lambda text: b"{}", "cannot be read"),
        (lambda text: text[:200].encode(), "cannot be read"),
        (lambda text: text.replace("forest", "forêt").encode("cp1252"), "not UTF-8"),
        (lambda text: text.replace('"label"', '"été"').encode("cp1252"), "not UTF-8"),
        (lambda text: text.encode("utf-16"), "not UTF-8"),
    ],
    ids=["no bytes", "no features", "no type", "cut short", "cp1252 value", "cp1252 field", "utf-16"],
)
def test_geojson_that_cannot_be_used_is_named_with_the_cause(change, cause, use, model, tmp_path):
    scene, labels = labelled_scene(tmp_path)
    labels.write_bytes(change(labels.read_text()))
    if use == "labels":
        said = maf("train", scene, "--labels", labels, "--out", tmp_path / "run", status=1).stderr
    else:
        said = maf("infer", model, scene, "--mask", labels, "--map", tmp_path / "map.tif", status=1).stderr
    assert cause in said and "areas.geojson" in said


@pytest.mark.parametrize("name", ["open\nwater", "open\rwater", "open\x0bwater"])
def test_line_break_in_a_class_name_is_refused_wherever_it_comes_from(name, tiles, tmp_path):
    scene, labels = labelled_scene(tmp_path)
    labels.write_text(labels.read_text().replace('"water"', json.dumps(name)))
    data = shutil.copytree(tiles / "val", tmp_path / "data")
    (data / "water").rename(data / name)
    for inputs in ((scene, "--labels", labels), (data,)):
        assert "line break" in maf("train", *inputs, "--out", tmp_path / "run", status=1).stderr


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 100), st.integers(0, 100)), min_size=2, max_size=6), st.integers(2, 25))
def test_tiles_inside_a_shape_are_those_that_a_test_of_each_finds(points, width):
    shape, starts = shapely.LineString(points).buffer(width + 0.3), range(-20, 120, 9)
    boxes = {(x, y): shapely.box(x, y, x + 8, y + 8) for x in starts for y in starts}
    expected = {corner for corner, box in boxes.items() if box.intersection(shape).area >= 0.9 * 64}
    assert set(cutting.tiles_inside(shape, starts, starts, 8)) == expected


def test_long_river_takes_work_in_proportion_to_its_vertices(monkeypatch):
    clipped, intersection = [], shapely.intersection
    monkeypatch.setattr(
        shapely,
        "intersection",
        lambda shape, box: clipped.append(shapely.get_num_coordinates(shape)) or intersection(shape, box),
    )
    along = np.linspace(0, 10_000, 5000)
    river = shapely.LineString(np.c_[along, along + 300 * np.sin(along / 200)]).buffer(40, quad_segs=1)
    starts = range(0, 10_000, 32)
    assert len(cutting.tiles_inside(river, starts, starts, 32)) > 500
    assert sum(clipped) < 60 * shapely.get_num_coordinates(river)  # Each of 98,000 tiles would take them all.
