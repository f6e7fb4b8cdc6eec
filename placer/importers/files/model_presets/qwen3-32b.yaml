# Qwen3 32B. Source: config.json of Qwen/Qwen3-32B on Hugging Face,
# as copied in github.com/ai-dynamo/aiconfigurator.
name: qwen3-32b
layers: 64
hidden: 5120
ffn_hidden: 25600
heads: 64
kv_heads: 8
head_dim: 128
vocab: 151936
rope_base: 1000000
qk_norm: true
norm_epsilon: 1.0e-6
