"""Draw the README's picture from the tables of docs/benchmarks.md: python -m benchmarks.picture."""

import io
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

DOCS = Path(__file__).parents[1] / "docs"
OURS, THEIRS = "#1f6fb2", "#8a8a8a"
VERDICTS = {"right": OURS, "flagged as doubtful": "#c9d6e2", "wrong, with no warning": "#c8372d"}


def table_under(heading):
    """The first table after a heading, indexed by its first column."""
    text = (DOCS / "benchmarks.md").read_text("utf-8").split(f"# {heading}\n")[1]
    header, _, *rows = re.search(r"(^\|.*\n)+", text, re.MULTILINE)[0].splitlines()
    cells = [re.sub(r" *\| *", "|", row.replace("`", "")).strip("|") for row in (header, *rows)]
    return pd.read_csv(io.StringIO("\n".join(cells)), sep="|", index_col=0, thousands=",")


def draw_speed(axes):
    table = table_under("Eight structured posteriors").dropna()[::-1]
    ours, theirs = table["probjax, cold"], table["Best peer, cold"].str.split(", ").str[0]
    theirs = theirs.str.replace(",", "").astype(float)
    axes.hlines(table.index, theirs, ours, color="#dddddd", linewidth=3, zorder=0)
    axes.scatter(ours, table.index, color=OURS, label="probjax")
    axes.scatter(theirs, table.index, color=THEIRS, label="best of NumPyro, nutpie and Stan")
    axes.set(xscale="log", xlabel="Effective draws a second, with compiling")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_title("Default settings on eight real models", loc="left", weight="bold")


def draw_trust(axes):
    totals = table_under("Hard targets").loc["All"]
    counts = totals.str.split(" / ", expand=True).astype(int)[::-1]
    left = 0
    for column, (verdict, colour) in enumerate(VERDICTS.items()):
        bars = axes.barh(counts.index, counts[column], 0.55, left, color=colour, label=verdict)
        left = left + counts[column]
    axes.bar_label(bars, padding=4, color=colour, weight="bold")
    axes.set(xlabel="Runs", xlim=(0, 1.08 * left.max()))
    axes.set_title("Hard posteriors with known answers", loc="left", weight="bold")


def main():
    figure, panels = plt.subplots(1, 2, figsize=(10.5, 3.2), layout="constrained")
    for draw, axes in zip((draw_speed, draw_trust), panels, strict=True):
        draw(axes)
        axes.spines[["top", "right"]].set_visible(False)
        place = {"loc": "upper center", "bbox_to_anchor": (0.45, -0.22)}
        axes.legend(ncols=3, frameon=False, fontsize=9, columnspacing=1, **place)
    figure.savefig(DOCS / "images" / "benchmarks.png", dpi=110)


if __name__ == "__main__":
    main()
