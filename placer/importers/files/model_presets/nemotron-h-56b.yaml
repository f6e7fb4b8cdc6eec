# Nemotron-H 56B. Source: config.json of nvidia/Nemotron-H-56B-Base-8K on Hugging Face,
# as copied in github.com/ai-dynamo/aiconfigurator.
name: nemotron-h-56b
layers: 118
hybrid_pattern: >-
  M-M-M-M*-M-M-M-M-M*-M-M-M-M-M*-M-M-M-M-M*-M-M-M-M-M*-
  M-M-M-M-M*-M-M-M-M-M*-M-M-M-M-M*-M-M-M-M-M*-M-M-M-M-M*-M-M-M-M-M-
hidden: 8192
ffn_hidden: 32768
heads: 64
kv_heads: 8
head_dim: 128
vocab: 131072
gated_mlp: false
activation: squared_relu
position: none
mamba: {heads: 256, head_dim: 64, groups: 8, state_dim: 256}
norm_epsilon: 1.0e-5
