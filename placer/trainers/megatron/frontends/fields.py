"""Config fields, such as `num_moe_experts`, as the flags of the same rows of the flag table."""

import re
from collections.abc import Mapping
from typing import Any

from placer.trainers.megatron.arguments.parser import history
from placer.trainers.megatron.flags.table import FLAGS
from placer.trainers.megatron.reading.given import TABLE, Flags, switches

Words = tuple[str, ...] | None
"""What follows a flag. None is a flag that is absent."""
Fields = dict[str, Words]
"""A field's value as words: `("true",)`, `("attn", "mlp")`, or None for null."""

CHUNKS, LAYOUT = "--num-virtual-stages-per-pipeline-rank", "--pipeline-model-parallel-layout"
TRUE, FALSE = ("true",), ("false",)

_NEGATED = {"overlap_p2p_comm": "--no-overlap-p2p-communication"}
_FLAG_OF = {
    **{
        path.partition(".")[2]: flag.name
        for flag in FLAGS
        for path in flag.fields.split()
        if flag.name is not None
    },
    **_NEGATED,
    "microbatch_group_size_per_vp_stage": "--microbatch-group-size-per-virtual-pipeline-stage",
    "sequence_length": "--seq-length",
}
_FIELD_OF = {flag: field for field, flag in reversed(_FLAG_OF.items())}
_ONE_WORD_LISTS = re.compile(r"--.*-(freq|ratios)|--window-size")
_ON_BY_DEFAULT = re.compile("(bias|masked)_.*_fusion|moe_grouped_gemm")
_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_DTYPES = {"float32": "fp32", "bfloat16": "bf16", "float16": "fp16", "uint8": "fp8"}
_STAGE_LETTERS = {"embedding": "E", "decoder": "t", "mtp": "m", "loss": "L"}
_GATED = {"silu": "--swiglu", "quick_gelu": "--quick-geglu", "gelu": "--quick-geglu"}


def flag_of(field: str) -> str:
    """Most flags are their field with dashes."""
    return _FLAG_OF.get(field) or f"--{field.replace('_', '-')}"


def field_of(flag: str) -> str:
    return _FIELD_OF.get(flag) or flag[2:].replace("-", "_")


def paths_of(flag: str) -> list[str]:
    """The flag's fields in Megatron-Bridge's sections, such as `ddp.overlap_grad_reduce`."""
    paths = (path for row in FLAGS for path in row.fields.split())
    return [path for path in dict.fromkeys(paths) if flag_of(path.partition(".")[2]) == flag]


def is_switch(flag: str) -> bool:
    return flag in switches()


def is_negated(flag: str) -> bool:
    return flag in TABLE and TABLE[flag].negated


def truth(words: Words) -> bool | None:
    """None for what is not true or false."""
    return _TRUTHS.get(words[0].lower()) if words and len(words) == 1 else None


def words_of(value: Any) -> Words:
    """A value from YAML. Megatron-Bridge writes a function, a dtype or an enum as a mapping."""
    if isinstance(value, Mapping):
        name = value.get("_name_") or value.get("_target_")
        return words_of(name.rpartition(".")[2]) if isinstance(name, str) else None
    if not isinstance(value, list):
        return None if value is None else (_DTYPES.get(value.removeprefix("torch."), value),)
    if value and all(isinstance(stage, list) for stage in value):
        stages = ("".join(_STAGE_LETTERS.get(str(each), "?") for each in stage) for stage in value)
        return ("|".join(stages),)
    return tuple(word for item in value for word in words_of(item) or ()) or None


def fields_of(mapping: Any) -> Fields:
    """A section of YAML; anything else has no fields."""
    items = mapping.items() if isinstance(mapping, Mapping) else ()
    return {key: words_of(value) for key, value in items}


def flag_words(flag: str, words: Words, negated: bool = False) -> Words:
    """A field's value as its flag takes it."""
    is_on = truth(words)
    if is_on is None and is_switch(flag) and words in (("0",), ("1",)):
        is_on = words == ("1",)
    if is_on is not None and (is_switch(flag) or flag not in TABLE or TABLE[flag].when):
        return () if is_on != negated else None
    if words and len(words) > 1 and _ONE_WORD_LISTS.fullmatch(flag):
        return (f"[{','.join(words)}]",)
    return words


def field_words(flag: str, words: Words) -> Words:
    """The reverse of `flag_words`."""
    if is_switch(flag):
        return TRUE if (words is not None) != is_negated(flag) else FALSE
    return words


def as_flags(fields: Mapping[str, Words]) -> Flags:
    """The flags that give these fields. Of two names for one setting, the later holds."""
    fields, flags = dict(fields), dict[str, Words]()
    activation, is_gated = (
        fields.pop("activation_func", None),
        fields.pop("gated_linear_unit", None),
    )
    for field, words in fields.items():
        flag = flag_of(field)
        flags[flag] = flag_words(flag, words, is_negated(flag) and flag != f"--{dashed(field)}")
        if _ON_BY_DEFAULT.fullmatch(field) and (off := f"--no-{flag[2:]}") in history():
            flags[off] = () if truth(words) is False else None
    if truth(is_gated):
        flags[_GATED.get("".join(activation or ()), "--swiglu")] = ()
    elif activation == ("squared_relu",):
        flags["--squared-relu"] = ()
    given = {flag: words for flag, words in flags.items() if words is not None}
    _as_arguments(given, fields)
    return given


def dashed(name: str) -> str:
    return name.replace("_", "-")


def _as_arguments(flags: Flags, fields: Mapping[str, Words]) -> None:
    """What a config leaves to follow from other fields, and a command line must state or omit."""
    if "--multi-latent-attention" in flags:
        flags.pop("--num-query-groups", None)
    elif "--num-query-groups" in flags:
        flags["--group-query-attention"] = ()
    if LAYOUT in flags or flags.get(CHUNKS) == ("1",) or "--hybrid-layer-pattern" in flags:
        flags.pop(CHUNKS, None)
    if truth(fields.get("grad_reduce_in_fp32")) is False and "--fp16" not in flags:
        flags["--grad-reduce-in-bf16"] = ()
    if flags.get("--recompute-granularity") != ("selective",):
        flags.pop("--recompute-modules", None)
    if "--recompute-granularity" not in flags:
        flags.pop("--recompute-method", None)
        flags.pop("--recompute-num-layers", None)
