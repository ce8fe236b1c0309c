"""The models and files that are timed. Each is made once, and kept in the work folder."""

import json
import os
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
import rasterio
import shapely
from PIL import Image
from rasterio.warp import transform_geom
from stopwatch import timed

from maf.core.machine import usable_cores
from maf.core.stored import open_model
from maf.core.tables import csv_bytes
from maf.datasets.examples import across_classes, in_split
from maf.datasets.labels import read_labels
from maf.export import export, quantising, samples
from maf.export.options import CheckOptions
from maf.runtime import lowering
from maf.runtime.graphs import with_card
from maf.train import train

# Short runs from an even blend: the hardest case for INT8. Tiles a class, then options.
RUNS = {
    "resnet50": (100, {"image_size": 224, "epochs": 2, "batch_size": 16, "lr": 2e-4}),
    "densenet121": (40, {"image_size": 224, "epochs": 2, "batch_size": 16}),
    "resnet18": (500, {"image_size": 64, "epochs": 3}),
}


@dataclass(frozen=True)
class Material:
    """`data` holds eurosat-rgb and eurosat-ms."""

    data: Path
    work: Path

    def _once(self, name: str, make: Callable[[Path], object]) -> Path:
        if not (self.work / name).exists():
            shutil.rmtree(scratch := self.work / "unfinished", ignore_errors=True)
            scratch.mkdir(parents=True)
            make(scratch / name)
            (scratch / name).rename(self.work / name)
        return self.work / name

    def run(self, name: str) -> Path:
        def make(out: Path) -> None:
            if name == "13-bands":
                train(self.data / "eurosat-ms", out, epochs=5, report=False)
                return
            (each, options), examples = RUNS[name], read_labels(self.data / "eurosat-rgb")
            rows = [("path", "label", "split")]
            for split, count in {"train": 10 * each, "val": 200}.items():
                rows += [(e.path, e.label, split) for e in across_classes(in_split(examples, split), count)]
            (table := out.with_suffix(".csv")).write_bytes(csv_bytes(rows))
            train(table, out, model=name, maf_init="uniform", report=False, **options)

        return self._once(name, make)

    def model(self, name: str, precision: str = "fp32") -> Path:
        if precision == "fp32":
            source, data = self.run(name), None
        else:
            source, data = self.model(name), self.data / "eurosat-rgb"
        return self._once(f"{name}-{precision}.onnx", lambda out: export(source, out, precision=precision, data=data))

    def stock_run(self, name: str, kind: str) -> Path:
        """The run, with the files in it that this `kind` of stock pipeline takes."""
        run, steps = self.run(name), {"export": "stock.onnx"}
        steps |= {f"make-{kind}": f"{kind}.xml"} if kind.startswith("nncf") else {}
        for step, file in steps.items():
            if not (run / file).exists():
                tiles = self.folder("tiff", 296) if name == "13-bands" else self.data / "eurosat-rgb/train"
                timed(sys.executable, Path(__file__).with_name("stock.py"), step, run, tiles, os.devnull)
        return run

    def with_relu(self, name: str, precision: str) -> Path:
        """The same weights with ReLU at each site, and in INT8 every layer quantised. Only its speed counts."""
        source = self.model(name)

        def make(out: Path) -> None:
            graph, card = onnx.load(source), open_model(source).card
            graph = lowering.lower(
                graph, {site.name: lambda op, site: op("Relu", site.input) for site in lowering.sites_of(graph)}
            )
            if precision == "int8":
                profile, layers = quantising.PROFILES["cpu"], [node.output[0] for node in quantising.layers_of(graph)]
                examples = across_classes(read_labels(self.data / "eurosat-rgb"), 20)
                pixels = samples.SampleImages(open_model(source), CheckOptions()).read(examples).pixels
                tensors = quantising.tensors_of(graph, layers, profile).values()
                seen = quantising.observe(graph, tensors, pixels, usable_cores())
                grids = {tensor: quantising.grid_for(values, profile) for tensor, values in seen.items()}
                graph, card = quantising.quantise(graph, layers, grids, profile, {}), replace(card, precision="int8")
            out.write_bytes(with_card(graph, card))

        return self._once(f"{name}-relu-{precision}.onnx", make)

    def folder(self, kind: str, count: int) -> Path:
        """`count` files in class folders. Past the number of real ones, they repeat as links."""

        def make(out: Path) -> None:
            real = self.data / ("eurosat-ms" if kind == "tiff" else "eurosat-rgb/val")
            examples = across_classes(read_labels(real), 4 if kind == "photo" else count)
            made: list[Path] = []
            for number in range(count):
                example = examples[number % len(examples)]
                path = out / example.label / f"{number}.{ {'png': 'png', 'tiff': 'tif'}.get(kind, 'jpg') }"
                path.parent.mkdir(parents=True, exist_ok=True)
                if number >= len(examples):
                    os.link(made[number % len(examples)], path)
                    continue
                if kind == "png":
                    Image.open(example.path).save(path)
                elif kind == "photo":
                    large = np.asarray(Image.open(example.path).resize((4608, 3456), Image.Resampling.BICUBIC))
                    grain = np.random.default_rng(0).integers(0, 12, large.shape, np.uint8)
                    Image.fromarray(np.minimum(large, 243) + grain).save(path, quality=90)
                else:
                    shutil.copy(example.path, path)
                made.append(path)
            os.sync()

        return self._once(f"{kind}-{count}", make)

    def scene(self, side: int, storage: str) -> Path:
        """A mosaic of 13-band tiles."""

        def make(out: Path) -> None:
            tiles = [rasterio.open(path).read() for path in sorted((self.data / "eurosat-ms").rglob("*.tif"))]
            blocks = {} if storage == "striped" else {"tiled": True, "blockxsize": 512, "blockysize": 512}
            blocks |= (
                {"compress": "deflate", "predictor": 2, "zlevel": 1, "num_threads": "all_cpus"}
                if storage == "compressed"
                else {}
            )
            place = {"crs": "EPSG:32632", "transform": rasterio.Affine(10, 0, 4e5, 0, -10, 56e5)}
            chance = np.random.default_rng(0)
            with rasterio.open(
                out, "w", "GTiff", side, side, 13, dtype="uint16", bigtiff="yes", **place, **blocks
            ) as file:
                for top in range(0, side, 512):
                    band = np.block(
                        [[tiles[at] for at in row] for row in chance.integers(len(tiles), size=(8, side // 64 + 1))]
                    )
                    file.write(band[:, : side - top, :side], window=((top, min(top + 512, side)), (0, side)))
            os.sync()

        return self._once(f"scene-{side}-{storage}.tif", make)

    def product(self, side: int) -> Path:
        """A folder like Earth Search's: a COG for each of four bands, scene classes, an item, and 3% of its area."""
        mosaic = self.scene(side, "tiled")

        def make(out: Path) -> None:
            out.mkdir()
            assets = {}
            with rasterio.open(mosaic) as scene:
                profile = {"driver": "COG", "count": 1, "blocksize": 1024, "compress": "deflate", "predictor": 2}
                profile |= {"overviews": "none", "level": 1, "crs": scene.crs}
                for name, number in {"B02": 2, "B03": 3, "B04": 4, "B08": 8, "SCL": 0}.items():
                    values = scene.read(number) if number else np.full((side // 2, side // 2), 4, np.uint8)
                    place = {"transform": scene.transform @ rasterio.Affine.scale(side / len(values))}
                    shape = {"height": len(values), "width": len(values), "dtype": values.dtype}
                    with rasterio.open(out / f"{name}.tif", "w", **profile, **place, **shape) as file:
                        file.write(values, 1)
                    assets[name] = {"href": f"{name}.tif", "raster:bands": [{"scale": 1e-4 if number else 1}]}
                (left, top), length = scene.xy(side // 3, side // 3), 10 * side * 0.03**0.5
                area = transform_geom(scene.crs, "EPSG:4326", shapely.box(left, top - length, left + length, top))
            item = {"type": "Feature", "id": "a", "properties": {"platform": "sentinel-2a"}, "assets": assets}
            (out / "item.json").write_text(json.dumps(item))
            (out / "area.geojson").write_text(json.dumps(area))

        return self._once(f"product-{side}", make)

    def jpeg_2000_product(self, side: int) -> Path:
        """The four 10 m bands of Sentinel-2, without loss and in tiles of 1,024 px, as Copernicus has them."""
        mosaic = self.scene(side, "tiled")

        def make(out: Path) -> None:
            out.mkdir()
            storage = {"reversible": "YES", "quality": 100, "blockxsize": 1024, "blockysize": 1024, "resolutions": 5}
            with rasterio.open(mosaic) as scene:
                place = {"crs": scene.crs, "transform": scene.transform, "dtype": "uint16"}
                for number in (2, 3, 4, 8):
                    path = out / f"T32UMB_20200601T103031_B{number:02}.jp2"
                    with rasterio.open(path, "w", "JP2OpenJPEG", side, side, 1, **place, **storage) as file:
                        file.write(scene.read(number), 1)

        return self._once(f"jpeg-2000-{side}", make)
