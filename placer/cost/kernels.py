"""The time of single kernels on one GPU: GEMMs, attention, and passes over memory."""

import math
from typing import NamedTuple

from placer.spec.profile import Profile
from placer.spec.training import NEWEST_SOFTWARE_YEAR, Precision, Training
from placer.spec.units import MIB, US

TILE_ROWS, TILE_COLUMNS = 128, 256
"""The output tile of a large cuBLAS GEMM."""
OPERAND_BYTES: dict[Precision, float] = {
    "bf16": 2,
    "fp16": 2,
    "fp8": 1,
    "mxfp8": 1 + 1 / 32,
    "nvfp4": 1 / 2 + 1 / 16,
}
"""With the scales: one byte for each 32 values in mxfp8, and for each 16 in nvfp4."""


BLOCK_SCALE_BYTES = 4 / 128
"""Blockwise fp8 has an fp32 scale for each 128 values."""
DELAYED_CAST_SHARE = 4 / 6
"""A scale from earlier steps spares the pass that reads a 16-bit tensor for its largest value."""


def operand_bytes(training: Training) -> float:
    blockwise = training.fp8_recipe == "blockwise"
    return OPERAND_BYTES[training.precision] + BLOCK_SCALE_BYTES * blockwise


def peak_flops(profile: Profile, precision: Precision) -> float:
    """The data sheet's dense peak. The rules refuse a precision that the GPU lacks."""
    peaks = profile.gpu.peak_tflops
    narrow = {"fp8": peaks.fp8, "mxfp8": peaks.fp8, "nvfp4": peaks.fp4}.get(precision)
    return 1e12 * (narrow or peaks.bf16)


def slower_of(first_s: float, second_s: float) -> float:
    """Two resources at work at once. Neither overlaps the other perfectly when they are close."""
    quartic: float = first_s**4 + second_s**4
    return quartic**0.25  # type: ignore[no-any-return]


class Software(NamedTuple):
    """What the age of the training stack changes."""

    age_years: float
    fused: bool
    """Before 2024, RMSNorm, rotary embeddings and gated activations were plain PyTorch, which
    saves each intermediate tensor, and most runs waited for every TP collective."""
    scatters_sends: bool
    """Each TP rank sends only a share of an activation to the next stage. Megatron-LM's
    `scatter_gather_tensors_in_pipeline` did not move to Megatron Core, in April 2023."""
    keeps_head_gradient: bool
    """Since August 2025 the output layer too takes its placeholder gradient from Transformer
    Engine's `get_dummy_wgrad`, which never frees it."""

    @classmethod
    def of(cls, year: float) -> "Software":
        age_years = max(0.0, NEWEST_SOFTWARE_YEAR - year)
        return cls(age_years, year >= 2024.0, year < 2023.25, year >= 2025.6)

    def slowed(self, share_a_year: float) -> float:
        """The factor on a time that each year of age lengthens by this share."""
        return 1 + share_a_year * self.age_years


