"""Each model_type that we read, as transformers' classes build it: config.json to `Model` keys."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from placer.importers.huggingface.config import Config
from placer.spec.model import MAX_LAYERS
from placer.spec.units import shown

ModelKeys = dict[str, Any]

_ACTIVATIONS = {
    **dict.fromkeys(("silu", "swish", "swiglu"), "silu"),
    **dict.fromkeys(("gelu", "gelu_new", "gelu_fast", "gelu_pytorch_tanh", "gelu_python"), "gelu"),
    "quick_gelu": "quick_gelu",
    "relu2": "squared_relu",
}
_LLAMA3_SCALING = {
    "low_freq_factor": 1,
    "high_freq_factor": 4,
    "original_max_position_embeddings": 8192,
}
"""The values that Megatron has built in."""


def _sizes(config: Config) -> ModelKeys:
    if (layers := config.size("num_hidden_layers")) > MAX_LAYERS:
        raise config.refusal("num_hidden_layers", f"is over the limit of {MAX_LAYERS:,}")
    return {
        "layers": layers,
        "hidden": config.size("hidden_size"),
        "heads": config.size("num_attention_heads"),
        "vocab": config.size("vocab_size"),
        "tied_embeddings": config.switch("tie_word_embeddings"),
    }


def _activation(config: Config, key: str) -> str:
    if (name := config.word(key)) not in _ACTIVATIONS:
        raise config.refusal(
            key, f"Megatron has no activation {shown(name)}; it has {', '.join(_ACTIVATIONS)}"
        )
    return _ACTIVATIONS[name]


def _biases(config: Config, mlp: bool = False) -> ModelKeys:
    """The linear layers' biases. `attention_bias` covers all four of attention's projections."""
    attention = config.switch("attention_bias")
    if mlp and not attention:
        raise config.refusal(
            "mlp_bias", "Megatron cannot give the MLP biases and attention none; set both alike"
        )
    return (
        {"linear_bias": True} if mlp else {"qkv_bias": attention, "attention_out_bias": attention}
    )


def _rope(config: Config) -> ModelKeys:
    """RoPE's keys. transformers 5 has them in `rope_parameters`, perhaps split by layer type."""
    section = config.section("rope_scaling") or config.section("rope_parameters")
    section = section and (section.section("full_attention") or section)

    def number(key: str) -> float | None:
        return (section and section.number(key)) or config.number(key)

    keys = {"rope_base": number("rope_theta"), "rope_fraction": number("partial_rotary_factor")}
    return keys | (_rope_scaling(section, config) if section else {})


def _rope_scaling(section: Config, config: Config) -> ModelKeys:
    kind = section.word("rope_type") or section.word("type") or "default"
    if kind == "default":
        return {}
    usual = all(section.number(key) in (None, value) for key, value in _LLAMA3_SCALING.items())
    factor = section.number("factor")
    if factor and (kind == "linear" or (kind == "llama3" and usual)):
        return {"rope_scaling": {"kind": kind, "factor": factor}}
    if not factor or kind != "yarn" or section.number("attention_factor"):
        return {"variations": ["other_rope_scaling"]}
    section.defaults = {"truncate": True}
    yarn: ModelKeys = {"kind": kind, "factor": factor}
    for key in ("beta_fast", "beta_slow", "mscale", "mscale_all_dim"):
        yarn[key] = section.number(key) or None
    original = section.count("original_max_position_embeddings")
    yarn["original_positions"] = original or config.size("max_position_embeddings")
    return {"rope_scaling": yarn | {"truncate": section.switch("truncate")}}


def _sliding_window(config: Config, windowed: list[bool]) -> ModelKeys | None:
    """The sliding window. `windowed` is the family's own pattern, which `layer_types` replaces."""
    if kinds := config.words("layer_types"):
        if len(kinds) != len(windowed):
            raise config.refusal(
                "layer_types", f"has {len(kinds)} entries for {len(windowed)} layers; give one each"
            )
        windowed = [kind == "sliding_attention" for kind in kinds]
    tokens = config.count("sliding_window") if any(windowed) else None
    longest = config.count("max_position_embeddings")
    if not tokens or (longest and tokens >= longest):
        return None
    if all(windowed):
        return {"tokens": tokens}
    full_every = windowed.index(False) + 1
    if windowed != _full_each(full_every, len(windowed)):
        raise config.refusal(
            "layer_types" if kinds else "max_window_layers",
            "cannot price this mix of sliding-window and full layers, only a full layer after "
            "each run of windowed ones; set sliding_window to null for an upper bound",
        )
    return {"tokens": tokens, "full_every": full_every}


