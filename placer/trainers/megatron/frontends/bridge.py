"""Megatron-Bridge's sections: a run_config.yaml, a file or a command's overrides, megatron.yaml."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from placer.errors import InputError
from placer.importers.files.located import Place
from placer.importers.files.text import read_json_text
from placer.importers.shell import unknown
from placer.importers.shell.launch_tracer import Request, Start
from placer.spec.finding import info, warning
from placer.spec.units import MIB, shown
from placer.trainers.megatron.flags.table import FLAGS
from placer.trainers.megatron.frontends import fields, hydra
from placer.trainers.megatron.frontends.fields import FALSE, TRUE, Fields, Words, fields_of, truth
from placer.trainers.megatron.frontends.translation import (
    CONNECTIONS,
    IMAGES_LEFT_OUT,
    Document,
    Source,
    Translation,
    document_at,
    with_variables,
)
from placer.trainers.megatron.reading.script import Script, our_header, started_size

NAME = "Megatron-Bridge"
_PATHS = {path for flag in FLAGS for path in flag.fields.split()}
_SECTIONS = (
    *("tokenizer", "dataset", "checkpoint", "rng", "rerun_state_machine", "dist", "ddp"),
    *("optimizer", "train", "model", "mixed_precision", "comm_overlap"),
)
"""Each holds over those before it."""
_WHOLE = ("model", "train", "tokenizer", "comm_overlap")
"""Of the others only the table's fields are read, since names such as `seed` mean other things."""
_DEFAULTS: Fields = {"bf16": TRUE, "use_distributed_optimizer": TRUE}
_FROM_HUGGING_FACE: Fields = {
    "attention_dropout": ("0",),
    "hidden_dropout": ("0",),
    "cross_entropy_loss_fusion": TRUE,
    "moe_token_dispatcher_type": ("alltoall",),
}
_RECIPES = {
    "delayed": ("hybrid", "delayed", TRUE),
    "current": ("hybrid", "tensorwise", TRUE),
    "subchannel": ("hybrid", "blockwise", FALSE),
    "mxfp8": ("e4m3", "mxfp8", TRUE),
}
"""By a word of a named precision: `fp8`, `fp8_recipe` and `fp8_param_gather`."""
MAX_PLAN_BYTES = 64 * MIB
_PLANNED = {
    "model": ("vision", "max_positions"),
    "training": (
        "document_len",
        "vision",
        "real_routing",
        "router_imbalance",
        "software_year",
        "fused_attention",
    ),
}
_ACTIVATIONS = ("silu", "gelu", "quick_gelu", "squared_relu")


def starts(words: list[str]) -> bool:
    return sum(word.lstrip("+").partition("=")[0] in _PATHS for word in words) >= 2


def is_config(document: Document) -> bool:
    return not _PATHS.isdisjoint(_settings(document.data))


def from_script(script: Script, request: Request) -> Translation:
    start, paths = script.start, script.flags.get("--config-file", ())
    settings = _settings(document_at(script, paths[0]).data) if paths else {}
    translation = _translated(settings | hydra.overrides(start.words), str(start.place), False)
    translation.start = with_variables(start, NAME, {})
    translation.size = started_size(start, request.nodes, request.node_gpus)
    return translation


def from_yaml(document: Document, request: Request) -> Translation:
    """The arguments are further overrides."""
    ours = our_header(document.text)
    settings = _settings(document.data) | hydra.overrides(request.arguments)
    is_whole = bool(ours) or {"model.num_layers", "model._target_"} <= settings.keys()
    translation = _translated(settings, document.name, is_whole)
    if variables := fields_of(document.data.get("env_vars")):
        environment = {name: "".join(words or ()) for name, words in variables.items()}
        launcher = {CONNECTIONS: unknown.mark("output")}
        translation.start = Start(Place(document.name, 1), [NAME], launcher | environment, {}, {})
    if ours:
        _add_planned(translation, Path(document.name).expanduser().with_name("plan.json"))
    if "model.freeze_vision_model" in settings and not translation.keys.get("training.vision"):
        translation.findings.append(IMAGES_LEFT_OUT)
    return translation


def _add_planned(translation: Translation, path: Path) -> None:
    """What a plan knows of the data and the software, which no field says."""
    with suppress(InputError, OSError, ValueError, LookupError, TypeError, RecursionError):
        job = json.loads(read_json_text(path, MAX_PLAN_BYTES))["job"] if path.is_file() else {}
        planned = {f"{s}.{key}": job[s][key] for s, keys in _PLANNED.items() for key in keys}
        translation.keys |= planned
        if planned["training.vision"]:
            translation.flags.setdefault("--position-embedding-type", ("rope",))
        message = f"the documents' length, the images, the routing and the software are from {path}"
        translation.findings.append(info("plan-read", message))


def _settings(data: Mapping[str, Any]) -> Fields:
    """By dotted key. Newer releases keep the model's fields in `model.transformer`."""
    settings: Fields = {}
    for section, value in data.items():
        inner = value.get("transformer") if isinstance(value, Mapping) else None
        for each in (inner, value):
            settings |= {f"{section}.{key}": words for key, words in fields_of(each).items()}
        if isinstance(value, str):
            settings[section] = (value,)
    return settings


