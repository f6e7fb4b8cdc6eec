name: hgx-h100
description: 8 x H100 SXM, 8 x 400 Gb/s InfiniBand
gpu:
  name: H100 SXM
  compute_capability: 90
  sms: 132
  peak_tflops: {bf16: 989, fp8: 1979}
  memory_mib: 81559
  reserved_mib: 480
  hbm_gb_per_s: 3350
nvlink:
  gb_per_s: 450
  sharp: true
host:
  # Each server maker numbers buses and HCAs differently, so none are given.
  pcie_generation: 5
  gpu_slots: [numa0/sw0, numa0/sw1, numa0/sw2, numa0/sw3,
              numa1/sw4, numa1/sw5, numa1/sw6, numa1/sw7]
sources:
  gpu: NVIDIA's data sheet, as collected in stas00/ml-engineering 744d01e, compute/accelerator/
  gpu.sms: glennklockwood.com/garden/processors/h100, for the SXM5 part
  gpu.memory_mib: nvidia-smi -q captures in NVIDIA/k8s-test-infra 3b2b865
  gpu.reserved_mib: nvidia-smi -q captures in NVIDIA/k8s-test-infra 3b2b865
  gpu.hbm_gb_per_s: ai-dynamo/aiconfigurator 095f58a, systems/
  nvlink: stas00/ml-engineering 744d01e, network/
  host: nvidia-smi topo -m of an HGX Hopper server, in kvcache-ai/Mooncake issue 2039
tuning:
  # The rest is written by `python -m scripts.refit`, from measured/.
  nvlink_efficiency: 0.8557
  nvls_efficiency: 1.001
  collective_launch_us: 5.097
  bulk_launch_us: 18.18
  gemm_efficiency: 0.7341
  attention_efficiency: 0.5797
  fp8_efficiency: 0.6853
