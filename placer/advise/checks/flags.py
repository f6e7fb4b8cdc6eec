"""What a job's Megatron flags do: what is illegal, costly, unpriced or misspelt."""

import difflib
import re
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from placer.advise.checks.subject import Subject
from placer.importers.shell import unknown
from placer.planner.assumptions import TIGHT
from placer.planner.evaluate import evaluate
from placer.planner.plan import Plan
from placer.spec.audit import NOTABLE_SHARE
from placer.spec.finding import Finding, error, info, warning
from placer.spec.layout import Layout
from placer.spec.rules import Rule
from placer.trainers import rules_on, violations
from placer.trainers.megatron.conventions import quantized_gather
from placer.trainers.megatron.flags.table import LAYOUT_FLAGS
from placer.trainers.megatron.hybrids import is_hybrid
from placer.trainers.megatron.program import GPT_SCRIPT, HYBRID_SCRIPTS, entry_script, untrainable
from placer.trainers.megatron.reading.given import TABLE, Flags
from placer.trainers.megatron.reading.pattern import PATTERN_FLAGS

_STRICTER_THAN_MEGATRON = (
    "ep-overlap-lacks-recompute",
    "ep-overlap-takes-one-mtp-layer",
    "fsdp-needs-default-order",
)
"""Megatron-LM 0.21 may start in spite of these; plans keep them for Bridge and older releases."""
_OF_ONE_TRAINER = (
    "fsdp-lacks-offload",
    "old-hybrids-lack-full-recompute",
    "packed-lora-takes-one-sequence",
    "tp-divides-lora-rank",
)
"""The job starts in spite of these, under another trainer or as another job than is priced."""
_MEMORY_SAVERS = (
    "--freeze-base-model-for-mtp",
    "--freeze-parameters",
    "--freeze-parameters-ratio",
    "--freeze-parameters-regex",
    "--cpu-optimizer",
    "--cpu-offloading-num-layers",
    "--fine-grained-activation-offloading",
    "--distribute-saved-activations",
    "--tensor-parallel-num-weight-shards",
    "--expert-tensor-parallel-num-weight-shards",
    "--deepspeed",
)
_ALSO_UNPRICED = (
    "--rampup-batch-size",
    "--step-batch-size-schedule",
    "--delay-wgrad-compute",
    "--defer-embedding-wgrad-compute",
    "--disable-mamba-mem-eff-path",
    "--sequence-packing-scheduler",
    "--ds-sequence-parallel-size",
)
_WITHOUT_COST = (
    "--attention-cp-layout",
    "--layer-wise-param-layout",
    "--linear-cp-layout",
    "--mhc-recompute-layer-num",
    "--ckpt-format",
    "--cp-comm-type",
    "--data-parallel-sharding-strategy",
    "--init-model-with-meta-device",
    "--fsdp-double-buffer",
    "--overlap-param-gather",
    "--recompute-modules",
    "--use-sharp",
)
"""Layout flags that, where the reading has no use for them, change nothing that is priced."""
_TUNED_VALUES = {"--dsa-kernel-backend": " cudnn", "--layer-wise-param-layout": " compact"}
_MOST_FLAGS_SPELLED = 500
_OTHER_PROGRAM = re.compile(
    r"(?<![a-z])(bert|t5|ict|retro|a?vlm|vision|mimo|rl|inference|generat[a-z]+)(?![a-z])"
)


def broken_rules(subject: Subject) -> Iterator[Finding]:
    job, layout, stand_ins, _, _ = subject.reading
    for rule in rules_on(subject.cluster.fabric):
        why = None if rule.reads & stand_ins else rule.broken(job, layout, subject.cluster.profile)
        if why is not None and _may_start(subject, rule):
            yield warning(rule.name, f"{why}. Megatron-LM may start even so, but it is not priced")
        elif why is not None:
            yield error(rule.name, why + _expert_tp_note(subject, rule))


