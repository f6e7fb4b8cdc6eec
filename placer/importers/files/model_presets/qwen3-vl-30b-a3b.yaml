# Qwen3-VL 30B-A3B. Source: config.json of Qwen/Qwen3-VL-30B-A3B-Instruct on Hugging Face,
# as copied in github.com/ai-dynamo/aiconfigurator.
name: qwen3-vl-30b-a3b
layers: 48
hidden: 2048
ffn_hidden: 6144
heads: 32
kv_heads: 4
head_dim: 128
vocab: 151936
rope_base: 5000000
qk_norm: true
moe: {experts: 128, top_k: 8, expert_ffn_hidden: 768}
vision:
  layers: 27
  hidden: 1152
  ffn_hidden: 4304
  heads: 16
  mergers: 4
  other_parameters: 2711936
norm_epsilon: 1.0e-6
variations: [multimodal_rope]