class Kernels:
    """One GPU under one release of the software."""

    def __init__(self, profile: Profile, training: Training) -> None:
        self.profile, self.tuning, tuning = profile, profile.tuning, profile.tuning
        self.software = software = Software.of(training.software_year)
        self.operand_bytes = operand_bytes(training)
        self.quantized = training.quantized
        self.since_hopper = profile.gpu.compute_capability >= 90
        self.gemm_workspace_bytes = (32 if self.since_hopper else 4) * MIB
        """For each stream, from Transformer Engine's `get_cublas_workspace_size_bytes`."""
        speed = tuning.compute_scale
        self.host_s_per_us = US * tuning.host_slowdown / speed
        """What one microsecond of the host's constants takes on this cluster."""
        self.gap_s = tuning.kernel_gap_us * US / speed
        self.cast_launches = 1 + tuning.host_cast_share if training.quantized else 1.0
        self.eager_launches = 0.0 if training.iteration_graph else 1.0
        self.graphed_launches = self.eager_launches
        """Factors on the host's time to launch kernels: for quantizing, for those that a layer's
        CUDA graph cannot hold, and for those that it can."""
        self.graphed_launches *= tuning.host_graph_share if training.cuda_graphs else 1
        self._grouped_share = 1.0 if training.fused_experts else tuning.expert_efficiency
        self.hbm_bytes_per_s = profile.gpu.hbm_gb_per_s * 1e9 * tuning.hbm_efficiency * speed
        self.elementwise_passes = tuning.elementwise_passes * software.slowed(
            tuning.elementwise_aging
        )
        self._idle_tiles = tuning.gemm_tail_waves * profile.gpu.sms

        wide_peak, gemm_age = (
            peak_flops(profile, "bf16") * speed,
            software.slowed(tuning.gemm_aging),
        )
        self.wide_flops = self.layer_flops = wide_peak * tuning.gemm_efficiency / gemm_age
        if training.quantized:
            share = (
                tuning.fp4_efficiency if training.precision == "nvfp4" else tuning.fp8_efficiency
            )
            self.layer_flops = peak_flops(profile, training.precision) * speed * share / gemm_age
        self._cast_bytes = 2 + (1 if training.lora else 2) * self.operand_bytes
        blocked = training.precision != "fp8" or training.fp8_recipe == "blockwise"
        self._cast_passes = tuning.block_cast_passes if blocked else tuning.fp8_cast_passes
        self._cast_passes *= software.slowed(tuning.elementwise_aging)
        self._cast_passes *= DELAYED_CAST_SHARE if training.fp8_recipe == "delayed" else 1

        self._attention_flops = wide_peak * tuning.attention_efficiency
        self._attention_flops /= software.slowed(tuning.attention_aging)
        self._attention_gemms = 1 / tuning.fp8_attention_speedup if training.fp8_attention else 1
        sms = profile.gpu.sms * speed
        self._draws_per_s = sms * tuning.dropout_gdraws_per_s_per_sm * 1e9
        self._sparse_flops = min(self._attention_flops, sms * tuning.sparse_tflops_per_sm * 1e12)
        self._scan_bytes_per_s = min(self.hbm_bytes_per_s, sms * tuning.scan_gb_per_s_per_sm * 1e9)

    @property
    def fastest_flops(self) -> float:
        """No kernel does its FLOPs faster, whatever its shape."""
        widest_heads = (1 + self.tuning.softmax_head_dim / 128) / self._attention_gemms
        return max(self.wide_flops, self.layer_flops, self._attention_flops * widest_heads)

    def gemm_s(
        self,
        rows: float,
        columns: float,
        depth: float,
        *,
        narrow: bool,
        batch: int = 1,
        output_bytes: float = 2,
    ) -> float:
        """`batch` products of (rows x depth) and (depth x columns), which share the SMs."""
        flops_per_s = self.layer_flops if narrow else self.wide_flops
        flops_per_s *= self._grouped_share if batch > 1 else 1
        operand_bytes = self.operand_bytes if narrow else 2
        tiles = batch * math.ceil(rows / TILE_ROWS) * math.ceil(columns / TILE_ROWS) / 2
        # A narrower type gets through the same prologue's worth of depth sooner.
        ramp = self.tuning.gemm_ramp_depth * 2 / operand_bytes
        tile_flops = 2 * TILE_ROWS * TILE_COLUMNS * (depth + ramp)
        math_s = (tiles + self._idle_tiles) * tile_flops / flops_per_s
        moved_bytes = (rows + columns) * depth * operand_bytes + rows * columns * output_bytes
        return self.gap_s + slower_of(math_s, batch * moved_bytes / self.hbm_bytes_per_s)

    def attention_s(self, flops: float, key_tokens: float, head_dim: float) -> float:
        """Fused attention. `attention_efficiency` is its speed at long keys and heads of 128."""
        tuning = self.tuning
        ramp = 1 + tuning.attention_ramp_tokens / key_tokens
        parts = self._attention_gemms + tuning.softmax_head_dim / head_dim
        return flops * ramp * parts / (1 + tuning.softmax_head_dim / 128) / self._attention_flops

    def dropout_s(self, scores: float) -> float:
        """Fused attention draws its dropout mask in both passes, on the units that its softmax
        keeps busy, so none of this is hidden."""
        return scores / self._draws_per_s

    def sparse_attention_s(self, flops: float) -> float:
        """Attention in which each query gathers its own keys, or an indexer's scoring."""
        return self.gap_s + flops / self._sparse_flops

    def chunked_scan_s(self, flops: float, moved_bytes: float, kernels: float) -> float:
        """A recurrence that runs as small GEMMs on chunks, whose states go through memory."""
        return slower_of(
            flops / self.wide_flops, kernels * self.gap_s + moved_bytes / self._scan_bytes_per_s
        )

    def stream_s(self, moved_bytes: float, kernels: float = 1) -> float:
        return kernels * self.gap_s + moved_bytes / self.hbm_bytes_per_s

    def elementwise_s(self, least_bytes: float, kernels: float = 1) -> float:
        return self.stream_s(least_bytes * self.elementwise_passes, kernels)

    def cast_s(self, elements: float) -> float:
        """Quantize a 16-bit tensor by rows, and by columns for the weight's gradient."""
        if not self.quantized:
            return 0.0
        return self.stream_s(elements * self._cast_bytes * self._cast_passes, 2)
