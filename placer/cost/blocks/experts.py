"""The mixture of experts: the router, the dispatcher, the grouped GEMMs and the shared expert."""

import functools
import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any, Self

from placer.cost.blocks.mlp import Mlp, mlp_parameters, mlp_targets
from placer.cost.blocks.sublayer import UNSPLIT, Sublayer, adapter_parameters
from placer.cost.collectives import EVERY_COPY, Routing
from placer.cost.operations import Operations, Work, in_turn
from placer.cost.state import Parameters
from placer.cost.traffic import Transfer
from placer.spec.job import Job
from placer.spec.layout import Layout, RecomputeModule
from placer.spec.model import LayerTraits, Model, Moe
from placer.spec.profile import Profile
from placer.spec.rules import Rules, divisors, misaligned, some_divisors
from placer.spec.training import Lora, LoraTarget, Training
from placer.spec.tuning import Tuning

FUSED_DISPATCHERS = ("deepep", "hybridep")
"""Libraries, installed apart, that permute as they send, and send a token once to each GPU or
NVLink domain."""
HOT_EXPERT_LOAD = 2.0
"""At a real router's peak, one of a GPU's experts gets this multiple of its even share. The peaks
of Megatron's two release tests of Mixtral 8x7B, with two experts a GPU, imply 1.7 and 2.4."""
LEAST_REAL_LOAD = 1.4
"""A router that has not yet learned to balance loads even a GPU with many experts so. The peaks of
Moonlight, with 8 experts a GPU, and of Nemotron 3.5 Lightning, with 16, imply 1.3 to 1.9."""
SPREAD_ODDS = 58 / 6
"""The odds against a token's picking a given expert where `expert_load_spread` was measured. An
expert that more of them pick varies less, as a binomial count does."""
GROUPED_GEMM_STREAMS = 4
DEEPEP_CHANNELS, DEEPEP_TOKEN_BYTES = 10, 2048
"""From DeepEP's `Config`: half of its 20 SMs, and a queued token's bytes beside its values."""
DEEPEP_NVLINK_BYTES_PER_S = 300e9
"""What its 20 SMs copy: 277 GB/s on H100 and 306 on B200, in aiconfigurator 095f58a's tables."""
BIAS_MOVED_BYTES = 28, 40
"""Forward and backward, for each value that an expert returns. `TEGroupedMLP._apply_bias` scales
the bias by fp32 probabilities, adds, joins and casts in plain PyTorch, one expert at a time."""
EXPERT_KEYS = ("ep", "etp", "dispatcher", "ep_overlap")

RULES = Rules()


