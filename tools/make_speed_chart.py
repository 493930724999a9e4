"""Draws docs/pictures/speed.png from the tables in docs/performance.md: python tools/make_speed_chart.py"""

import re
from pathlib import Path

from matplotlib.figure import Figure

docs = Path(__file__).parents[1] / "docs"
sections = dict(
    re.findall(r"^## (.*?)\n(.*?)(?=^## |\Z)", (docs / "performance.md").read_text(), re.MULTILINE | re.DOTALL)
)


def ratios(section):
    """Each row's name, batch and first ratio."""
    return re.findall(r"^\| (.+?) \| (\d+) \|.*?\*\*([\d.]+)x\*\*", sections[section], re.MULTILINE)


charts = {
    "Training step": [(name, ratio) for name, _, ratio in ratios("Training speed")],
    "Inference on a batch": [(name, ratio) for name, batch, ratio in ratios("Inference speed") if batch != "1"],
}
peers = dict(zip(charts, ("PyTorch", "ONNX Runtime or OpenVINO"), strict=True))
figure = Figure(figsize=(10, 3.1), layout="constrained")
for ax, (title, rows) in zip(figure.subplots(1, 2), charts.items(), strict=True):
    bars = ax.barh([name for name, _ in rows], [float(ratio) for _, ratio in rows], 0.7, color="#2f74d0")
    ax.bar_label(bars, fmt="%.1fx", padding=3, fontsize=9)
    ax.axvline(1, color="black", linewidth=0.8)
    ax.invert_yaxis()
    ax.margins(x=0.1, y=0.02)
    ax.set_title(title, fontsize=10)
    ax.set_xlabel(f"times as fast as {peers[title]}", fontsize=9)
    ax.tick_params(labelsize=9)
    ax.spines[["top", "right"]].set_visible(False)
figure.savefig(docs / "pictures/speed.png", dpi=100)
