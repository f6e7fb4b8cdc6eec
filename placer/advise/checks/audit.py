"""Audit a job, and set it beside the best plan."""

from collections.abc import Iterator, Mapping, Sequence

from placer.advise.checks import flags, launch, translated, vocabulary
from placer.advise.checks.changes import changes
from placer.advise.checks.subject import Subject, read_subject
from placer.errors import NoPlanError
from placer.importers.files.text import PathLike, name_of
from placer.planner import inputs
from placer.planner.evaluate import evaluate
from placer.planner.plan import Plan
from placer.planner.solve import solve
from placer.search.solver import Progress
from placer.spec.audit import NOTABLE_SHARE, AuditData
from placer.spec.finding import Finding, error, has_error, info, warning, worst_first
from placer.trainers import cost_model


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
    megatron_release: str | None = None,
    headroom: float | str | None = None,
    time_limit: float | None = None,
    progress: Progress | None = None,
) -> Audit:
    """Audit a launch script, which is never run, a job's YAML or a Megatron log.

    `arguments` are the script's own. `set` gives shell variables, Megatron's flags by names such
    as `vocab-size`, and as `model` the config.json or preset of a model that the job only names.
    `megatron_release` is by default that of a file that placer wrote, or else the newest.
    An illegal layout is a finding here, not a `NoPlanError`.
    """
    inputs.check_count("--nodes", nodes)
    inputs.check_time_limit(time_limit)
    share = inputs.read_headroom(headroom)
    subject = read_subject(script, cluster, arguments, set or {}, nodes, megatron_release)
    illegal = [*subject.reading.findings, *flags.broken_rules(subject)]
    current = best = None
    if subject.fills_nodes and flags.can_be_priced(subject) and not has_error(illegal):
        job, chosen = subject.reading.job, subject.reading.layout
        current = evaluate(
            job, subject.cluster, chosen, hosts=subject.hosts, gpus=subject.size.gpus
        )
    findings = [
        *illegal,
        *subject.findings,
        *flags.costs(subject, current),
        *flags.flag_findings(subject),
    ]
    if subject.start is not None:
        findings += launch.environment_findings(subject, subject.start)
        findings += launch.launcher_findings(subject, subject.start)
    fitting = current if current and current.estimate.fits else None
    try:
        best = _best(subject, fitting, share, time_limit, progress)
    except NoPlanError as nothing:
        finding = warning if flags.memory_savers(subject.flags) else error
        findings.append(finding("nothing-fits", " ".join(str(nothing).split())))
    findings += _node_order(subject, best)
    findings += vocabulary.refuse_guessed_verdict(name_of(script), findings, current, best)
    edits = changes(subject, best) if best else []
    if front_end := subject.translation:
        findings = list(translated.respelled(front_end, findings, current))
        edits = translated.spelled_changes(front_end, edits, subject.reading, best) if best else []
    return Audit(
        findings=worst_first(findings),
        current=current,
        best=best,
        gain=1 - best.estimate.step_s / fitting.estimate.step_s if best and fitting else None,
        changes=edits,
    )


def _best(
    subject: Subject,
    fitting: Plan | None,
    headroom: float,
    time_limit: float | None,
    progress: Progress | None,
) -> Plan | None:
    """The best plan: the job itself, if a choice that the search leaves out makes it faster,
    unless it lacks headroom that the search's plan has."""
    gpus, node_gpus = subject.size.gpus, subject.cluster.profile.gpus_per_node
    if gpus > node_gpus and gpus % node_gpus:
        return None
    job, cluster, front_end = subject.reading.job, subject.cluster, subject.translation
    pins = translated.expressible(front_end, subject.reading, cluster) if front_end else None
    try:
        found = solve(
            job,
            cluster,
            gpus=gpus,
            top=1,
            layout=pins,
            headroom=headroom,
            time_limit=time_limit,
            progress=progress,
        )
    except NoPlanError:
        if fitting is None:
            raise
        return fitting
    if front_end and front_end.on_ray:
        plain = evaluate(job, cluster, found.layout, gpus=gpus)
        found = plain.model_copy(update={"solver": found.solver})
    roomy = cost_model(job, cluster.profile, cluster.fabric).with_headroom(headroom).fits
    if fitting is None or (roomy(found.layout) and not roomy(fitting.layout)):
        return found
    return fitting if fitting.estimate.step_s <= found.estimate.step_s else found


def _node_order(subject: Subject, best: Plan | None) -> Iterator[Finding]:
    if best is None or best.placement.gain < NOTABLE_SHARE:
        return
    if subject.start is None or not launch.orders_nodes(subject.start):
        yield info(
            "node-order",
            f"the best plan's choice and order of nodes saves {best.placement.gain:.1%} of its "
            "step, which no flag gives; `best.hosts` in --json lists them",
        )
