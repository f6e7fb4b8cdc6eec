"""ms-swift's `megatron pt`, `sft` and `rlhf`, by swift/megatron/arguments/ of release 4.6."""

import json
import posixpath
import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import pairwise

from placer.errors import InputError
from placer.importers.files.located import Place
from placer.importers.files.yaml_file import parse_mapping
from placer.importers.shell.launch_tracer import Request, Start
from placer.spec.finding import error, info
from placer.trainers.megatron.frontends import fields
from placer.trainers.megatron.frontends.fields import FALSE, TRUE, Fields, Words, fields_of, truth
from placer.trainers.megatron.frontends.translation import (
    CONNECTIONS,
    VARYING_LENGTHS,
    Document,
    Source,
    Translation,
    counted,
    document_at,
    ray_note,
    reinforcement_notes,
    with_variables,
)
from placer.trainers.megatron.reading.given import flags_of
from placer.trainers.megatron.reading.script import Script, Size, started_size

NAME = "ms-swift"
_MODES = ("pt", "sft", "rlhf")
_MODULE = re.compile(r"swift[./]cli[./]_megatron[./](pt|sft|rlhf)(\.py)?$")
_DEFAULTS: Fields = {
    "micro_batch_size": ("1",),
    "global_batch_size": ("16",),
    "recompute_granularity": ("selective",),
    "cross_entropy_loss_fusion": TRUE,
    "use_distributed_optimizer": TRUE,
    "expert_tensor_parallel_size": ("1",),
    "moe_token_dispatcher_type": ("alltoall",),
    "moe_grouped_gemm": TRUE,
    "moe_router_dtype": ("fp32",),
    "attention_dropout": ("0",),
    "hidden_dropout": ("0",),
    "tuner_type": ("full",),
}
_ARGUMENTS = """
    micro_batch_size global_batch_size recompute_granularity recompute_method recompute_num_layers
    recompute_modules use_distributed_optimizer use_megatron_fsdp tensor_model_parallel_size
    pipeline_model_parallel_size decoder_first_pipeline_num_layers decoder_last_pipeline_num_layers
    account_for_embedding_in_pipeline_split account_for_loss_in_pipeline_split overlap_p2p_comm
    sequence_parallel context_parallel_size cp_comm_type overlap_grad_reduce overlap_param_gather
    virtual_pipeline_model_parallel_size microbatch_group_size_per_vp_stage
    pipeline_model_parallel_layout expert_model_parallel_size expert_tensor_parallel_size
    moe_token_dispatcher_type moe_enable_deepep moe_grouped_gemm moe_permute_fusion
    moe_shared_expert_overlap moe_layer_recompute cross_entropy_loss_fusion fp8_param_gather
    fp4_param_gather use_precision_aware_optimizer optimizer_cpu_offload use_fused_mhc
    gradient_accumulation_fusion overlap_param_gather_with_optimizer_step mhc_recompute_layer_num
"""
_ARGUMENT_OF = {fields.flag_of(name): name for name in _ARGUMENTS.split()}
"""The flags that advice may name."""
_ITS_OWN = re.compile(
    r"(vllm|vit|teacher|ref|dataloader|save|no_save)_.*|model|finetune|(seq|max|packing)_length"
)
_FOR_TORCHRUN = ("NPROC_PER_NODE", "NNODES", "NODE_RANK", "MASTER_ADDR")
_GENERATES = (("grpo",), ("gkd",))
_COMPLETION_TOKENS = 512


def _after_mode(words: list[str]) -> tuple[str, list[str]] | None:
    for at, (program, mode) in enumerate(pairwise(words)):
        if mode in _MODES and posixpath.basename(program) == "megatron":
            return mode, words[at + 2 :]
        if module := _MODULE.search(program):
            return module[1], words[at + 1 :]
    return None


def starts(words: list[str]) -> bool:
    return _after_mode(words) is not None


def is_config(document: Document) -> bool:
    marks = {"max_length", "rlhf_type", *_ARGUMENT_OF.values()}
    return isinstance(document.data.get("model"), str) and not marks.isdisjoint(document.data)


def from_yaml(document: Document, request: Request) -> Translation:
    start = Start(Place(document.name, 1), [], {}, {}, {})
    mode = "rlhf" if "rlhf_type" in document.data else "sft"
    return _translated(mode, _arguments(list(request.arguments)), document, start, request)


def from_script(script: Script, request: Request) -> Translation:
    mode, words = _after_mode(script.start.words) or ("sft", [])
    written = _arguments(words)
    paths = [word for word in words[:1] if word.endswith((".yaml", ".yml", ".json"))]
    paths += written.get("config") or ()
    document = document_at(script, paths[0]) if paths else None
    return _translated(mode, written, document, script.start, request)


def _arguments(words: list[str]) -> Fields:
    """A switch may go without its `true`."""
    return {flag[2:].replace("-", "_"): each or TRUE for flag, each in flags_of(words).items()}


