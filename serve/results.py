"""Probabilities to rows, in each format. CSV and JSON Lines stream; the others are made from JSON Lines at the end."""

import json
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..core.chunks import chunked
from ..core.errors import MafError, UsageError
from ..core.files import aside
from ..core.journal import publish
from ..core.tables import csv_bytes, path_cell, text_cell

FORMATS = ("csv", "jsonl", "parquet", "geojson", "gpkg")
VECTORS = ("geojson", "gpkg")
UNCERTAIN = "uncertain"
Ring = list[list[float]]
_ROWS_AT_ONCE = 20_000


def format_of(out: Path | None, asked: str | None) -> str:
    suffix = out.suffix.lower().lstrip(".").replace("ndjson", "jsonl") if out else "csv"
    chosen = asked or (suffix if suffix not in ("", "txt") else "csv")
    if chosen not in FORMATS:
        hint = " A map is written with --map." if chosen in ("tif", "tiff") else ""
        raise UsageError(f"Results cannot be written as {chosen}. End --out in .{', .'.join(FORMATS)}.{hint}")
    if out is None and chosen not in ("csv", "jsonl"):
        raise UsageError(f"{chosen} cannot go to standard output. Give --out.")
    if chosen == "parquet":
        try:
            import pyarrow  # noqa: F401
        except ImportError as error:
            raise MafError("Parquet needs pyarrow. It installs with pip install 'maf-tiles[parquet]'.") from error
    return chosen


@dataclass(frozen=True)
class Columns:
    """Which columns the results have. `top_k` adds the runners-up, as label_2, confidence_2 and so on."""

    classes: tuple[str, ...]
    format: str = "csv"
    probabilities: bool = False
    top_k: int = 1
    min_confidence: float = 0
    extra: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not 1 <= self.top_k <= len(self.classes):
            raise UsageError(f"--top-k is {self.top_k}, and the model has {len(self.classes)} classes.")
        if not 0 <= self.min_confidence <= 1:
            raise UsageError(f"--min-confidence is {self.min_confidence:g}, and must be from 0 to 1, such as 0.8.")
        if self.min_confidence and UNCERTAIN in self.classes:
            raise UsageError(f"The model has a class named {UNCERTAIN}, so --min-confidence cannot mark rows with it.")

    def types(self) -> dict[str, type]:
        types: dict[str, type] = {"path": str, "label": str, "confidence": float, "error": str}
        for rank in range(2, self.top_k + 1):
            types |= {f"label_{rank}": str, f"confidence_{rank}": float}
        types |= {f"p_{name}": float for name in self.classes if self.probabilities}
        return types | dict.fromkeys(self.extra, float)

    def header(self) -> bytes:
        return csv_bytes([self.types()]) if self.format == "csv" else b""

    def encode(
        self,
        paths: Sequence[str],
        probabilities: np.ndarray,
        errors: dict[int, str],
        rings: Sequence[Ring | None] | None = None,
        extra: Sequence[np.ndarray] = (),
    ) -> bytes:
        """`rings` are outlines in longitude and latitude, for the vector formats."""
        csv = self.format == "csv"
        names = [text_cell(name) for name in self.classes] if csv else self.classes

        def numbers(values: np.ndarray) -> list[Any]:
            return [f"{value:.6f}" for value in values.tolist()] if csv else values.astype(float).round(6).tolist()

        ranked = np.argsort(-probabilities, axis=1, kind="stable")[:, : self.top_k]
        scores = np.take_along_axis(probabilities, ranked, axis=1)
        columns: list[list[Any]] = [list(map(path_cell, paths)) if csv else list(paths)]
        for rank in range(self.top_k):
            columns += [[names[index] for index in ranked[:, rank].tolist()], numbers(scores[:, rank])]
        columns.insert(3, [None] * len(paths))
        columns += [numbers(values) for values in (*(probabilities.T if self.probabilities else ()), *extra)]
        for place in np.flatnonzero(scores[:, 0] < self.min_confidence):
            columns[1][place] = UNCERTAIN
        for place, error in errors.items():
            for column in columns[1:]:
                column[place] = None
            columns[3][place] = text_cell(error) if csv else error
        if csv:
            return csv_bytes(zip(*columns, strict=True))
        keys = [*self.types(), *(["ring"] if rings else [])]
        rows = zip(*columns, *([rings] if rings else []), strict=True)
        return "".join(json.dumps(dict(zip(keys, row, strict=True))) + "\n" for row in rows).encode()

    def finish(self, streamed: Path, out: Path, overwrite: bool) -> None:
        """Turn what `encode` gave, as written to `streamed`, into the file `out`."""
        if self.format in ("csv", "jsonl") and streamed.stat().st_dev == out.parent.stat().st_dev:
            return publish(streamed, out, overwrite)
        with aside(out) as converted, open(streamed, "rb") as lines:
            batches = ([json.loads(line) for line in batch] for batch in chunked(lines, _ROWS_AT_ONCE))
            if convert := {"parquet": _parquet, "geojson": _geojson, "gpkg": _geopackage}.get(self.format):
                convert(converted, batches, self.types())
            else:
                shutil.copyfile(streamed, converted)
            publish(converted, out, overwrite)


def _text(value: Any) -> Any:
    """These formats hold UTF-8 alone, and a file's name may be in another encoding."""
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def _parquet(path: Path, batches: Iterator[list[dict[str, Any]]], types: dict[str, type]) -> None:
    import pyarrow
    import pyarrow.parquet

    schema = pyarrow.schema(
        {name: pyarrow.string() if kind is str else pyarrow.float64() for name, kind in types.items()}
    )
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        for rows in batches:
            writer.write_table(pyarrow.table({name: [_text(row[name]) for row in rows] for name in types}, schema))


def _geojson(path: Path, batches: Iterator[list[dict[str, Any]]], types: dict[str, type]) -> None:
    with open(path, "w", encoding="ascii") as file:
        file.write('{"type": "FeatureCollection", "features": [')
        for number, row in enumerate(row for rows in batches for row in rows):
            geometry = (ring := row.pop("ring")) and {"type": "Polygon", "coordinates": [ring]}
            feature = {"type": "Feature", "geometry": geometry, "properties": row}
            file.write((",\n" if number else "\n") + json.dumps(feature))
        file.write("\n]}\n")


def _geopackage(path: Path, batches: Iterator[list[dict[str, Any]]], types: dict[str, type]) -> None:
    import pyogrio
    import pyogrio.errors
    import pyogrio.raw
    import shapely

    def write(rows: list[dict[str, Any]]) -> None:
        shapes = np.array([row["ring"] and shapely.Polygon(row["ring"]).wkb for row in rows], object)
        values = [
            np.array([_text(row[name]) for row in rows], object if kind is str else float)
            for name, kind in types.items()
        ]
        options = {"driver": "GPKG", "geometry_type": "Polygon", "crs": "EPSG:4326", "append": path.exists()}
        pyogrio.raw.write(str(path), shapes, values, list(types), layer="results", **options)

    pyogrio.set_gdal_config_options({"OGR_CURRENT_DATE": "2000-01-01T00:00:00Z"})  # Equal results, equal files.
    try:
        write(next(batches, []))
        for rows in batches:
            write(rows)
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise MafError(
            f"{path.name} cannot be written: {error}. Check the space on the disk, or use .geojson."
        ) from error
    finally:
        pyogrio.set_gdal_config_options({"OGR_CURRENT_DATE": None})
