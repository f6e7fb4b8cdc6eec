"""A row of a table of runs as a job: its model and its training."""

from typing import Any

from placer.errors import InputError
from placer.importers.files.job import load_job
from placer.importers.files.runs import Run
from placer.spec.blocks import Mamba
from placer.spec.job import Job

DROPOUT_UNTIL_YEAR, TE_LOSS_SINCE_YEAR = 2024.0, 2025.25
"""For blank cells. Older runs kept Megatron's dropout of 0.1; NVIDIA's recipes took up Transformer
Engine's cross-entropy with NeMo 25.04."""
TENSORWISE_SINCE_YEAR = 2025.5
"""Megatron had only delayed scaling until March 2025, and NeMo's recipes kept it until 25.07."""


def job_of(run: Run) -> Job:
    return load_job({"model": _model(run) | _blocks(run), "training": _training(run) | _modes(run)})


def with_pattern_stages(run: Run) -> Run:
    """The run with the chunks and prediction layers that its `layer_pattern` marks."""
    layers, *predicting = (run.layer_pattern or "").split("/")
    stages, marked = tuple(map(len, layers.split("|"))), dict[str, Any]()
    if len(stages) > 1:
        if len(stages) % run.pp:
            raise InputError(
                f"layer_pattern has {len(stages)} stages, which pp {run.pp} does not divide"
            )
        marked |= {"stage_layers": stages, "vpp": len(stages) // run.pp}
    if predicting:
        if len(set(predicting)) > 1:
            raise InputError("layer_pattern: the parts after each / must be alike; make them so")
        marked["mtp_layers"] = len(predicting)
    for column, value in marked.items():
        if getattr(run, column) not in (None, value):
            raise InputError(f"{column} is not what layer_pattern marks, {value}; leave it blank")
    return run.model_copy(update=marked)


def _filled(run: Run, *columns: str) -> dict[str, Any]:
    return run.model_dump(include=set(columns), exclude_none=True)


def _section(run: Run, prefix: str) -> dict[str, Any]:
    """The filled columns that start so, by the rest of their names."""
    cells = _filled(run, *(name for name in Run.model_fields if name.startswith(prefix)))
    return {name.removeprefix(prefix): value for name, value in cells.items()}


def _model(run: Run) -> dict[str, Any]:
    model = _filled(run, "layers", "hidden", "ffn_hidden", "heads", "kv_heads", "head_dim", "vocab")
    model |= _filled(run, "gated_mlp", "tied_embeddings", "linear_bias", "qk_norm")
    if not run.gated_mlp and run.kv_heads in (None, run.heads):
        model |= {"norm": "layernorm", "position": "learned"}  # GPT's shape, so GPT's parts
    if run.experts > 1:
        every = run.moe_every or 1
        model["moe"] = _filled(run, "experts", "top_k", "shared_expert_ffn_hidden") | {
            "expert_ffn_hidden": run.expert_ffn_hidden or run.ffn_hidden,
            "dense_layers": run.dense_layers if every == 1 else 0,
            "every": every,
            "latent_hidden": run.latent_hidden,
            "groups": run.router_groups,
            "group_top_k": run.router_group_top_k,
        }
    if run.attention == "mla":
        dims = _filled(run, "kv_lora_rank", "qk_nope_dim", "qk_rope_dim", "v_head_dim")
        model["mla"] = dims | {"q_lora_rank": run.q_lora_rank or None}
    if run.mtp_layers:
        model["mtp_layers"] = run.mtp_layers
    if run.sliding_window is not None:
        full_every = run.full_attention_every
        model["sliding_window"] = {"tokens": run.sliding_window, "full_every": full_every}
    return model


def _blocks(run: Run) -> dict[str, Any]:
    """What the model has beside attention, the MLP and plain experts."""
    model = _filled(run, "mixers", "residual_streams", "mtp_shared", "attention_gate")
    if run.layer_pattern:
        layers, *predicting = run.layer_pattern.replace("|", "").split("/")
        model |= {"hybrid_pattern": layers, "mtp_pattern": next(iter(predicting), None)}
    if "m" in f"{run.layer_pattern or ''}{run.mixers or ''}".lower():
        model |= {"mamba": _mamba(run), "position": "none"}
    if output := _filled(run, "output_groups", "output_rank"):
        sizes = output | _section(run, "compressed_")
        model["compressed_attention"] = sizes | {"q_lora_rank": run.q_lora_rank}
    for key, prefix in (("delta_net", "delta_"), ("indexer", "indexer_"), ("vision", "vision_")):
        if section := _section(run, prefix):
            model[key] = section
    return model


def _mamba(run: Run) -> dict[str, Any]:
    """Megatron's defaults, under which the inner width is twice the hidden size."""
    sizes = Mamba(heads=8).model_dump() | _section(run, "mamba_")
    heads = run.mamba_heads or 2 * run.hidden // sizes["head_dim"]
    if not run.mamba_heads and heads % sizes["groups"]:
        raise InputError(
            f"Megatron's default of {heads} Mamba heads does not suit {sizes['groups']} groups; "
            "fill mamba_heads and mamba_groups"
        )
    return sizes | {"heads": heads}


def _training(run: Run) -> dict[str, Any]:
    dropout = 0.1 if run.release_year < DROPOUT_UNTIL_YEAR else 0.0
    usual = {
        "cross_entropy": "te" if run.release_year >= TE_LOSS_SINCE_YEAR else "unfused",
        "hidden_dropout": dropout,
        "attention_dropout": dropout,
    }
    training = usual | _filled(run, "seq_len", "global_batch", "precision", "grad_dtype", *usual)
    training |= _filled(run, "optimizer_dtype", "fused_grad_accumulation", "param_remainders")
    if run.grad_dtype in ("bf16", "fp16"):
        training["grad_dtype"] = "fp16" if run.precision == "fp16" else "bf16"
    if run.experts > 1 and run.capacity_factor is not None:
        training["capacity_factor"] = run.capacity_factor
    elif run.experts > 1 and run.routing == "dropped":
        training["capacity_factor"] = 1.0
    quantized = run.precision not in ("bf16", "fp16")
    return training | {
        "software_year": run.release_year,
        "fused_attention": run.flash_attention,
        "fp8_attention": quantized and run.flash_attention and bool(run.fp8_attention),
        "cuda_graphs": bool(run.cuda_graphs or run.iteration_graph),
        "iteration_graph": bool(run.iteration_graph),
        "real_routing": run.routing == "real",
    }


def _modes(run: Run) -> dict[str, Any]:
    training = _filled(run, "document_len", "optimizer_offload")
    if run.precision == "fp8":
        only_delayed = run.release_year < TENSORWISE_SINCE_YEAR
        training["fp8_recipe"] = run.fp8_recipe or ("delayed" if only_delayed else "tensorwise")
    if "muon" in f"{run.optimizer} {run.needs}":
        training["optimizer"] = "muon"
    if lora := _section(run, "lora_"):
        training["lora"] = lora
    if images := _filled(run, "images", "patches"):
        training["vision"] = images | {"frozen": bool(run.frozen_vision)}
    return training
