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
  gemm_efficiency: 0.6648
  fp8_efficiency: 0.6494
  fp4_efficiency: 0.5531
  attention_efficiency: 0.5164
  hbm_efficiency: 0.8885
  gemm_ramp_depth: 277.4
  gemm_tail_waves: 0.4149
  attention_ramp_tokens: 870.6
  softmax_head_dim: 95.05
  fp8_attention_speedup: 1.242
  expert_efficiency: 0.7995
  kernel_gap_us: 3.129
  elementwise_passes: 1.02
  ungated_passes: 2.324
  fp8_cast_passes: 0.8865
  block_cast_passes: 1.614
  score_passes: 0.8724
  loss_passes: 2.528
  permute_passes: 2.095
  fused_permute_passes: 1.105
  ring_merge_passes: 1.442
  host_layer_us: 1094
  host_router_us: 4635
  host_expert_us: 89.79
  host_ring_share: 0.1948
  host_overlap_share: 0.1357
  host_cast_share: 0.331
  host_graph_share: 0.2919
  host_stall_share: 0.09017
  host_sync_share: 0.5404
  host_scan_us: 1563
  chunk_overhead_us: 206.2
  step_overhead_ms: 9.055
  straggler_per_doubling: 0.00302
  gemm_aging: 0.00815
  attention_aging: 0.04451
  elementwise_aging: 0.04859
  host_aging: 0.1324
  expert_aging: 0.1774
  checkpoint_aging_us: 349.1
  tp_interference: 0.2521
  cp_interference: 0.209
  ep_interference: 0.2472
  pp_interference: 0.1341
  dp_interference: 0.06972
  fsdp_interference: 0.3227
  nccl_overlap_share: 0.2352
  collective_skew: 1.098
  dispatch_skew: 1.171
