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
tuning:
  # The rest is written by `python -m scripts.refit`, from measured/.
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
  gemm_efficiency: 0.744
  fp8_efficiency: 0.6882
  fp4_efficiency: 0.6038
  attention_efficiency: 0.5779
  gemm_ramp_depth: 253.3
  elementwise_passes: 1
  ungated_passes: 2.022
  block_cast_passes: 2.088
  host_layer_us: 1407
  host_router_us: 2867
  host_expert_us: 131.5
  host_overlap_share: 0.1008
  host_cast_share: 0.4078
  host_sync_share: 0.4441
  step_overhead_ms: 7.521
  attention_aging: 0.04015
  elementwise_aging: 0.04437
  host_aging: 0.09391
  checkpoint_aging_us: 403.5
  tp_interference: 0.2491
  ep_interference: 0.3054
  collective_skew: 1.048
