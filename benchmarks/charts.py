"""Draw the docs' charts from the docs' own tables: python benchmarks/charts.py"""

import re

from page import DOCS, read_table

from maf.evaluation import charts


def number(cell: str) -> float:
    return float(cell.replace(",", ""))


def peers() -> bytes:
    rows = [row for row in read_table("performance.md", "Against the peers") if not re.search("eurosat|held", row[0])]
    figure, (axes,) = charts.chart(7.5, 3)
    colours = [charts.BLUE if name.startswith("maf") else charts.GREY for name, *_ in rows]
    axes.bar_label(axes.barh([row[0] for row in rows], [number(row[1]) for row in rows], color=colours), padding=3)
    axes.set(xlabel="tiles a second, MAF ResNet-50 at 224 px on two cores", ylim=(len(rows) - 0.5, -0.5))
    axes.margins(x=0.1)
    return charts.png(figure)


def study() -> bytes:
    rows = read_table("accuracy.md", "The paper's experiments")
    figure, panels = charts.chart(8.5, 2.9, 1, 2)
    for axes, title, column in zip(panels, ("Maize", "EuroSAT"), (3, 5), strict=True):
        for place, row in enumerate(rows):
            mean, low, high = map(float, re.findall(r"[+-][\d.]+", row[column]))
            axes.errorbar(mean, place, xerr=[[mean - low], [high - mean]], fmt="o", color=charts.BLUE, capsize=3)
        axes.axvline(0, color=charts.GREY, linewidth=1)
        axes.set(title=title, xlabel="points from ReLU (95% interval)", xlim=(-1.7, 2.9))
        axes.set(yticks=[], ylim=(len(rows) - 0.5, -0.5))
    panels[0].set_yticks(range(len(rows)), [f"{row[0]}, {row[1]}" for row in rows])
    return charts.png(figure)


if __name__ == "__main__":
    for chart in (peers, study):
        (DOCS / f"images/{chart.__name__}.png").write_bytes(chart())
