"""The one table of Megatron's flags and config fields.

A row whose value is always off or None is never written. It is here so that a user's flag, or a
recipe's field, cannot turn on what the estimate leaves out.
"""

from collections.abc import Callable

from placer.spec.layout import DP_THEN_PP, PP_THEN_DP
from placer.trainers.megatron.arguments.parser import parser
from placer.trainers.megatron.conventions import VOCAB_MULTIPLE
from placer.trainers.megatron.flags import derived, kinds
from placer.trainers.megatron.flags.details import (
    DETAILS,
    POSITIONS,
    position_field,
    yarn_positions,
)
from placer.trainers.megatron.flags.flag import OFF, ON, UNSET, Flag, Run, Value, always
from placer.trainers.megatron.releases import has


def _in(sections: str, field: str) -> str:
    """Bridge copies `mixed_precision` and `comm_overlap` over other sections: all must agree."""
    return " ".join(f"{section}.{field}" for section in sections.split())


def _moe(run: Run) -> bool:
    return run.model.moe is not None


def _mla(run: Run) -> bool:
    return derived.is_latent(run.model)


def _fsdp(run: Run) -> bool:
    return run.layout.sharding == "fsdp"


def _fuses_experts(run: Run) -> bool:
    return run.model.moe is not None and run.training.fused_experts


def _graphs_by_scope(run: Run) -> bool:
    return run.training.cuda_graphs and "--cuda-graph-modules" not in parser(run.release)


def _default(name: str, field: str, value: Callable[[Run], Value]) -> Flag:
    """A router's setting that a job needs, and that the user may replace."""
    own_or = derived.own_or(name, value)
    return Flag(name, value, f"model.{field}", when=_moe, field_value=own_or, replaceable=True)


# fmt: off
_SHAPE = [
    Flag("--num-layers", "model.layers", "model.num_layers", instead=derived.symbol_count),
    Flag("--hidden-size", "model.hidden", "model.hidden_size"),
    Flag("--ffn-hidden-size", "model.ffn_hidden", "model.ffn_hidden_size"),
    Flag("--num-attention-heads", "model.heads", "model.num_attention_heads"),
    Flag("--group-query-attention", derived.grouped_queries),
    Flag("--num-query-groups", "model.kv_heads", when=derived.grouped_queries),
    Flag(None, derived.query_groups, "model.num_query_groups"),
    Flag("--kv-channels", "model.head_dim", "model.kv_channels"),
    Flag("--vocab-size", "model.vocab", "model.vocab_size", field_value=derived.config_vocab),
    Flag("--make-vocab-size-divisible-by", always(VOCAB_MULTIPLE),
         "model.make_vocab_size_divisible_by", default=VOCAB_MULTIPLE),
    Flag("--untie-embeddings-and-output-weights", "model.tied_embeddings",
         "model.share_embeddings_and_output_weights", negated=True),
    Flag("--normalization", "model.norm", "model.normalization",
         spelled={"rmsnorm": "RMSNorm", "layernorm": "LayerNorm"}),
    Flag("--swiglu", lambda run: run.model.gated_mlp and "gelu" not in run.model.activation),
    Flag("--quick-geglu", lambda run: run.model.gated_mlp and "gelu" in run.model.activation),
    Flag("--squared-relu",
         lambda run: not run.model.gated_mlp and run.model.activation == "squared_relu"),
    Flag(None, "model.gated_mlp", "model.gated_linear_unit"),
    Flag(None, "model.activation", "model.activation_func"),
    Flag("--no-bias-gelu-fusion", OFF, "model.bias_activation_fusion", negated=True,
         when=derived.lacks_fused_activation),
    Flag("--disable-bias-linear", "model.linear_bias", "model.add_bias_linear", negated=True),
    Flag("--add-qkv-bias", lambda run: run.model.qkv_bias or run.model.linear_bias,
         "model.add_qkv_bias"),
    # Under MLA this switch builds the norms of the two latents.
    Flag("--qk-layernorm", lambda run: run.model.qk_norm or _mla(run), "model.qk_layernorm"),
    Flag("--position-embedding-type", "model.position", "model.position_embedding_type",
         spelled=POSITIONS, field_value=position_field,
         instead=lambda run: "yarn" if yarn_positions(run) else None,
         harmless=lambda run, own: yarn_positions(run) and own == ["rope"]),
    Flag("--use-rotary-position-embeddings", OFF,
         when=lambda run: run.model.position != "rope" or yarn_positions(run)),
    Flag("--max-position-embeddings", derived.positions,
         harmless=lambda run, _: run.model.position != "learned"),
    Flag("--rotary-base", lambda run: round(run.model.rope_base or 0), "model.rotary_base",
         when=lambda run: run.model.position == "rope" and run.model.rope_base),
    Flag("--window-size", derived.window_text, "model.window_size", field_value=derived.window),
    Flag("--window-attn-skip-freq", "model.sliding_window.full_every",
         "model.window_attn_skip_freq", when=lambda run: run.model.sliding_window,
         instead=derived.windowed_symbols_text, field_value=derived.windowed_layers),
    Flag("--mtp-num-layers", lambda run: run.model.mtp_layers or None, "model.mtp_num_layers"),
    Flag("--multi-latent-attention", _mla, "model.multi_latent_attention"),
    Flag("--q-lora-rank", "model.mla.q_lora_rank", "model.q_lora_rank", when=_mla,
         instead=derived.compressed("q_lora_rank")),
    Flag("--kv-lora-rank", "model.mla.kv_lora_rank", "model.kv_lora_rank",
         when=lambda run: run.model.mla),
    Flag("--qk-head-dim", "model.mla.qk_nope_dim", "model.qk_head_dim",
         when=lambda run: run.model.mla),
    Flag("--qk-pos-emb-head-dim", "model.mla.qk_rope_dim", "model.qk_pos_emb_head_dim", when=_mla,
         instead=derived.compressed("rope_dim")),
    Flag("--v-head-dim", "model.mla.v_head_dim", "model.v_head_dim", when=_mla,
         instead=lambda run: run.model.head_dim if run.model.compressed_attention else None),
]

