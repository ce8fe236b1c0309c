"""The per-pixel model against a random forest: python benchmarks/forest.py FIELD WORK [accuracy] [speed]

FIELD has the folders carolina, chiapas, amazon and old-map, each with scene.tif and labels.gpkg. Both methods learn
from the same pixels and are scored on the same. The forest is scikit-learn's, with 100 trees, on every core.
"""

import logging
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio.raw
import rasterio
import shapely
from page import write_table
from rasterio.features import rasterize
from rasterio.warp import transform_geom
from scipy import ndimage
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import recall_score
from stopwatch import BIN, timed

from maf.export import export
from maf.serve import map_scenes
from maf.train import train

CAROLINA = ("developed", "agriculture", "herbaceous", "shrubland", "forest", "water", "sediment")  # Values 1 to 7.
SIDE = 10_980


@dataclass(frozen=True)
class Scene:
    path: Path
    pixels: np.ndarray
    has_data: np.ndarray
    profile: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "Scene":
        with rasterio.open(path) as file:
            profile = dict(file.profile) | {"descriptions": file.descriptions}
            return cls(path, file.read().transpose(1, 2, 0), file.read_masks().all(axis=0), profile)

    def burn(self, labels: Path) -> np.ndarray:
        """Each pixel's class by name, or an empty one."""
        meta, _, stored, (names,) = pyogrio.raw.read(labels, columns=["label"])
        shapes = [transform_geom(meta["crs"], self.profile["crs"], shape) for shape in shapely.from_wkb(stored)]
        numbered = zip(shapes, range(1, len(shapes) + 1), strict=True)
        numbers = rasterize(numbered, self.has_data.shape, transform=self.profile["transform"])
        return np.array(["", *names], str)[numbers * self.has_data]

    def forest(self, labels: Path) -> RandomForestClassifier:
        known = self.burn(labels)
        return RandomForestClassifier(100, n_jobs=-1, random_state=0).fit(self.pixels[known != ""], known[known != ""])


def maps_of(scene: Scene, labels: Path, work: Path) -> list[np.ndarray]:
    """By the forest, by the forest with a 5 × 5 majority filter, and by maf-train with its defaults."""
    forest = scene.forest(labels)
    plain = forest.predict(scene.pixels.reshape(-1, scene.pixels.shape[2])).reshape(scene.has_data.shape)
    votes = ndimage.uniform_filter((plain[..., None] == forest.classes_) * 1.0 * scene.has_data[..., None], (5, 5, 1))
    run = train(scene.path, work / "run", labels=labels, overwrite=True, report=False)
    map_scenes(run.folder, scene.path, work / "map.tif", overwrite=True)
    with rasterio.open(work / "map.tif") as file:
        ours = np.array([*run.card.classes, ""])[file.read(1).clip(max=len(run.card.classes))]
    return [plain, forest.classes_[votes.argmax(axis=2)], ours]


def in_three_folds(folder: Path, scene: Scene, work: Path) -> Iterator[tuple[Path, np.ndarray]]:
    """The shapes to learn from, and the classes to score on."""
    for fold in np.unique(pyogrio.raw.read(folder / "labels.gpkg", columns=["fold"])[3][0]):
        for name, where in {"learn": f"fold != {fold}", "score": f"fold = {fold}"}.items():
            meta, _, shapes, fields = pyogrio.raw.read(folder / "labels.gpkg", where=where)
            pyogrio.raw.write(
                work / f"{name}.gpkg", shapes, fields, meta["fields"], crs=meta["crs"], geometry_type="Unknown"
            )
        yield work / "learn.gpkg", scene.burn(work / "score.gpkg")


def scores_of(
    scene: Scene, tests: Iterator[tuple[Path, np.ndarray]] | list[tuple[Path, np.ndarray]], work: Path
) -> np.ndarray:
    """Accuracy and balanced accuracy of each method, in %, over the pixels of all the tests."""
    parts = [[each[truth != ""] for each in (truth, *maps_of(scene, labels, work))] for labels, truth in tests]
    truth, *answers = map(np.concatenate, zip(*parts, strict=True))
    balanced = [recall_score(truth, each, labels=np.unique(truth), average="macro") for each in answers]
    return 100 * np.column_stack([[np.mean(each == truth) for each in answers], balanced])


