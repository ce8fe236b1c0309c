"""A map beside its scene, with a legend. Pillow draws it, since matplotlib is slow to import."""

import importlib.util
import json
import unicodedata
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple, cast

from PIL import Image, ImageDraw, ImageFont, PngImagePlugin, features

from ..core.console import one_line
from ..imagery.areas import area_text
from ..imagery.colours import NODATA_COLOUR, Colour
from ..imagery.gdal import open_gdal
from ..imagery.pictures import SCENE_IN_PREVIEW, painted, size_of, upright
from ..imagery.raster import Grid
from ..imagery.sources import FileSource

_MARGIN, _LINE, _MOST_IN_LEGEND = 20, 26, 28
_BACKGROUND, _INK = (255, 255, 255), (30, 30, 30)


class LegendEntry(NamedTuple):
    """`value` is the class's in the map."""

    name: str
    value: int
    colour: Colour


class _Line(NamedTuple):
    colour: Colour
    name: str
    area: str = ""


def area_table(areas: dict[str, float], unit: str) -> str:
    total, width = sum(areas.values()), max(5, *map(len, areas))
    rows = [*sorted(areas.items(), key=lambda pair: -pair[1]), ("total", total)]
    return "\n".join(
        f"  {one_line(name):{width}}  {area_text(area, unit):>20}  {area / (total or 1):6.1%}" for name, area in rows
    )


@cache
def _font() -> ImageFont.FreeTypeFont:
    """Matplotlib's has more letters than Pillow's own, which is all that a server install has."""
    if (found := importlib.util.find_spec("matplotlib")) and found.origin:
        return ImageFont.truetype(Path(found.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", 15)
    return cast(ImageFont.FreeTypeFont, ImageFont.load_default(15))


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
    out: Path,
    title: str,
    scene: Image.Image,
    picture: Image.Image,
    legend: Sequence[LegendEntry],
    areas: dict[str, float],
    unit: str,
    job: str,
) -> None:
    """The file says where in it the scene lies, and which `job` drew it, so that an assessment can show that too."""
    has_nodata = any(colour == NODATA_COLOUR for _, colour in picture.getcolors(1 << 16) or ())
    lines = _legend_lines(legend, areas, unit) + ([_Line(NODATA_COLOUR, "no data")] if has_nodata else [])
    font = _font()
    left, top = 2 * picture.width + 3 * _MARGIN, 2 * _MARGIN + 6
    right = left + _LINE + max((round(font.getlength(f"{line.name}      {line.area}")) for line in lines), default=0)
    page = Image.new("RGB", (right + _MARGIN, top + max(picture.height, _LINE * len(lines)) + _MARGIN), _BACKGROUND)
    page.paste(scene, (_MARGIN, top))
    page.paste(picture, (2 * _MARGIN + scene.width, top))
    pen = ImageDraw.Draw(page)
    pen.text((_MARGIN, _MARGIN - 4), one_line(title) if can_draw(title) else "Map", _INK, font)
    for place, line in enumerate(lines):
        y = top + place * _LINE
        pen.rectangle((left, y, left + 17, y + 17), line.colour)
        pen.text((left + _LINE, y), line.name, _INK, font)
        pen.text((right, y), line.area, _INK, font, "ra")
    notes = PngImagePlugin.PngInfo()
    notes.add_text(SCENE_IN_PREVIEW, json.dumps([job, [_MARGIN, top, _MARGIN + scene.width, top + scene.height]]))
    page.save(out, compress_level=1, pnginfo=notes)


def map_picture(map_file: Path, grid: Grid, stride: int, legend: Sequence[LegendEntry]) -> Image.Image:
    """Over the scene's `grid`, past which the last cells may reach."""
    with open_gdal(FileSource(map_file)) as raster:
        window = (0, grid.height / stride), (0, grid.width / stride)
        values = raster.dataset.read(1, out_shape=size_of(grid)[::-1], window=window)
    return upright(painted(values, {entry.value: entry.colour for entry in legend}), grid)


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
