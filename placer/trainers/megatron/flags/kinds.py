"""Flags for the blocks beside attention and the MLP, and for the modes of training beside Adam on
every weight. A row applies only to a job that has its block or mode."""

from collections.abc import Callable

from placer.trainers.megatron import hybrids
from placer.trainers.megatron.flags.derived import as_text, own_or
from placer.trainers.megatron.flags.flag import OFF, ON, Flag, Run, always
from placer.trainers.megatron.releases import has, hybrid_lacks

HYBRID_SPEC = ("megatron.core.models.hybrid.hybrid_layer_specs", "hybrid_stack_spec")
MAMBA_SPEC = ("megatron.core.models.mamba.mamba_layer_specs", "mamba_stack_spec")
_INDEXER_LOSS = always(0.001)
"""Megatron-Bridge's for GLM-5. Without a loss the indexer is frozen."""


def hybrid(run: Run) -> bool:
    return hybrids.is_hybrid(run.model)


def _old_hybrid(run: Run) -> bool:
    return hybrid_lacks(run.model, run.release, "stages in a pattern")


def _spec(run: Run) -> tuple[str, ...] | None:
    if not hybrid_lacks(run.model, run.release, "a default hybrid spec"):
        return None
    return HYBRID_SPEC if has(run.release, "pretrain_hybrid.py") else MAMBA_SPEC


def _variant(run: Run) -> str | None:
    """The name `gated_delta_net` is the one that every release with the block takes."""
    if run.model.compressed_attention:
        return "dsv4_hybrid"
    if hybrids.SPARSE in hybrids.symbols(run.model):
        return "dsa"
    return "gated_delta_net" if _linear_gpt(run) else None


def _linear_gpt(run: Run) -> bool:
    return run.model.delta_net is not None and not hybrid(run)


def _linear_layers(run: Run) -> int | list[int]:
    """Each so-manyth layer attends; or else 1 for each layer that does not."""
    marks = [int(layer.mixer == "G") for layer in run.model.layer_kinds()]
    every = marks.index(0) + 1 if 0 in marks else 0
    regular = every and all(mark == (n % every > 0) for n, mark in enumerate(marks, start=1))
    return every if regular else marks


def _shared_picks(run: Run) -> bool:
    return run.model.indexer is not None and run.model.indexer.every > 1


def _picks_every(run: Run) -> int:
    return hybrids.symbols_per_layer(run.model) * (
        run.model.indexer.every if run.model.indexer else 1
    )


def _picks_offset(run: Run) -> int:
    """The number that Megatron gives the last leading layer's mixer."""
    offset = run.model.indexer.offset if run.model.indexer else 1
    return hybrids.symbols_per_layer(run.model) * (offset - 1) + 1


def _having(section: str) -> Callable[[Run], object]:
    return lambda run: getattr(run.model, section)


def _size(name: str, path: str) -> Flag:
    """A key of one of the model's sections, whose field has the flag's name."""
    field = name[2:].replace("-", "_")
    return Flag(name, f"model.{path}", f"model.{field}", when=_having(path.partition(".")[0]))


def _picks(run: Run) -> bool:
    return bool(run.model.indexer or run.model.compressed_attention)


def _compressed_cp(run: Run) -> bool:
    return run.model.compressed_attention is not None and run.layout.cp > 1


def _streams(run: Run) -> bool:
    return run.model.residual_streams > 1


def _muon(run: Run) -> bool:
    return run.training.optimizer == "muon"


def _sharded_muon(run: Run) -> bool:
    return _muon(run) and run.layout.sharding != "none"


def shards_by_name(run: Run) -> bool:
    """Older releases shard Muon as the optimizer `dist_muon`, and refuse the usual flag."""
    return _sharded_muon(run) and not has(run.release, "Muon under the distributed optimizer")


def _offloads(run: Run) -> bool:
    return run.training.optimizer_offload > 0


def _recurrent(run: Run) -> bool:
    return bool(run.model.mamba or run.model.delta_net)


# fmt: off
PATTERN_FLAGS = [
    Flag("--hybrid-layer-pattern", lambda run: hybrids.pattern(run.model, run.layout.stage_layers),
         "model.hybrid_layer_pattern", when=lambda run: hybrid(run) and not _old_hybrid(run)),
    Flag("--hybrid-override-pattern", lambda run: hybrids.pattern(run.model, [run.model.layers]),
         "model.hybrid_override_pattern", when=_old_hybrid),
]

