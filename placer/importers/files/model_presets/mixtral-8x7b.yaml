# Mixtral 8x7B. Source: config.json of mistralai/Mixtral-8x7B-v0.1 on Hugging Face,
# as copied in github.com/ai-dynamo/aiconfigurator.
name: mixtral-8x7b
layers: 32
hidden: 4096
ffn_hidden: 14336
heads: 32
kv_heads: 8
vocab: 32000
rope_base: 1000000
moe: {experts: 8, top_k: 2, expert_ffn_hidden: 14336}
norm_epsilon: 1.0e-5
