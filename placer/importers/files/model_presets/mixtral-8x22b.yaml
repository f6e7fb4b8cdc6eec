# Mixtral 8x22B. Source: config.json of mistralai/Mixtral-8x22B-v0.1 on Hugging Face,
# as copied in github.com/ai-dynamo/aiconfigurator.
name: mixtral-8x22b
layers: 56
hidden: 6144
ffn_hidden: 16384
heads: 48
kv_heads: 8
vocab: 32000
rope_base: 1000000
moe: {experts: 8, top_k: 2, expert_ffn_hidden: 16384}
