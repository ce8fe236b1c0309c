"""Draw the docs' charts from the docs' own tables: python benchmarks/charts.py"""

import re
from pathlib import Path

from maf.evaluation import charts

DOCS = Path(__file__).parents[1] / "docs"


def table(page: str, heading: str) -> list[list[str]]:
    """The rows of the first table under a heading."""
    text = (DOCS / page).read_text().partition(f"## {heading}\n")[2]
    lines = text[text.index("\n|") + 1 :].partition("\n\n")[0].splitlines()[2:]
    return [
        [
            cell.strip(" *`").replace(",", "") if at else cell.strip(" *`")
            for at, cell in enumerate(line.split("|")[1:-1])
        ]
        for line in lines
    ]


def peers() -> bytes:
    rows = table("performance.md", "Against the peers")
    figure, (axes,) = charts.chart(7.5, 3)
    colours = [charts.BLUE if name.startswith("maf") else charts.GREY for name, *_ in rows]
    axes.bar_label(axes.barh([row[0] for row in rows], [float(row[1]) for row in rows], color=colours), padding=3)
    axes.set(xlabel="tiles a second, MAF ResNet-50 at 224 px on two cores", ylim=(len(rows) - 0.5, -0.5))
    return charts.png(figure)


def tradeoff() -> bytes:
    figure, (axes,) = charts.chart(7.5, 3.6)
    for name, accuracy, rate, *_ in table("accuracy.md", "Accuracy against speed"):
        axes.plot(float(rate), float(accuracy), "o", color=charts.BLUE)
        axes.annotate(
            name.replace("`", ""),
            (float(rate), float(accuracy)),
            (0, 6),
            textcoords="offset points",
            ha="center",
            fontsize=8,
        )
    axes.set(xscale="log", xlabel="tiles a second on two cores, files to results", ylabel="EuroSAT accuracy, %")
    axes.margins(0.25, 0.15)
    axes.set_xticks(ticks := (500, 1000, 2000, 4000), map(str, ticks))
    axes.minorticks_off()
    return charts.png(figure)


def study() -> bytes:
    rows = table("accuracy.md", "The paper's experiments")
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
    for chart in (peers, tradeoff, study):
        (DOCS / f"images/{chart.__name__}.png").write_bytes(chart())
