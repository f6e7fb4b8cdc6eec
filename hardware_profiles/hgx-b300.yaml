name: hgx-b300
extends: hgx-b200
description: 8 x B300, 8 x 800 Gb/s InfiniBand
gpu:
  name: B300
  compute_capability: 103
  peak_tflops: {fp4: 14000}
  memory_mib: 275040
  reserved_mib: 947
  hbm_gb_per_s: 7750
host:
  pcie_generation: 6
fabric:
  nic_speed: 800 Gb/s
sources:
  gpu.sms: assumed to be the B200's
  gpu.peak_tflops: ai-dynamo/aiconfigurator 095f58a, systems/; stas00/ml-engineering 744d01e gives 12600 for fp4
  gpu.memory_mib: ai-dynamo/aiconfigurator 095f58a, systems/
  gpu.reserved_mib: assumed to be the GB300's; no capture was found
  host: assumed to be laid out as HGX B200
  host.pcie_generation: stas00/ml-engineering 744d01e, network/
  fabric.nic_speed: a DGX B300, in stas00/ml-engineering 744d01e, network/
tuning:
  # The rest is written by `python -m scripts.refit`, from measured/.
  gemm_efficiency: 0.4941
  attention_efficiency: 0.4622
  fp8_efficiency: 0.6225
  fp4_efficiency: 0.4235