def _full_each(period: int, layers: int) -> list[bool]:
    """Which layers are windowed, where each `period`-th is not."""
    return [number % period != 0 for number in range(1, layers + 1)]


def _experts(config: Config, width_key: str) -> ModelKeys:
    return {
        "experts": config.size("num_experts"),
        "top_k": config.size("num_experts_per_tok"),
        "expert_ffn_hidden": config.size(width_key),
    }


def _routed_layers(config: Config, key: str, routed: list[int], layers: int) -> ModelKeys:
    """The pattern of MoE layers. `routed` has the index of each, and `key` is what says so."""
    every = routed[1] - routed[0] if len(routed) > 1 else layers - routed[0]
    if routed[0] + 1 < every or routed != list(range(routed[0], layers, every)):
        raise config.refusal(
            key,
            "cannot price this mix of dense and expert layers, only leading dense layers and "
            "then experts in each n-th; describe the nearest such model in a model.yaml",
        )
    return {"dense_layers": routed[0] + 1 - every, "every": every}


class Family(NamedTuple):
    """An architecture's reader, and its config class's defaults for keys that a file may omit."""

    read: Callable[[Config], ModelKeys]
    defaults: Mapping[str, Any]


def _llama_like(config: Config, activation_key: str = "hidden_act") -> ModelKeys:
    return {
        **_sizes(config),
        **_rope(config),
        "ffn_hidden": config.size("intermediate_size"),
        "kv_heads": config.count("num_key_value_heads"),
        "head_dim": config.count("head_dim"),
        "activation": _activation(config, activation_key),
        "norm_epsilon": config.number("rms_norm_eps"),
    }


def _llama(config: Config) -> ModelKeys:
    return _llama_like(config) | _biases(config, mlp=config.switch("mlp_bias"))


def _mistral(config: Config) -> ModelKeys:
    keys = _llama_like(config)
    return keys | {"sliding_window": _sliding_window(config, [True] * keys["layers"])}


def _mixtral(config: Config) -> ModelKeys:
    return _mistral(config) | {"moe": _experts(config, "intermediate_size")}


def _qwen(config: Config, windowed: Callable[[int, int], bool]) -> ModelKeys:
    """A Qwen model's keys. `windowed` takes a layer's index and max_window_layers."""
    keys = _llama_like(config)
    if config.switch("use_sliding_window"):
        bound = config.count("max_window_layers") or 0
        pattern = [windowed(index, bound) for index in range(keys["layers"])]
        keys["sliding_window"] = _sliding_window(config, pattern)
    return keys


def _qwen2(config: Config) -> ModelKeys:
    return _qwen(config, lambda index, bound: index >= bound) | {"qkv_bias": True}


def _qwen3(config: Config) -> ModelKeys:
    return _qwen2(config) | _biases(config) | {"qk_norm": True}


def _qwen2_moe(config: Config) -> ModelKeys:
    keys = _qwen(config, lambda index, bound: index % 2 == 0 and index < bound)
    shared = config.count("shared_expert_intermediate_size")
    if moe := _qwen_experts(config, keys["layers"]):
        moe |= {"shared_expert_ffn_hidden": shared, "shared_expert_gate": bool(shared)}
    return keys | {"qkv_bias": config.switch("qkv_bias"), "moe": moe}


def _qwen3_moe(config: Config) -> ModelKeys:
    keys = _qwen(config, lambda index, bound: True) | _biases(config)
    return keys | {"qk_norm": True, "moe": _qwen_experts(config, keys["layers"])}


def _qwen_experts(config: Config, layers: int) -> ModelKeys | None:
    step, dense = config.count("decoder_sparse_step") or 1, set(config.counts("mlp_only_layers"))
    routed = [index for index in range(step - 1, layers, step) if index not in dense]
    if not routed:
        return None
    return {
        **_experts(config, "moe_intermediate_size"),
        **_routed_layers(config, "mlp_only_layers", routed, layers),
        "normalize_top_k": config.switch("norm_topk_prob"),
    }


def _deepseek(config: Config) -> ModelKeys:
    for key in ("attention_bias", "mlp_bias"):
        if config.switch(key):
            raise config.refusal(key, "cannot price biases with latent attention; set it to false")
    keys = _llama_like(config)
    mla = {
        "q_lora_rank": config.count("q_lora_rank") or None,
        "kv_lora_rank": config.size("kv_lora_rank"),
        "qk_nope_dim": config.size("qk_nope_head_dim"),
        "qk_rope_dim": config.size("qk_rope_head_dim"),
        "v_head_dim": config.size("v_head_dim"),
    }
    # Every head has its own keys, and the file's head_dim is only that of the rotary part.
    latent = {"mla": mla, "kv_heads": None, "head_dim": mla["v_head_dim"], "qk_norm": True}
    return keys | latent | {"moe": _deepseek_experts(config, keys["layers"])}


