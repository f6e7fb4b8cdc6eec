"""How published layouts rank in placer's own search: `python -m benchmarks.experts`.

Each distinct job published from 2025 on is solved freely, on its own GPUs, software and numerics.
A plan that claims much over a tuned recipe is more likely a hole in the cost model.
"""

import math
import statistics
import sys
from pathlib import Path
from typing import NamedTuple

import placer
from placer.advise.cases import case_of
from placer.importers.files.runs import Run, read_runs
from placer.search.candidates import degrees
from placer.spec.layout import Layout

RUNS = Path(__file__).resolve().parents[1] / "measured/runs.csv"
SINCE_YEAR = 2025
TOP = 10
SUSPECT_GAIN = 0.15


class Ranked(NamedTuple):
    run: Run
    published: Layout
    best: Layout
    rank: int | None
    """Of the published degrees, or None past the top."""
    gain: float
    """The share of the published layout's time that the plan claims to save: of its predicted or
    its measured time, whichever is less, so that a miss on that run is not counted as a claim."""


def distinct_jobs() -> list[Run]:
    """The fastest run of each job, since later releases repeat it."""
    fastest: dict[tuple[object, ...], Run] = {}
    runs = [run for run in read_runs(RUNS) if isinstance(run, Run) and run.step_s]
    for run in sorted(runs, key=lambda run: run.step_s or 0):
        if run.grade == "core" and (run.year or 0) >= SINCE_YEAR:
            shape = (run.layers, run.hidden, run.experts, run.seq_len, run.global_batch)
            fastest.setdefault((*shape, run.gpu, run.gpus, run.precision), run)
    return sorted(fastest.values(), key=lambda run: (run.model, run.gpu, run.gpus, run.precision))


def rank(run: Run) -> Ranked:
    case = case_of(run)
    # These need a library or a release that the run may not have had.
    pins = {"dispatcher": case.layout.dispatcher, "ep_overlap": case.layout.ep_overlap}
    plan = placer.solve(case.job, case.cluster, gpus=run.gpus, top=TOP, layout=pins)
    order = [degrees(plan.layout), *(degrees(each.layout) for each in plan.alternatives)]
    place = order.index(degrees(case.layout)) + 1 if degrees(case.layout) in order else None
    gain = 1 - plan.estimate.step_s / min(case.predict().step_s, run.step_s or math.inf)
    return Ranked(run, case.layout, plan.layout, place, gain)


def shown(layout: Layout) -> str:
    keys = ("tp", "pp", "vpp", "cp", "ep", "etp", "micro_batch")
    words = [f"{key} {value}" for key in keys if (value := getattr(layout, key)) > 1]
    words += ["fsdp"] * (layout.sharding == "fsdp") + ["recompute"] * (layout.recompute != "none")
    return ", ".join(words) or "dp only"


def summary(name: str, rows: list[Ranked]) -> str:
    gains = [row.gain for row in rows]
    within = [sum(bool(row.rank and row.rank <= most) for row in rows) for most in (1, 3, TOP)]
    cells = [name, len(rows), *within, f"{statistics.median(gains):.1%}", f"{max(gains):.1%}"]
    return f"| {' | '.join(map(str, cells))} | {sum(gain > SUSPECT_GAIN for gain in gains)} |"


def main(only: str = "") -> None:
    rows = []
    for run in (run for run in distinct_jobs() if only in run.model):
        rows.append(row := rank(run))
        job = f"{run.id} {run.model} {run.gpus} x {run.gpu} {run.precision}"
        place = row.rank or f"past {TOP}"
        print(f"{job}: ({shown(row.published)}) ranks {place}; ", end="")
        print(f"({shown(row.best)}) gains {row.gain:.1%}", flush=True)
    print(f"\n| jobs | count | first | top 3 | top {TOP} | median gain | most | over 15% |")
    print(f"|{' --- |' * 8}")
    for name, routed in (("dense", False), ("MoE", True)):
        if kind := [row for row in rows if (row.run.experts > 1) == routed]:
            print(summary(name, kind))


if __name__ == "__main__":
    main(*sys.argv[1:])
