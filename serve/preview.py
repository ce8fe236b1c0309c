"""The colours of a map, and its picture with a legend. Pillow draws it, since matplotlib is slow to import."""

import colorsys
import importlib.util
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import rasterio
from PIL import Image, ImageDraw, ImageFont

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
        f"  {name:{width}}  {area_text(area, unit):>20}  {area / (total or 1):6.1%}" for name, area in rows
    )


def draw(
    classes: Path, out: Path, title: str, legend: dict[str, tuple[int, Colour]], areas: dict[str, float], unit: str
) -> None:
    with rasterio.open(classes) as dataset:
        scale = _SIDE / max(dataset.shape)
        shape = max(1, round(dataset.height * scale)), max(1, round(dataset.width * scale))
        values = dataset.read(1, out_shape=shape)
        south_up = dataset.crs is not None and dataset.transform.e > 0
        table = np.full((int(dataset.nodata) + 1, 3), _NODATA, np.uint8)
    for value, colour in legend.values():
        table[value] = colour
    total = sum(areas.values()) or 1
    largest = sorted((name for name in legend if areas[name]), key=lambda name: -areas[name])
    lines = [
        (legend[name][1], f"{name:.40}", f"{area_text(areas[name], unit)}   {areas[name] / total:.1%}")
        for name in largest[:_MOST_IN_LEGEND]
    ]
    lines += [(_BACKGROUND, f"and {len(largest) - _MOST_IN_LEGEND} more", "")] * (len(largest) > _MOST_IN_LEGEND)
    lines += [(_NODATA, "no data", "")] * bool((values == len(table) - 1).any())

    fonts = Path(importlib.util.find_spec("matplotlib").origin).parent / "mpl-data/fonts/ttf"  # type: ignore[union-attr, arg-type]
    font = ImageFont.truetype(fonts / "DejaVuSans.ttf", 15)
    left, top = shape[1] + 2 * _MARGIN, 2 * _MARGIN + 6
    right = left + _LINE + max((round(font.getlength(f"{name}      {area}")) for _, name, area in lines), default=0)
    page = Image.new("RGB", (right + _MARGIN, top + max(shape[0], _LINE * len(lines)) + _MARGIN), _BACKGROUND)
    page.paste(Image.fromarray(table[values[::-1] if south_up else values]), (_MARGIN, top))
    pen = ImageDraw.Draw(page)
    pen.text((_MARGIN, _MARGIN - 4), title.encode(errors="replace").decode(), _INK, font)
    for place, (colour, name, area) in enumerate(lines):
        y = top + place * _LINE
        pen.rectangle((left, y, left + 17, y + 17), colour)
        pen.text((left + _LINE, y), " ".join(name.encode(errors="replace").decode().split()), _INK, font)
        pen.text((right, y), area, _INK, font, "ra")
    page.save(out, compress_level=1)
