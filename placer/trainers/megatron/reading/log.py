"""The arguments that Megatron prints as it starts."""

import re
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


class Logged(NamedTuple):
    """A command line that would give the arguments in a log."""

    flags: Flags
    gpus: int | None
    place: str


def is_log(text: str) -> bool:
    return any(f"{name} ...." in text for name in ("num_layers", "hidden_size", "adam_beta1"))


def logged_flags(text: str, name: str) -> Logged:
    """Of the last dump in the text, since a job that was restarted prints one each time."""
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
    elif not any("virtual" in flag or flag.endswith("parallel-layout") for flag in flags):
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
