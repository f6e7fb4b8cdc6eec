"""An audit: the findings, and the job beside the best plan."""

import shlex
from collections.abc import Iterator

from placer.report import phrases
from placer.report.terminal.blocks import Block, Fact, facts, line, table
from placer.report.terminal.findings import findings_report
from placer.report.terminal.layout import layout_facts
from placer.report.terminal.text import percent, scaled, seconds
from placer.spec.audit import AuditData, FlagChange
from placer.spec.plan import PlanData


def audit_report(audit: AuditData) -> Iterator[Block]:
    yield from findings_report(audit.findings)
    named = {"current": audit.current, "best": audit.best}
    plans = {name: plan for name, plan in named.items() if plan is not None}
    if not plans:
        return
    yield line("")
    yield facts([_job(next(iter(plans.values())))])
    yield line("")
    columns = [_column(plan) for plan in plans.values()]
    rows = [[label, *(column[label] for column in columns)] for label in columns[0]]
    yield table(["", *plans], rows, words=["", *plans])
    if audit.best is not None:
        yield line("")
        yield facts(_verdict(audit, audit.best))
        yield from map(_change, audit.changes)


def _job(plan: PlanData) -> Fact:
    training = plan.job.training
    return Fact(
        "Job",
        f"{scaled(plan.parameters)} parameters, {training.precision}; "
        f"{phrases.batch(training)}; "
        f"{plan.layout.gpus:,} x {plan.cluster.profile.gpu.name}",
    )


def _column(plan: PlanData) -> dict[str, str]:
    estimate = plan.estimate
    memory = phrases.memory_use(estimate)
    return {
        **{fact.label: fact.text for fact in layout_facts(plan.layout, plan.job)},
        "Step": phrases.step_and_mfu(estimate),
        "Waits": f"bubble {seconds(estimate.bubble_s)}; comm {seconds(estimate.exposed_comm_s)}",
        "Memory": memory if estimate.fits else f"DOES NOT FIT: {memory}",
    }


def _verdict(audit: AuditData, best: PlanData) -> Iterator[Fact]:
    error = best.likely_error
    if audit.gain is None:
        yield Fact("Gain", "not told, since the job has no step time as it is", "bold")
    elif audit.gain == 0:
        yield Fact("Gain", "none: no faster plan was found", "bold")
    else:
        doubt = ", which is within the likely error" if audit.gain <= error.median else ""
        yield Fact("Gain", f"{percent(audit.gain)} of the step{doubt}", "bold")
    yield Fact("Error", f"a step time is likely off by {percent(error.median)}: {error.basis}")
    if best.solver and best.solver.stopped_early:
        yield Fact("Search", f"stopped early, with a gap of {percent(best.solver.gap)}")
    yield from (Fact("Assumed", text) for text in best.assumptions)
    if audit.changes:
        yield Fact("Change", "for the best plan; a checkpoint may then need resharding")


def _change(change: FlagChange) -> Block:
    def written(values: list[str] | None) -> str:
        joiner = " " if change.flag.startswith("--") else "="
        return joiner.join([change.flag, *map(shlex.quote, values or [])])

    if change.best is None:
        return line(f"  remove  {written(change.current)}")
    if change.current is None:
        return line(f"  add     {written(change.best)}")
    return line(f"  set     {written(change.best)}  (now {shlex.join(change.current)})")
