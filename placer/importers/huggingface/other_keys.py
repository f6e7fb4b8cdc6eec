"""Keys that a family does not read: harmless, a sign of another block, or beyond telling."""

import re
from collections.abc import Collection

from placer.importers.huggingface.config import Config
from placer.importers.huggingface.parts import FULL_ATTENTION, ModelKeys
from placer.spec.units import shown

_BLOCKS = {
    r"linear_(attn|attention|num|key|value|conv|head)_\w+|(kda|gdn|lightning)_\w+"
    r"|full_attention_interval": "linear attention",
    r"(mtp_)?hybrid_override_pattern|\w*(mamba|ssm)_\w+|use_mamba|state_size|d_state"
    r"|time_step_\w+": "Mamba (state-space) layers",
    r"(hybrid_layer|layer|block)_pattern|block_types|attn_layer_\w+": "layers of several kinds",
    r"conv_(kernel|l_cache)\w*|d_conv": "convolutions",
    r"index(er)?_(topk|n_heads|head_dim|types)\w*|blocksparse_\w+|(dsa|sparse_attention)_\w+": (
        "sparse attention"
    ),
    r"(q|kv|o)_lora_rank|qk_(nope|rope)_head_dim|mla_use_nope|use_mla": "latent attention",
    r"compress_(ratios|rate\w*)": "compressed attention",
    r"attention_chunk_size": "chunked attention",
    r"(attn|attention|mla_use)_output_gate": "gated attention",
    r"m?hc_\w+|attn_res_\w+|altup_\w+": "several residual streams",
    r"moe_latent_\w+|latent_moe_\w+|routed_expert_hidden_size": "latent experts",
    r"block_configs|per_layer_config": "layers that each have their own shape",
    r"is_encoder_decoder|add_cross_attention|cross_attention_layers": "cross-attention",
    r"use_bidirectional_attention": "bidirectional attention",
}
_HARMLESS = re.compile(
    # What the file is, and how a checkpoint is stored and run.
    r"_\w+|model_type|architectures|auto_map|\w*name_or_path|\w+_version|unsloth_\w+|\w*dtype"
    r"|(quantization|compression)(_config)?|use_(cache|bfloat16|flash_att\w+)"
    r"|torchscript|tf_legacy_loss|(attn|cache)_implementation|pretraining_tp|ep_size|is_decoder"
    r"|chunk_size_feed_forward|gradient_checkpointing|for_llm_compressor|is_llama_config|bf16|fp16"
    r"|moe_shared_expert_overlap|residual_in_fp32|reorder_and_upcast_attn|rope_interleaved?"
    # Tokens, lengths and heads for other tasks.
    r"|\w+_token_(id|ids|index)|tokenizer_class|\w+_placeholder|ignore_index|n_ctx|seq_length"
    r"|\w*max_(position_embeddings|length|seq(uence)?_len(gth)?)|n_positions|initial_context_length"
    r"|id2label|label2id|num_labels|problem_type|finetuning_task|task_specific_params|summary_\w+"
    # Training settings.
    r"|\w*(dropout|pdrop)(_prob|_rate)?|initializer_range|init_(std|method)"
    r"|rescale_prenorm_residual|\w*(aux|z)_loss\w*|seq_aux"
    r"|router_jitter_noise|output_(attentions|hidden_states|scores|router_logits|past)"
    # Generation.
    r"|return_dict\w*|do_sample|temperature|top_k|top_p|typical_p|min_length|early_stopping|prefix"
    r"|num_(beams|beam_groups|return_sequences|logits_to_keep)|\w+_penalty|\w*no_repeat_ngram_size"
    r"|\w*suppress_tokens|bad_words_ids|remove_invalid_values"
    # Prediction layers and images, which have notes of their own.
    r"|num_nextn_predict_layers|mtp_num_hidden_layers|num_mtp_modules|use_mtp|mtp_transformer_layers"
    r"|(text|vision)_config|(vision|image|video|mm|projector|projection|multimodal)_\w+"
    r"|spatial_merge_size|use_unified_vision_chunk"
)
_PLAIN_WHEN_OFF = re.compile(
    r"\w*(bias|window|expert|moe|mtp|parallel|softcap|clip|alibi|sink|qk_|mrope|tie_|_only)\w*"
)
_EXPERT_COUNT = re.compile(r"(moe_)?(n|num)_(\w+_)?experts")
_EXPERT_SIZE = re.compile(r"\w*(expert|shared)\w*_(size|dim|num)|\w*(n|num)_\w*experts?")
_FIX = "remove it to plan the model without that, or describe the model in a model.yaml"


def refuse_other_blocks(config: Config, model_type: str, known: Collection[str]) -> None:
    """Refuse the signs of a block that the family, whose keys are `known`, does not have."""
    keys = _unexplained(config.stated_keys(), known)
    found = [
        (key, what) for sign, what in _BLOCKS.items() for key in keys if re.fullmatch(sign, key)
    ]
    if "layer_types" not in known:
        kinds = set(config.words("layer_types")) - {*FULL_ATTENTION, "sliding_attention"}
        found += [("layer_types", f"{shown(kind)} layers") for kind in sorted(kinds)]
    for key, what in found:
        raise config.refusal(
            key,
            f"this {shown(model_type)} model has {what}, in a form that placer does not read for "
            f"that model_type; {_FIX}",
        )


def refuse_unknown_keys(config: Config, model_type: str, known: Collection[str]) -> None:
    """With no family to go by, any key may change the block, even by being off."""
    off = [
        key
        for key in config.off_keys()
        if not _PLAIN_WHEN_OFF.fullmatch(key) and not any(re.fullmatch(s, key) for s in _BLOCKS)
    ]
    if keys := _unexplained([*config.stated_keys(), *off], {*known, *config.asked}):
        others = f" The same goes for {_listed(keys[1:])}." if keys[1:] else ""
        raise config.refusal(
            keys[0],
            f"placer does not know the model_type {shown(model_type)}, and cannot tell what this "
            f"key does to its layers; {_FIX}.{others}".removesuffix("."),
        )


def refuse_unread_experts(
    config: Config, model_type: str, known: Collection[str], read: ModelKeys
) -> None:
    for key in _unexplained(config.stated_keys(), {*known, *config.asked}):
        if "moe" not in read and _EXPERT_COUNT.fullmatch(key) and (config.count(key) or 0) > 1:
            fault = "has no experts"
        elif read.get("moe") and _EXPERT_SIZE.fullmatch(key):
            fault = "has no such experts"
        else:
            continue
        raise config.refusal(
            key, f"a {model_type} model {fault}; correct model_type, or write `moe` in a model.yaml"
        )


def note_unread(config: Config, model_type: str, known: Collection[str]) -> list[str]:
    """transformers' class ignores these too, but a repository's own code may not."""
    keys = _unexplained(config.stated_keys(), {*known, *config.asked})
    note = f"Keys that this {model_type} model has no use for, and that are not read"
    return [f"{note}: {_listed(keys)}."] if keys else []


def _unexplained(keys: list[str], known: Collection[str]) -> list[str]:
    # A long key is no real one, and would be slow to match.
    return [key[:80] for key in keys if key not in known and not _HARMLESS.fullmatch(key[:80])]


def _listed(keys: list[str]) -> str:
    names = [key if key.isprintable() else ascii(key) for key in keys[:8]]
    return ", ".join(names) + f" and {len(keys) - 8} more" * (len(keys) > 8)
