"""The parts that families share, each from a config.json's keys to those of a `Model`."""

from typing import Any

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
"""Megatron has these built in."""


def sizes(config: Config) -> ModelKeys:
    if (layers := config.size("num_hidden_layers")) > MAX_LAYERS:
        raise config.refusal("num_hidden_layers", f"is over the limit of {MAX_LAYERS:,}")
    return {
        "layers": layers,
        "hidden": config.size("hidden_size"),
        "heads": config.size("num_attention_heads"),
        "vocab": config.size("vocab_size"),
        "tied_embeddings": config.switch("tie_word_embeddings"),
    }


def activation(config: Config, key: str) -> str:
    if (name := config.word(key)) not in _ACTIVATIONS:
        raise config.refusal(
            key, f"Megatron has no activation {shown(name)}; it has {', '.join(_ACTIVATIONS)}"
        )
    return _ACTIVATIONS[name]


def biases(config: Config, mlp: bool = False) -> ModelKeys:
    """`attention_bias` covers all four of attention's projections."""
    attention = config.switch("attention_bias")
    if mlp and not attention:
        raise config.refusal(
            "mlp_bias", "Megatron cannot give the MLP biases and attention none; set both alike"
        )
    return (
        {"linear_bias": True} if mlp else {"qkv_bias": attention, "attention_out_bias": attention}
    )


def rope(config: Config) -> ModelKeys:
    """transformers 5 has these keys in `rope_parameters`, which may be split by layer type."""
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
    yarn: ModelKeys = {
        key: section.number(key) or None
        for key in ("beta_fast", "beta_slow", "mscale", "mscale_all_dim")
    }
    original = section.count("original_max_position_embeddings")
    yarn["original_positions"] = original or config.size("max_position_embeddings")
    return {
        "rope_scaling": {
            "kind": kind,
            "factor": factor,
            "truncate": section.switch("truncate"),
            **yarn,
        }
    }


def sliding_window(config: Config, windowed: list[bool]) -> ModelKeys | None:
    """`windowed` is the family's own pattern of layers, which `layer_types` replaces."""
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
    if windowed != full_each(full_every, len(windowed)):
        raise config.refusal(
            "layer_types" if kinds else "max_window_layers",
            "cannot price this mix of sliding-window and full layers, only a full layer after "
            "each run of windowed ones; set sliding_window to null for an upper bound",
        )
    return {"tokens": tokens, "full_every": full_every}


def full_each(period: int, layers: int) -> list[bool]:
    """Which layers are windowed, where each `period`-th is not."""
    return [number % period != 0 for number in range(1, layers + 1)]


def experts(config: Config, width_key: str) -> ModelKeys:
    return {
        "experts": config.size("num_experts"),
        "top_k": config.size("num_experts_per_tok"),
        "expert_ffn_hidden": config.size(width_key),
    }


def routed_layers(config: Config, key: str, routed: list[int], layers: int) -> ModelKeys:
    """`routed` has the index of each layer with experts, and `key` is what says so."""
    every = routed[1] - routed[0] if len(routed) > 1 else layers - routed[0]
    if routed[0] + 1 < every or routed != list(range(routed[0], layers, every)):
        raise config.refusal(
            key,
            "cannot price this mix of dense and expert layers, only leading dense layers and "
            "then experts in each n-th; describe the nearest such model in a model.yaml",
        )
    return {"dense_layers": routed[0] + 1 - every, "every": every}