def _glm4_moe(config: Config) -> ModelKeys:
    keys = _llama_like(config)
    return keys | {
        "qkv_bias": config.switch("attention_bias"),
        "qk_norm": config.switch("use_qk_norm"),
        "moe": _deepseek_experts(config, keys["layers"]),
    }


def _deepseek_experts(config: Config, layers: int) -> ModelKeys | None:
    first, step = config.count("first_k_dense_replace") or 0, config.count("moe_layer_freq") or 1
    routed = [index for index in range(first, layers) if index % step == 0]
    if not routed:
        return None
    moe = _experts(config, "moe_intermediate_size")
    method, scale = config.word("topk_method"), config.number("routed_scaling_factor")
    groups, chosen = config.count("n_group"), config.count("topk_group")
    if method != "greedy" and groups != chosen:
        moe |= {"groups": groups, "group_top_k": chosen}
    return moe | {
        **_routed_layers(config, "moe_layer_freq", routed, layers),
        "shared_expert_ffn_hidden": (config.count("n_shared_experts") or 0)
        * moe["expert_ffn_hidden"],
        "scoring": config.word("scoring_func"),
        "normalize_top_k": config.switch("norm_topk_prob"),
        "routed_scale": None if scale == 1 else scale,
        "balancing_bias": method == "noaux_tc",
    }


def _gpt_oss(config: Config) -> ModelKeys:
    """gpt-oss: its experts have biases and a clamped quick GELU, whatever hidden_act says."""
    keys = _llama_like(config)
    if not config.switch("attention_bias"):
        raise config.refusal(
            "attention_bias", "Megatron cannot give experts biases and attention none; set it true"
        )
    return keys | {
        "moe": _experts(config, "intermediate_size"),
        "sliding_window": _sliding_window(config, _full_each(2, keys["layers"])),
        "linear_bias": True,
        "attention_sinks": True,
        "activation": "quick_gelu",
        "glu_limit": config.number("swiglu_limit"),
        "glu_offset": 1.0,
    }


def _gemma(config: Config, activation_key: str = "hidden_act") -> ModelKeys:
    keys = _llama_like(config, activation_key) | _biases(config)
    return _varied(keys, scaled_embeddings=True) | {"zero_centered_norm": True}


def _gemma2(config: Config) -> ModelKeys:
    keys = _gemma(config, "hidden_activation")
    pattern = _full_each(config.size("sliding_window_pattern"), keys["layers"])
    keys |= {"post_norms": True, "sliding_window": _sliding_window(config, pattern)}
    return _varied(
        keys,
        attention_scale=config.number("query_pre_attn_scalar") != keys["head_dim"],
        logit_softcap=any(config.number(f"{at}_logit_softcapping") for at in ("attn", "final")),
    )


def _gemma3(config: Config) -> ModelKeys:
    keys = _gemma2(config)
    return _varied(keys, local_rope=keys["sliding_window"] is not None) | {"qk_norm": True}


def _gpt_like(config: Config, ffn_key: str, activation_key: str) -> ModelKeys:
    keys = _sizes(config)
    return keys | {
        "ffn_hidden": config.count(ffn_key) or 4 * keys["hidden"],
        "gated_mlp": False,
        "activation": _activation(config, activation_key),
        "norm": "layernorm",
        "norm_epsilon": config.number("layer_norm_epsilon"),
    }


def _gpt2(config: Config) -> ModelKeys:
    keys = _gpt_like(config, "n_inner", "activation_function") | {
        "position": "learned",
        "max_positions": config.size("max_position_embeddings"),
        "linear_bias": True,
    }
    by_layer = config.switch("scale_attn_by_inverse_layer_idx")
    return _varied(keys, attention_scale=by_layer or not config.switch("scale_attn_weights"))


def _falcon(config: Config) -> ModelKeys:
    keys = _gpt_like(config, "ffn_hidden_size", "activation")
    if new := config.switch("new_decoder_architecture"):
        keys["kv_heads"] = config.count("num_kv_heads")
    elif config.switch("multi_query"):
        keys["kv_heads"] = 1
    if config.switch("parallel_attn"):
        norms = config.count("num_ln_in_parallel_attn") or (2 if new else 1)
        keys["parallel_attention"] = "own_norms" if norms == 2 else "shared_norm"
    alibi = {"position": "none", "variations": ["alibi"]}
    keys |= alibi if config.switch("alibi") else _rope(config)
    return keys | {"linear_bias": config.switch("bias")}


