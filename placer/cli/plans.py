"""How a plan is handed over: by each command that makes one, and again by `placer emit`."""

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


def deliver(plan: "placer.Plan", out: Path | None, as_json: bool) -> None:
    """Files come first: a reader that stops early, as `head` does, must not cost them."""
    written = plan.write(out) if out else []
    if as_json:
        _warn(plan)
        streams.print_json(plan.model_dump(mode="json"))
        return
    from placer.report.terminal.plan import plan_report

    streams.print_report(plan_report(plan, written))


def _warn(plan: "placer.Plan") -> None:
    """What the report would have said first, and a reader of JSON may not look for."""
    if not plan.estimate.fits:
        streams.tell("warning: this layout does not fit in memory")
    if plan.solver and plan.solver.stopped_early:
        streams.tell(f"warning: the search stopped early, with a gap of {plan.solver.gap:.2%}")
    if plan.change and plan.change.reshard_checkpoint:
        streams.tell("warning: the checkpoint must be resharded for this layout")