_EXPERTS = [
    Flag("--num-experts", "model.moe.experts", "model.num_moe_experts"),
    Flag("--moe-router-topk", "model.moe.top_k", "model.moe_router_topk", when=_moe),
    Flag("--moe-router-pre-softmax", ON, "model.moe_router_pre_softmax",
         when=derived.softmax_before_top_k),
    Flag("--moe-ffn-hidden-size", "model.moe.expert_ffn_hidden", "model.moe_ffn_hidden_size",
         when=_moe),
    Flag("--moe-shared-expert-intermediate-size",
         lambda run: (run.model.moe.shared_expert_ffn_hidden or None) if run.model.moe else None,
         "model.moe_shared_expert_intermediate_size", when=_moe),
    Flag("--moe-layer-freq", derived.routed_layers_text, "model.moe_layer_freq", default=1,
         field_value=derived.routed_layers, when=lambda run: _moe(run) and not kinds.hybrid(run)),
    Flag("--moe-expert-capacity-factor", "training.capacity_factor",
         "model.moe_expert_capacity_factor", when=_moe),
    Flag("--moe-pad-expert-input-to-capacity", lambda run: run.training.capacity_factor is not None,
         "model.moe_pad_expert_input_to_capacity", when=_moe),
    # Megatron's defaults balance nothing, and route in 16 bits, where near scores tie.
    _default("--moe-router-load-balancing-type", "moe_router_load_balancing_type",
             derived.balancing_loss),
    _default("--moe-aux-loss-coeff", "moe_aux_loss_coeff", derived.balancing_weight),
    _default("--moe-router-dtype", "moe_router_dtype", always("fp32")),
    Flag("--moe-grouped-gemm", ON, "model.moe_grouped_gemm", when=_moe),
    Flag("--no-moe-grouped-gemm", OFF, when=_moe),
    Flag("--disable-moe-grouped-gemm", OFF, when=_moe),
    Flag("--moe-permute-fusion", ON, "model.moe_permute_fusion", when=_moe),
    Flag("--moe-token-dispatcher-type", "layout.dispatcher", "model.moe_token_dispatcher_type",
         spelled={"alltoall": "alltoall", "allgather": "allgather",
                  "deepep": "flex", "hybridep": "flex"}, when=_moe),
    Flag("--moe-flex-dispatcher-backend", "layout.dispatcher", "model.moe_flex_dispatcher_backend",
         when=lambda run: run.layout.dispatcher in ("deepep", "hybridep")),
    Flag("--moe-enable-deepep",
         lambda run: run.layout.dispatcher == "deepep" and not has(run.release, "HybridEP"),
         "model.moe_enable_deepep", when=_moe),
]