def _varied(keys: ModelKeys, **variations: bool) -> ModelKeys:
    present = [name for name, is_present in variations.items() if is_present]
    return keys | {"variations": [*keys.get("variations", ()), *present]}


# fmt: off
_LLAMA = {"hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 1e4}
_QWEN = _LLAMA | {"num_key_value_heads": 32, "sliding_window": 4096, "max_window_layers": 28}
_MLA = {"kv_lora_rank": 512, "q_lora_rank": 1536, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64,
        "v_head_dim": 128}
_SIGMOID = {"scoring_func": "sigmoid", "topk_method": "noaux_tc", "norm_topk_prob": True,
            "n_shared_experts": 1}
_GEMMA = _LLAMA | {"hidden_act": "gelu", "hidden_activation": "gelu", "head_dim": 256,
                   "tie_word_embeddings": True}
_GEMMA2 = _GEMMA | {"num_key_value_heads": 4, "sliding_window": 4096, "query_pre_attn_scalar": 256}
_GPT = {"layer_norm_epsilon": 1e-5, "tie_word_embeddings": True}
_FALCON = _GPT | {"activation": "gelu", "multi_query": True, "parallel_attn": True,
                  "rope_theta": 1e4}

FAMILIES = {
    "deepseek_v2": Family(_deepseek, _LLAMA | _MLA | {
        "n_shared_experts": 2, "topk_method": "greedy"}),
    "deepseek_v3": Family(_deepseek, _LLAMA | _MLA | _SIGMOID | {
        "first_k_dense_replace": 3, "routed_scaling_factor": 2.5, "n_group": 8, "topk_group": 4}),
    "falcon": Family(_falcon, _FALCON),
    "gemma": Family(_gemma, _GEMMA | {"num_key_value_heads": 16}),
    "gemma2": Family(_gemma2, _GEMMA2 | {
        "sliding_window_pattern": 2, "attn_logit_softcapping": 50, "final_logit_softcapping": 30}),
    # A nested config is saved without the sizes that equal its class's.
    "gemma3_text": Family(_gemma3, _GEMMA2 | {
        "sliding_window_pattern": 6, "rope_theta": 1e6, "num_hidden_layers": 26,
        "hidden_size": 2304, "intermediate_size": 9216, "num_attention_heads": 8,
        "vocab_size": 262208}),
    "glm4_moe": Family(_glm4_moe, _LLAMA | _SIGMOID | {
        "rms_norm_eps": 1e-5, "num_key_value_heads": 8, "partial_rotary_factor": 0.5,
        "first_k_dense_replace": 1, "n_group": 1, "topk_group": 1}),
    "gpt2": Family(_gpt2, _GPT | {
        "activation_function": "gelu", "scale_attn_weights": True, "vocab_size": 50257,
        "max_position_embeddings": 1024}),
    "gpt_oss": Family(_gpt_oss, _LLAMA | {
        "rms_norm_eps": 1e-5, "rope_theta": 1.5e5, "num_key_value_heads": 8, "head_dim": 64,
        "sliding_window": 128, "attention_bias": True, "swiglu_limit": 7.0,
        "rope_parameters": {"rope_type": "yarn", "factor": 32, "truncate": False,
                            "original_max_position_embeddings": 4096}}),
    "llama": Family(_llama, _LLAMA),
    "mistral": Family(_mistral, _LLAMA | {"num_key_value_heads": 8, "sliding_window": 4096}),
    "mixtral": Family(_mixtral, _LLAMA | {
        "num_key_value_heads": 8, "rms_norm_eps": 1e-5, "rope_theta": 1e6}),
    "phi3": Family(_mistral, _LLAMA | {"rms_norm_eps": 1e-5}),
    "qwen2": Family(_qwen2, _QWEN),
    "qwen2_moe": Family(_qwen2_moe, _QWEN | {
        "num_key_value_heads": 16, "qkv_bias": True, "shared_expert_intermediate_size": 5632}),
    "qwen3": Family(_qwen3, _QWEN | {"head_dim": 128}),
    "qwen3_moe": Family(_qwen3_moe, _QWEN | {"num_key_value_heads": 4}),
}
# fmt: on

OTHER_NAMES = {
    "kimi_k2": FAMILIES["deepseek_v3"],
    "refinedweb": Family(_falcon, _FALCON | {"new_decoder_architecture": True}),
    "refinedwebmodel": FAMILIES["falcon"],
}
"""Types that repositories with their own code give to these same architectures."""

TEXT_MODELS = {"gemma3": "gemma3_text", "kimi_k25": "kimi_k2"}
"""Multimodal types, and the family of their `text_config`."""
