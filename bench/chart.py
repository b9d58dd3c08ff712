"""Draws the README's chart from the tables of the benchmarks' page, so that the two cannot disagree."""

import re
import sys
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

# Each bar's name, the section and the start of the row that has it, and which of that row's ratios it is.
BARS = {
    "100 increments, against scikit-learn's warm refit": [
        ("Fashion-MNIST, k=256", "In increments", "Fashion", 0),
        ("word vectors, k=200", "In increments", "words", 0),
        ("sentence embeddings, k=128", "In increments", "sentences", 0),
        ("letter, k=26", "Increments", "letter", 0),
        ("a mixture of 1M rows, d=16, k=32", "Increments", "mixture(1,000,000, d=16", 0),
    ],
    "A converged fit, against faiss's 25 passes": [
        ("word vectors, k=16,384", "Many centres", "words", 0),
        ("word vectors, k=1,024", "In one fit", "words, 150,000, k=1,024", 0),
        ("Fashion-MNIST, k=256", "In one fit", "Fashion-MNIST, 60,000, k=256", 0),
        ("sentence embeddings, k=1,024", "In one fit", "sentences, 20,000, k=1,024", 0),
    ],
    "predict, against faiss's flat index": [
        ("word vectors, k=1,024", "Searching", "words | 300 | 1,024", 0),
        ("Fashion-MNIST, k=256", "Searching", "Fashion", 0),
        ("sentence embeddings, k=1,024", "Searching", "sentences | 384", 0),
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
    panel.set(xscale="log", xlim=(0.6, 150), frame_on=False)
    panel.set_title(title, loc="left", fontsize=10, fontweight="bold")
    panel.tick_params(which="both", bottom=False, labelbottom=False, left=False)
    panel.axvline(1, color=INK, linewidth=0.8)
    panel.invert_yaxis()
figure.supxlabel("Times faster, on a log scale", fontsize=9)
figure.savefig(sys.argv[2], transparent=True, metadata={"Date": None, "Creator": None})
