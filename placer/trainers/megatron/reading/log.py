"""A Megatron log: the arguments that it prints as it starts, and how long a step took."""

import re
from statistics import median, quantiles
from typing import NamedTuple

from placer.errors import InputError
from placer.spec.units import MIB
from placer.trainers.megatron.reading.given import Flags, default_of, switches

MAX_LOG_BYTES = 32 * MIB
MAX_ARGUMENTS = 10_000
MAX_LINE_CHARACTERS = 20_000

# A line may start with a rank, a time or both.
_ARGUMENT = re.compile(r"(?<![\w.])([A-Za-z_]\w{1,80}) \.{2,60} (.*)")
_FIRST, END_OF_ARGUMENTS = "- arguments -", "- end of arguments -"
_PADDED_VOCAB = re.compile(r"padded vocab \(size: ([0-9]{1,9})\)")

_RENAMED = {
    "fp8": "--fp8-format",
    "fp4": "--fp4-format",
    "microbatch_group_size_per_vp_stage": "--microbatch-group-size-per-virtual-pipeline-stage",
    "activations_checkpoint_method": "--recompute-method",
    "activations_checkpoint_num_layers": "--recompute-num-layers",
}
_FLAG_WHEN_FALSE = {
    "add_bias_linear": "--disable-bias-linear",
    "add_position_embedding": "--no-position-embedding",
    "moe_grouped_gemm": "--no-moe-grouped-gemm",
    "overlap_p2p_comm": "--no-overlap-p2p-communication",
}
_SHARDS_FOLLOW = {
    "--tensor-parallel-num-weight-shards": "tensor_model_parallel_size",
    "--tensor-parallel-num-sequence-shards": "tensor_model_parallel_size",
    "--expert-tensor-parallel-num-weight-shards": "expert_tensor_parallel_size",
}

FEW_READINGS = 5
"""With fewer steady readings than this, a step time deserves a warning."""

_MARK = "elapsed time per iteration"
_MAX_LINE_CHARACTERS = 4000
# A line may start with a rank, a time or both. Megatron-DeepSpeed gives seconds.
_ITERATION = re.compile(r"iteration +([0-9]{1,12}) ?/ *[0-9]")
_ELAPSED = re.compile(_MARK + r" \((ms|s)\): *([0-9]{1,12}(?:\.[0-9]{1,12})?)(?![\w.])")
_BATCH = re.compile(r"global batch size: *([0-9]{1,9}) *\|")


class Logged(NamedTuple):
    """A command line that would give the arguments in a log."""

    flags: Flags
    gpus: int | None
    place: str


def is_log(text: str) -> bool:
    return any(f"{name} ...." in text for name in ("num_layers", "hidden_size", "adam_beta1"))


def logged_flags(text: str, name: str) -> Logged:
    """The flags of the last dump of arguments, since a restarted job prints one each time."""
    if not is_log(text):
        raise InputError(f"{name}: holds no list of Megatron's arguments; give the log of rank 0")
    end = text.rfind(END_OF_ARGUMENTS)
    start = max(text.rfind(_FIRST, 0, len(text) if end < 0 else end), 0)
    place = f"{name}:{text.count(chr(10), 0, start) + 1}"
    values = _values(text[start : len(text) if end < 0 else end], place)
    world_size = values.get("world_size", "")
    if end < 0 and not world_size:
        raise InputError(f"{place}: the arguments stop before their end; give all of them")
    flags = _flags(values)
    if vocab := _PADDED_VOCAB.search(text, start):
        flags["--vocab-size"] = (vocab[1],)
    is_count = re.fullmatch("[1-9][0-9]{0,8}", world_size)
    return Logged(flags, int(world_size) if is_count else None, place)


def _values(dump: str, place: str) -> dict[str, str]:
    lines = [line for line in dump.split("\n") if " .." in line]
    if len(lines) > 10 * MAX_ARGUMENTS or sum(map(len, lines)) > 1000 * MAX_ARGUMENTS:
        raise InputError(f"{place}: the list of arguments is longer than any that Megatron prints")
    found = (_ARGUMENT.search(line[:MAX_LINE_CHARACTERS]) for line in lines)
    values: dict[str, str] = {}
    for each in filter(None, found):
        values.setdefault(each[1].lower(), each[2].strip())
    return values


def _flags(values: dict[str, str]) -> Flags:
    flags: Flags = {}
    for key, value in values.items():
        flag, folded = _RENAMED.get(key, f"--{key.replace('_', '-')}"), value.lower()
        if folded == "false" and key in _FLAG_WHEN_FALSE:
            flags[_FLAG_WHEN_FALSE[key]] = ()
        elif folded == "true":
            flags[flag] = ()
        elif key == "position_embedding_type" and value == "none":
            flags[flag] = (value,)
        elif folded not in ("false", "none", "[]", "") and flag not in switches():
            words = _words(value)
            if words != (str(default_of(flag)),):
                flags[flag] = words
    _undo_validation(flags, values)
    return flags


