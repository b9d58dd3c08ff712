"""Draws the README's chart from the tables of the benchmarks' page, so that the two cannot disagree."""

import re
import sys
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

# Each bar's name, the section and the start of the row that has it, and which of that row's ratios it is.
BARS = {
    "100 increments, against scikit-learn's warm refit": [
        ("1M rows, d=3, k=16", "Increments", "mixture(1,000,000, d=3", 0),
        ("1M rows, d=16, k=32", "Increments", "mixture(1,000,000, d=16", 0),
        ("200,000 rows, d=64, k=128", "Increments", "mixture(200,000", 0),
        ("Fashion-MNIST, k=256", "Increments", "Fashion", 0),
        ("letter, k=26", "Increments", "letter", 0),
        ("shuttle, k=7", "Increments", "shuttle", 0),
    ],
    "A cold fit, against scikit-learn": [
        ("birch1, k=100", "Cold fit", "birch1", 0),
        ("text embeddings, k=1,024", "Cold fit", "text", 0),
        ("Fashion-MNIST, k=256", "Cold fit", "Fashion", 0),
        ("letter, k=26", "Cold fit", "letter", 0),
    ],
    "predict, against the faster of scikit-learn and faiss": [
        ("1 GB, d=768, k=4,096", "Nearest centre", "768 | 4,096 | float32", 3),
        ("1M rows, d=16, k=64", "Nearest centre", "16 | 64 | float32", 3),
        ("one row, d=16, k=64", "Nearest centre", "16 | 64 | float32", 0),
    ],
}
INK = "#76808c"  # legible on a light page and on a dark one


def ratio(page, section, start, place):
    row = re.search(rf"(?m)^\| {re.escape(start)}.*", page.split(f"## {section}\n")[1])[0]
    return float(re.findall(r"\(([\d.]+)x\)", row)[place])


page = Path(sys.argv[1]).read_text("utf-8")
matplotlib.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "", "text.color": INK, "ytick.color": INK}
figure = Figure((7, 4.4), layout="constrained")
panels = figure.subplots(len(BARS), sharex=True, height_ratios=[len(bars) for bars in BARS.values()])
for panel, (title, bars) in zip(panels, BARS.items(), strict=True):
    ratios = [ratio(page, *where) for _, *where in bars]
    drawn = panel.barh([name for name, *_ in bars], [value - 1 for value in ratios], 0.7, left=1, color="#3d8bd4")
    panel.bar_label(drawn, [f"{value:g}x" for value in ratios], padding=4)
    panel.set(xscale="log", xlim=(0.7, 200), frame_on=False)
    panel.set_title(title, loc="left", fontsize=10, fontweight="bold")
    panel.tick_params(which="both", bottom=False, labelbottom=False, left=False)
    panel.axvline(1, color=INK, linewidth=0.8)
    panel.invert_yaxis()
figure.supxlabel("Times faster, on a log scale", fontsize=9)
figure.savefig(sys.argv[2], transparent=True, metadata={"Date": None, "Creator": None})