def _translated(
    mode: str, written: Fields, document: Document | None, start: Start, request: Request
) -> Translation:
    place, data = str(start.place), document.data if document else {}
    written = {**fields_of(data), **fields_of(data.get("train")), **written}
    variables = {name: "".join(words or ()) for name, words in fields_of(data.get("ENV")).items()}
    start = with_variables(start, NAME, {CONNECTIONS: "1", **variables})
    on_ray = isinstance(data.get("train"), Mapping)
    size: Size | None
    if on_ray and not request.nodes:
        size = Size.packed(counted(written, "gpus", place) or 1, request.node_gpus)
    else:
        start = _under_torchrun(start)
        size = started_size(start, request.nodes, request.node_gpus)
        # Without torchrun or another launcher, it is one process.
        size = size or (None if document and document.name == start.place.file else Size(1, 1))
    settings = _settings({**_DEFAULTS, **written}, place)
    method = settings.get("rlhf_type", ("dpo",)) if mode == "rlhf" else None
    is_packed = bool(truth(settings.get("packing")))
    # A sample is a chosen and a rejected sequence, which packing counts as one.
    pair = 2 if method in (("dpo",), ("rm",)) and not is_packed else 1
    for key in ("micro_batch_size", "global_batch_size") if pair > 1 else ():
        settings[key] = (str(pair * (counted(settings, key, place) or 1)),)
    flags = fields.as_flags(
        {key: each for key, each in settings.items() if not _ITS_OWN.fullmatch(key)}
    )
    if length := counted(settings, "packing_length", place) or counted(
        settings, "max_length", place
    ):
        completion = counted(settings, "max_completion_length", place) or _COMPLETION_TOKENS
        flags["--seq-length"] = (str(length + completion * (method in _GENERATES)),)
    findings = list(reinforcement_notes(NAME, False)) if method else []
    findings += [ray_note(NAME)] * on_ray
    if truth(settings.get("use_megatron_fsdp")) and start.environment[CONNECTIONS] == "1":
        message = f"{NAME} refuses FSDP with {CONNECTIONS}=1, which is its default"
        findings.append(error("fsdp-needs-queues", f"{message}; export {CONNECTIONS}=32"))
    if pair > 1:
        message = "a sample is a chosen and a rejected sequence, so the plans' batches are twice"
        findings.append(info("paired-samples", f"{message} the script's"))
    choices = {**VARYING_LENGTHS, "dispatcher": ("alltoall", "deepep")}
    return Translation(
        NAME,
        place,
        flags,
        spell=lambda flag, words: _spelled(flag, words, written, pair),
        written={f"--{key}": words for key, words in written.items()},
        start=start,
        size=size,
        source=Source("--model", "".join((written.get("model") or ())[:1])),
        findings=findings,
        choices=choices | ({"micro_batch": (2, 4, 8, 16)} if pair > 1 else {}),
        checks_spelling=True,
        lengths_vary=not is_packed,
        on_ray=on_ray,
        variables=_FOR_TORCHRUN,
    )


def _under_torchrun(start: Start) -> Start:
    """With NPROC_PER_NODE or NNODES, `megatron` starts torchrun with these variables as options."""
    options = {
        fields.dashed(n.lower()): start.environment[n]
        for n in _FOR_TORCHRUN
        if n in start.environment
    }
    if "torchrun" in start.launchers or not {"nproc-per-node", "nnodes"} & options.keys():
        return start
    return start._replace(launchers={**start.launchers, "torchrun": options})


def _settings(settings: Fields, place: str) -> Fields:
    """The arguments in Megatron's own terms."""
    if extra := settings.pop("megatron_extra_kwargs", None):
        settings |= _extra(" ".join(extra), place)
    for key in ("recompute_granularity", "moe_router_dtype"):
        if "".join(settings.get(key) or ()).lower() == "none":
            settings[key] = None
    if settings.get("recompute_granularity") == ("selective",):
        settings.setdefault("recompute_modules", ("core_attn",))
    is_fp16 = truth(settings.get("fp16")) or settings.get("torch_dtype") in (
        ("float16",),
        ("fp16",),
    )
    settings["bf16"], settings["fp16"] = (FALSE, TRUE) if is_fp16 else (TRUE, FALSE)
    if "".join(settings.get("attention_backend") or ()).startswith("flash"):
        settings["attention_backend"] = ("flash",)
    if "train_type" in settings:  # Its name before release 4.
        settings["tuner_type"] = settings.pop("train_type")
    adapts = settings.get("adapters") or settings.get("mcore_adapter")
    if adapts or settings["tuner_type"] == ("lora_llm",):
        settings["tuner_type"] = ("lora",)
    if settings.get("optimizer") == ("muon",):
        settings["use_distributed_optimizer"] = FALSE
    settings["mtp_use_repeated_layer"] = settings.pop("mtp_shared_weights", None)
    return settings


def _extra(text: str, place: str) -> Fields:
    with suppress(ValueError, RecursionError):
        json.loads(text)
        return fields_of(parse_mapping(text, place, '`{"name": 1}`'))
    raise InputError(
        f"{place}: --megatron_extra_kwargs is not JSON; write its fields in the script"
    )


def _spelled(flag: str, words: Words, written: Fields, pair: int) -> Fields:
    if flag == "--seq-length":
        return {"--max_length": words}
    if flag == "--moe-flex-dispatcher-backend":
        return {"--moe_enable_deepep": TRUE if words else None}
    name = _ARGUMENT_OF.get(flag) or next((n for n in written if fields.flag_of(n) == flag), None)
    if name is None:
        return {}
    value = fields.field_words(flag, words)
    if name == "recompute_granularity":
        value = value or ("none",)
    elif name.endswith("batch_size") and value and value[0].isdecimal():
        value = (str(int(value[0]) // pair),)
    return {f"--{name}": value}
