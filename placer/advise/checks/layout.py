"""What is illegal in a layout, and what costs it memory or time."""

from collections.abc import Iterator
from typing import Any

from placer.advise.checks.flags import memory_savers
from placer.advise.checks.subject import Subject
from placer.planner.evaluate import evaluate
from placer.planner.plan import Plan
from placer.spec.audit import NOTABLE_SHARE
from placer.spec.finding import Finding, error, info, warning
from placer.spec.layout import Layout
from placer.spec.rules import Rule
from placer.trainers import RULES, violations

_STRICTER_THAN_MEGATRON = (
    "ep-overlap-lacks-recompute",
    "ep-overlap-takes-one-mtp-layer",
    "fsdp-needs-default-order",
)
"""Megatron-LM 0.21 may start in spite of these; plans keep them for Bridge and older releases."""


def broken_rules(subject: Subject) -> Iterator[Finding]:
    job, layout, stand_ins, _, _ = subject.reading
    for rule in RULES:
        why = None if rule.reads & stand_ins else rule.broken(job, layout, subject.cluster.profile)
        if why is not None and _may_start(subject, rule):
            yield warning(rule.name, f"{why}. Megatron-LM may start even so, but it is not priced")
        elif why is not None:
            yield error(rule.name, why + _expert_tp_note(subject, rule))


def _may_start(subject: Subject, rule: Rule) -> bool:
    if rule.name == "pp-divides-microbatches":
        return "--microbatch-group-size-per-virtual-pipeline-stage" in subject.flags
    return rule.name in _STRICTER_THAN_MEGATRON and subject.reading.job.megatron_release != "0.15"


def _expert_tp_note(subject: Subject, rule: Rule) -> str:
    flag = "--expert-tensor-parallel-size"
    follows_tp = (
        "etp" in rule.reads and subject.reading.layout.etp > 1 and flag not in subject.flags
    )
    return f" ({flag} is left out, so it follows tp)" if follows_tp else ""


def can_be_priced(subject: Subject) -> bool:
    return not subject.reading.stand_ins and _is_legal(subject, subject.reading.layout)


def _is_legal(subject: Subject, layout: Layout) -> bool:
    return not violations(subject.reading.job, layout, subject.cluster.profile)


def costs(subject: Subject, current: Plan | None) -> Iterator[Finding]:
    if current is not None:
        yield from _memory(subject, current)
    yield from _off_nvlink(subject, current)
    yield from _left_off(subject, current)


def _memory(subject: Subject, plan: Plan) -> Iterator[Finding]:
    estimate, gpu = plan.estimate, subject.cluster.profile.gpu
    if estimate.fits:
        return
    stage = max(plan.memory, key=lambda stage: stage.total_gib)
    state_gib = stage.weights_gib + stage.gradients_gib + stage.optimizer_gib
    message = (
        f"out of memory by {estimate.peak_memory_gib - estimate.memory_limit_gib:,.1f} GiB: "
        f"pipeline rank {stage.pp_rank} needs {estimate.peak_memory_gib:,.1f} GiB of "
        f"{estimate.memory_limit_gib:,.1f} usable, of which {state_gib:,.1f} is model state and "
        f"{stage.activations_gib:,.1f} activations"
    )
    if savers := memory_savers(subject.flags):
        yield warning(
            "memory-overflow", f"{message}; but what {', '.join(savers)} saves is not priced"
        )
    elif estimate.peak_memory_gib * 1024 < gpu.memory_mib - gpu.reserved_mib:
        yield warning("memory-overflow", f"{message}; it may just run, with nothing to spare")
    else:
        yield error("memory-overflow", message)


def _off_nvlink(subject: Subject, plan: Plan | None) -> Iterator[Finding]:
    profile = subject.cluster.profile
    domain_gpus = profile.domain_gpus
    if plan is None:
        if (tp := subject.reading.layout.tp) > domain_gpus:
            message = f"tp groups of {tp} ranks leave NVLink, which joins {domain_gpus} GPUs"
            yield warning("leaves-nvlink", f"{message}; lower tp")
        return
    for group in plan.groups:
        if group.group in ("tp", "etp", "cp", "ep") and group.tier != "nvlink":
            # CP and EP often must leave it, and can hide their traffic.
            yield (warning if group.group.endswith("tp") else info)(
                "leaves-nvlink",
                f"{group.group} groups of {group.ranks} ranks leave NVLink, which joins "
                f"{domain_gpus} GPUs, for the {group.tier} switches: {group.gb_per_s:,.0f} GB/s, "
                f"and {group.exposed_s / plan.estimate.step_s:.1%} of the step exposed",
            )


def _left_off(subject: Subject, current: Plan | None) -> Iterator[Finding]:
    """Each is tried by itself, and named only if it pays."""
    job, layout = subject.reading.job, subject.reading.layout
    for code, advice, keys in _options(layout):
        changed = layout.model_copy(update=keys)
        concerned = [rule for rule in RULES if rule.reads & keys.keys()]
        if any(rule.broken(job, changed, subject.cluster.profile) for rule in concerned):
            continue
        if current is None:
            if "ep_overlap" not in keys:
                yield warning(code, advice)
            continue
        before = current.estimate
        after = evaluate(
            job, subject.cluster, changed, hosts=current.hosts, gpus=layout.gpus
        ).estimate
        share, freed_gib = (
            1 - after.step_s / before.step_s,
            before.peak_memory_gib - after.peak_memory_gib,
        )
        if share > 0 and (after.fits or not before.fits):
            saves = f"{share:.1%} of the step" if share >= 0.0005 else "under 0.1% of the step"
            saves += f" and {freed_gib:,.1f} GiB" * (freed_gib >= 0.1)
            yield (warning if share >= NOTABLE_SHARE else info)(
                code, f"{advice}, which saves {saves}"
            )
        elif freed_gib >= 1 and not before.fits:
            yield warning(code, f"{advice}, which saves {freed_gib:,.1f} GiB")
    gathers_late = layout.sharding == "optimizer" and "--overlap-param-gather" not in subject.flags
    if gathers_late and layout.dp_overlap and layout.dp * layout.cp > 1:
        message = "add --overlap-param-gather; the estimate takes the gather as hidden already"
        yield warning("missing-overlap", message)


def _options(layout: Layout) -> Iterator[tuple[str, str, dict[str, Any]]]:
    if layout.dp * layout.cp > 1:
        if not layout.dp_overlap:
            flags = "--overlap-grad-reduce" + " --overlap-param-gather" * (
                layout.sharding != "none"
            )
            yield "missing-overlap", f"add {flags}", {"dp_overlap": True}
        if layout.sharding == "none":
            yield (
                "optimizer-not-sharded",
                "add --use-distributed-optimizer",
                {"sharding": "optimizer"},
            )
    if layout.tp > 1 and not layout.sequence_parallel:
        yield "no-sequence-parallel", "add --sequence-parallel", {"sequence_parallel": True}
    if layout.tp > 1 and not layout.tp_overlap:
        flags = "--sequence-parallel " * (not layout.sequence_parallel) + "--tp-comm-overlap"
        yield "missing-overlap", f"add {flags}", {"sequence_parallel": True, "tp_overlap": True}
    if layout.vpp > 1 and not layout.pp_overlap:
        yield "missing-overlap", "remove --no-overlap-p2p-communication", {"pp_overlap": True}
    if layout.ep > 1 and not layout.ep_overlap:
        yield "missing-overlap", "add --overlap-moe-expert-parallel-comm", {"ep_overlap": True}
