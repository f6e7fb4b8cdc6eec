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
  gemm_efficiency: 0.6646
  fp8_efficiency: 0.6488
  fp4_efficiency: 0.5538
  attention_efficiency: 0.5164
  hbm_efficiency: 0.8874
  gemm_ramp_depth: 278.9
  gemm_tail_waves: 0.4263
  attention_ramp_tokens: 873.1
  softmax_head_dim: 95.4
  fp8_attention_speedup: 1.249
  expert_efficiency: 0.7966
  kernel_gap_us: 3.306
  elementwise_passes: 1.007
  ungated_passes: 2.328
  fp8_cast_passes: 0.9113
  block_cast_passes: 1.713
  score_passes: 0.8717
  loss_passes: 2.527
  permute_passes: 2.145
  fused_permute_passes: 1.112
  ring_merge_passes: 1.443
  host_layer_us: 961.3
  host_router_us: 3664
  host_expert_us: 89.43
  host_ring_share: 0.2039
  host_overlap_share: 0.1359
  host_cast_share: 0.4588
  host_graph_share: 0.2972
  host_stall_share: 0.08295
  host_sync_share: 0.4572
  host_scan_us: 1354
  chunk_overhead_us: 212.1
  step_overhead_ms: 9.362
  straggler_per_doubling: 0.002992
  gemm_aging: 0.008141
  attention_aging: 0.04403
  elementwise_aging: 0.04962
  host_aging: 0.1583
  expert_aging: 0.3057
  checkpoint_aging_us: 349.1
  tp_interference: 0.2514
  cp_interference: 0.2086
  ep_interference: 0.2491
  pp_interference: 0.1351
  dp_interference: 0.06855
  fsdp_interference: 0.3218
  nccl_overlap_share: 0.2397
  collective_skew: 1.102
  dispatch_skew: 1.169
