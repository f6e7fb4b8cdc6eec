# Qwen3 235B-A22B. Source: config.json of Qwen/Qwen3-235B-A22B on Hugging Face,
# as copied in github.com/ai-dynamo/aiconfigurator.
name: qwen3-235b-a22b
layers: 94
hidden: 4096
ffn_hidden: 12288
heads: 64
kv_heads: 4
head_dim: 128
vocab: 151936
rope_base: 1000000
qk_norm: true
moe: {experts: 128, top_k: 8, expert_ffn_hidden: 1536}
norm_epsilon: 1.0e-6
