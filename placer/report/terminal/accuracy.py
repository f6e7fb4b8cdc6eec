"""A table of runs: the predictions, and their scores."""

from collections.abc import Iterator

from placer.report.terminal.blocks import Block, line, table
from placer.report.terminal.text import counted, seconds
from placer.spec.accuracy import MEASURES, Accuracy, Errors, Prediction

MOST_RUNS_SHOWN = 20


def accuracy_report(result: Accuracy) -> Iterator[Block]:
    yield from _runs(result)
    yield from _scores(result)


def _runs(result: Accuracy) -> Iterator[Block]:
    runs = [row for row in result.runs if isinstance(row, Prediction)]
    title = f"{counted(len(runs), 'run')} predicted"
    title += f", {result.summary.refused:,} refused" if result.summary.refused else ""
    if len(runs) > MOST_RUNS_SHOWN:
        which = "worst misses" if any(run.step_error for run in runs) else "first"
        title += f". These are the {MOST_RUNS_SHOWN} {which}; --json has all"
        runs = sorted(runs, key=lambda run: -abs(run.step_error or 0))[:MOST_RUNS_SHOWN]
    yield line(f"{title}.", "bold")
    rows = [
        [
            run.id,
            seconds(run.step_s),
            seconds(run.measured_step_s) if run.measured_step_s else "-",
            "-" if run.step_error is None else f"{run.step_error:+.1%}",
            f"{run.peak_memory_gib:.1f}",
            "yes" if run.fits else "no",
        ]
        for run in runs
    ]
    if rows:
        yield table(["Run", "predicted", "measured", "error", "peak GiB", "fits"], rows, {"Run"})


def _scores(result: Accuracy) -> Iterator[Block]:
    for grade, scores in (("Core", result.summary.core), ("Loose", result.summary.loose)):
        rows = []
        for key, label in MEASURES.items():
            if isinstance(measure := getattr(scores, key), Errors):
                sizes = (measure.median, measure.mean, measure.p90, measure.worst)
                rows.append([label, str(measure.count), *(f"{size:.1%}" for size in sizes), ""])
            elif measure:
                rows.append([label, str(measure.count), *[""] * 4, f"{measure.right:.1%}"])
        if rows:
            heads = [f"{grade} rows", "count", "median", "mean", "90th", "worst", "right"]
            yield line("")
            yield table(heads, rows, {heads[0]})
