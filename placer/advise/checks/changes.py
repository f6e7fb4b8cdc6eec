"""The edits that lead from a job to the best plan."""

from collections.abc import Iterator

from placer.advise.checks import launch
from placer.advise.checks.refused import Refused
from placer.advise.checks.subject import Subject
from placer.importers.shell import unknown
from placer.spec.audit import FlagChange
from placer.spec.plan import PlanData
from placer.trainers.megatron.arguments.parser import parser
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


def changes(subject: Subject, best: PlanData) -> list[FlagChange]:
    """The fewest edits that make a job the best plan. None touches the model or its numerics,
    unless Megatron refuses those as they are."""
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
    release = job.megatron_release
    edits = {
        name: words
        for name, words in wanted.items()
        if _effect(name, given.get(name), release) != _effect(name, words, release)
    }
    listed = [
        FlagChange(
            flag=name,
            current=unknown.readable_words(given.get(name)),
            best=unknown.readable_words(words),
        )
        for name, words in Refused(subject, best.layout.gpus).accepted(edits).items()
        if given.get(name) != words
    ]
    return [*listed, *_variables(subject, best)]


def _matters(flag: Flag, run: Run, subject: Subject) -> bool:
    """A flag that the best plan has no use for may stay, unless Megatron would then refuse it."""
    if flag.name == "--ckpt-format" and subject.flags.get(flag.name) == ("fsdp_dtensor",):
        return True
    return flag.applies(run) or (flag.name in PATTERN_FLAGS and not subject.is_log)


def _effect(name: str, words: tuple[str, ...] | None, release: str) -> list[str] | None:
    if words is not None:
        return sorted(filter(unknown.is_known, words))
    form = parser(release).get(name)
    default = form.default if form and form.default else default_of(name)
    return None if default is None else [str(default)]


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
