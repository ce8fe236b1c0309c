"""The report: one HTML page with no script and no outside file. All text of users is escaped."""

import base64
import io
import os
from collections.abc import Iterable, Sequence
from html import escape

import numpy as np
from PIL import Image

from ..core import charts
from ..core.card import Inputs
from ..imagery.labels import Example
from ..imagery.picture import RGB
from .metrics import Scores

_MOST_CLASSES_IN_MATRIX = 40
_THUMBNAIL = 160
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1e1e1e; max-width: 1120px; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.4em; overflow-wrap: anywhere } h2 { font-size: 1.15em; margin-top: 2em }
section { overflow-x: auto } img { max-width: 100% } small, .quiet { color: #666 }
.headline, .gallery { display: flex; flex-wrap: wrap; gap: 1em }
.headline div { background: #f3f5f8; border-radius: 6px; padding: .7em 1.1em }
.headline b { font-size: 1.7em; display: block }
.note { background: #fff4e0; padding: .6em 1em; border-radius: 6px }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
td, th { padding: .25em .7em; text-align: right; border-bottom: 1px solid #e4e4e4 } th:first-child { text-align: left }
.matrix thead th + th { writing-mode: vertical-rl; rotate: 180deg; text-align: left; border: 0 }
figure { margin: 0; width: min-content; font-size: .85em; overflow-wrap: anywhere } figure img { max-width: none }
"""


def image(content: bytes, description: str, kind: str = "png") -> str:
    return f'<img alt="{escape(description)}" src="data:image/{kind};base64,{base64.b64encode(content).decode()}">'


def section(title: str, body: str, remark: str = "") -> str:
    return f'<section><h2>{escape(title)}</h2><p class="quiet">{escape(remark)}</p>{body}</section>'


def _table(header: Iterable[str], rows: Iterable[tuple[str, Iterable[str]]], kind: str = "") -> str:
    """Each row is its name, and its cells as HTML."""
    head = "".join(f"<th>{escape(name)}</th>" for name in header)
    body = "".join(f"<tr><th>{escape(name)}</th>{''.join(cells)}</tr>" for name, cells in rows)
    return f'<table class="{kind}"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'


def render(title: str, scores: Scores, notes: Sequence[str], sections: Sequence[str]) -> str:
    low, high = scores.accuracy_interval
    headlines = [
        (f"{scores.accuracy:.2%}", f"accuracy (95% interval {low:.2%} to {high:.2%})"),
        (f"{scores.balanced_accuracy:.2%}", "balanced accuracy"),
        (f"{scores.expected_calibration_error:.3f}", "expected calibration error"),
        (f"{scores.images:,}", f"images, through {escape(scores.backend)}"),
    ]
    missed = [f"No image of {name} was recognised." for name, each in scores.classes.items() if each.recall == 0]
    parts = [
        f"<h1>{escape(title)}</h1>",
        '<div class="headline">' + "".join(f"<div><b>{value}</b>{what}</div>" for value, what in headlines) + "</div>",
        *(f'<p class="note">{escape(note)}</p>' for note in (*notes, *missed[:10], *scores.errors[:10])),
        section("Classes", _classes(scores)),
        _confusion(scores),
        section("Calibration", _calibration(scores), "On the diagonal, a confidence of 0.8 is right 80% of the time."),
        *sections,
    ]
    head = f'<meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{escape(title)}</title>'
    return (
        f'<!doctype html><html lang="en"><head>{head}<style>{_STYLE}</style></head><body>{"".join(parts)}</body></html>'
    )


def _classes(scores: Scores) -> str:
    rows = []
    for name, each in scores.classes.items():
        shares = ["–" if value is None else f"{value:.1%}" for value in (each.precision, each.recall, each.f1)]
        rows.append((name, [f"<td>{cell}</td>" for cell in (*shares, f"{each.support:,}")]))
    return _table(("Class", "Precision", "Recall", "F1", "Images"), rows)


def _confusion(scores: Scores) -> str:
    names, counts = list(scores.classes), np.array(scores.confusion)
    if len(names) > _MOST_CLASSES_IN_MATRIX:
        np.fill_diagonal(counts, 0)
        pairs = sorted(np.argwhere(counts).tolist(), key=lambda pair: -counts[tuple(pair)])[:_MOST_CLASSES_IN_MATRIX]
        rows = [
            (names[true], [f"<td>{escape(names[taken])}</td><td>{counts[true, taken]}</td>"]) for true, taken in pairs
        ]
        return section(
            "The commonest confusions",
            _table(("Class", "Taken for", "Images"), rows),
            "metrics.json has the whole matrix.",
        )

    def cell(true: int, taken: int) -> str:
        colour = "33,102,172" if true == taken else "214,60,47"
        strength = 0.55 * (counts[true, taken] / max(counts[true].sum(), 1)) ** 0.4
        return f'<td style="background:rgba({colour},{strength:.2f})">{counts[true, taken] or ""}</td>'

    rows = [(name, [cell(true, taken) for taken in range(len(names))]) for true, name in enumerate(names)]
    return section(
        "Confusion matrix", _table(("", *names), rows, "matrix"), "Rows are true classes; columns are predictions."
    )


def _calibration(scores: Scores) -> str:
    confidence, accuracy, images = zip(*scores.calibration, strict=True)
    figure, (curve, bars) = charts.chart(8, 3, 1, 2)
    curve.plot((0, 1), (0, 1), "--", color=charts.GREY)
    curve.plot(confidence, accuracy, "o-", color=charts.BLUE)
    curve.set(xlabel="confidence", ylabel="accuracy")
    bars.bar(confidence, images, 0.04, color=charts.BLUE)
    bars.set(xlabel="confidence", ylabel="images", xlim=(0, 1.03), yscale="log", ylim=(0.7, None))
    return image(charts.png(figure), "Accuracy, and the number of images, against confidence")


def mistakes(
    found: Sequence[tuple[Example, str, float]], pixels: np.ndarray, heat: np.ndarray | None, inputs: Inputs
) -> str:
    """`found` has each example with its predicted class and confidence; `heat` has their activation maps."""
    colours = [band.colour for band in inputs.bands]
    shown = (
        [colours.index(colour) for colour in RGB]
        if set(RGB) <= set(colours)
        else [0, 1, 2]
        if len(colours) > 2
        else [0] * 3
    )
    pictures = pixels[..., shown].astype(np.float32)
    if inputs.dtype != "uint8":
        low, high = np.array([inputs.bands[index].quantiles[1::2] for index in shown]).T
        pictures = ((pictures - low) / np.maximum(high - low, 1e-12)).clip(0, 1) * 255
    figures = []
    for place, (example, label, confidence) in enumerate(found):
        panels = [pictures[place]]
        if heat is not None:
            weight = 0.7 * heat[place][..., None]
            panels.append(pictures[place] * 0.6 * (1 - weight) + weight * (255, 200, 0))
        content = io.BytesIO()
        Image.fromarray(np.hstack(panels).astype(np.uint8)).resize((_THUMBNAIL * len(panels), _THUMBNAIL)).save(
            content, "jpeg", quality=88
        )
        caption = f"<b>{escape(example.label)}</b> taken for {escape(label)} ({confidence:.0%})"
        name = os.path.basename(example.path)
        figures.append(
            f"<figure>{image(content.getvalue(), name, 'jpeg')}"
            f"<figcaption>{caption}<br><small>{escape(name)}</small></figcaption></figure>"
        )
    remark = "Beside each image, yellow marks what spoke for the wrong class." if heat is not None else ""
    return section("The most confident mistakes", f'<div class="gallery">{"".join(figures)}</div>', remark)
