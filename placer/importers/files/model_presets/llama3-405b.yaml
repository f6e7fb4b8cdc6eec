# Llama 3.1 405B. Source: config.json of meta-llama/Llama-3.1-405B on Hugging Face,
# as copied in github.com/ai-dynamo/aiconfigurator.
name: llama3-405b
layers: 126
hidden: 16384
ffn_hidden: 53248
heads: 128
kv_heads: 8
vocab: 128256
rope_base: 500000
rope_scaling: {kind: llama3, factor: 8}
norm_epsilon: 1.0e-5