_BATCH = [
    Flag("--seq-length", "training.seq_len", "model.seq_length dataset.seq_length"),
    Flag("--micro-batch-size", "layout.micro_batch", "train.micro_batch_size"),
    Flag("--global-batch-size", "training.global_batch", "train.global_batch_size"),
    Flag("--step-batch-size-schedule", UNSET),
]

_SPLITS = [
    Flag("--tensor-model-parallel-size", "layout.tp", "model.tensor_model_parallel_size"),
    Flag("--sequence-parallel", "layout.sequence_parallel", "model.sequence_parallel"),
    Flag("--context-parallel-size", "layout.cp", "model.context_parallel_size"),
    Flag("--cp-comm-type", "layout.cp_comm", "model.cp_comm_type",
         when=lambda run: run.layout.cp > 1),
    Flag("--hierarchical-context-parallel-sizes", UNSET),
    Flag("--dynamic-context-parallel", OFF),
    Flag("--tensor-parallel-num-weight-shards", UNSET),
    Flag("--tensor-parallel-num-sequence-shards", UNSET),
    Flag("--expert-tensor-parallel-num-weight-shards", UNSET),
    Flag("--expert-model-parallel-size", "layout.ep", "model.expert_model_parallel_size",
         default=1),
    # Left out, it would follow TP.
    Flag("--expert-tensor-parallel-size", "layout.etp", "model.expert_tensor_parallel_size",
         when=_moe),
    Flag("--pipeline-model-parallel-size", "layout.pp", "model.pipeline_model_parallel_size"),
    Flag("--num-virtual-stages-per-pipeline-rank", derived.even_chunks,
         "model.virtual_pipeline_model_parallel_size", default=1,
         field_value=lambda run: run.layout.vpp if run.layout.vpp > 1 else None),
    Flag("--pipeline-model-parallel-layout", derived.stage_layout,
         "model.pipeline_model_parallel_layout"),
    *kinds.PATTERN_FLAGS,
    Flag("--num-layers-per-virtual-pipeline-stage", UNSET),
    Flag("--microbatch-group-size-per-virtual-pipeline-stage", UNSET),
    Flag("--decoder-first-pipeline-num-layers", UNSET, "model.num_layers_in_first_pipeline_stage"),
    Flag("--decoder-last-pipeline-num-layers", UNSET, "model.num_layers_in_last_pipeline_stage"),
    Flag("--account-for-embedding-in-pipeline-split", OFF,
         "model.account_for_embedding_in_pipeline_split"),
    Flag("--account-for-loss-in-pipeline-split", OFF, "model.account_for_loss_in_pipeline_split"),
    Flag("--use-tp-pp-dp-mapping", "layout.rank_order", "dist.use_tp_pp_dp_mapping",
         spelled={DP_THEN_PP: False, PP_THEN_DP: True}),
]

_MEMORY = [
    Flag("--recompute-granularity", "layout.recompute", "model.recompute_granularity",
         spelled={"selective": "selective", "full": "full"}),
    Flag("--recompute-method", derived.recompute_method, "model.recompute_method"),
    Flag("--recompute-num-layers", derived.recompute_layers, "model.recompute_num_layers"),
    Flag("--recompute-modules", "layout.recompute_modules", "model.recompute_modules"),
    Flag("--recompute-activations", OFF),
    Flag("--moe-layer-recompute", OFF),
    Flag("--use-distributed-optimizer", "layout.sharding",
         _in("optimizer ddp", "use_distributed_optimizer"),
         spelled={"none": False, "optimizer": True, "fsdp": True},
         instead=lambda run: False if kinds.shards_by_name(run) else None),
    Flag("--num-distributed-optimizer-instances", always(1),
         "ddp.num_distributed_optimizer_instances", default=1),
    Flag("--use-megatron-fsdp", "layout.sharding", _in("ddp dist", "use_megatron_fsdp"),
         spelled={"none": False, "optimizer": False, "fsdp": True}),
    Flag("--use-torch-fsdp2", OFF, "dist.use_torch_fsdp2"),
    Flag("--data-parallel-sharding-strategy", always("optim_grads_params"),
         "ddp.data_parallel_sharding_strategy", when=_fsdp),
    Flag("--ckpt-format", always("fsdp_dtensor"), "checkpoint.ckpt_format", when=_fsdp),
    # Otherwise each GPU builds the whole model before it is sharded.
    Flag("--init-model-with-meta-device", ON, "model.init_model_with_meta_device", when=_fsdp),
    # The default allocator gives a layer's weights new addresses, which a graph cannot follow.
    Flag("--fsdp-double-buffer", ON, "ddp.fsdp_double_buffer",
         when=lambda run: run.training.cuda_graphs and _fsdp(run)),
    Flag("--no-gradient-accumulation-fusion", "training.fused_grad_accumulation",
         "model.gradient_accumulation_fusion", negated=True, harmless=lambda run, _: True,
         instead=lambda run: False if _fsdp(run) else None),
]

