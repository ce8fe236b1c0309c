"""The files of a map: classes and confidence as cloud-optimised GeoTIFFs, class names, a preview, and cells as rows."""

import hashlib
import itertools
import json
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import rasterio
import rasterio.shutil
from rasterio import Affine
from rasterio.errors import RasterioError

from ..core.errors import ImageError, MafError, first_line
from ..core.files import aside
from ..core.journal import publish
from ..imagery import ground, raster
from ..imagery.scene import Scene
from ..imagery.windows import Axis
from . import preview
from .results import UNCERTAIN, VECTORS, Columns

Areas = tuple[dict[str, float], str]
_NO_CONFIDENCE = -1


def files_of(path: Path) -> list[Path]:
    """Confidence, preview, class names, and last the map itself, whose presence then means that all are there."""
    return [path.with_suffix(".confidence.tif"), path.with_suffix(".preview.png"), Path(f"{path}.aux.xml"), path]


@dataclass(frozen=True)
class Output:
    """`job` holds all that decides the probabilities. `table` is where the cells also go, if anywhere."""

    path: Path
    table: Path | None
    columns: Columns
    overwrite: bool
    job: dict[str, Any]

    @property
    def _stamp(self) -> str:
        return hashlib.sha256(json.dumps([self.job, asdict(self.columns)]).encode()).hexdigest()[:32]

    def check(self, scene: Scene) -> None:
        if self.table and self.columns.format in VECTORS and not ground.is_on_earth(scene.crs):
            raise MafError(f"{scene.name} has no CRS, so its cells have no longitude and latitude. Write a CSV.")

    def finished(self) -> Areas | None:
        """The areas of the map, if this very job has written it already."""
        if not all(file.exists() for file in [*files_of(self.path), *filter(None, [self.table])]):
            return None
        with raster.gdal(str(self.path)), raster.open_raster(str(self.path)) as dataset:
            tags = dataset.tags()
        if tags.get("MAF_JOB") == self._stamp:
            return json.loads(tags["AREAS"]), tags["AREA_UNIT"]
        if not self.overwrite:
            raise MafError(f"{self.path} was made with another model, scene or settings. Replace it with --overwrite.")
        return None

    def write(self, scene: Scene, rows: Axis, columns: Axis, cells: Iterable[tuple[np.ndarray, np.ndarray]]) -> Areas:
        """`cells` gives, row by row, the probabilities (zeros for nodata) and valid share of each cell."""
        with aside(self.path) as scratch:
            confidence, picture, names, classes = made = files_of(scratch)
            listed = scratch.with_name("cells")
            try:
                with rasterio.Env(GDAL_CACHEMAX=64 << 20):
                    areas = self._draw(scene, rows, columns, cells, classes, confidence, listed)
                    preview.draw(classes, picture, Path(scene.name).name, self._legend(), *areas)
            except (RasterioError, ImageError) as error:
                raise MafError(
                    f"{self.path} cannot be written: {first_line(error)}. Check the space on the disk."
                ) from error
            _write_names(names, {value: name for name, (value, _) in self._legend().items()})
            if self.table:
                self.table.parent.mkdir(parents=True, exist_ok=True)
                self.columns.finish(listed, self.table, self.overwrite)
            if self.overwrite:  # So that no old map, or what QGIS kept of it, stands beside new files.
                self.path.unlink(missing_ok=True)
                for old, end in itertools.product((self.path, files_of(self.path)[0]), (".ovr", ".aux.xml")):
                    Path(f"{old}{end}").unlink(missing_ok=True)
            for finished, final in zip(made, files_of(self.path), strict=True):
                publish(finished, final, self.overwrite)
        return areas

    @property
    def _dtype(self) -> Any:
        return np.uint8 if len(self.columns.classes) < 255 else np.uint16

    def _legend(self) -> dict[str, tuple[int, tuple[int, int, int]]]:
        """The value and colour of each name. The type's largest value is nodata, and the next is uncertain."""
        classes = self.columns.classes
        legend = dict(zip(classes, enumerate(preview.colours(classes)), strict=True))
        uncertain = {UNCERTAIN: (np.iinfo(self._dtype).max - 1, preview.UNCERTAIN_COLOUR)}
        return legend | uncertain if self.columns.min_confidence else legend

    def _draw(
        self,
        scene: Scene,
        rows: Axis,
        columns: Axis,
        cells: Iterable[tuple[np.ndarray, np.ndarray]],
        classes: Path,
        confidence: Path,
        listed: Path,
    ) -> Areas:
        nodata, legend, placed = np.iinfo(self._dtype).max, self._legend(), ground.is_on_earth(scene.crs)
        transform = scene.transform @ Affine.scale(rows.stride)
        grid = {"width": columns.cells, "height": rows.cells, "count": 1, "crs": scene.crs, "transform": transform}
        totals = np.zeros(nodata + 1)
        plain = [classes.with_name(name) for name in ("plain-classes", "plain-confidence")]
        with ExitStack() as stack:
            labels = stack.enter_context(
                rasterio.open(plain[0], "w", "GTiff", dtype=self._dtype, nodata=nodata, **grid)
            )
            scores = stack.enter_context(
                rasterio.open(plain[1], "w", "GTiff", dtype="float32", nodata=_NO_CONFIDENCE, **grid)
            )
            table = stack.enter_context(open(listed, "wb"))
            labels.write_colormap(
                1, {value: (*colour, 255) for value, colour in legend.values()} | {nodata: (0, 0, 0, 0)}
            )
            table.write(self.columns.header())
            for row, (probabilities, share) in enumerate(cells):
                best, edges = probabilities.max(axis=1), rows.edges[row : row + 2]
                values = np.where(best < self.columns.min_confidence, nodata - 1, probabilities.argmax(axis=1))
                values[best == 0] = nodata
                window = (row, row + 1), (0, columns.cells)
                labels.write(values[None].astype(self._dtype), 1, window=window)
                scores.write(np.where(best > 0, best, _NO_CONFIDENCE)[None].astype(np.float32), 1, window=window)
                sizes = (
                    ground.areas(scene.transform, scene.crs, edges, columns.edges) / 1e6
                    if placed and scene.crs
                    else np.diff(edges) * np.diff(columns.edges)
                )
                totals += np.bincount(values, sizes * share, nodata + 1)
                if self.table and best.any():
                    table.write(self._rows(scene, edges, columns.edges, probabilities))
            areas = {name: float(totals[value]) for name, (value, _) in legend.items()}, "km²" if placed else "pixels"
            labels.descriptions, scores.descriptions = ("class",), ("confidence",)
            labels.update_tags(MAF_JOB=self._stamp, AREAS=json.dumps(areas[0]), AREA_UNIT=areas[1])
            labels.update_tags(1, **{f"CLASS_{value}": name for name, (value, _) in legend.items()})
        for source, target, resampling in zip(plain, (classes, confidence), ("mode", "average"), strict=True):
            rasterio.shutil.copy(
                source, target, driver="COG", compress="deflate", resampling=resampling, bigtiff="if_safer"
            )
        return areas

    def _rows(self, scene: Scene, rows: np.ndarray, columns: np.ndarray, probabilities: np.ndarray) -> bytes:
        """The cells of one row that hold a result, with their centres in the scene's CRS."""
        kept = np.flatnonzero(probabilities.any(axis=1))
        centres = scene.transform @ ((columns[kept] + columns[kept + 1]) / 2, np.full(len(kept), rows.mean()))
        rings = None
        if self.columns.format in VECTORS and scene.crs:
            every = ground.rings(scene.transform, scene.crs, rows, columns)
            rings = [every[place] for place in kept]
        return self.columns.encode([scene.name] * len(kept), probabilities[kept], {}, rings, centres)


def _write_names(path: Path, names: dict[int, str]) -> None:
    """GeoTIFF has no place for category names that QGIS reads, so GDAL keeps them in this sidecar."""
    root = ElementTree.Element("PAMDataset")
    categories = ElementTree.SubElement(ElementTree.SubElement(root, "PAMRasterBand", band="1"), "CategoryNames")
    for value in range(max(names) + 1):
        ElementTree.SubElement(categories, "Category").text = names.get(value, "")
    ElementTree.ElementTree(root).write(path, encoding="utf-8")
