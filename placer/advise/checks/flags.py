"""What the estimate leaves out of a command, and flags that look misspelt."""

import difflib
import re
from collections.abc import Iterator
from itertools import takewhile

from placer.advise.checks.subject import Subject
from placer.importers.shell import unknown
from placer.spec.finding import Finding, info, warning
from placer.trainers.megatron.flags.table import LAYOUT_FLAGS
from placer.trainers.megatron.reading.given import DEFAULTS, TABLE, Flags

_MEMORY_SAVERS = (
    "--optimizer-cpu-offload",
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
    "--attention-output-gate",
    "--ds-sequence-parallel-size",
)
_WITHOUT_COST = (
    "--ckpt-format",
    "--cp-comm-type",
    "--data-parallel-sharding-strategy",
    "--init-model-with-meta-device",
    "--no-gradient-accumulation-fusion",
    "--overlap-param-gather",
    "--recompute-modules",
    "--use-sharp",
)
"""Layout flags that, where the reading has no use for them, change nothing that is priced."""
_MOST_FLAGS_SPELLED = 500
_OTHER_PROGRAM = re.compile(
    r"(?<![a-z])(bert|t5|ict|retro|mamba|a?vlm|vision|mimo|rl|inference|generat[a-z]+)(?![a-z])"
)


def memory_savers(flags: Flags) -> list[str]:
    return [flag for flag in _MEMORY_SAVERS if flags.get(flag) not in (None, ("0",), ("1",))]


def findings(subject: Subject) -> Iterator[Finding]:
    if unpriced := list(dict.fromkeys(_unpriced(subject))):
        yield info("not-priced", f"the estimate leaves out {', '.join(unpriced)}")
    if assumed := list(_assumed(subject)):
        message = f"the job is priced as if it had {', '.join(assumed)}"
        yield info("priced-as-tuned", f"{message}, so it may be slower and larger than is shown")
    if subject.start:
        yield from _other_program(subject.start.words)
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
    wanted = ["--cross-entropy-loss-fusion"]
    if job.model.moe:
        wanted += ["--moe-permute-fusion"]
        if job.megatron_release == "0.15" or "--no-moe-grouped-gemm" in flags:
            wanted += ["--moe-grouped-gemm"]
    if job.training.precision == "fp8" and layout.sharding != "none":
        wanted += ["--fp8-param-gather"]
    if subject.cluster.fabric.sharp:
        wanted += ["--use-sharp"]
    yield from (flag for flag in wanted if flag not in flags)
    for flag in ("--attention-dropout", "--hidden-dropout"):
        if re.search("[1-9]", "".join(flags.get(flag, [DEFAULTS[flag]]))):
            yield f"{flag} 0"


def _other_program(words: list[str]) -> Iterator[Finding]:
    """Megatron's other programs take the same flags, so only the name gives them away."""
    before_flags = list(takewhile(lambda word: not word.startswith("--"), words)) or [""]
    path = next((word for word in words if word.endswith(".py")), before_flags[-1])
    name = "/".join(path.split("/")[-2 if path.endswith("/train.py") else -1 :])
    if _OTHER_PROGRAM.search(name.lower()):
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