_OVERLAP = [
    Flag("--tp-comm-overlap", "layout.tp_overlap", _in("model comm_overlap", "tp_comm_overlap")),
    Flag("--overlap-grad-reduce", "layout.dp_overlap",
         _in("ddp comm_overlap", "overlap_grad_reduce")),
    Flag("--overlap-param-gather",
         lambda run: run.layout.dp_overlap and run.layout.sharding != "none",
         _in("optimizer ddp comm_overlap", "overlap_param_gather")),
    Flag(None, derived.bucket_parameters, "comm_overlap.bucket_size",
         when=lambda run: run.layout.dp_overlap),
    Flag("--no-overlap-p2p-communication", "layout.pp_overlap", negated=True,
         when=lambda run: run.layout.vpp > 1),
    Flag(None, "layout.pp_overlap", _in("model comm_overlap", "overlap_p2p_comm")),
    Flag(None, lambda run: not run.layout.pp_overlap, _in("model comm_overlap", "batch_p2p_comm")),
    Flag("--overlap-moe-expert-parallel-comm", "layout.ep_overlap",
         _in("model comm_overlap", "overlap_moe_expert_parallel_comm")),
    Flag("--moe-shared-expert-overlap", OFF, "model.moe_shared_expert_overlap",
         when=lambda run: run.layout.ep_overlap or run.layout.dispatcher != "alltoall"),
    Flag("--use-sharp", "sharp", "dist.use_sharp",
         instead=lambda run: None if has(run.release, "SHARP") else False),
]

_NUMERICS = [
    Flag("--bf16", lambda run: run.training.precision != "fp16",
         _in("model optimizer mixed_precision", "bf16")),
    Flag("--fp16", lambda run: run.training.precision == "fp16",
         _in("model optimizer mixed_precision", "fp16")),
    Flag(None, lambda run: "float16" if run.training.precision == "fp16" else "bfloat16",
         _in("model mixed_precision", "params_dtype") + " "
         + _in("model mixed_precision", "pipeline_dtype")),
    Flag("--fp8-format", "training.precision", _in("model mixed_precision", "fp8"),
         spelled={"fp8": "hybrid", "mxfp8": "e4m3"},
         # A scale for each block leaves gradients no need of e5m2's range.
         instead=lambda run: "e4m3" if run.training.fp8_recipe == "blockwise" else None,
         harmless=lambda run, own: run.training.fp8_recipe == "blockwise"),
    Flag("--fp8-recipe", "training.fp8_recipe",
         _in("model optimizer mixed_precision", "fp8_recipe"),
         instead=lambda run: "mxfp8" if run.training.precision == "mxfp8" else None,
         when=lambda run: run.training.precision in ("fp8", "mxfp8")),
    Flag("--fp8-param-gather", lambda run: derived.gathers(run, "fp8", "mxfp8"),
         "model.fp8_param " + _in("ddp mixed_precision", "fp8_param_gather")),
    # Only 0.21 derives this one, and it does no harm there.
    Flag("--reuse-grad-buf-for-mxfp8-param-ag", ON,
         _in("optimizer ddp mixed_precision", "reuse_grad_buf_for_mxfp8_param_ag"),
         when=lambda run: derived.gathers(run, "mxfp8") and not _fsdp(run)),
    Flag("--fp4-format", "training.precision", _in("model mixed_precision", "fp4"),
         spelled={"nvfp4": "e2m1"}),
    Flag("--fp4-recipe", "training.precision", _in("model mixed_precision", "fp4_recipe"),
         when=lambda run: run.training.precision == "nvfp4"),
    Flag("--fp4-param-gather", ON,
         "model.fp4_param " + _in("ddp mixed_precision", "fp4_param_gather"),
         when=lambda run: derived.gathers(run, "nvfp4")),
    Flag(None, "training.fp8_attention", _in("model mixed_precision", "fp8_dot_product_attention")),
    Flag("--grad-reduce-in-bf16", lambda run: run.training.grad_dtype == "bf16"),
    Flag("--accumulate-allreduce-grads-in-fp32", lambda run: run.training.grad_dtype == "fp32",
         _in("ddp mixed_precision", "grad_reduce_in_fp32")),
    Flag("--main-grads-dtype", always("fp32"), default="fp32",
         when=lambda run: run.training.grad_dtype == "fp32"),
    Flag("--megatron-fsdp-main-grads-dtype", always("fp32"), "ddp.megatron_fsdp_main_grads_dtype",
         when=lambda run: _fsdp(run) and run.training.grad_dtype == "fp32"),
    Flag("--use-precision-aware-optimizer", "training.optimizer_dtype",
         "optimizer.use_precision_aware_optimizer", spelled={"fp32": False, "bf16": True},
         instead=lambda run: True if run.training.optimizer_offload else None),
    Flag("--exp-avg-dtype", "training.optimizer_dtype", "optimizer.exp_avg_dtype", default="fp32"),
    Flag("--exp-avg-sq-dtype", "training.optimizer_dtype", "optimizer.exp_avg_sq_dtype",
         default="fp32"),
]

