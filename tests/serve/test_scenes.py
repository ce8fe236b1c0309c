import json
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
import rasterio
from PIL import Image, ImageDraw
from rasterio import Affine
from rasterio.warp import transform, transform_geom
from support import SENTINEL, cells, maf, rows, spectral_tile, write_tif

from maf.core.stored import open_model
from maf.runtime.backends.contract import Backend
from maf.runtime.graphs import with_card
from maf.serve import Classifier, map_scenes
from maf.workflows.synthetic import CLASSES, draw_tile

FOREST, WATER, NODATA, UNCERTAIN = 1, 3, 255, 254


def two_classes(height, width, boundary):
    random, size = np.random.default_rng(0), max(height, width)
    forest, water = (draw_tile(label, random, size)[:height, :width] for label in ("forest", "water"))
    return np.where(np.arange(width)[:, None] < boundary, forest, water)


@pytest.fixture
def mapped(model, tmp_path):
    classifier = Classifier(model)

    def run(values, profile=None, **options):
        scene = write_tif(tmp_path / "scene.tif", values, **profile or {})
        done = map_scenes(classifier, scene, tmp_path / "map.tif", overwrite=True, **options)[0]
        return cells(done.path), done.areas

    return run


def test_mosaic_maps_to_exactly_the_labels_of_its_tiles(real_data, tmp_path):
    paths = sorted(real_data("eurosat-rgb").glob("val/*/*.jpg"))[::45]
    alone = Classifier("eurosat-rgb").predict(paths)
    tiles = np.array([np.asarray(Image.open(path)) for path in paths]).reshape(10, 12, 64, 64, 3)
    scene = write_tif(tmp_path / "mosaic.tif", np.hstack(list(np.hstack(list(tiles)))))
    maf("infer", "eurosat-rgb", scene, "--map", tmp_path / "map.tif")
    assert cells(tmp_path / "map.tif").ravel().tolist() == [each.probabilities.argmax() for each in alone]
    np.testing.assert_allclose(
        cells(tmp_path / "map.confidence.tif").ravel(), [each.confidence for each in alone], atol=1e-4
    )


def test_map_is_a_cog_with_names_colours_and_a_preview(model, tmp_path):
    scene = write_tif(tmp_path / "scene.tif", two_classes(64, 128, 32))
    printed = maf("infer", model, scene, "--map", tmp_path / "map.tif").stdout
    assert "0.6144 km²" in printed and "75.0%" in printed
    with rasterio.open(tmp_path / "map.tif") as dataset, rasterio.open(scene) as source:
        assert (dataset.count, dataset.nodata, dataset.crs, dataset.bounds) == (1, NODATA, source.crs, source.bounds)
        assert dataset.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG" and dataset.tags(1)["CLASS_3"] == "water"
        blue = dataset.colormap(1)[WATER][:3]
    assert "".join(f"<Category>{name}</Category>" for name in CLASSES) in (tmp_path / "map.tif.aux.xml").read_text()
    preview = np.asarray(Image.open(tmp_path / "map.preview.png").convert("RGB"), float)
    scene_side, map_side = preview[150:250, 550:650], preview[150:250, 1250:1350]
    assert (map_side == blue).all() and scene_side.std(axis=(0, 1)).min() > 1
    np.testing.assert_allclose(scene_side.mean(axis=(0, 1)), (40, 80, 125), atol=25)
    assert "--overwrite" in maf("infer", model, scene, "--map", tmp_path / "map.tif", status=1).stderr


