"""Models that take images: the type of their text model, and their encoder as `Model.vision`."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from placer.importers.huggingface.config import Config
from placer.importers.huggingface.parts import ModelKeys


class Multimodal(NamedTuple):
    """`encoder` reads `vision_config`, and is given the text model's hidden size."""

    text_type: str
    encoder: Callable[[Config, int], ModelKeys] | None = None
    defaults: Mapping[str, Any] = {}
    ties: Literal["text", "outer", "either"] = "either"
    """Whose tie_word_embeddings counts, where `text_config` and the rest both state one."""
    multimodal_rope: bool = False


def _size(config: Config, *names: str) -> int:
    """A size that files name in several ways. The first name has the default."""
    return config.size(next(filter(config.has, names), names[0]))


def _patch_values(config: Config) -> int:
    return config.size("in_channels") * config.size("patch_size") ** 2


def _qwen(config: Config, width_key: str = "hidden_size") -> ModelKeys:
    return {
        "layers": _size(config, "depth", "num_hidden_layers"),
        "hidden": config.size(width_key),
        "heads": _size(config, "num_heads", "num_attention_heads"),
        "patch_values": _patch_values(config) * config.size("temporal_patch_size"),
        "merged_patches": config.size("spatial_merge_size") ** 2,
    }


def _qwen2(config: Config, text_hidden: int) -> ModelKeys:
    keys = _qwen(config, "embed_dim")
    return keys | {
        "ffn_hidden": int(keys["hidden"] * min(config.number("mlp_ratio") or 0, 2**22)),
        # The merger's LayerNorm and its two biases.
        "other_parameters": (2 + keys["merged_patches"]) * keys["hidden"] + text_hidden,
        "split_by_tp": False,
    }


def _qwen2_5(config: Config, text_hidden: int) -> ModelKeys:
    keys = _qwen(config)
    full = {index for index in config.counts("fullatt_block_indexes") if index < keys["layers"]}
    return keys | {
        "ffn_hidden": config.size("intermediate_size"),
        "gated_mlp": True,
        "norm": "rmsnorm",
        "window_patches": (config.size("window_size") // config.size("patch_size")) ** 2,
        "full_layers": len(full),
        # The merger's RMSNorm and its two biases.
        "other_parameters": (1 + keys["merged_patches"]) * keys["hidden"] + text_hidden,
        "split_by_tp": False,
    }


def _qwen3(config: Config, text_hidden: int) -> ModelKeys:
    keys = _qwen(config)
    hidden, merged = keys["hidden"], keys["merged_patches"] * keys["hidden"]
    deepstack = len(config.counts("deepstack_visual_indexes"))
    # The last merger normalises patches, and those of DeepStack the merged token.
    norms = 2 * (hidden + deepstack * merged)
    biases = hidden + (1 + deepstack) * (merged + text_hidden)
    return keys | {
        "ffn_hidden": config.size("intermediate_size"),
        "mergers": 1 + deepstack,
        "other_parameters": config.size("num_position_embeddings") * hidden + norms + biases,
    }


def _kimi(config: Config, text_hidden: int) -> ModelKeys:
    """Moonshot's files put a prefix on the names that transformers uses."""
    hidden = _size(config, "hidden_size", "vt_hidden_size")
    kernel = config.counts("merge_kernel_size")
    if len(kernel) != 2 or not all(kernel):
        raise config.refusal("merge_kernel_size", "write a height and a width, such as [2, 2]")
    rows, columns = (
        _size(config, f"pos_emb_{s}", f"init_pos_emb_{s}") for s in ("height", "width")
    )
    merged = math.prod(kernel)
    return {
        "layers": _size(config, "num_hidden_layers", "vt_num_hidden_layers"),
        "hidden": hidden,
        "ffn_hidden": _size(config, "intermediate_size", "vt_intermediate_size"),
        "heads": _size(config, "num_attention_heads", "vt_num_attention_heads"),
        "patch_values": _patch_values(config),
        "merged_patches": merged,
        # Positions, the patches' bias, two LayerNorms, and the merger's two biases.
        "other_parameters": (rows * columns + 1 + 4 + merged) * hidden + text_hidden,
        "split_by_tp": False,
    }


def _llama4(config: Config, text_hidden: int) -> ModelKeys:
    hidden, ratio = config.size("hidden_size"), config.number("pixel_shuffle_ratio") or 0
    if not 1 / 64 <= ratio <= 1:
        raise config.refusal("pixel_shuffle_ratio", "write a share of a side, such as 0.5")
    patches = (config.size("image_size") // config.size("patch_size")) ** 2
    return {
        "layers": config.size("num_hidden_layers"),
        "hidden": hidden,
        "ffn_hidden": config.size("intermediate_size"),
        "heads": config.size("num_attention_heads"),
        "patch_values": _patch_values(config),
        "merged_patches": round(ratio**-2),
        "merger_widths": [config.size(f"projector_{end}_dim") for end in ("input", "output")],
        # Positions, the class token with its own, and two LayerNorms.
        "other_parameters": (patches + 2 + 4) * hidden,
        "split_by_tp": False,
    }


# fmt: off
_QWEN2 = {"depth": 32, "embed_dim": 1280, "mlp_ratio": 4, "num_heads": 16, "in_channels": 3,
          "patch_size": 14, "temporal_patch_size": 2, "spatial_merge_size": 2}
_QWEN2_5 = _QWEN2 | {"hidden_size": 3584, "intermediate_size": 3420, "window_size": 112,
                     "fullatt_block_indexes": [7, 15, 23, 31]}
_QWEN3_5 = _QWEN2 | {"depth": 27, "hidden_size": 1152, "intermediate_size": 4304, "patch_size": 16,
                     "num_position_embeddings": 2304}
_QWEN3 = _QWEN3_5 | {"deepstack_visual_indexes": [8, 16, 24]}

MULTIMODAL = {
    "gemma3": Multimodal("gemma3_text", ties="text"),
    "kimi_k25": Multimodal("kimi_k2", _kimi, {
        "num_hidden_layers": 27, "hidden_size": 1152, "intermediate_size": 4304,
        "num_attention_heads": 16, "in_channels": 3, "patch_size": 14, "pos_emb_height": 64,
        "pos_emb_width": 64, "merge_kernel_size": [2, 2]}, ties="text"),
    "llama4": Multimodal("llama4_text", _llama4, {
        "num_hidden_layers": 34, "hidden_size": 768, "intermediate_size": 5632,
        "num_attention_heads": 16, "in_channels": 3, "patch_size": 14, "image_size": 448,
        "pixel_shuffle_ratio": 0.5, "projector_input_dim": 4096, "projector_output_dim": 4096}),
    "qwen2_vl": Multimodal("qwen2_vl_text", _qwen2, _QWEN2, multimodal_rope=True),
    "qwen2_5_vl": Multimodal("qwen2_5_vl_text", _qwen2_5, _QWEN2_5, multimodal_rope=True),
    "qwen3_vl": Multimodal("qwen3_vl_text", _qwen3, _QWEN3, "outer", multimodal_rope=True),
    "qwen3_vl_moe": Multimodal("qwen3_vl_moe_text", _qwen3, _QWEN3, "outer", multimodal_rope=True),
    "qwen3_5": Multimodal("qwen3_5_text", _qwen3, _QWEN3_5, "outer", multimodal_rope=True),
    "qwen3_5_moe": Multimodal("qwen3_5_moe_text", _qwen3, _QWEN3_5, "outer", multimodal_rope=True),
}
# fmt: on
