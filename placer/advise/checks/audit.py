"""Audit a job, set it beside the best plan, and list the edits that lead from one to the other."""

from collections.abc import Iterator, Mapping, Sequence

from placer.advise.checks import flags, launch
from placer.advise.checks.subject import Subject, read_subject
from placer.errors import NoPlanError
from placer.importers.files.text import PathLike
from placer.importers.shell import unknown
from placer.planner import inputs
from placer.planner.evaluate import evaluate
from placer.planner.plan import Plan
from placer.planner.solve import solve
from placer.search.solver import Progress
from placer.spec.audit import NOTABLE_SHARE, AuditData, FlagChange
from placer.spec.finding import Finding, error, has_error, info, warning, worst_first
from placer.spec.plan import PlanData
from placer.trainers import cost_model
from placer.trainers.megatron.flags import megatron_env
from placer.trainers.megatron.flags.flag import Flag, Run
from placer.trainers.megatron.flags.table import LAYOUT_FLAGS
from placer.trainers.megatron.reading.given import TABLE, default_of, flags_of
from placer.trainers.megatron.reading.pattern import PATTERN_FLAGS

_FOR_SPEED = (
    "--micro-batch-size",
    "--moe-token-dispatcher-type",
    "--moe-flex-dispatcher-backend",
    "--moe-enable-deepep",
    "--moe-grouped-gemm",
    "--no-moe-grouped-gemm",
    "--disable-moe-grouped-gemm",
    "--moe-permute-fusion",
    "--cross-entropy-loss-fusion",
    "--fp8-param-gather",
    "--fp4-param-gather",
    "--reuse-grad-buf-for-mxfp8-param-ag",
    "--megatron-fsdp-main-grads-dtype",
)
_TIED_TO_THE_OLD_LAYOUT = (
    "--checkpoint-activations",
    "--defer-embedding-wgrad-compute",
    "--delay-wgrad-compute",
    "--distribute-saved-activations",
    "--overlap-param-gather-with-optimizer-step",
    "--use-custom-fsdp",
)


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
    headroom: float | str | None = None,
    time_limit: float | None = None,
    progress: Progress | None = None,
) -> Audit:
    """Audit a Megatron launch script, which is never run, or a Megatron log.

    `arguments` are the script's own. `set` gives shell variables, and Megatron's flags by names
    such as `vocab-size`. An illegal layout is a finding here, not a `NoPlanError`.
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
    return Audit(
        findings=worst_first([*findings, *_node_order(subject, best)]),
        current=current,
        best=best,
        gain=1 - best.estimate.step_s / fitting.estimate.step_s if best and fitting else None,
        changes=changes(subject, best) if best else [],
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
    job, cluster = subject.reading.job, subject.cluster
    try:
        found = solve(
            job,
            cluster,
            gpus=gpus,
            top=1,
            headroom=headroom,
            time_limit=time_limit,
            progress=progress,
        )
    except NoPlanError:
        if fitting is None:
            raise
        return fitting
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


def changes(subject: Subject, best: PlanData) -> list[FlagChange]:
    """The fewest edits that make a job the best plan. None touches the model or its numerics."""
    job, sharp = best.job, best.cluster.fabric.sharp
    run = Run(job.model, job.training, best.layout, job.megatron_release, sharp)
    planned, given = flags_of(best.megatron_args), subject.flags
    wanted: dict[str, tuple[str, ...] | None] = {}
    for flag in (*LAYOUT_FLAGS, *(TABLE[name] for name in _FOR_SPEED)):
        if flag.name is not None and _matters(flag, run, subject):
            wanted[flag.name] = planned.get(flag.name)
    if best.layout != subject.reading.layout:
        wanted |= dict.fromkeys(_TIED_TO_THE_OLD_LAYOUT)
    # Left out, it would follow the new degrees.
    wanted["--global-batch-size"] = planned["--global-batch-size"]
    edits = [
        FlagChange(flag=name, current=_shown(given.get(name)), best=_shown(words))
        for name, words in wanted.items()
        if _effect(name, given.get(name)) != _effect(name, words)
    ]
    return [*edits, *_variables(subject, best)]


def _matters(flag: Flag, run: Run, subject: Subject) -> bool:
    """A flag that the best plan has no use for may stay, unless Megatron would then refuse it."""
    if flag.name == "--ckpt-format" and subject.flags.get(flag.name) == ("fsdp_dtensor",):
        return True
    return flag.applies(run) or (flag.name in PATTERN_FLAGS and not subject.is_log)


def _effect(name: str, words: tuple[str, ...] | None) -> list[str] | None:
    if words is not None:
        return sorted(filter(unknown.is_known, words))
    default = default_of(name)
    return None if default is None else [str(default)]


def _shown(words: tuple[str, ...] | None) -> list[str] | None:
    return None if words is None else list(map(unknown.readable, words))


def _variables(subject: Subject, best: PlanData) -> Iterator[FlagChange]:
    """The variables to change. A log shows none, so it is taken to have had what it needed."""
    if subject.start is not None:
        current = subject.start.environment
    else:
        had = megatron_env(subject.reading.job, subject.reading.layout, subject.cluster)
        current = {variable.name: variable.value for variable in had}
    for variable in megatron_env(best.job, best.layout, best.cluster):
        value = current.get(variable.name)
        if not variable.accepts(launch.value_when_unset(variable.name) if value is None else value):
            now = None if value is None else [unknown.readable(value)]
            yield FlagChange(flag=variable.name, current=now, best=[variable.value])
