"""How a job's flags say it is trained: the optimizer, packing, and which weights are frozen."""

import re
from typing import Any, get_args

from placer.importers.shell import unknown
from placer.spec.finding import warning
from placer.spec.training import Fp8Recipe, LoraTarget
from placer.trainers.megatron.program import PACKING_FLAGS
from placer.trainers.megatron.reading.given import Given

DOCUMENT_LEN = "--document-len"
"""No flag of Megatron's says this, so only --set can."""
SETTABLE = (DOCUMENT_LEN, "--lora-rank")
_METHODS = ("train-type", "tuner-type", "peft", "peft-scheme")
_RANKS = ("lora-rank", "lora-r", "lora-dim")
_SWIFT_RANK = 8
_TARGETS: dict[str, tuple[str, ...]] = {
    **{name: (name,) for name in get_args(LoraTarget)},
    "all-linear": get_args(LoraTarget),
    **dict.fromkeys(("q_proj", "k_proj", "v_proj", "query_key_value"), ("linear_qkv",)),
    **dict.fromkeys(("o_proj", "dense"), ("linear_proj",)),
    **dict.fromkeys(("gate_proj", "up_proj", "dense_h_to_4h"), ("linear_fc1",)),
    **dict.fromkeys(("down_proj", "dense_4h_to_h"), ("linear_fc2",)),
}
"""By Megatron's names, and by those of Hugging Face's models."""


def mode_keys(given: Given, training: dict[str, Any]) -> dict[str, Any]:
    keys = _optimizer(given) | _packing(given, training) | _frozen(given)
    if training["precision"] == "fp8":
        recipe = given.text("--fp8-recipe")
        if recipe in get_args(Fp8Recipe):
            keys["fp8_recipe"] = recipe
        else:
            given.priced_as(f"--fp8-recipe {recipe}", "tensorwise")
    return keys


def _optimizer(given: Given) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    if "muon" in "".join(given.flags.get("--optimizer", ())) and given.has("--optimizer"):
        keys["optimizer"] = "muon"
    if given.has("--optimizer-cpu-offload"):
        share = given.share("--optimizer-offload-fraction")
        keys["optimizer_offload"] = 1.0 if share is None else share
    return keys


def _packing(given: Given, training: dict[str, Any]) -> dict[str, Any]:
    packs = given.has(*PACKING_FLAGS, "--use-varlen-dataset") or _is_on(given, "packing")
    if stated := given.count(DOCUMENT_LEN):
        return {"document_len": stated}
    if not packs or not training.get("fused_attention", True):
        return {}
    message = (
        "the data sets the documents' length, so each is taken to fill a sequence, and attention "
        f"may take less time than is shown; give --set {DOCUMENT_LEN[2:]}=N"
    )
    given.findings.append(warning("documents-assumed", message))
    return {"document_len": training["seq_len"]}


def _frozen(given: Given) -> dict[str, Any]:
    """Megatron has no flags for LoRA. These are ms-swift's, and those of Megatron's forks."""
    method, rank_flag = _spelled(given, *_METHODS), _spelled(given, *_RANKS)
    rank = given.count(rank_flag, least=0, needed=False) if rank_flag else None
    if method:
        adapts = (given.text(method) or "").lower().endswith(("lora", "dora"))
    else:
        is_stated = rank_flag is not None and rank != 0
        adapts = _is_on(given, "lora", "use-lora", "enable-lora") or is_stated
    if adapts:
        return {"lora": {"rank": rank or _SWIFT_RANK, "targets": _targets(given)}}
    if _is_on(given, "freeze-all-layers", "freeze-LM", "freeze-llm", "freeze-language-model"):
        given.priced_as("A frozen language model", "LoRA of the least rank")
        rank = given.count("--tensor-model-parallel-size")
        return {"lora": {"rank": rank, "targets": _TARGETS["all-linear"]}}
    return {}


def _targets(given: Given) -> tuple[str, ...]:
    flag = _spelled(given, "target-modules", "lora-target-modules")
    names = re.findall(r"[\w-]+", " ".join(given.words(flag, needed=False))) if flag else []
    if others := [name for name in names if name not in _TARGETS]:
        given.priced_as(f"An adapter on {', '.join(others[:5])}", "none")
    targets = dict.fromkeys(target for name in names for target in _TARGETS.get(name, ()))
    return tuple(targets) or _TARGETS["all-linear"]


def _spelled(given: Given, *names: str) -> str | None:
    """The first of these flags that is given, with dashes or with underscores."""
    spellings = [f"--{each}" for name in names for each in (name, name.replace("-", "_"))]
    given.used.update(spellings)
    return next((flag for flag in spellings if flag in given.flags), None)


def _is_on(given: Given, *names: str) -> bool:
    """A switch, which ms-swift writes with true or false after it."""
    flag = _spelled(given, *names)
    value = " ".join(filter(unknown.is_known, given.flags[flag][:1])) if flag else "false"
    return value.lower() not in ("false", "0")
