# Nemotron 3 Nano. Source: config.json of nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16 on Hugging
# Face, as copied in github.com/ai-dynamo/aiconfigurator.
name: nemotron-3-nano-30b-a3b
layers: 52
hybrid_pattern: "MEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEMEM*EMEMEMEME"
hidden: 2688
ffn_hidden: 1856
heads: 32
kv_heads: 2
head_dim: 128
vocab: 131072
gated_mlp: false
activation: squared_relu
position: none
mamba: {heads: 64, head_dim: 64, groups: 8, state_dim: 128}
moe:
  experts: 128
  top_k: 6
  expert_ffn_hidden: 1856
  shared_expert_ffn_hidden: 3712
  scoring: sigmoid
  routed_scale: 2.5
  balancing_bias: true
norm_epsilon: 1.0e-5
