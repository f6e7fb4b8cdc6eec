"""Put plans before real Megatron-Bridge, through tools/bridge_check."""

from placer.trainers.megatron.flags import megatron_env
from tests.conformance.real_megatron import ask, planned_stages

# What recipes and benchmark recipes turn on, and no plan has.
NEVER_ON = """
    model.cpu_offloading model.fine_grained_activation_offloading model.delay_wgrad_compute
    model.moe_router_force_load_balancing model.defer_embedding_wgrad_compute model.quant_recipe
    model.num_layers_in_first_pipeline_stage model.num_layers_in_last_pipeline_stage
    model.account_for_embedding_in_pipeline_split model.account_for_loss_in_pipeline_split
    model.first_last_layers_bf16 model.freeze_language_model model.tp_comm_overlap_cfg
    optimizer.overlap_param_gather_with_optimizer_step train.rampup_batch_size
    tokenizer.use_tokenizer_vocab_size
""".split()  # noqa: SIM905


def case_of(trial, cwd, *args, **keys):
    job, layout, cluster = trial
    return {
        "world_size": layout.gpus,
        "gpu_arch": cluster.profile.gpu.compute_capability // 10,
        "env": {var.name: var.value for var in megatron_env(job, layout, cluster)},
        "cwd": str(cwd),
        "args": args,
    } | {key: str(value) for key, value in keys.items()}


def ask_bridge(cases):
    return ask("tools.bridge_check", [], cases)


def disagreements(trial, answer):
    """Bridge's finalized values beside the plan's, where they differ. The plan's are taken from
    its keys, and not from the table that wrote the script."""
    if answer["error"]:
        return {"error": answer["error"]}
    fields = answer["fields"]
    found = {path: (fields.get(path), value) for path, value in _planned(*trial[:2]).items()}
    found |= {path: (fields.get(path) or None, None) for path in NEVER_ON}
    job, layout = trial[:2]
    if fields.get("model.hybrid_layer_pattern"):
        chunks = fields["model.hybrid_layer_pattern"].partition("/")[0].split("|")
        sizes = [count * (1 if job.model.hybrid_pattern else 2) for count in layout.stage_layers]
        found["stages"] = list(map(len, chunks)), sizes
    else:
        found["stages"] = answer["stages"], planned_stages(layout)
    found["MTP"] = fields["model.mtp_num_layers"] or 0, job.model.mtp_layers
    found["LoRA"] = answer["classes"]["peft"], "LoRA" if job.training.lora else "NoneType"
    found["vocabulary"] = 0 <= fields["model.vocab_size"] - job.model.vocab < 128 * layout.tp, True
    return {what: pair for what, pair in found.items() if pair[0] != pair[1]}


def _planned(job, layout):
    model, training = job.model, job.training
    graphs = "full_iteration" if training.iteration_graph else "transformer_engine"
    weights = "float16" if training.precision == "fp16" else "bfloat16"
    planned = {
        "model.hidden_size": model.hidden,
        "model.num_attention_heads": model.heads,
        "model.num_moe_experts": model.moe and model.moe.experts,
        "model.seq_length": training.seq_len,
        "dataset.seq_length": training.seq_len,
        "train.global_batch_size": training.global_batch,
        "train.micro_batch_size": layout.micro_batch,
        "model.tensor_model_parallel_size": layout.tp,
        "model.context_parallel_size": layout.cp,
        "model.pipeline_model_parallel_size": layout.pp,
        "model.expert_model_parallel_size": layout.ep,
        "model.virtual_pipeline_model_parallel_size": layout.vpp if layout.vpp > 1 else None,
        "model.sequence_parallel": layout.sequence_parallel,
        "model.recompute_granularity": None if layout.recompute == "none" else layout.recompute,
        "model.tp_comm_overlap": layout.tp_overlap,
        "model.overlap_p2p_comm": layout.pp_overlap,
        "model.overlap_moe_expert_parallel_comm": layout.ep_overlap,
        "ddp.overlap_grad_reduce": layout.dp_overlap,
        "ddp.use_megatron_fsdp": layout.sharding == "fsdp",
        "ddp.grad_reduce_in_fp32": training.grad_dtype == "fp32",
        "checkpoint.ckpt_format": "fsdp_dtensor" if layout.sharding == "fsdp" else "torch_dist",
        "dist.use_tp_pp_dp_mapping": layout.rank_order.endswith("dp"),
        "model.params_dtype": weights,
        "optimizer.params_dtype": weights,
        "optimizer.optimizer": training.optimizer,
        "optimizer.main_grads_dtype": "float32",
        "optimizer.exp_avg_dtype": "bfloat16" if training.optimizer_dtype == "bf16" else "float32",
        "optimizer.optimizer_cpu_offload": training.optimizer_offload > 0,
        "model.cuda_graph_impl": graphs if training.cuda_graphs else "none",
        "model.fp4": "e2m1" if training.precision == "nvfp4" else None,
        "model.fp8_dot_product_attention": training.fp8_attention,
        "model.hidden_dropout": training.hidden_dropout,
    }
    if training.precision in ("fp8", "mxfp8"):
        recipe = training.fp8_recipe if training.precision == "fp8" else "mxfp8"
        planned["model.fp8_recipe"] = recipe
    else:
        planned["model.fp8"] = None
    if model.moe:
        is_flex = layout.dispatcher in ("deepep", "hybridep")
        planned |= {
            "model.expert_tensor_parallel_size": layout.etp,
            "model.moe_expert_capacity_factor": training.capacity_factor,
            "model.moe_token_dispatcher_type": "flex" if is_flex else layout.dispatcher,
        }
        planned |= {"model.moe_flex_dispatcher_backend": layout.dispatcher} if is_flex else {}
    if training.lora:
        planned["peft.dim"] = training.lora.rank
    if training.vision:
        planned["model.freeze_vision_model"] = training.vision.frozen
    return planned
