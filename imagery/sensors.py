"""What is known of each sensor, as a table. Nothing else knows a sensor by name."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

_NUMBERED = re.compile(r"(?:sr_|st_)?b(?:and)?[ _]?0*(\d+a?)")


@dataclass(frozen=True, eq=False)
class Sensor:
    """`file_name` matches the start of the names in its deliveries, and `nodata` is what those use without a tag.

    `wavelengths` (centres, in nanometres) and `colours` go by `band_key`. `telltales` are band names, as they are
    spelt or as keys, that the sensors in the rows above it do not have and that it does.
    """

    name: str
    file_name: re.Pattern[str]
    wavelengths: Mapping[str, float]
    colours: dict[str, str]
    nodata: float | None = None
    telltales: tuple[str, ...] = ()


SENSORS = (
    Sensor(
        "Landsat 4 to 7",
        re.compile(r"L[TE]0[457]_"),
        {"b1": 485, "b2": 560, "b3": 660, "b4": 830, "b5": 1650, "b6": 11450, "b7": 2215, "b8": 710},
        {"b1": "blue", "b2": "green", "b3": "red"},
    ),
    Sensor(
        "Landsat 8 and 9",
        re.compile(r"L[CO]0[89]_"),
        {"b1": 443, "b2": 482, "b3": 561, "b4": 655, "b5": 865, "b6": 1609, "b7": 2201, "b8": 590, "b9": 1373}
        | {"b10": 10895, "b11": 12005},
        {"b2": "blue", "b3": "green", "b4": "red"},
        telltales=("b9", "b10", "b11"),
    ),
    Sensor(
        "Sentinel-2",
        re.compile(r"T\d\d[A-Z]{3}_\d{8}T\d{6}_"),
        {"b1": 443, "b2": 490, "b3": 560, "b4": 665, "b5": 705, "b6": 740, "b7": 783, "b8": 842, "b8a": 865}
        | {"b9": 945, "b10": 1375, "b11": 1610, "b12": 2190},
        {"b2": "blue", "b3": "green", "b4": "red"},
        nodata=0,
        telltales=("b8a", "b12", "B02", "B03", "B04"),
    ),
)
# The last word in the names of a delivery's quality layers and previews, or the first.
ANCILLARY = re.compile(r"MSK_.*|(?:.*[_.-])?(?:TCI|PVI|SCL|AOT|WVP|Fmask|QA_[A-Z]+|thumbnail)(?:_\d\dm)?")
_FILE_NAMES = re.compile("|".join(f"({sensor.file_name.pattern})" for sensor in SENSORS))


def band_key(name: str) -> str:
    """The same for B4, b04 and "Band 4"."""
    numbered = _NUMBERED.fullmatch(name.lower())
    return f"b{numbered[1]}" if numbered else name.lower()


def sensor_of_file(file_name: str) -> Sensor | None:
    found = _FILE_NAMES.match(file_name)
    return SENSORS[found.lastindex - 1] if found and found.lastindex else None


def sensor_like(band_names: Collection[str]) -> Sensor | None:
    """A sensor that numbers its colours as these bands do. Names alone do not tell wavelengths: B11 is of two."""
    spellings = {*band_names, *map(band_key, band_names)}
    return next((sensor for sensor in reversed(SENSORS) if spellings.intersection(sensor.telltales)), None)
