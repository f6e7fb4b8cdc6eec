# Every profile starts from this, so a new GPU needs only `gpu` and `nvlink` from its data sheet.
gpus_per_node: 8
fabric:
  kind: infiniband
  nics_per_node: 8
  nic_speed: 400 Gb/s
  rail_optimized: true
  sharp: false              # needs a plugin and a configured fabric, so a cluster must ask for it
sources:
  gpus_per_node: NVIDIA's HGX baseboard
  fabric: NVIDIA DGX SuperPOD reference architectures for H100 and B200
tuning:  # written by `python -m scripts.refit`, from measured/
  nvlink_efficiency: 0.8051
  nvls_efficiency: 0.9532
  collective_launch_us: 8.025
  bulk_launch_us: 20.49
  network_launch_us: 27.34
  nvlink_half_ranks: 0.6315
  rdma_efficiency: 0.9067
  tcp_efficiency: 0.7775
  tree_efficiency: 0.5903
  all_to_all_efficiency: 0.8242
  nvlink_step_us: 1.193
  rdma_step_us: 4.796
  tcp_step_us: 55.31
  low_latency_share: 0.3957
  bulk_step_factor: 3.034
  gemm_efficiency: 0.6665
  fp8_efficiency: 0.6518
  fp4_efficiency: 0.554
  attention_efficiency: 0.5157
  hbm_efficiency: 0.8887
  gemm_ramp_depth: 242.6
  gemm_tail_waves: 0.4412
  attention_ramp_tokens: 871.9
  softmax_head_dim: 95.61
  fp8_attention_speedup: 1.246
  expert_efficiency: 0.8039
  kernel_gap_us: 3.819
  elementwise_passes: 1.018
  ungated_passes: 2.244
  fp8_cast_passes: 0.9021
  block_cast_passes: 1.613
  score_passes: 0.8831
  loss_passes: 2.549
  permute_passes: 2.12
  fused_permute_passes: 1.095
  ring_merge_passes: 1.428
  host_layer_us: 833.8
  host_router_us: 3889
  host_expert_us: 88.7
  host_ring_share: 0.1822
  host_overlap_share: 0.138
  host_cast_share: 0.4351
  host_graph_share: 0.3955
  host_stall_share: 0.101
  host_sync_share: 0.3739
  chunk_overhead_us: 220.8
  step_overhead_ms: 11.58
  straggler_per_doubling: 0.003152
  gemm_aging: 0.00807
  attention_aging: 0.04254
  elementwise_aging: 0.05017
  host_aging: 0.1401
  expert_aging: 0.2935
  checkpoint_aging_us: 327.4
  tp_interference: 0.2613
  cp_interference: 0.2038
  ep_interference: 0.2508
  pp_interference: 0.1376
  dp_interference: 0.06901
  fsdp_interference: 0.3242
  nccl_overlap_share: 0.2429
  collective_skew: 1.141
  dispatch_skew: 1.147
