# Qwen3-Next 80B-A3B. Source: its config.json, as copied in github.com/alibaba/InferSim.
name: qwen3-next-80b-a3b
layers: 48
mixers: "GGG*"
hidden: 2048
ffn_hidden: 5120
heads: 16
kv_heads: 2
head_dim: 256
vocab: 151936
rope_base: 10000000
rope_fraction: 0.25
qk_norm: true
attention_gate: true
delta_net: {key_heads: 16, value_heads: 32, key_dim: 128, value_dim: 128}
moe:
  experts: 512
  top_k: 10
  expert_ffn_hidden: 512
  shared_expert_ffn_hidden: 512
  shared_expert_gate: true
mtp_layers: 0  # Its checkpoint has 1, which the published 80B leaves out.
norm_epsilon: 1.0e-6
zero_centered_norm: true
