"""How every command that makes a plan hands it over."""

from pathlib import Path
from typing import TYPE_CHECKING

from placer.cli import streams

if TYPE_CHECKING:
    from placer import Plan


def deliver(plan: "Plan", out: Path | None, as_json: bool) -> None:
    """Files come first: a reader that stops early, as `head` does, must not cost them."""
    written = plan.write(out) if out else []
    if as_json:
        _warn(plan)
        streams.print_json(plan.model_dump(mode="json"))
        return
    from placer.report.terminal.plan import plan_report

    streams.print_report(plan_report(plan, written))


def _warn(plan: "Plan") -> None:
    """What the report would have said first, and a reader of JSON may not look for."""
    if not plan.estimate.fits:
        streams.tell("warning: this layout does not fit in memory")
    if plan.solver and plan.solver.stopped_early:
        streams.tell(f"warning: the search stopped early, with a gap of {plan.solver.gap:.2%}")
    if plan.change and plan.change.reshard_checkpoint:
        streams.tell("warning: the checkpoint must be resharded for this layout")