@pytest.mark.parametrize("shape", [(150, 130), (20, 20), (20, 100)])
@pytest.mark.parametrize("stride", [32, 20])
def test_every_valid_pixel_is_covered(shape, stride, mapped):
    labels, areas = mapped(two_classes(*shape, 0), stride=stride)
    assert labels.shape == tuple(-(-length // stride) for length in shape) and (labels == WATER).all()
    assert areas["water"] == pytest.approx(shape[0] * shape[1] * 100 / 1e6)


@pytest.mark.parametrize("stride", [32, 24, 16])
def test_boundary_lies_within_one_cell(stride, mapped):
    labels, areas = mapped(two_classes(96, 330, 160), stride=stride)
    centres = (np.arange(labels.shape[1]) + 0.5) * stride
    assert (labels[:, centres < 160 - stride] == FOREST).all() and (labels[:, centres > 160 + stride] == WATER).all()
    assert sum(areas.values()) == pytest.approx(96 * 330 * 100 / 1e6)


def test_overlapping_windows_are_averaged(model, mapped, tmp_path):
    scene = two_classes(32, 64, 30)
    mapped(scene, stride=16)
    a, b, c = (each.probabilities for each in Classifier(model).predict([scene[:, at : at + 32] for at in (0, 16, 32)]))
    expected = np.max([a, (a + b) / 2, (b + c) / 2, c], axis=1)
    np.testing.assert_allclose(cells(tmp_path / "map.confidence.tif"), [expected] * 2, atol=1e-5)


def test_collar_is_nodata_apart_from_uncertain_and_costs_no_inference(mapped, monkeypatch):
    scene, seen, run = two_classes(160, 160, 0).clip(1), [], Backend.run
    scene[np.add.outer(np.arange(160), np.arange(160)) < 140] = 0
    monkeypatch.setattr(Backend, "run", lambda self, pixels: seen.append(len(pixels)) or run(self, pixels))
    labels, _ = mapped(scene, {"nodata": 0}, min_confidence=1)
    assert (labels == np.where(np.add.outer(range(5), range(5)) < 4, NODATA, UNCERTAIN)).all()
    assert sum(seen) == 15


def test_masks_leave_out_clouds_and_all_outside_an_area(mapped, tmp_path):
    scene, clouds = two_classes(64, 128, 0), np.zeros((32, 64), np.uint8)
    clouds[:, :16], clouds[:, 48:] = 9, 4
    mask = write_tif(tmp_path / "clouds.tif", clouds, size=20)
    assert mapped(scene, mask=mask)[0].tolist() == [[NODATA, WATER, WATER, NODATA]] * 2
    assert mapped(scene, mask=mask, mask_values=[9])[0].tolist() == [[NODATA, WATER, WATER, WATER]] * 2
    ring = [
        (500_320, 5_500_000),
        (500_960, 5_500_000),
        (500_960, 5_499_680),
        (500_320, 5_499_680),
        (500_320, 5_500_000),
    ]
    area = transform_geom("EPSG:32632", "EPSG:4326", {"type": "Polygon", "coordinates": [ring]})
    (tmp_path / "area.geojson").write_text(json.dumps(area))
    assert mapped(scene, mask=tmp_path / "area.geojson")[0].tolist() == [[NODATA, WATER, WATER, NODATA], [NODATA] * 4]


@pytest.mark.parametrize(
    "place",
    [
        {},
        {"crs": "+proj=laea +lat_0=47 +lon_0=11 +ellps=GRS80", "transform": Affine(10, 0, 900, 0, -10, 700)},
        {"transform": Affine.translation(5e5, 55e5) @ Affine.rotation(30) @ Affine.scale(10, -10)},
        {"transform": Affine(10, 0, 5e5, 0, 10, 55e5)},
    ],
    ids=["utm", "custom", "rotated", "south-up"],
)
def test_map_and_polygons_lie_on_the_scene(place, mapped, tmp_path):
    import shapely

    mapped(two_classes(32, 64, 32), place, out=tmp_path / "cells.geojson")
    features = json.loads((tmp_path / "cells.geojson").read_text())["features"]
    with rasterio.open(tmp_path / "scene.tif") as scene, rasterio.open(tmp_path / "map.tif") as drawn:
        for column, label, feature in zip((5, 60), (FOREST, WATER), features, strict=True):
            x, y = scene.xy(3, column)
            assert next(drawn.sample([(x, y)])) == label and drawn.crs == scene.crs
            polygon = shapely.geometry.shape(feature["geometry"])
            assert polygon.contains(shapely.Point(np.ravel(transform(scene.crs, "EPSG:4326", [x], [y]))))
            assert polygon.exterior.is_ccw and feature["properties"]["label"] == CLASSES[label]


def test_no_crs_is_invented(model, mapped, tmp_path):
    assert mapped(two_classes(64, 64, 0), {"crs": None, "transform": None})[1]["water"] == 64 * 64
    assert rasterio.open(tmp_path / "map.tif").crs is None
    refused = maf(
        "infer", model, tmp_path / "scene.tif", "--map", tmp_path / "b.tif", "--out", tmp_path / "b.gpkg", status=1
    )
    assert "no CRS" in refused.stderr


@pytest.mark.parametrize(
    "place", [("EPSG:4326", Affine(1.8e-4, 0, 20, 0, -9e-5, 60)), ("EPSG:3857", Affine(20, 0, 0, 0, -20, 8.4e6))]
)
def test_areas_are_true_in_any_crs(place, mapped):
    import pyproj

    areas = mapped(two_classes(64, 96, 0), {"crs": place[0], "transform": place[1]})[1]
    corners = transform(place[0], "EPSG:4326", *(place[1] @ (np.array([0, 0, 96, 96]), np.array([0, 64, 64, 0]))))
    assert areas["water"] == pytest.approx(pyproj.Geod(ellps="WGS84").polygon_area_perimeter(*corners)[0] / 1e6, 1e-4)


def test_one_scene_gives_one_map_however_it_is_stored(spectral_model, tmp_path):
    random = np.random.default_rng(1)
    truth = random.integers(2, size=(6, 9))
    values = np.vstack([np.hstack([spectral_tile(("dry", "wet")[label], random) for label in row]) for row in truth])
    write_tif(tmp_path / "in/tiled.tif", values, tiled=True, blockxsize=32, blockysize=32, compress="deflate")
    write_tif(tmp_path / "in/striped.tif", values, interleave="band")
    write_tif(tmp_path / "in/jpeg2000.jp2", values, driver="JP2OpenJPEG", reversible=True, quality=100)
    sources = ""
    for band, name in enumerate(SENTINEL):
        step = {"B01": 6, "B09": 6, "B10": 6, "B05": 2, "B11": 2}.get(name, 1)
        write_tif(
            tmp_path / f"in/product/T32UMA_20240101T101010_{name}.tif", values[::step, ::step, band], size=10 * step
        )
        write_tif(tmp_path / f"bands/{band}.tif", values[..., band])
        source = f'<SourceFilename relativeToVRT="1">../bands/{band}.tif</SourceFilename>'
        sources += (
            f'<VRTRasterBand dataType="UInt16" band="{band + 1}"><SimpleSource>{source}</SimpleSource></VRTRasterBand>'
        )
    write_tif(tmp_path / "in/product/T32UMA_20240101T101010_TCI.tif", values[..., :3].astype(np.uint8))
    (tmp_path / "in/stack.vrt").write_text(f'<VRTDataset rasterXSize="144" rasterYSize="96">{sources}</VRTDataset>')
    # The product's coarse bands are single noisy pixels blown up, which no training tile is like.
    done = map_scenes(spectral_model, tmp_path / "in", tmp_path / "maps", allow_unfamiliar=True)
    assert sorted(each.path.stem for each in done) == [
        "T32UMA_20240101T101010",
        "jpeg2000",
        "stack",
        "striped",
        "tiled",
    ]
    for each in done:
        np.testing.assert_array_equal(cells(each.path), truth, each.scene)
    shifted = write_tif(tmp_path / "shifted.tif", values + 1000)
    assert "shifted" in maf("infer", spectral_model, shifted, "--map", tmp_path / "no.tif", status=1).stderr


def test_coarser_scene_is_refused_or_resampled(model, tmp_path):
    scene = write_tif(tmp_path / "scene.tif", two_classes(32, 64, 0), size=30)
    assert "--resample" in maf("infer", model, scene, "--map", tmp_path / "map.tif", status=1).stderr
    maf("infer", model, scene, "--map", tmp_path / "map.tif", "--resample")
    with rasterio.open(tmp_path / "map.tif") as drawn:
        assert drawn.res == (320, 320) and drawn.bounds == rasterio.open(scene).bounds and (drawn.read() == WATER).all()


def test_scene_given_as_a_tile_points_to_map(model, tmp_path):
    assert "--map" in maf("infer", model, write_tif(tmp_path / "scene.tif", two_classes(150, 130, 0)), status=1).stderr


def test_georeferenced_tiles_go_to_a_geopackage(spectral_model, spectral_tiles, tmp_path):
    import pyogrio.raw
    import shapely

    maf("infer", spectral_model, spectral_tiles, "--out", tmp_path / "tiles.gpkg")
    meta, _, shapes, fields = pyogrio.raw.read(tmp_path / "tiles.gpkg")
    assert list(fields[1]) == [row["label"] for row in rows(maf("infer", spectral_model, spectral_tiles))]
    assert meta["crs"] == "EPSG:4326" and shapely.from_wkb(shapes[0]).bounds[0] == pytest.approx(9)


def test_every_real_scene_maps(model, real_data, tmp_path):
    for path in sorted(real_data("scenes").glob("*.tif")):
        with rasterio.open(path) as scene:
            bands = "1,2,3" if scene.count > 2 else "1,1,1"
            done = map_scenes(model, path, tmp_path / path.name, bands=bands, skip_checks=True)[0]
            assert cells(done.path).shape == tuple(-(-length // 32) for length in scene.shape)
            assert (sum(done.areas.values()) == 0) == (path.name == "all-nodata.tif"), path.name


def with_classes(model, classes, path):
    graph = onnx.load(model)
    path.write_bytes(with_card(graph, replace(open_model(model).card, classes=classes)))
    return path


def test_names_that_the_font_lacks_are_numbered_and_listed_beside_the_picture(model, tmp_path, monkeypatch):
    scene, drawn, text = write_tif(tmp_path / "農場.tif", two_classes(64, 128, 32)), [], ImageDraw.ImageDraw.text
    monkeypatch.setattr(ImageDraw.ImageDraw, "text", lambda *given: drawn.append(given[2]) or text(*given))
    renamed = with_classes(model, ("खेत", "лес é", "town", "水体"), tmp_path / "m.onnx")
    assert "水体" in maf("infer", renamed, scene, "--map", tmp_path / "map.tif").stdout
    assert {"Map", "class 3", "лес é"} <= set(drawn) and not {"水体", "農場.tif"} & set(drawn)
    assert (tmp_path / "map.legend.txt").read_text(
        "utf-8"
    ) == "class 0: खेत\nclass 1: лес é\nclass 2: town\nclass 3: 水体\nclass 253: unfamiliar\n"


def test_stored_model_with_a_line_break_in_a_class_name_still_maps(model, tmp_path):
    renamed = with_classes(model, ("a", "b\x01", "c", "open\nwater"), tmp_path / "m.onnx")
    scene = write_tif(tmp_path / "scene.tif", two_classes(64, 128, 32))
    assert "open water" in maf("infer", renamed, scene, "--map", tmp_path / "map.tif").stdout
    assert "open water" in [each.text for each in ElementTree.parse(tmp_path / "map.tif.aux.xml").iter("Category")]


def test_file_is_read_alike_as_a_tile_and_as_a_scene(spectral_model, tmp_path):
    values = spectral_tile("wet", np.random.default_rng(0))
    values[:5] = 0  # The collar of a Sentinel-2 file, which has no tag for it.
    path, classifier = write_tif(tmp_path / "T32UMA_20240101T101010_stack.tif", values), Classifier(spectral_model)
    map_scenes(classifier, path, tmp_path / "map.tif")
    tagged = classifier.predict(write_tif(tmp_path / "tagged.tif", values, nodata=0))[0].confidence
    assert (
        classifier.predict(path)[0].confidence == tagged == pytest.approx(cells(tmp_path / "map.confidence.tif").item())
    )
