# Llama 3.1 8B. Source: config.json of meta-llama/Llama-3.1-8B on Hugging Face,
# as copied in github.com/ai-dynamo/aiconfigurator.
name: llama3-8b
layers: 32
hidden: 4096
ffn_hidden: 14336
heads: 32
kv_heads: 8
vocab: 128256
rope_base: 500000
rope_scaling: {kind: llama3, factor: 8}
norm_epsilon: 1.0e-5
