"""Configs that stand in for the Hub's, under the names that Megatron-Bridge's recipes ask for.
Most are small models of the same family. Those of the examples have the presets' sizes."""

import json

from tests.helpers.hugging_face import config, experts


def _model(model_type, architecture, *sizes, **keys):
    usual = {
        "architectures": [architecture],
        "num_key_value_heads": 8,
        "max_position_embeddings": 32768,
        "rope_theta": 500000,
        "torch_dtype": "bfloat16",
        "tie_word_embeddings": False,
    }
    return config(model_type, *(sizes or (8, 1024, 2048, 16, 32000)), **usual | keys)


def _with_images(model_type, architecture, text, **vision):
    text = text | {"rope_scaling": {"rope_type": "default", "mrope_section": [24, 20, 20]}}
    vision["out_hidden_size"] = text["hidden_size"]
    outer = {"model_type": model_type, "architectures": [architecture], "torch_dtype": "bfloat16"}
    return outer | {"text_config": text, "vision_config": vision, "tie_word_embeddings": False}


_QWEN_EXPERTS = experts(16, 4, 256, "num_experts") | {"head_dim": 128, "norm_topk_prob": True}
_LLAMA_SCALING = {"rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 8192}
_LLAMA_SCALING |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
_MLA = {"num_key_value_heads": 16, "first_k_dense_replace": 1, "n_group": 2, "topk_group": 1}

# fmt: off
LLAMA = _model("llama", "LlamaForCausalLM")
QWEN2 = _model("qwen2", "Qwen2ForCausalLM")
QWEN3 = _model("qwen3", "Qwen3ForCausalLM", head_dim=128)
QWEN3_MOE = _model("qwen3_moe", "Qwen3MoeForCausalLM", **_QWEN_EXPERTS)
QWEN3_NEXT = _model("qwen3_next", "Qwen3NextForCausalLM", **_QWEN_EXPERTS,
                    full_attention_interval=4)
QWEN35 = _with_images(
    "qwen3_5", "Qwen3_5ForConditionalGeneration",
    _model("qwen3_5_text", "", head_dim=256, full_attention_interval=4), depth=4)
DEEPSEEK = _model("deepseek_v3", "DeepseekV3ForCausalLM", **experts(16, 4, 256), **_MLA)
GLM = _model("glm4_moe", "Glm4MoeForCausalLM", **experts(16, 4, 256), head_dim=128,
             attention_bias=True)
GPT_OSS = _model("gpt_oss", "GptOssForCausalLM", num_local_experts=16, num_experts_per_tok=4)
NEMOTRON = _model("nemotron_h", "NemotronHForCausalLM", **experts(16, 4, 256), mamba_num_heads=32,
                  hybrid_override_pattern="MEM*EMEM", head_dim=128)
QWEN3_VL_MOE = _with_images(
    "qwen3_vl_moe", "Qwen3VLMoeForConditionalGeneration",
    _model("qwen3_vl_moe_text", "", **_QWEN_EXPERTS), depth=4, deepstack_visual_indexes=[1])

HUB = {
    "meta-llama/Meta-Llama-3-8B": LLAMA,
    "meta-llama/Meta-Llama-3-70B": LLAMA,
    "meta-llama/Meta-Llama-3.1-405B": LLAMA,
    "Qwen/Qwen2.5-7B": QWEN2,
    "Qwen/Qwen3-32B": QWEN3,
    "Qwen/Qwen3-30B-A3B": QWEN3_MOE,
    "Qwen/Qwen3-235B-A22B": QWEN3_MOE,
    "Qwen/Qwen3-Next-80B-A3B-Instruct": QWEN3_NEXT,
    "Qwen/Qwen3-VL-30B-A3B-Instruct": QWEN3_VL_MOE,
    "Qwen/Qwen3.5-9B": QWEN35,
    "deepseek-ai/DeepSeek-V3": DEEPSEEK,
    "zai-org/GLM-4.5-Air": GLM,
    "openai/gpt-oss-20b": GPT_OSS,
    "nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16": NEMOTRON,
    "meta-llama/Llama-3.1-70B": _model(
        "llama", "LlamaForCausalLM", 80, 8192, 28672, 64, 128256, rope_scaling=_LLAMA_SCALING,
        rms_norm_eps=1e-5),
    "Qwen/Qwen3-VL-8B-Instruct": _with_images(
        "qwen3_vl", "Qwen3VLForConditionalGeneration",
        _model("qwen3_vl_text", "", 36, 4096, 12288, 32, 151936, head_dim=128, rope_theta=5000000)),
}
# fmt: on


def write_hub(folder, configs=HUB):
    for name, keys in configs.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        (folder / name / "config.json").write_text(json.dumps(keys))
    return folder
