name: hgx-a100
description: 8 x A100 SXM 80GB, 8 x 200 Gb/s InfiniBand
gpu:
  name: A100 SXM 80GB
  compute_capability: 80
  sms: 108
  peak_tflops: {bf16: 312}
  memory_mib: 81920
  reserved_mib: 518
  hbm_gb_per_s: 2039
nvlink:
  gb_per_s: 300
host:
  pcie_generation: 4
  # Two GPUs and two NICs share each switch.
  gpu_slots: [numa3/sw0, numa3/sw0, numa1/sw1, numa1/sw1,
              numa7/sw2, numa7/sw2, numa5/sw3, numa5/sw3]
fabric:
  nic_speed: 200 Gb/s
sources:
  gpu: NVIDIA's data sheet, as collected in stas00/ml-engineering 744d01e, compute/accelerator/
  gpu.sms: deviceQuery output of an A100-SXM4-80GB, in gist gengwg/3520df2ebf8872e5ee4818367e3a4122
  gpu.memory_mib: nvidia-smi output in modal-labs/modal-client pull 2797
  gpu.reserved_mib: the 40GB part's, from nvidia-smi -q captures in NVIDIA/k8s-test-infra 3b2b865
  gpu.hbm_gb_per_s: ai-dynamo/aiconfigurator 095f58a, systems/
  nvlink: stas00/ml-engineering 744d01e, network/
  host: a DGX A100, in NVIDIA/nccl issues 1435 and 1505
  fabric: a DGX A100, in NVIDIA/nccl issues 1435 and 1505
tuning:
  # The rest is written by `python -m scripts.refit`, from measured/.
  nvlink_efficiency: 0.7605
  nvls_efficiency: 0.9532
  collective_launch_us: 11.22
  bulk_launch_us: 25.28
  gemm_efficiency: 0.776
  attention_efficiency: 0.6029
