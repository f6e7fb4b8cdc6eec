"""The runs in measured/ that the fit reads."""

import sys
from pathlib import Path

from placer.advise.cases import Case, case_of
from placer.importers.files.runs import Run, read_runs

ROOT = Path(__file__).resolve().parents[2]
LEAST_TIMED_HIDDEN, LEAST_TIMED_LAYERS = 2048, 14
"""Smaller models in more_runs.csv are toys, whose times say nothing."""


def fitted_rows() -> list[tuple[Run, Case]]:
    more = [
        run
        for run in _runs("more_runs.csv")
        if run.step_s and run.hidden >= LEAST_TIMED_HIDDEN and run.layers >= LEAST_TIMED_LAYERS
    ]
    return [(run, case_of(run)) for run in (*_runs("runs.csv"), *_runs("new_kinds.csv"), *more)]


def is_in(run: Run, table: str) -> bool:
    return Path(run.place.rpartition(":")[0]).name == table


def _runs(table: str) -> list[Run]:
    runs = []
    for run in read_runs(ROOT / "measured" / table):
        if not isinstance(run, Run):
            sys.exit(run.error)
        runs.append(run)
    return runs
