"""The report: `metrics.json`, and one HTML page with no script and no outside file. The template escapes all text."""

import base64
import io
import json
import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import jinja2
import numpy as np
from PIL import Image

from ..core.card import Inputs
from ..core.files import write
from ..core.run_record import METRICS, REPORT
from ..core.tasks.scores import Scores
from ..imagery.raster import RGB
from ..runtime.predictor import Predictor
from . import charts
from .scoring import Evaluation, Mistake

_THUMBNAIL = 160
_YELLOW = (255, 200, 0)


class Picture(NamedTuple):
    """A section of the page that is one PNG. `description` is for those who cannot see it."""

    title: str
    png: bytes
    description: str
    remark: str = ""


def write_report(
    out: Path,
    title: str,
    predictor: Predictor,
    evaluation: Evaluation,
    notes: Sequence[str],
    pictures: Sequence[Picture] = (),
) -> None:
    scores, worst = evaluation
    thumbnails, has_heat = _thumbnails(predictor, worst)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "formatted": format,
        "base64": lambda content: base64.b64encode(content).decode(),
        "file_name": os.path.basename,
    }
    page = environment.get_template("report.html").render(
        title=title,
        scores=scores,
        notes=notes,
        calibration=_calibration(scores),
        gallery=list(zip(worst, thumbnails, strict=True)),
        has_heat=has_heat,
        pictures=pictures,
    )
    classes = {name: asdict(each) for name, each in scores.classes.items()}
    write(out / METRICS, json.dumps(vars(scores) | {"classes": classes}, indent=1))
    write(out / REPORT, page)


def _calibration(scores: Scores) -> Picture:
    confidence, accuracy, images = zip(*scores.calibration, strict=True)
    figure, (curve, bars) = charts.chart(8, 3, 1, 2)
    curve.plot((0, 1), (0, 1), "--", color=charts.GREY)
    curve.plot(confidence, accuracy, "o-", color=charts.BLUE)
    curve.set(xlabel="confidence", ylabel="accuracy")
    bars.bar(confidence, images, 0.04, color=charts.BLUE)
    bars.set(xlabel="confidence", ylabel="images", xlim=(0, 1.03), yscale="log", ylim=(0.7, None))
    description = "Accuracy, and the number of images, against confidence"
    remark = "On the diagonal, a confidence of 0.8 is right 80% of the time."
    return Picture("Calibration", charts.png(figure), description, remark)


def _thumbnails(predictor: Predictor, mistakes: Sequence[Mistake]) -> tuple[list[bytes], bool]:
    """A JPEG of each image, and whether its activation map stands beside it."""
    if not mistakes:
        return [], False
    pixels = np.stack([predictor.preprocessor.model_input(mistake.example.source) for mistake in mistakes])
    pictures, heat = _in_colour(pixels, predictor.card.inputs), None
    if predictor.model.kind == "run":
        from .activation_maps import activation_maps

        heat = activation_maps(predictor.model, pixels)
    if heat is not None:
        weight = 0.7 * heat[..., None]
        pictures = np.concatenate([pictures, pictures * 0.6 * (1 - weight) + weight * _YELLOW], axis=2)
    return [_jpeg(picture) for picture in pictures], heat is not None


def _in_colour(pixels: np.ndarray, inputs: Inputs) -> np.ndarray:
    """The red, green and blue bands, or else the first three, or else the first as grey; from 0 to 255."""
    colours = [band.colour for band in inputs.bands]
    if set(RGB) <= set(colours):
        shown = [colours.index(colour) for colour in RGB]
    else:
        shown = [0, 1, 2] if len(colours) > 2 else [0, 0, 0]
    pictures = pixels[..., shown].astype(np.float32)
    if inputs.dtype == "uint8":
        return pictures
    low, high = np.array([(inputs.bands[index].low, inputs.bands[index].high) for index in shown]).T
    return ((pictures - low) / np.maximum(high - low, 1e-12)).clip(0, 1) * 255


def _jpeg(picture: np.ndarray) -> bytes:
    content, panels = io.BytesIO(), picture.shape[1] // picture.shape[0]
    Image.fromarray(picture.astype(np.uint8)).resize((_THUMBNAIL * panels, _THUMBNAIL)).save(
        content, "jpeg", quality=88
    )
    return content.getvalue()