def _may_start(subject: Subject, rule: Rule) -> bool:
    if rule.name == "pp-divides-microbatches":
        return "--microbatch-group-size-per-virtual-pipeline-stage" in subject.flags
    if rule.name == "fsdp-initializes-every-block":
        return "--init-model-with-meta-device" not in subject.flags
    if rule.name in _OF_ONE_TRAINER:
        return True
    return rule.name in _STRICTER_THAN_MEGATRON and subject.reading.job.megatron_release != "0.15"


def _expert_tp_note(subject: Subject, rule: Rule) -> str:
    flag = "--expert-tensor-parallel-size"
    follows_tp = (
        "etp" in rule.reads and subject.reading.layout.etp > 1 and flag not in subject.flags
    )
    return f" ({flag} is left out, so it follows tp)" if follows_tp else ""


def can_be_priced(subject: Subject) -> bool:
    job, layout, stand_ins, _, _ = subject.reading
    return not stand_ins and not violations(
        job, layout, subject.cluster.profile, subject.cluster.fabric
    )


def costs(subject: Subject, current: Plan | None) -> Iterator[Finding]:
    if current is not None:
        yield from _memory(subject, current)
    yield from _off_nvlink(subject, current)
    yield from _left_off(subject, current)


def _memory(subject: Subject, plan: Plan) -> Iterator[Finding]:
    estimate, gpu = plan.estimate, subject.cluster.profile.gpu
    if estimate.fits:
        tight = (text for text in plan.warnings if text.startswith(TIGHT))
        yield from (warning("memory-tight", text[0].lower() + text[1:-1]) for text in tight)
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
    """Overlaps and sharding that the job leaves off. Each is priced alone, and named if it pays."""
    job, layout = subject.reading.job, subject.reading.layout
    for code, advice, keys in _options(layout):
        changed = layout.model_copy(update=keys)
        concerned = [rule for rule in rules_on(subject.cluster.fabric) if rule.reads & keys.keys()]
        if any(rule.broken(job, changed, subject.cluster.profile) for rule in concerned):
            continue
        if current is None:
            if "ep_overlap" not in keys:
                yield warning(code, advice)
            continue
        priced = evaluate(job, subject.cluster, changed, hosts=current.hosts, gpus=layout.gpus)
        before, after = current.estimate, priced.estimate
        share = 1 - after.step_s / before.step_s
        freed_gib = before.peak_memory_gib - after.peak_memory_gib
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
    replicated = layout.dp * layout.cp > 1
    if replicated and not layout.dp_overlap:
        gather = " --overlap-param-gather" * (layout.sharding != "none")
        yield "missing-overlap", f"add --overlap-grad-reduce{gather}", {"dp_overlap": True}
    if replicated and layout.sharding == "none":
        yield "optimizer-not-sharded", "add --use-distributed-optimizer", {"sharding": "optimizer"}
    if layout.tp > 1 and not layout.sequence_parallel:
        yield "no-sequence-parallel", "add --sequence-parallel", {"sequence_parallel": True}
    if layout.tp > 1 and not layout.tp_overlap:
        flags = "--sequence-parallel " * (not layout.sequence_parallel) + "--tp-comm-overlap"
        yield "missing-overlap", f"add {flags}", {"sequence_parallel": True, "tp_overlap": True}
    if layout.vpp > 1 and not layout.pp_overlap:
        yield "missing-overlap", "remove --no-overlap-p2p-communication", {"pp_overlap": True}
    if layout.ep > 1 and not layout.ep_overlap:
        yield "missing-overlap", "add --overlap-moe-expert-parallel-comm", {"ep_overlap": True}


def memory_savers(flags: Flags) -> list[str]:
    given = {name.replace("_", "-"): words for name, words in flags.items()}
    counts = (("0",), ("0.0",), ("1",))
    idle = {flag: counts[:2] if "freeze" in flag else counts for flag in _MEMORY_SAVERS}
    return [flag for flag, values in idle.items() if flag in given and given[flag] not in values]


def flag_findings(subject: Subject) -> Iterator[Finding]:
    if unpriced := list(dict.fromkeys(_unpriced(subject))):
        yield info("not-priced", f"the estimate leaves out {', '.join(unpriced)}")
    if assumed := list(_assumed(subject)):
        message = f"the job is priced as if it had {', '.join(assumed)}"
        yield info("priced-as-tuned", f"{message}, so it may be slower and larger than is shown")
    for why in untrainable(subject.reading.job, subject.cluster.profile):
        yield warning("not-trainable", why)
    if subject.start:
        yield from _other_program(subject)
    if not subject.is_log:
        yield from _misspelt(subject.reading.unused)


