# Qwen3 30B-A3B. Source: config.json of Qwen/Qwen3-30B-A3B on Hugging Face,
# as copied in github.com/ai-dynamo/aiconfigurator.
name: qwen3-30b-a3b
layers: 48
hidden: 2048
ffn_hidden: 6144
heads: 32
kv_heads: 4
head_dim: 128
vocab: 151936
rope_base: 1000000
qk_norm: true
moe: {experts: 128, top_k: 8, expert_ffn_hidden: 768}
norm_epsilon: 1.0e-6