_KERNELS = [
    Flag("--transformer-impl", always("transformer_engine"), default="transformer_engine"),
    # `auto` takes cuDNN's kernel or FlashAttention, whichever has this shape.
    Flag("--attention-backend", "training.fused_attention",
         spelled={True: "auto", False: "unfused"},
         harmless=lambda run, own: run.training.fused_attention and own in (["fused"], ["flash"])),
    Flag("--attention-dropout", "training.attention_dropout", "model.attention_dropout"),
    Flag("--hidden-dropout", "training.hidden_dropout", "model.hidden_dropout"),
    Flag("--cross-entropy-loss-fusion", lambda run: run.training.cross_entropy != "unfused",
         "model.cross_entropy_loss_fusion"),
    Flag("--cross-entropy-fusion-impl", "training.cross_entropy", "model.cross_entropy_fusion_impl",
         when=lambda run: run.training.cross_entropy != "unfused",
         harmless=lambda run, own: own == ["te"]),
    Flag("--cuda-graph-impl", "training.cuda_graphs", "model.cuda_graph_impl",
         spelled={True: "transformer_engine"}, default="none",
         instead=lambda run: "full_iteration" if run.training.iteration_graph else None),
    Flag("--cuda-graph-modules", derived.graphed_modules, "model.cuda_graph_modules",
         when=lambda run: run.training.cuda_graphs,
         field_value=lambda run: list(derived.graphed_modules(run))),
    # The check reads the loss back to the host, which a graph cannot do.
    Flag("--no-check-for-nan-in-loss-and-grad", OFF,
         "rerun_state_machine.check_for_nan_in_loss ddp.check_for_nan_in_grad", negated=True,
         when=lambda run: run.training.iteration_graph),
    Flag("--use-transformer-engine-op-fuser", ON, "model.use_transformer_engine_op_fuser",
         when=_fuses_experts),
    # These three are the values of Megatron-Bridge's benchmarks.
    Flag("--moe-mlp-glu-interleave-size", always(32), "model.moe_mlp_glu_interleave_size",
         when=lambda run: _fuses_experts(run) and run.model.gated_mlp),
    Flag("--moe-expert-rank-capacity-factor", always(1.5), "model.moe_expert_rank_capacity_factor",
         when=_fuses_experts, replaceable=True),
    Flag("--moe-paged-stash", ON, "model.moe_paged_stash", when=_fuses_experts),
    Flag("--cuda-graph-scope", derived.graphed_scope, "model.cuda_graph_scope",
         when=_graphs_by_scope),
    Flag("--te-rng-tracker", ON, "model.use_te_rng_tracker rng.te_rng_tracker",
         when=lambda run: run.training.cuda_graphs),
    Flag("--enable-cuda-graph", OFF),
    Flag("--external-cuda-graph", OFF),
]
# fmt: on

LAYOUT_FLAGS: list[Flag] = [*_SPLITS, *_MEMORY, *_OVERLAP, *kinds.BLOCK_LAYOUT_FLAGS]
"""The rows that say how a job is split, and nothing of what it computes."""

FLAGS: list[Flag] = [
    *_SHAPE,
    *_EXPERTS,
    *kinds.BLOCK_FLAGS,
    *DETAILS,
    *_BATCH,
    *LAYOUT_FLAGS,
    *_NUMERICS,
    *kinds.MODE_FLAGS,
    *_KERNELS,
]