def accuracy(field: Path, work: Path) -> None:
    carolina, points = Scene.read(field / "carolina/scene.tif"), field / "carolina/reference-points.gpkg"
    reference = np.array(["", *CAROLINA])[
        Scene.read(field / "carolina/reference-map.tif").pixels[..., 0] * carolina.has_data
    ]
    found = {
        "carolina: shapes, scored on the points": scores_of(
            carolina, [(field / "carolina/labels.gpkg", carolina.burn(points))], work
        ),
        "carolina: points, scored on the reference map": scores_of(carolina, [(points, reference)], work),
    }
    for name in ("chiapas", "amazon", "old-map"):
        scene = Scene.read(field / name / "scene.tif")
        found[f"{name}, three folds"] = scores_of(scene, in_three_folds(field / name, scene, work), work)
    found["The mean of the first four"] = np.mean(list(found.values())[:4], axis=0)
    print("| Test | Forest | Forest, 5 × 5 majority | maf-train |\n|---|---|---|---|")
    for name, scores in found.items():
        print(f"| {name} |", " | ".join(f"{plain:.1f} / {balanced:.1f}" for plain, balanced in scores), "|", flush=True)


def enlarged(scene: Scene, path: Path) -> Path:
    """The scene mirrored out to the size of a Sentinel-2 product, in compressed blocks."""
    if not path.exists():
        rows, columns = (np.pad(range(length), (0, SIDE - length), "symmetric") for length in scene.has_data.shape)
        profile = scene.profile | {"height": SIDE, "width": SIDE, "tiled": True, "blockxsize": 512, "blockysize": 512}
        names = profile.pop("descriptions")
        with rasterio.open(path, "w", **profile | {"compress": "deflate", "zlevel": 1, "bigtiff": "yes"}) as file:
            file.descriptions = names
            for _, block in file.block_windows():
                down, across = block.toslices()
                file.write(scene.pixels[np.ix_(rows[down], columns[across])].transpose(2, 0, 1), window=block)
    return path


def speed(field: Path, work: Path) -> None:
    """Ours is a whole process, from a file to a map. The forest's is `predict` alone, on pixels in memory."""
    rows = []
    for name in ("carolina", "chiapas", "amazon"):
        scene, labels = Scene.read(field / name / "scene.tif"), field / name / "labels.gpkg"
        training = timed(BIN / "maf-train", scene.path, "--labels", labels, "--out", work / "run", "--overwrite")
        export(work / "run", work / "model.onnx", overwrite=True)
        large = enlarged(scene, work / f"{name}.tif")
        mapping = timed(BIN / "maf-infer", work / "model.onnx", large, "--map", work / "map.tif", "--overwrite")
        forest, pixels = (
            scene.forest(labels),
            np.resize(scene.pixels[scene.has_data], (2_000_000, scene.pixels.shape[2])),
        )
        began = time.perf_counter()
        forest.predict(pixels)
        theirs, ours = len(pixels) / (time.perf_counter() - began) / 1e6, SIDE**2 / mapping.seconds / 1e6
        costs = f"{training.seconds:.0f} s", f"{mapping.seconds:.0f} s", f"{mapping.mebibytes:.0f}"
        rates = f"{ours:.1f}", f"{theirs:.2f}", f"{ours / theirs:.1f}"
        rows.append([f"{name.title()}, {pixels.shape[1]} bands", *costs, *rates])
    header = ["Scene", "Training", "Mapping", "MiB", "Million pixels a second", "The forest's", "Ratio"]
    write_table("Per-pixel maps", header, rows)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    Path(sys.argv[2]).mkdir(parents=True, exist_ok=True)
    for section in sys.argv[3:] or ("accuracy", "speed"):
        {"accuracy": accuracy, "speed": speed}[section](Path(sys.argv[1]), Path(sys.argv[2]))
