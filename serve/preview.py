"""The colours of a map, and its picture with a legend. Pillow draws it, since matplotlib is slow to import."""

import colorsys
import importlib.util
import unicodedata
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont, features

from ..imagery.gdal import open_gdal
from ..imagery.sources import FileSource

Colour = tuple[int, int, int]
UNCERTAIN_COLOUR = (150, 150, 150)
_SIDE, _MARGIN, _LINE, _MOST_IN_LEGEND = 800, 20, 26, 28
_BACKGROUND, _INK, _NODATA = (255, 255, 255), (30, 30, 30), (240, 240, 240)
# A class takes the first unused colour whose word is in its name, so that water is blue and forest green.
_CUSTOMARY = (
    ("sea lake ocean water", (33, 102, 172)),
    ("river stream water", (103, 180, 230)),
    ("forest tree wood", (20, 105, 55)),
    ("herbaceous shrub grass", (150, 170, 70)),
    ("pasture meadow grass", (160, 220, 130)),
    ("permanent orchard vine", (215, 140, 50)),
    ("crop field farm agri", (245, 215, 110)),
    ("residential urban built town", (215, 60, 60)),
    ("industr commerc", (140, 80, 170)),
    ("highway road", (60, 60, 70)),
    ("bare sand beach desert", (205, 185, 150)),
)


class LegendEntry(NamedTuple):
    """`value` is the class's in the map."""

    name: str
    value: int
    colour: Colour


class _Line(NamedTuple):
    colour: Colour
    name: str
    area: str = ""


def colours(classes: Sequence[str]) -> list[Colour]:
    free, chosen = list(_CUSTOMARY), []
    for place, name in enumerate(classes):
        if custom := next((entry for entry in free if any(word in name.lower() for word in entry[0].split())), None):
            free.remove(custom)
            chosen.append(custom[1])
        else:  # Steps of the golden angle keep hues far apart.
            red, green, blue = colorsys.hls_to_rgb((0.47 + place * 0.381966) % 1, (0.45, 0.7, 0.3)[place % 3], 0.65)
            chosen.append((round(255 * red), round(255 * green), round(255 * blue)))
    return chosen


def area_text(area: float, unit: str) -> str:
    return f"{area:,.0f} {unit}" if unit == "pixels" else f"{area:,.{2 if area >= 1 or not area else 4}f} {unit}"


def area_table(areas: dict[str, float], unit: str) -> str:
    total, width = sum(areas.values()), max(5, *map(len, areas))
    rows = [*sorted(areas.items(), key=lambda pair: -pair[1]), ("total", total)]
    return "\n".join(
        f"  {one_line(name):{width}}  {area_text(area, unit):>20}  {area / (total or 1):6.1%}" for name, area in rows
    )


def one_line(text: str) -> str:
    """With a space for each control character, and an escape for each byte that is not UTF-8."""
    encodable = text.encode(errors="backslashreplace").decode()
    return "".join(" " if unicodedata.category(each) in ("Cc", "Zl", "Zp") else each for each in encodable)


@cache
def _font() -> ImageFont.FreeTypeFont:
    fonts = Path(importlib.util.find_spec("matplotlib").origin).parent / "mpl-data/fonts/ttf"  # type: ignore[union-attr, arg-type]
    return ImageFont.truetype(fonts / "DejaVuSans.ttf", 15)


def can_draw(text: str) -> bool:
    """Whether the font has every letter, and Pillow can set them in their order."""
    return all(_can_draw_letter(letter) for letter in one_line(text) if not letter.isascii())


@cache
def _can_draw_letter(letter: str) -> bool:
    if unicodedata.bidirectional(letter) in ("R", "AL") and not features.check("raqm"):
        return False
    return _drawn(letter) != _drawn("\U0010ffff")  # No font has that one, so it gives the empty box.


def _drawn(letter: str) -> bytes:
    page = Image.new("L", (32, 32))
    ImageDraw.Draw(page).text((8, 8), letter, 255, _font())
    return page.tobytes()


def numbered_names(legend: Sequence[LegendEntry]) -> str:
    """What the picture's "class 3" stands for, where it cannot draw a name."""
    return "".join(f"class {entry.value}: {one_line(entry.name)}\n" for entry in legend)


def draw(
    map_file: Path, out: Path, title: str, legend: Sequence[LegendEntry], areas: dict[str, float], unit: str
) -> None:
    picture, has_nodata = _picture(map_file, legend)
    lines = _legend_lines(legend, areas, unit) + ([_Line(_NODATA, "no data")] if has_nodata else [])
    font = _font()
    left, top = picture.width + 2 * _MARGIN, 2 * _MARGIN + 6
    right = left + _LINE + max((round(font.getlength(f"{line.name}      {line.area}")) for line in lines), default=0)
    page = Image.new("RGB", (right + _MARGIN, top + max(picture.height, _LINE * len(lines)) + _MARGIN), _BACKGROUND)
    page.paste(picture, (_MARGIN, top))
    pen = ImageDraw.Draw(page)
    pen.text((_MARGIN, _MARGIN - 4), one_line(title) if can_draw(title) else "Map", _INK, font)
    for place, line in enumerate(lines):
        y = top + place * _LINE
        pen.rectangle((left, y, left + 17, y + 17), line.colour)
        pen.text((left + _LINE, y), line.name, _INK, font)
        pen.text((right, y), line.area, _INK, font, "ra")
    page.save(out, compress_level=1)


def _picture(map_file: Path, legend: Sequence[LegendEntry]) -> tuple[Image.Image, bool]:
    """The map in its colours with north up, and whether any of it is nodata."""
    with open_gdal(FileSource(map_file)) as raster:
        dataset = raster.dataset
        scale = _SIDE / max(dataset.shape)
        values = dataset.read(1, out_shape=tuple(max(1, round(length * scale)) for length in dataset.shape))
        south_up, nodata = dataset.crs is not None and dataset.transform.e > 0, int(dataset.nodata)
    palette = np.full((nodata + 1, 3), _NODATA, np.uint8)
    for entry in legend:
        palette[entry.value] = entry.colour
    return Image.fromarray(palette.take(values[::-1] if south_up else values, axis=0)), bool((values == nodata).any())


def _legend_lines(legend: Sequence[LegendEntry], areas: dict[str, float], unit: str) -> list[_Line]:
    """The classes that occur, the largest first."""
    present = sorted((entry for entry in legend if areas[entry.name]), key=lambda entry: -areas[entry.name])
    shown, total, lines = present[:_MOST_IN_LEGEND], sum(areas.values()), []
    for entry in shown:
        name = one_line(entry.name)[:40] if can_draw(entry.name) else f"class {entry.value}"
        area = areas[entry.name]
        lines.append(_Line(entry.colour, name, f"{area_text(area, unit)}   {area / total:.1%}"))
    if len(present) > len(shown):
        lines.append(_Line(_BACKGROUND, f"and {len(present) - len(shown)} more"))
    if not all(can_draw(entry.name) for entry in shown):
        lines.append(_Line(_BACKGROUND, "The names are in the .legend.txt file."))
    return lines