def _translated(written: Fields, place: str, is_whole: bool) -> Translation:
    has_shape = bool(written.get("model.num_layers") and written.get("model.hidden_size"))
    found = dict(_DEFAULTS if has_shape else _DEFAULTS | _FROM_HUGGING_FACE)
    for section in _SECTIONS:
        stated = hydra.under(written, section)
        if section == "mixed_precision":
            found |= _named_precision(written.get(section), place)
        for name, words in stated.items():
            is_read = (
                section in _WHOLE or f"{section}.{name}" in _PATHS or name == "sequence_length"
            )
            # A null in the last section leaves the choice to Bridge.
            if is_read and name[:1] != "_" and (words is not None or section == "mixed_precision"):
                found[name] = words
    if truth(found.get("fp16")) and "mixed_precision.bf16" not in written:
        found["bf16"] = FALSE
    _settle(found)
    peft = hydra.under(written, "peft")
    if peft.get("dim") or "lora" in "".join(peft.get("_target_") or ()).lower():
        targets = peft.get("target_modules") or ()
        found |= {
            "lora_rank": peft.get("dim") or ("32",),
            "target_modules": tuple(target.rpartition(".")[2] for target in targets) or None,
        }
    hub = written.get("model.hf_model_id") or written.get("tokenizer.tokenizer_model")
    translation = Translation(
        NAME,
        place,
        fields.as_flags(found),
        spell=_spelled,
        written={key: hydra.typed(words) for key, words in written.items()},
        source=None if has_shape else Source("model", "".join(hub or ())),
        keys=_keys(found),
    )
    if not is_whole:
        message = "the recipe under these overrides is not read, so what they leave out is taken as"
        fix = "check the run_config.yaml in a checkpoint of this job instead"
        translation.findings.append(warning("recipe-not-read", f"{message} off or 1; {fix}"))
    return translation


def _settle(found: Fields) -> None:
    """What Bridge turns off by itself, and the defaults that a dump writes out."""
    if found.get("tensor_model_parallel_size") == ("1",) or not truth(
        found.get("sequence_parallel")
    ):
        found["tp_comm_overlap"] = FALSE
    if found.get("microbatch_group_size_per_vp_stage") == found.get("pipeline_model_parallel_size"):
        found.pop("microbatch_group_size_per_vp_stage", None)
    for name in [name for name in found if name.endswith(("_num_sms", "_deferral_limit"))]:
        del found[name]


def _keys(found: Fields) -> dict[str, Any]:
    """What only a config can say."""
    keys: dict[str, Any] = {}
    if (activation := "".join(found.get("activation_func") or ())) in _ACTIVATIONS:
        keys["model.activation"] = activation
    is_quantized = found.get("fp8") or found.get("fp4")
    if is_quantized and truth(found.get("fp8_dot_product_attention")):
        keys["training.fp8_attention"] = True
    is_lean = truth(found.get("use_precision_aware_optimizer")) and found.get("exp_avg_dtype") == (
        "bf16",
    )
    if is_lean and not is_quantized and found.get("fp8_recipe") != ("delayed",):
        keys["training.param_remainders"] = False
    if (low_rank := truth(found.get("kda_two_stage_gates"))) is not None:
        keys["model.delta_net.low_rank_gates"] = low_rank
    return keys


def _named_precision(words: Words, place: str) -> Fields:
    """Such as `bf16_with_fp8_delayed_scaling_mixed`, from Bridge's training/mixed_precision.py."""
    if words is None:
        return {}
    parts = re.split("[-_]", "".join(words))
    if parts[-1] != "mixed":
        raise InputError(f"{place}: mixed_precision is {shown(words[0])}; write such as bf16_mixed")
    half = "fp16" in parts
    found: Fields = {"fp16": TRUE if half else FALSE, "bf16": FALSE if half else TRUE}
    found["grad_reduce_in_fp32"] = found["bf16"]
    if "nvfp4" in parts:
        return found | {"fp4": ("e2m1",), "fp4_recipe": ("nvfp4",), "fp4_param_gather": TRUE}
    for word, (form, recipe, gathers) in _RECIPES.items():
        if word in parts:
            found |= {"fp8": (form,), "fp8_recipe": (recipe,), "fp8_param_gather": gathers}
    return found | ({"fp8_recipe": ("blockwise",)} if "nanov2" in parts else {})


def _spelled(flag: str, words: Words) -> Fields:
    """Each section that has the field, since Bridge copies some over others."""
    value = fields.field_words(flag, words)
    typed = hydra.typed(value, is_list=flag.endswith("modules"))
    edits: Fields = dict.fromkeys(fields.paths_of(flag), typed)
    if "model.overlap_p2p_comm" in edits:
        batched = FALSE if truth(value) else TRUE
        edits |= dict.fromkeys(("model.batch_p2p_comm", "comm_overlap.batch_p2p_comm"), batched)
    return edits
