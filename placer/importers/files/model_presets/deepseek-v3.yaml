# DeepSeek-V3. Source: config.json of deepseek-ai/DeepSeek-V3 on Hugging Face,
# as copied in github.com/ai-dynamo/aiconfigurator.
name: deepseek-v3
layers: 61
hidden: 7168
ffn_hidden: 18432
heads: 128
head_dim: 128
vocab: 129280
rope_base: 10000
qk_norm: true  # of the two latents
rope_scaling: {kind: yarn, factor: 40, mscale_all_dim: 1}
moe:
  experts: 256
  top_k: 8
  expert_ffn_hidden: 2048
  shared_expert_ffn_hidden: 2048
  dense_layers: 3
  scoring: sigmoid
  routed_scale: 2.5
  balancing_bias: true
  groups: 8
  group_top_k: 4
mla: {q_lora_rank: 1536, kv_lora_rank: 512, qk_nope_dim: 128, qk_rope_dim: 64, v_head_dim: 128}
mtp_layers: 0  # It was trained with 1, which the published 671B leaves out.
norm_epsilon: 1.0e-6
