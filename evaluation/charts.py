"""One look for every chart. No global state of matplotlib is touched."""

import io
import warnings
from typing import Any

from matplotlib.figure import Figure

BLUE, ORANGE, GREY = "#2166ac", "#d6604d", "#888888"


def chart(width: float, height: float, rows: int = 1, columns: int = 1) -> tuple[Figure, list[Any]]:
    """A figure of this size in inches, and its axes in reading order."""
    figure = Figure((width, height), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False).flat)
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
        each.grid(alpha=0.25)
        each.set_axisbelow(True)
    return figure, axes


def png(figure: Figure, dpi: int = 110) -> bytes:
    content = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # A glyph that the font lacks.
        figure.savefig(content, format="png", dpi=dpi, metadata={"Software": None})
    return content.getvalue()