class Experts(Sublayer):
    example_keys = {
        "moe": {"experts": 8, "top_k": 2, "expert_ffn_hidden": 512, "shared_expert_ffn_hidden": 512}
    }
    rules, optional_name, bare_norm = RULES, "experts", True
    recompute_modules = {"moe": 3, "moe_act": 1}
    layout_keys = frozenset(EXPERT_KEYS) | Mlp.layout_keys

    def __init__(self, model: Model, moe: Moe) -> None:
        super().__init__(model)
        self.moe, self._sent_width = moe, moe.latent_hidden or model.hidden
        self._shared = Mlp(model, width) if (width := moe.shared_expert_ffn_hidden) else None

    @classmethod
    def of(cls, model: Model, layer: LayerTraits) -> Self | None:
        return cls(model, model.moe) if layer.routed and model.moe else None

    def parameters(self, layout: Layout) -> Parameters:
        model, moe = self.model, self.moe
        router = moe.experts * (model.hidden + model.linear_bias)
        one = mlp_parameters(model, self._sent_width, moe.expert_ffn_hidden, layout.etp)
        dense = router + model.hidden * (moe.shared_expert_gate + 2 * (moe.latent_hidden or 0))
        if moe.latent_hidden and model.linear_bias:
            dense += moe.latent_hidden + model.hidden
        own = Parameters.all_trained(dense, moe.experts // layout.ep * one)
        return own + self._shared.parameters(layout) if self._shared else own

    def lora_targets(self) -> dict[LoraTarget, int]:
        return mlp_targets(self.model, self._sent_width, self.moe.expert_ffn_hidden)

    def adapters(self, layout: Layout, lora: Lora) -> Parameters:
        own = Parameters.all_trained(0, adapter_parameters(self.lora_targets(), lora, layout.etp))
        return own + self._shared.adapters(layout, lora) if self._shared else own

    def met_parameters(self) -> float:
        whole = self.parameters(UNSPLIT)
        return whole.dense + whole.expert * self.moe.top_k / self.moe.experts

    def distinct_weights(self, layout: Layout) -> float:
        own = self.parameters(layout)
        return own.trained_dense + own.trained_expert * layout.ep / self.moe.experts

    def tp_widths(self) -> dict[str, int]:
        return {"shared_expert_ffn_hidden": self._shared.width} if self._shared else {}

    def choices(self) -> dict[str, Sequence[Any]]:
        return {
            "ep": divisors(self.moe.experts),
            "etp": divisors(self.moe.expert_ffn_hidden),
            "ep_overlap": [True, False],
        }

    def recompute_choices(self, training: Training) -> list[tuple[RecomputeModule, ...]]:
        return [("moe", "moe_act")]

    def pieces(self) -> Sequence[Sublayer]:
        routed = _Routed(self.model, self.moe)
        routed._shared = None
        return (self._shared, routed) if self._shared else (routed,)

    def work(self, ops: Operations) -> Work:
        layout, moe = ops.layout, self.moe
        load = usual_load(ops.training, ops.kernels.tuning, moe, layout.ep)
        sent = ops.own_tokens * moe.top_k * load
        routed = _grouped_mlp(ops, moe, sent * layout.etp)
        routed = routed._replace(saved_bytes=routed.saved_bytes * _peak_load(ops, moe, load) / load)
        parts = [_router(ops, moe), _dispatch(ops, moe, sent), routed]
        if self._shared:
            parts.append(self._shared.unrecomputed(ops))
        if latent := moe.latent_hidden:
            tokens, hidden = ops.own_tokens, self.model.hidden
            parts += ops.linear(tokens, hidden, latent), ops.linear(tokens, latent, hidden)
        if moe.shared_expert_ffn_hidden and not (ops.kernels.quantized or ops.frozen):
            # The router and the shared expert save the same input.
            parts.append(Work(saved_bytes=-ops.hidden_bytes))
        work = in_turn(*parts)
        return work.recomputed(ops.hidden_bytes) if "moe" in layout.recompute_modules else work

    def host_us(self, ops: Operations) -> tuple[float, float]:
        # A layer's graph needs static shapes, so it holds the experts' own kernels only if they
        # are padded. That also spares reading the token counts.
        kernels, padded = ops.kernels, ops.training.capacity_factor
        tuning, static = kernels.tuning, padded or ops.layout.dispatcher == "hybridep"
        graphed, eager = kernels.graphed_launches, kernels.eager_launches
        gemms = 1 if ops.training.fused_experts else self.moe.experts / ops.layout.ep
        launch_us = tuning.host_router_us * (graphed if static else eager)
        gemms_us = tuning.host_expert_us * gemms * (kernels.cast_launches + self.model.linear_bias)
        launch_us += gemms_us * (graphed if padded else eager)
        launch_us *= ops.software.slowed(tuning.expert_aging)
        return launch_us, 0 if padded else tuning.host_sync_share * launch_us

    def buffer_bytes(self, ops: Operations) -> float:
        layout, ranks = ops.layout, ops.layout.ep * ops.layout.etp
        workspace_bytes = GROUPED_GEMM_STREAMS * ops.kernels.gemm_workspace_bytes
        if layout.dispatcher == "alltoall":
            return workspace_bytes
        if layout.dispatcher == "deepep":
            # Queues for each NVLink peer, and two ways for each node. Those of NVLink grow deeper.
            tokens = min(ranks, 8) * max(288, 5 * ranks) + (ranks > 8) * 2 * ranks // 8 * 128
            token_bytes = 2 * self._sent_width + DEEPEP_TOKEN_BYTES
            return workspace_bytes + DEEPEP_CHANNELS * tokens * token_bytes
        # One buffer out and one back, each with room for every rank's tokens.
        return workspace_bytes + 2 * ranks * 2 * ops.own_tokens * self._sent_width


class _Routed(Experts):
    """The routed experts alone. They see only a GPU's own tokens, however the rest was split."""

    layout_keys = frozenset(EXPERT_KEYS)


def _router(ops: Operations, moe: Moe) -> Work:
    scores = ops.own_tokens * moe.experts
    gemm_s = ops.kernels.gemm_s(ops.own_tokens, moe.experts, ops.model.hidden, narrow=False)
    # Softmax, top-k, the routing map and the balance loss each read and write fp32 scores.
    choice_s = ops.kernels.elementwise_s(4 * 8 * scores, kernels=10)
    return Work(
        gemm_s + choice_s, (2 - ops.frozen) * gemm_s + choice_s, ops.hidden_bytes + 8 * scores
    )


def _grouped_mlp(ops: Operations, moe: Moe, rows: float) -> Work:
    local = moe.experts // ops.layout.ep
    hidden, width = moe.latent_hidden or ops.model.hidden, moe.expert_ffn_hidden / ops.layout.etp
    gated = 2 if ops.model.gated_mlp else 1
    up = ops.linear(rows / local, hidden, width * gated, local, name="linear_fc1")
    down = ops.linear(rows / local, width, hidden, local, name="linear_fc2")
    activation = ops.activation(rows * width)
    if ops.training.fused_experts:
        # Each is the epilogue of the GEMM before it, which writes its result already quantized.
        up = up._replace(backward_s=up.backward_s - ops.kernels.cast_s(rows * width * gated))
        down = down._replace(forward_s=down.forward_s - ops.kernels.cast_s(rows * width))
        activation = Work(saved_bytes=activation.saved_bytes)
    elif ops.model.linear_bias:
        down = in_turn(down, ops.elementwise(*(each * rows * hidden for each in BIAS_MOVED_BYTES)))
    if "moe_act" in ops.layout.recompute_modules:
        activation = activation._replace(backward_s=activation.backward_s + activation.forward_s)
        down = down._replace(saved_bytes=0.0)
    return in_turn(up, activation, down)


def usual_load(training: Training, tuning: Tuning, moe: Moe, ep: int) -> float:
    """The routed tokens of the GPU that its group waits for, over an even share."""
    if training.capacity_factor or ep == 1:
        return training.capacity_factor or 1
    if not training.real_routing:
        return training.router_imbalance
    # A GPU's experts average out each other's luck, and the group waits for its unluckiest GPU.
    steadier = min(1.0, (moe.experts / moe.top_k - 1) / SPREAD_ODDS)
    spread = tuning.expert_load_spread * math.sqrt(steadier * ep / moe.experts)
    real = min(1 + spread * _largest_deviation(ep), _most_load(moe, ep))
    return max(real, training.router_imbalance)


@functools.cache
def _largest_deviation(draws: int) -> float:
    """The mean of the largest of so many standard normal draws, by Blom's formula."""
    return NormalDist().inv_cdf((draws - 0.375) / (draws + 0.25))


def _most_load(moe: Moe, ep: int) -> float:
    """A token picks an expert at most once, which caps what a GPU can draw."""
    return ep * min(moe.experts // ep, moe.top_k) / moe.top_k


def _peak_load(ops: Operations, moe: Moe, load: float) -> float:
    """The most routed tokens that a GPU holds, over an even share. `load` is the usual."""
    ep, training = ops.layout.ep, ops.training
    if ep == 1 or training.capacity_factor:
        return load
    hot = max(LEAST_REAL_LOAD, 1 + (HOT_EXPERT_LOAD - 1) / (moe.experts // ep))
    real = min(_most_load(moe, ep), hot) if training.real_routing else 1
    return max(load, real, ops.least_imbalance)


def _dispatch(ops: Operations, moe: Moe, sent: float) -> Work:
    """Tokens go to the experts and back, in each direction of the pass."""
    layout, kernels = ops.layout, ops.kernels
    tuning, fused = kernels.tuning, layout.dispatcher in FUSED_DISPATCHERS
    token_bytes = 2 * (moe.latent_hidden or ops.model.hidden)
    own_bytes, routed_bytes = ops.own_tokens * token_bytes, sent * token_bytes
    passes = tuning.fused_permute_passes if fused else tuning.permute_passes
    passes *= ops.software.slowed(tuning.expert_aging)
    held_bytes = routed_bytes * layout.etp
    if layout.dispatcher == "alltoall":
        # What arrives is sorted by expert if there are several, and padded for narrow GEMMs.
        copies = (moe.experts > layout.ep) + kernels.quantized
        held_bytes = routed_bytes + 2 * copies * held_bytes
    moved_bytes = 2 * passes * (own_bytes + held_bytes)
    if layout.dispatcher == "allgather":
        # The way back writes a row for every rank's tokens, though most are zeros.
        moved_bytes += passes * own_bytes * (layout.ep * layout.etp - 1)
    permute_s = kernels.stream_s(moved_bytes, kernels=4)

    skew = tuning.collective_skew
    transfers: list[Transfer] = []
    if layout.dispatcher == "allgather":
        routed_bytes = own_bytes * layout.ep
        if layout.ep > 1:
            transfers.append(Transfer("ep", "all_gather", routed_bytes, bursts=2, skew=skew))
    elif layout.ep > 1:
        routing = _routing(moe, layout.dispatcher) if fused else EVERY_COPY
        transfers.append(Transfer("ep", "all_to_all", routed_bytes, 2, skew=skew, routing=routing))
    if layout.etp > 1:
        # A gather and a scatter, which cost the same.
        transfers.append(Transfer("etp", "all_gather", routed_bytes * layout.etp, 2, skew=skew))
    return Work(permute_s, permute_s, 0.0, tuple(transfers), tuple(transfers))


def _routing(moe: Moe, dispatcher: str) -> Routing:
    copied = DEEPEP_NVLINK_BYTES_PER_S if dispatcher == "deepep" else math.inf
    return Routing(moe.top_k, moe.groups or 1, moe.group_top_k or 1, False, copied)


@RULES.reading("ep")
def ep_divides_experts(job: Job, layout: Layout, profile: Profile) -> str | None:
    moe, ep = job.model.moe, layout.ep
    if moe is None:
        return None if ep == 1 else f"ep is {ep}, but the model has no experts; use ep 1"
    if moe.experts % ep == 0:
        return None
    fix = f"use one of {some_divisors(moe.experts)}"
    return f"ep {ep} does not divide the {moe.experts} experts; {fix}"


@RULES.reading("etp")
def etp_divides_expert_width(job: Job, layout: Layout, profile: Profile) -> str | None:
    moe, etp = job.model.moe, layout.etp
    if moe is None:
        return None if etp == 1 else f"etp is {etp}, but the model has no experts; use etp 1"
    width = moe.expert_ffn_hidden
    if width % etp == 0:
        return None
    return f"etp {etp} does not divide expert_ffn_hidden {width}; use one of {some_divisors(width)}"


@RULES.reading("tp", "cp", "dp", "ep", "etp")
def expert_grid_divides_stage(job: Job, layout: Layout, profile: Profile) -> str | None:
    stage_gpus, grid = layout.tp * layout.cp * layout.dp, layout.etp * layout.ep
    if job.model.moe is None or stage_gpus % grid == 0:
        return None
    return (
        f"etp {layout.etp} x ep {layout.ep} = {grid} does not divide a stage's {stage_gpus} GPUs "
        f"(tp {layout.tp} x cp {layout.cp} x dp {layout.dp}); lower ep or etp"
    )


@RULES.reading("tp", "sequence_parallel")
def experts_need_sequence_parallel(job: Job, layout: Layout, profile: Profile) -> str | None:
    if job.model.moe is None or layout.tp == 1 or layout.sequence_parallel:
        return None
    return f"experts at tp {layout.tp} need sequence_parallel; turn it on, or use tp 1"


@RULES.reading("ep_overlap", "ep", "dispatcher")
def ep_overlap_needs_all_to_all(job: Job, layout: Layout, profile: Profile) -> str | None:
    if not layout.ep_overlap or (layout.ep > 1 and layout.dispatcher != "allgather"):
        return None
    return (
        f"ep_overlap hides an all-to-all, and ep {layout.ep} with dispatcher {layout.dispatcher} "
        "has none; turn it off"
    )


@RULES.reading("etp")
def quantized_experts_align(job: Job, layout: Layout, profile: Profile) -> str | None:
    moe = job.model.moe
    if moe is None or not job.training.quantized:
        return None
    problem = misaligned(job, "expert_ffn_hidden", moe.expert_ffn_hidden, layout.etp)
    return problem and f"{problem}; lower etp, or use bf16"
