"""Audit a job, and set it beside the best plan."""

from collections.abc import Iterator, Mapping, Sequence

from placer.advise.checks import environment, flags, launcher, layout
from placer.advise.checks.changes import changes
from placer.advise.checks.subject import Subject, read_subject
from placer.errors import NoPlanError
from placer.importers.files.text import PathLike
from placer.planner import inputs
from placer.planner.evaluate import evaluate
from placer.planner.plan import Plan
from placer.planner.solve import solve
from placer.search.solver import Progress
from placer.spec.audit import NOTABLE_SHARE, AuditData
from placer.spec.finding import Finding, error, has_error, info, worst_first


class Audit(AuditData):
    """What `check` returns."""

    current: Plan | None
    best: Plan | None


def check(
    script: PathLike,
    cluster: inputs.ClusterSource,
    arguments: Sequence[str] = (),
    *,
    set: Mapping[str, object] | None = None,
    nodes: int | None = None,
    megatron_release: str = "0.21",
    time_limit: float | None = None,
    progress: Progress | None = None,
) -> Audit:
    """Audit a Megatron launch script, which is never run, or a Megatron log.

    `arguments` are the script's own. `set` gives shell variables, and Megatron's flags by names
    such as `vocab-size`. An illegal layout is a finding here, not a `NoPlanError`.
    """
    inputs.check_count("--nodes", nodes)
    inputs.check_time_limit(time_limit)
    subject = read_subject(script, cluster, arguments, set or {}, nodes, megatron_release)
    illegal = [*subject.reading.findings, *layout.broken_rules(subject)]
    current = best = None
    if subject.fills_nodes and layout.can_be_priced(subject) and not has_error(illegal):
        job, chosen = subject.reading.job, subject.reading.layout
        current = evaluate(
            job, subject.cluster, chosen, hosts=subject.hosts, gpus=subject.size.gpus
        )
    findings = [
        *illegal,
        *subject.findings,
        *layout.costs(subject, current),
        *flags.findings(subject),
    ]
    if subject.start is not None:
        findings += environment.findings(subject, subject.start)
        findings += launcher.findings(subject, subject.start)
    try:
        best = _best(subject, current, time_limit, progress)
    except NoPlanError as nothing:
        findings.append(error("nothing-fits", " ".join(str(nothing).split())))
    runs = current is not None and current.estimate.fits
    return Audit(
        findings=worst_first([*findings, *_node_order(subject, best)]),
        current=current,
        best=best,
        gain=1 - best.estimate.step_s / current.estimate.step_s
        if best and current and runs
        else None,
        changes=changes(subject, best) if best else [],
    )


def _best(
    subject: Subject, current: Plan | None, time_limit: float | None, progress: Progress | None
) -> Plan | None:
    """The job itself, if it makes a choice that the search leaves out, and is the faster for it."""
    gpus, node_gpus = subject.size.gpus, subject.cluster.profile.gpus_per_node
    if gpus > node_gpus and gpus % node_gpus:
        return None
    runs = current if current is not None and current.estimate.fits else None
    try:
        found = solve(
            subject.reading.job,
            subject.cluster,
            gpus=gpus,
            top=1,
            time_limit=time_limit,
            progress=progress,
        )
    except NoPlanError:
        if runs is None:
            raise
        return runs
    return runs if runs and runs.estimate.step_s <= found.estimate.step_s else found


def _node_order(subject: Subject, best: Plan | None) -> Iterator[Finding]:
    if best is None or best.placement.gain < NOTABLE_SHARE:
        return
    if subject.start is None or not launcher.orders_nodes(subject.start):
        yield info(
            "node-order",
            f"the best plan's choice and order of nodes saves {best.placement.gain:.1%} of its "
            "step, which no flag gives; `best.hosts` in --json lists them",
        )
