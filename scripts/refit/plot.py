"""Predicted against measured step time, as an SVG."""

from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure

from placer.advise.accuracy import Predicted, is_recent

LIMITS_S = (0.1, 300.0)
TICKS_S = (0.1, 0.3, 1, 3, 10, 30, 100, 300)
COLOURS = {"dense, before 2024": "#999999", "MoE": "#d55e00", "dense, 2024 on": "#0072b2"}
# No personal style, random ids or embedded glyphs, so that one fit always gives the same file.
STYLE: list[str | dict[str, Any]] = ["default", {"svg.hashsalt": "placer", "svg.fonttype": "none"}]


@matplotlib.style.context(STYLE)
def write(path: Path, rows: list[Predicted]) -> None:
    figure = Figure(figsize=(5.8, 5.8))
    figure.subplots_adjust(left=0.12, bottom=0.1, right=0.96, top=0.94)
    axes = figure.add_subplot(xscale="log", yscale="log", xlim=LIMITS_S, ylim=LIMITS_S)
    timed = [row for row in rows if row.run.grade == "core" and row.run.step_s]
    for kind, colour in COLOURS.items():
        measured_s = [row.run.step_s or 0.0 for row in timed if _kind(row) == kind]
        predicted_s = [row.estimate.step_s for row in timed if _kind(row) == kind]
        axes.plot(measured_s, predicted_s, "o", color=colour, alpha=0.55, ms=4, mew=0, label=kind)
    for ratio, dashes in ((1, "-"), (0.8, "--"), (1.2, "--")):
        axes.plot(LIMITS_S, [ratio * s for s in LIMITS_S], dashes, color="#444444", linewidth=0.7)
    for axis, label in ((axes.xaxis, "measured step, s"), (axes.yaxis, "predicted step, s")):
        axis.set_ticks(TICKS_S, [f"{tick_s:g}" for tick_s in TICKS_S])
        axis.set_label_text(label)
    axes.minorticks_off()
    axes.grid(color="#e4e4e4")
    axes.legend(loc="upper left")
    axes.set_title("Each family predicted from the others; dashes mark 20% off", fontsize=10)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def _kind(row: Predicted) -> str:
    if row.run.experts > 1:
        return "MoE"
    return "dense, 2024 on" if is_recent(row.run) else "dense, before 2024"