BLOCK_FLAGS = [
    Flag("--spec", _spec, when=hybrid,
         harmless=lambda _, own: tuple(own) in (HYBRID_SPEC, MAMBA_SPEC)),
    Flag("--is-hybrid-model", _old_hybrid, "model.is_hybrid_model", field_value=ON, when=hybrid,
         harmless=lambda run, _: True),
    Flag("--mtp-use-repeated-layer", "model.mtp_shared", "model.mtp_use_repeated_layer",
         when=lambda run: run.model.mtp_shared and run.model.mtp_layers > 1),
    Flag("--attention-output-gate", "model.attention_gate", "model.attention_output_gate",
         when=_having("attention_gate")),
    Flag("--moe-latent-size", "model.moe.latent_hidden", "model.moe_latent_size",
         when=lambda run: run.model.moe and run.model.moe.latent_hidden),
    Flag("--moe-num-hash-layers", "model.moe.hash_layers", "model.moe_num_hash_layers", default=0,
         when=lambda run: run.model.moe and run.model.moe.hash_layers),

    _size("--mamba-num-heads", "mamba.heads"),
    _size("--mamba-head-dim", "mamba.head_dim"),
    _size("--mamba-num-groups", "mamba.groups"),
    _size("--mamba-state-dim", "mamba.state_dim"),
    Flag("--disable-mamba-mem-eff-path", ON, "model.use_mamba_mem_eff_path", negated=True,
         when=_having("mamba")),

    Flag("--experimental-attention-variant", _variant, "model.experimental_attention_variant",
         when=_variant, harmless=lambda run, own: _linear_gpt(run) and own == ["gdn"]),
    Flag("--linear-attention-freq", lambda run: as_text(_linear_layers(run)),
         "model.linear_attention_freq", field_value=_linear_layers, when=_linear_gpt),
    _size("--linear-num-key-heads", "delta_net.key_heads"),
    _size("--linear-num-value-heads", "delta_net.value_heads"),
    _size("--linear-key-head-dim", "delta_net.key_dim"),
    _size("--linear-value-head-dim", "delta_net.value_dim"),
    _size("--linear-conv-kernel-dim", "delta_net.conv_width"),
    Flag(None, "model.delta_net.low_rank_gates", "model.kda_two_stage_gates",
         when=lambda run: "K" in hybrids.symbols(run.model)),
    Flag("--gdn-kernel-backend", always("fla"), default="fla", when=_having("delta_net"),
         harmless=lambda run, own: own == ["transformer_engine"]),
    Flag("--linear-cp-mode", always("headwise"), default="headwise", when=_recurrent),

    _size("--dsa-indexer-n-heads", "indexer.heads"),
    _size("--dsa-indexer-head-dim", "indexer.head_dim"),
    _size("--dsa-indexer-topk", "indexer.top_k"),
    Flag("--dsa-indexer-topk-freq", _picks_every, "model.dsa_indexer_topk_freq", default=1,
         when=_shared_picks),
    Flag("--dsa-indexer-skip-topk-offset", _picks_offset, "model.dsa_indexer_skip_topk_offset",
         when=_shared_picks),
    Flag("--dsa-indexer-loss-coeff", _INDEXER_LOSS, "model.dsa_indexer_loss_coeff",
         field_value=own_or("--dsa-indexer-loss-coeff", _INDEXER_LOSS), replaceable=True,
         when=_having("indexer")),
    Flag("--dsa-indexer-use-sparse-loss", ON, "model.dsa_indexer_use_sparse_loss",
         when=_having("indexer")),
    Flag("--dsa-kernel-backend", always("cudnn"), "model.dsa_kernel_backend", when=_picks,
         harmless=lambda run, own: _variant(run) == "dsa" and own == ["tilelang"]),
    Flag("--no-rope-fusion", OFF, "model.apply_rope_fusion", negated=True,
         when=lambda run: _variant(run) == "dsa"),

    _size("--csa-window-size", "compressed_attention.window"),
    _size("--output-projection-groups", "compressed_attention.output_groups"),
    _size("--output-projection-lora-rank", "compressed_attention.output_rank"),

    Flag("--enable-mhc-connections", ON, "model.enable_mhc_connections", when=_streams),
    Flag("--mhc-num-residual-streams", "model.residual_streams", "model.mhc_num_residual_streams",
         when=_streams),
    Flag("--use-fused-mhc", ON, "model.use_fused_mhc", when=_streams),
]

BLOCK_LAYOUT_FLAGS = [
    Flag("--attention-cp-layout", always("contiguous"), "model.attention_cp_layout",
         when=_compressed_cp),
    # Feed-forward blocks follow this one. Were the two to differ, every block would reshuffle.
    Flag("--linear-cp-layout", always("contiguous"), "model.linear_cp_layout",
         when=lambda run: _compressed_cp(run) and not _recurrent(run)),
    # The default pads each rank's matrices to one size, which can take several times the memory.
    Flag("--layer-wise-param-layout",
         lambda run: "padded" if run.layout.sharding == "none" else "compact",
         "optimizer.layer_wise_param_layout", default="padded", when=_muon),
    Flag("--no-use-layer-wise-param-layout", OFF, negated=True, when=_sharded_muon),
    Flag("--mhc-recompute-layer-num", lambda run: hybrids.symbols_per_layer(run.model),
         "model.mhc_recompute_layer_num", when=lambda run: "mhc" in run.layout.recompute_modules),
]

MODE_FLAGS = [
    Flag("--optimizer", "training.optimizer", "optimizer.optimizer", when=_muon,
         instead=lambda run: "dist_muon" if shards_by_name(run) else None),
    Flag("--optimizer-cpu-offload", ON, "optimizer.optimizer_cpu_offload", when=_offloads),
    Flag("--optimizer-offload-fraction", "training.optimizer_offload",
         "optimizer.optimizer_offload_fraction", when=_offloads),
    Flag("--overlap-cpu-optimizer-d2h-h2d", ON, "optimizer.overlap_cpu_optimizer_d2h_h2d",
         when=_offloads),
    # Packed data carries its documents' bounds, and Megatron refuses a mask beside them.
    Flag("--no-create-attention-mask-in-dataloader", OFF, negated=True,
         when=lambda run: run.training.document_len),
    Flag(None, "training.lora.rank", "peft.dim", when=lambda run: run.training.lora),
    Flag(None, "training.lora.targets", "peft.target_modules", when=lambda run: run.training.lora),
    Flag(None, "training.vision.frozen", "model.freeze_vision_model model.freeze_vision_projection",
         when=lambda run: run.training.vision),
]
# fmt: on
