"""Small configs of hybrid, sparse and vision models, each with its text and vision parameters."""

from tests.helpers.hugging_face import LOCAL, config, experts

QWEN = experts(key="num_experts")
KDA = {"full_attn_layers": [3, 6], "kda_layers": [1, 2, 4, 5], "num_heads": 4, "head_dim": 32}
GRANITE = {"layer_types": ["mamba", "mamba", "attention"] * 2, "mamba_n_heads": 16}
MLA = {"num_key_value_heads": 32}
VIT = {"depth": 4, "num_heads": 4, "hidden_size": 64, "intermediate_size": 96}
VIT |= {"out_hidden_size": 512}


def nemotron(pattern, **keys):
    return config("nemotron_h", len(pattern), hybrid_override_pattern=pattern, **keys)


def with_images(model_type, text, **vision):
    return {"model_type": model_type, "text_config": text, "vision_config": vision}


# Each count is the sum over the parameters that transformers 5.27.1 builds on the meta device.
# fmt: off
NEW = {
    "deepseek_v32": (config("deepseek_v32", **experts(), **MLA), 192_762_880, 0),
    "deepseek_v32, listed experts": (
        config("deepseek_v32", **experts(), **MLA, mlp_layer_types=["dense", "sparse"] * 3),
        192_762_880, 0),
    "deepseek_v4": (
        config("deepseek_v4", ffn=128, **experts(), compress_ratios=[0, 128, 4, 128, 4, 4, 0]),
        283_347_849, 0),
    "glm_moe_dsa": (config("glm_moe_dsa", **experts(), **MLA), 244_572_160, 0),
    "glm_moe_dsa, shared picks": (
        config("glm_moe_dsa", **experts(), **MLA, index_topk_freq=3), 219_159_808, 0),
    "glm_moe_dsa, a pattern": (
        config("glm_moe_dsa", **experts(), **MLA, index_topk_pattern="FSFSFS"), 219_159_808, 0),
    "granitemoehybrid": (config("granitemoehybrid", **GRANITE, **LOCAL), 171_017_920, 0),
    "granitemoehybrid, dense": (
        config("granitemoehybrid", **GRANITE, num_local_experts=0, num_experts_per_tok=0,
               mamba_d_head="auto", shared_intermediate_size=768), 17_614_528, 0),
    "granitemoehybrid, no Mamba": (
        config("granitemoehybrid", layer_types=["attention"] * 6, num_local_experts=0,
               position_embedding_type="rope", attention_bias=True), 16_772_608, 0),
    "kimi_k25": (
        with_images("kimi_k25", config("kimi_k2", **experts(), **MLA), num_hidden_layers=2)
        | {"tie_word_embeddings": False}, 116_674_048, 59_478_816),
    "kimi_linear": (config("kimi_linear", **QWEN, linear_attn_config=KDA), 40_049_808, 0),
    "llama4": (
        with_images("llama4", config("llama4_text", **LOCAL), num_hidden_layers=2, hidden_size=64,
                    intermediate_size=256, vision_output_dim=4096), 192_970_240, 20_126_464),
    "llama4_text, interleaved": (
        config("llama4_text", **LOCAL, interleave_moe_layer_step=2), 188_227_072, 0),
    "minimax_m2": (
        config("minimax_m2", num_local_experts=16, num_experts_per_tok=4), 183_563_776, 0),
    "nemotron_h": (nemotron("M-M*-M"), 49_639_040, 0),
    "nemotron_h, attention first": (nemotron("*-M-"), 22_124_416, 0),
    "nemotron_h, latent experts": (
        nemotron("MEM*E-", **experts(), moe_latent_size=64), 51_250_432, 0),
    "qwen2_vl": (
        config("qwen2_vl", vision_config={"depth": 2, "embed_dim": 64, "hidden_size": 512}),
        14_405_632, 372_736),
    "qwen2_5_vl": (
        with_images("qwen2_5_vl", config("qwen2_5_vl_text"), **VIT), 14_405_632, 414_528),
    "qwen3_vl": (
        with_images("qwen3_vl", config("qwen3_vl_text"), **VIT, deepstack_visual_indexes=[1, 2])
        | {"tie_word_embeddings": True}, 60_289_536, 956_480),
    "qwen3_vl_moe": (
        with_images("qwen3_vl_moe", config("qwen3_vl_moe_text", **QWEN), **VIT),
        24_673_984, 1_154_368),
    "qwen3_5": (with_images("qwen3_5", config("qwen3_5_text"), **VIT), 66_372_544, 560_704),
    "qwen3_5_moe_text": (
        config("qwen3_5_moe_text", **QWEN, full_attention_interval=2), 89_363_008, 0),
    "qwen3_next": (config("qwen3_next", **QWEN, mlp_only_layers=[0]), 77_688_256, 0),
    "Nemotron-H 8B": (
        nemotron("M-M-M-M*-M-M-M-M-M*-M-M-M-M-M*-M-M-M-M-M*-M-M-M-M-M-", hidden=4096, ffn=21504,
                 vocab=131072, attention_head_dim=128), 8_100_852_736, 0),
    "Nemotron Nano 9B v2": (
        nemotron("M-M-M-MM-M-M-M*-M-M-M*-M-M-M-M*-M-M-M-M*-M-MM-M-M-M-M-M-", hidden=4480, ffn=15680,
                 heads=40, vocab=131072, mamba_head_dim=80, mamba_num_groups=8, n_groups=8,
                 mamba_state_dim=128, ssm_state_size=128), 8_888_227_328, 0),
    "Nemotron 3 Nano 4B": (
        nemotron("M-M-M-MM-M-M*-M-M*-M-M-M*-M-M-MM*-MMM-M-M-", hidden=3136, ffn=12544, heads=40,
                 vocab=131072, mamba_num_heads=96, mamba_head_dim=80), 3_973_556_832, 0),
}
# fmt: on
