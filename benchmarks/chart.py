"""Draws the README's table of ratios. Run `python -m benchmarks.chart` after changing the table."""

import re
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

ROOT = Path(__file__).parents[1]
CHART = ROOT / "docs" / "speed.svg"
TIMES = "\N{MULTIPLICATION SIGN}"
WIN, LOSS = "#e8710a", "#5f6368"


def headline_ratios() -> list[tuple[str, str, str]]:
    """The task, the peer and the ratio of each line."""
    text = (ROOT / "README.md").read_text("utf-8").replace("`", "").replace("*", "")
    return re.findall(rf"^\| ([^|]+) \| ([^|]+) \| ([\d.]+){TIMES} \|", text, re.MULTILINE)


def main() -> None:
    tasks, _, ratios = zip(*headline_ratios(), strict=True)
    colors = [WIN if float(ratio) >= 1 else LOSS for ratio in ratios]
    figure = Figure(figsize=(8, 0.9 + 0.3 * len(tasks)), layout="constrained")
    axes = figure.subplots()
    # On a logarithmic axis, bars start at parity with the peer.
    bars = axes.barh(tasks, [float(ratio) - 1 for ratio in ratios], 0.65, left=1, color=colors)
    axes.bar_label(bars, [ratio + TIMES for ratio in ratios], padding=4)
    axes.set(xscale="log", xlabel="Times as fast as the fastest peer", xlim=(0.01, 500))
    axes.axvline(1, color="black", linewidth=0.8)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.invert_yaxis()
    axes.tick_params("y", length=0)
    axes.spines[["top", "left", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "fixed"}):
        figure.savefig(CHART, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
