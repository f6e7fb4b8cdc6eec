# Llama 3.1 70B. Source: config.json of meta-llama/Llama-3.1-70B on Hugging Face,
# as copied in github.com/ai-dynamo/aiconfigurator.
name: llama3-70b
layers: 80
hidden: 8192
ffn_hidden: 28672
heads: 64
kv_heads: 8
vocab: 128256
rope_base: 500000
rope_scaling: {kind: llama3, factor: 8}
norm_epsilon: 1.0e-5