def _words(value: str) -> tuple[str, ...]:
    if value.startswith("['"):
        return tuple(re.findall(r"'([^']*)'", value))
    # As in torch.bfloat16 and AttnBackend.auto.
    word = re.sub(r"^(torch|[A-Z][A-Za-z]+)\.(?=[a-z])", "", value.strip("'\""))
    return ({"float32": "fp32", "bfloat16": "bf16", "float16": "fp16"}.get(word, word),)


def _undo_validation(flags: Flags, values: dict[str, str]) -> None:
    """Megatron prints its arguments after it has derived some from others."""
    chunks = flags.pop("--virtual-pipeline-model-parallel-size", None)
    if chunks is None:
        flags.pop("--no-overlap-p2p-communication", None)
    elif not any(
        "virtual" in flag or flag.endswith(("parallel-layout", "-pattern")) for flag in flags
    ):
        flags["--num-virtual-stages-per-pipeline-rank"] = chunks
    if (
        "--bf16" in flags
        and values.get("accumulate_allreduce_grads_in_fp32", "").lower() == "false"
    ):
        flags["--grad-reduce-in-bf16"] = ()
    for shards, degree in _SHARDS_FOLLOW.items():
        if flags.get(shards) == (values.get(degree),):
            del flags[shards]
    if "--recompute-method" in flags:
        flags.setdefault("--recompute-granularity", ("full",))
    elif flags.get("--recompute-granularity") != ("full",):
        # Old releases print a default of 1.
        flags.pop("--recompute-num-layers", None)
    if "--num-experts" not in flags:
        flags.pop("--no-moe-grouped-gemm", None)
    elif experts := re.fullmatch(r"\[([0-9]+)\]", "".join(flags["--num-experts"])):
        # Megatron-DeepSpeed prints a list, which is [1] for a dense model.
        flags["--num-experts"] = ("0" if experts[1] == "1" else experts[1],)


class Timing(NamedTuple):
    """The steady part of a run."""

    step_s: float
    """The median, so that a checkpoint or a stall does not move it."""
    spread: float
    """The interquartile range, as a share of `step_s`."""
    readings: int
    """Progress lines that count; each is the mean of `--log-interval` steps."""
    global_batch: int | None
    place: str


class _Line(NamedTuple):
    number: int
    iteration: int
    step_s: float
    global_batch: int | None


def has_timings(text: str) -> bool:
    return _MARK in text


def logged_timing(text: str, name: str) -> Timing:
    """The step time of the last run in the text, at its last batch size, once it has warmed up."""
    lines = _last_run(text)
    if not lines:
        raise InputError(
            f"{name}: its last run has no line with '{_MARK}'; Megatron prints them on the last "
            "rank, so give the output of all ranks"
        )
    place = f"{name}:{lines[0].number}"
    if len(lines) == 1:
        raise InputError(
            f"{place}: this is the only timing, and the first includes start-up; "
            "run for 20 steps or more, with --log-interval 1"
        )
    batch = lines[-1].global_batch
    # The first line includes compiling and connecting, and clocks and caches settle after it.
    warm = [line.step_s for line in lines[1:] if line.global_batch == batch]
    steady = warm[len(warm) // 4 :]
    step_s = median(steady)
    low, _, high = quantiles(steady, method="inclusive") if len(steady) > 1 else (0, 0, 0)
    return Timing(step_s, (high - low) / step_s, len(steady), batch, place)


def _last_run(text: str) -> list[_Line]:
    """A restart prints its arguments again, or goes back to an earlier iteration."""
    run: list[_Line] = []
    for number, written in enumerate(text.split("\n"), 1):
        if END_OF_ARGUMENTS in written:
            run = []
        elif _MARK in written and (line := _parse(number, written[:_MAX_LINE_CHARACTERS])):
            if run and line.iteration < run[-1].iteration:
                run = []
            # Several ranks, or a logger and stdout, may print the same iteration.
            if not run or line.iteration > run[-1].iteration:
                run.append(line)
    return run


def _parse(number: int, written: str) -> _Line | None:
    iteration, elapsed = _ITERATION.search(written), _ELAPSED.search(written)
    # A line with no bar after the time was cut short, perhaps inside the number.
    if not iteration or not elapsed or "|" not in written[elapsed.end() :]:
        return None
    step_s = float(elapsed[2]) / (1000 if elapsed[1] == "ms" else 1)
    batch = _BATCH.search(written)
    line = _Line(number, int(iteration[1]), step_s, int(batch[1]) if batch else None)
    return line if step_s > 0 else None
