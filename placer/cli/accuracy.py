"""`placer accuracy`."""

from pathlib import Path
from typing import Annotated

import typer

from placer.cli import streams
from placer.cli.options import Json, path


def accuracy(
    runs: Annotated[Path, typer.Argument(parser=path, metavar="RUNS.csv", help="A table of runs.")],
    as_json: Json = False,
) -> None:
    """Predict every row of a table of runs, and score those that were measured.

    The columns are those of measured/runs.csv. Measurements may be blank.
    """
    from placer.advise.accuracy import accuracy as predict
    from placer.spec.accuracy import BadRun

    result = predict(runs)
    for row in result.runs:
        if isinstance(row, BadRun):
            streams.tell(f"warning: {row.error}")
    if as_json:
        streams.print_json(result.model_dump(mode="json"))
    else:
        from placer.report.terminal.accuracy import accuracy_report

        streams.print_report(accuracy_report(result))
