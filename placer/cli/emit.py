"""`placer emit`."""

from pathlib import Path
from typing import Annotated

import placer
from placer.cli import streams
from placer.cli.options import OUT, Json, PlanFile


def emit(plan: PlanFile, out: Annotated[Path, OUT], as_json: Json = False) -> None:
    """Write the launch files again from a saved plan."""
    saved = placer.Plan.load(plan)
    written = saved.write(out)
    if as_json:
        streams.print_json({"files": [str(file) for file in written]})
        return
    from placer.report.terminal.plan import files_report

    streams.print_report(files_report(saved, written))
