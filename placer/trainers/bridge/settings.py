"""A plan in Megatron-Bridge's fields: for train_bridge.py, and for megatron.yaml."""

import math
import re
from typing import Any

from placer.spec.cluster import Cluster
from placer.spec.job import Job
from placer.spec.layout import Layout
from placer.trainers.bridge.rules import is_pretraining
from placer.trainers.megatron import hybrids
from placer.trainers.megatron.flags import megatron_config, megatron_env
from placer.trainers.megatron.flags.details import DETAILS

Fields = dict[str, Any]
"""Values by `section.field`."""

_SHAPE = re.compile(
    r"model\.(num_(layers|attention_heads|query_groups|moe_experts|)|(moe_)?(ffn_)?hidden_size"
    r"|kv_channels|share_embeddings.*|normalization|gated_linear_unit|activation_func|add_.*bias.*"
    r"|qk_layernorm|position_embedding_type|window_.*|multi_latent_attention|.*_lora_rank|.*_dim"
    r"|moe_(router_topk|shared_expert_intermediate_size|layer_freq|latent_size|num_hash_layers)"
    r"|attention_output_gate|(mamba|linear)_num_.*|experimental_attention_variant"
    r"|linear_attention_freq|kda_.*|dsa_indexer_(n_heads|topk.*|skip.*)|csa_window_size"
    r"|output_projection_groups|enable_mhc_connections|mhc_num_residual_streams)"
)
"""What makes a recipe the planned model or another. These are compared, and never laid over it."""
_DETAILS = {field for flag in DETAILS for field in flag.fields.split()} | {
    "model.rotary_base",
    "model.moe_router_pre_softmax",
    "model.moe_router_load_balancing_type",
    "model.moe_aux_loss_coeff",
    "model.moe_router_dtype",
    "model.dsa_indexer_loss_coeff",
    "model.hash_moe_vocab_size",
}
"""What changes no cost, so that the user may override it."""

# What recipes turn on and the plan has no row for. train_bridge.py needs no such list.
_OFF: dict[str, Fields] = {
    "model": {
        "cuda_graph_scope": None,
        "cpu_offloading": False,
        "cpu_offloading_num_layers": 0,
        "fine_grained_activation_offloading": False,
        "offload_modules": None,
        "microbatch_group_size_per_vp_stage": None,
        "moe_router_force_load_balancing": False,
        "moe_expert_rank_capacity_factor": None,
        "moe_paged_stash": False,
        "moe_mlp_glu_interleave_size": None,
        "use_transformer_engine_op_fuser": False,
        "moe_router_padding_for_fp8": False,
        "moe_router_padding_for_quantization": False,
        "fp8_output_proj": False,
        "quant_recipe": None,
    },
    "optimizer": {"optimizer": "adam", "optimizer_cpu_offload": False},
    "ddp": {"outer_dp_sharding_strategy": "no_shard"},
    "train": {"rampup_batch_size": None},
    "validation": {"eval_global_batch_size": None, "eval_micro_batch_size": None},
    "checkpoint": {"ckpt_format": "torch_dist"},
    "mixed_precision": {
        "first_last_layers_bf16": False,
        "fp8_param": False,
        "fp4_param": False,
        "fp4_param_gather": False,
        "reuse_grad_buf_for_mxfp8_param_ag": False,
    },
    "comm_overlap": {
        "tp_comm_overlap_cfg": None,
        "defer_embedding_wgrad_compute": False,
        "delay_wgrad_compute": False,
        "overlap_param_gather_with_optimizer_step": False,
    },
}
_CLASSES = {
    "mixed_precision": "training.mixed_precision.MixedPrecisionConfig",
    "comm_overlap": "training.comm_overlap.CommOverlapConfig",
    "peft": "peft.lora.LoRA",
}
_COMPRESSION = {"C": 4, "H": 128}
_DTYPES = {"fp32": "float32", "bf16": "bfloat16"}


def bridge_fields(job: Job, layout: Layout, cluster: Cluster) -> Fields:
    """The flag table's fields, and those that only Bridge needs."""
    config, training = megatron_config(job, layout, cluster), job.training
    fields = {f"{name}.{key}": value for name in config for key, value in config[name].items()}
    fields |= {
        "optimizer.main_grads_dtype": "fp32",
        "optimizer.main_params_dtype": "fp32",
        "model.should_pad_vocab": False,
        "tokenizer.use_tokenizer_vocab_size": False,
    }
    if not training.fused_attention:
        fields["model.attention_backend"] = "unfused"
    if hybrids.is_hybrid(job.model):
        # The plan's pattern has the prediction layers, and Bridge takes only one of its two names.
        fields["model.mtp_hybrid_override_pattern"] = None
        fields.setdefault("model.hybrid_override_pattern", None)
    if training.vision:
        fields["model.freeze_language_model"] = False
    if "model.use_fused_mhc" in fields:  # The fused kernel has the epsilon outside.
        fields["model.mhc_norm_eps_inside_sqrt"] = False
    if job.model.moe and job.model.moe.hash_layers:
        fields["model.hash_moe_vocab_size"] = job.model.vocab
    if job.model.compressed_attention:
        blocks = re.sub("[|/]", "", hybrids.pattern(job.model, [job.model.layers]))
        fields["model.csa_compress_ratios"] = [_COMPRESSION.get(block, 0) for block in blocks]
    if "optimizer.layer_wise_param_layout" in fields:
        is_padded = fields["optimizer.layer_wise_param_layout"] == "padded"
        fields["optimizer.use_layer_wise_param_layout"] = is_padded
    if training.lora and training.vision and training.vision.frozen:
        targets = training.lora.targets
        fields["peft.target_modules"] = [f"*language_model.*.{name}" for name in targets]
    return fields


