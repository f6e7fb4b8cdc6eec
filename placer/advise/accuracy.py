"""Predict a table of runs with the cost model that `solve` uses."""

from placer.advise.cases import case_of
from placer.advise.scores import Predicted, score
from placer.errors import InputError
from placer.importers.files.runs import Run, read_runs
from placer.importers.files.text import PathLike
from placer.spec.accuracy import Accuracy, BadRun, Prediction, Summary


def accuracy(runs: PathLike) -> Accuracy:
    """A row that contradicts itself gets an `error`, and does not stop the others."""
    rows = [_predict(run) if isinstance(run, Run) else run for run in read_runs(runs)]
    predicted = [row for row in rows if isinstance(row, Predicted)]
    return Accuracy(
        runs=[_shown(row) if isinstance(row, Predicted) else row for row in rows],
        summary=Summary(
            rows=len(rows),
            refused=len(rows) - len(predicted),
            core=score([row for row in predicted if row.run.grade != "loose"]),
            loose=score([row for row in predicted if row.run.grade == "loose"]),
        ),
    )


def _predict(run: Run) -> Predicted | BadRun:
    try:
        return Predicted(run, case_of(run).predict())
    except InputError as error:
        return BadRun(id=run.id, error=f"{run.place}: {error}")


def _shown(row: Predicted) -> Prediction:
    return Prediction(
        id=row.run.id,
        step_s=row.estimate.step_s,
        peak_memory_gib=row.estimate.peak_memory_gib,
        fits=row.estimate.fits,
        measured_step_s=row.run.step_s,
        step_error=row.step_error,
        memory_error=row.memory_error,
    )