def _unpriced(subject: Subject) -> Iterator[str]:
    unused = subject.reading.unused
    yield from memory_savers(unused)
    layout_flags = [flag.name for flag in LAYOUT_FLAGS if flag.name not in _WITHOUT_COST]
    for name in (*_ALSO_UNPRICED, *layout_flags):
        if name is not None and name in unused and unused[name] != ("1",):
            yield name
    optimizer = "".join(unused.get("--optimizer", ["adam"]))
    if optimizer.lower() not in ("adam", "adamw"):
        yield f"--optimizer {unknown.readable(optimizer)} (Adam is priced)"


def _assumed(subject: Subject) -> Iterator[str]:
    job, layout, flags = subject.reading.job, subject.reading.layout, subject.flags
    wanted = []
    if job.model.moe:
        wanted += ["--moe-permute-fusion"]
        if job.megatron_release == "0.15" or "--no-moe-grouped-gemm" in flags:
            wanted += ["--moe-grouped-gemm"]
    training = job.training
    if training.precision == "fp8" and quantized_gather(training, layout, job.megatron_release):
        wanted += ["--fp8-param-gather"]
    if job.model.indexer:
        wanted += ["--dsa-kernel-backend"] * bool(job.model.mla) + ["--dsa-indexer-use-sparse-loss"]
    if job.model.residual_streams > 1:
        wanted += ["--use-fused-mhc"]
    if training.optimizer == "muon" and layout.sharding != "none":
        wanted += ["--layer-wise-param-layout"]
    if training.optimizer_offload:
        wanted += ["--overlap-cpu-optimizer-d2h-h2d"]
    if subject.cluster.fabric.sharp:
        wanted += ["--use-sharp"]
    for flag in wanted:
        if flags.get(flag) in (None, ("none",), ("padded",)):
            yield flag + _TUNED_VALUES.get(flag, "")


def _other_program(subject: Subject) -> Iterator[Finding]:
    """Megatron's other programs take the same flags, so only the name gives them away."""
    words = subject.start.words if subject.start else []
    before_flags = list(takewhile(lambda word: not word.startswith("--"), words)) or [""]
    path = next((word for word in words if word.endswith(".py")), before_flags[-1])
    name = "/".join(path.split("/")[-2 if path.endswith("/train.py") else -1 :])
    has_pattern = any(flag in subject.flags for flag in PATTERN_FLAGS)
    if has_pattern and name == GPT_SCRIPT:
        script = entry_script(subject.reading.job)
        yield error("wrong-program", f"{name} does not build a hybrid's pattern; run {script}")
    elif name in HYBRID_SCRIPTS and not is_hybrid(subject.reading.job.model):
        yield error(
            "wrong-program", f"{name} needs {PATTERN_FLAGS[0]}; give it, or run {GPT_SCRIPT}"
        )
    elif _OTHER_PROGRAM.search(name.lower()):
        message = f"{unknown.readable(name)} does not seem to train a decoder-only language model"
        yield warning("other-program", f"{message}; all else here is said as if it did")


def _misspelt(unused: Flags) -> Iterator[Finding]:
    """Megatron has hundreds of flags that we do not list, so only the nearest misses are named."""
    for name in list(unused)[:_MOST_FLAGS_SPELLED]:
        written = name[:80].lower().replace("_", "-")
        # Unlike most programs, Megatron takes no flag that is cut short.
        near = [written + end for end in ("-size", "-length") if written + end in TABLE]
        near = near or difflib.get_close_matches(written, TABLE, n=1, cutoff=0.94)
        if near and name not in TABLE and not any(each[:5] == "--no-" for each in (name, *near)):
            message = f"{unknown.readable(name)} is not read, and Megatron may refuse it"
            yield warning("flag-misspelt", f"{message}; is it {near[0]}?")
