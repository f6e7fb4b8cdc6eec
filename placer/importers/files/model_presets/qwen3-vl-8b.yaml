# Qwen3-VL 8B. Source: config.json of Qwen/Qwen3-VL-8B-Instruct on Hugging Face,
# as copied in github.com/ai-dynamo/aiconfigurator.
name: qwen3-vl-8b
layers: 36
hidden: 4096
ffn_hidden: 12288
heads: 32
kv_heads: 8
head_dim: 128
vocab: 151936
rope_base: 5000000
qk_norm: true
vision:
  layers: 27
  hidden: 1152
  ffn_hidden: 4304
  heads: 16
  mergers: 4
  other_parameters: 2720128
norm_epsilon: 1.0e-6
variations: [multimodal_rope]