def script_plan(job: Job, layout: Layout, cluster: Cluster) -> dict[str, Any]:
    """The PLAN of train_bridge.py."""
    fields, own = bridge_fields(job, layout, cluster), job.launch.bridge
    model, training = job.model, job.training
    shape = {path: value for path, value in fields.items() if _SHAPE.fullmatch(path)}
    details = {path: value for path, value in fields.items() if path in _DETAILS}
    pattern = hybrids.pattern(model, [model.layers]).partition("/")[0]
    vision = None
    if training.vision and model.vision:
        vision = training.vision.model_dump(exclude={"frozen"}) | {"layers": model.vision.layers}
    return {
        "recipe": own.recipe,
        "hf_model": own.hf_model,
        "task": own.task if own.recipe else "pretrain" if is_pretraining(job) else "sft",
        "arguments": list(own.overrides),
        "gpus": layout.gpus,
        "packed": training.document_len is not None,
        "vision": vision,
        "pattern": pattern if hybrids.is_hybrid(model) else None,
        "env": _env(job, layout, cluster),
        "shape": shape | {"model.vocab_size": fields["model.vocab_size"]},
        "details": details,
        "settings": {p: value for p, value in fields.items() if p not in shape | details},
        "as_hybrid": None if hybrids.is_hybrid(model) else _as_hybrid(job, layout, fields),
    }


def _as_hybrid(job: Job, layout: Layout, fields: Fields) -> Fields:
    """Bridge builds some families as hybrids, which count a mixer and an MLP as a layer each."""
    recomputed = fields["model.recompute_num_layers"]
    return {
        "model.hybrid_layer_pattern": hybrids.pattern(job.model, layout.stage_layers),
        "model.hybrid_override_pattern": None,
        "model.mtp_hybrid_override_pattern": None,
        "model.pipeline_model_parallel_layout": None,
        "model.recompute_num_layers": recomputed and 2 * recomputed,
    }


def overlay(job: Job, layout: Layout, cluster: Cluster) -> dict[str, Any]:
    """The sections of megatron.yaml. Bridge's loader makes an object only of a `_target_`."""
    config: dict[str, Any] = {}
    for path, value in bridge_fields(job, layout, cluster).items():
        section, field = path.split(".")
        if isinstance(value, str) and field.endswith("_dtype") and section in (*_CLASSES, "ddp"):
            value = _named(f"torch.{_DTYPES.get(value, value)}")
        elif field == "attention_backend":
            value = _named(f"megatron.core.transformer.enums.AttnBackend.{value}")
        config.setdefault(section, {})[field] = value
    for section, off in _OFF.items():
        own = config.setdefault(section, {})
        own |= {field: value for field, value in off.items() if field not in own}
    precision, model = config["mixed_precision"], config["model"]
    precision |= {f"fp{bits}_param": precision[f"fp{bits}_param_gather"] for bits in (8, 4)}
    if job.training.vision:
        del model["position_embedding_type"]  # A vision model has its own kind of RoPE.
    config["dataset"] |= _packing(job, layout)
    if layout.cp > 1:  # Bridge's fine-tuning asks for it, and its pretraining takes it.
        model["calculate_per_token_loss"], config["ddp"]["average_in_collective"] = True, False
    config["dist"].pop("use_megatron_fsdp", None)
    for section, target in _CLASSES.items():
        own = config.get(section)
        config[section] = own and {"_target_": f"megatron.bridge.{target}"} | own
    return config | {"env_vars": _env(job, layout, cluster)}


def _packing(job: Job, layout: Layout) -> dict[str, Any]:
    """Each kind of dataset has its own switch, and Bridge passes over the others."""
    packs, cp = job.training.document_len is not None, layout.cp
    specs = {
        "_target_": "megatron.bridge.data.packing.config.PackedSequenceSpecs",
        "packed_sequence_size": job.training.seq_len,
        "pad_seq_to_mult": math.lcm(2 * cp, cp * layout.tp) if cp > 1 else 1,
    }
    return {
        "inter_document_masking": packs,
        "enable_offline_packing": packs,
        "offline_packing_specs": specs if packs else None,
        "enable_in_batch_packing": False,
        "defer_in_batch_packing_to_step": False,
    }


def _named(target: str) -> dict[str, Any]:
    return {"_target_": target, "_call_": False}


def _env(job: Job, layout: Layout, cluster: Cluster) -> dict[str, str]:
    own = job.launch.env
    return {var.name: own.get(var.name, var.value) for var in megatron_env(job, layout, cluster)}
