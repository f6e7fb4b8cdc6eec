"""Multi-head and grouped-query attention, over the whole sequence, a window or a chunk."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

from placer.cost.blocks.sublayer import Sublayer, norm_parameters
from placer.cost.kernels import slower_of
from placer.cost.operations import Operations, Work, in_turn
from placer.cost.state import Parameters
from placer.cost.traffic import Transfer
from placer.spec.job import Job
from placer.spec.layout import Layout, RecomputeModule
from placer.spec.model import LayerTraits, Model
from placer.spec.patterns import ATTENTION
from placer.spec.profile import Profile
from placer.spec.rules import Rule, Rules, divisors, some_divisors
from placer.spec.training import LoraTarget, Training

BACKWARD_OVER_FORWARD = 2.5
"""Fused attention's backward has five GEMMs to the forward's two."""
SCORE_FORWARD_BYTES, SCORE_BACKWARD_BYTES = 13, 19
"""What is moved for each stored score, through softmax and dropout."""
SOFTMAX_SAVED_BYTES, DROPOUT_SAVED_BYTES = 2, 3
"""For each stored score: the softmax's output; dropout's mask and output. arXiv 2205.05198."""

RULES = Rules()


class Attention(Sublayer):
    example_keys: ClassVar[Mapping[str, Any]] = {"sliding_window": {"tokens": 128, "full_every": 2}}
    rules: ClassVar[Sequence[Rule]] = RULES
    layout_keys = frozenset(
        {"tp", "cp", "micro_batch", "sequence_parallel", "cp_comm", "tp_overlap"}
    )
    recompute_modules = {"core_attn": 1}

    def __init__(self, model: Model, windowed: bool) -> None:
        super().__init__(model)
        self.window = model.sliding_window.tokens if windowed and model.sliding_window else None
        chunked = model.chunked_attention
        self._chunk = chunked.tokens if windowed and chunked else None
        self.kv_heads = model.kv_heads
        self.key_dim = self.value_dim = model.head_dim

    @classmethod
    def of(cls, model: Model, layer: LayerTraits) -> Self | None:
        return cls(model, layer.windowed) if layer.mixer == ATTENTION and not model.mla else None

    def parameters(self, layout: Layout) -> Parameters:
        model = self.model
        output = model.heads * self.value_dim // layout.tp * model.hidden
        output += model.hidden * model.linear_bias
        return Parameters.all_trained(self._projection_parameters(layout.tp) + output)

    def unbuilt_parameters(self) -> int:
        model = self.model
        further_heads = (model.heads + self.kv_heads - 2) * model.qk_norm_across_heads
        bias = model.hidden if model.attention_out_bias and not model.linear_bias else 0
        return bias + further_heads * norm_parameters(model, model.head_dim)

    def mixing_flops(self, seq_len: int) -> float:
        return 2 * self.model.heads * (self.key_dim + self.value_dim) * self._mean_keys(seq_len)

    def lora_targets(self) -> dict[LoraTarget, int]:
        hidden, width = self.model.hidden, self.model.heads * self.value_dim
        return {"linear_qkv": hidden + self._qkv_width, "linear_proj": width + hidden}

    def tp_widths(self) -> dict[str, int]:
        width = self.model.heads * self.value_dim
        return {"the fused QKV width": self._qkv_width, "the attention width": width}

    def choices(self) -> dict[str, Sequence[Any]]:
        return {"tp": divisors(self.model.heads), "cp_comm": ["p2p", "a2a"]}

    def recompute_choices(self, training: Training) -> list[tuple[RecomputeModule, ...]]:
        # Fused attention saves no scores, so recomputing it frees nothing.
        choices = super().recompute_choices(training)
        return [each for each in choices if each != ("core_attn",) or not training.fused_attention]

    def work(self, ops: Operations) -> Work:
        core = self._core(ops)
        if "core_attn" in ops.layout.recompute_modules:
            core = core.recomputed(0.0)
        width = self.model.heads * self.value_dim
        output, gated = (
            ops.row_linear(width, self.model.hidden, name="linear_proj"),
            self.model.attention_gate,
        )
        output_bytes = 2 * ops.tokens * width / ops.layout.tp
        if gated:
            gate = ops.elementwise(3 * output_bytes, 5 * output_bytes, 2 * output_bytes)
            output = in_turn(gate, output)
        if _keeps_own_output(ops, bool(output.saved_bytes)) and not gated:
            output = in_turn(output, Work(saved_bytes=output_bytes))
        return in_turn(self._projections(ops), core, output)

    @property
    def _qkv_width(self) -> int:
        queries = self.model.heads * (1 + self.model.attention_gate)
        return (queries + 2 * self.kv_heads) * self.key_dim

    def _projection_parameters(self, tp: int) -> int:
        """All that comes before the core, on one GPU."""
        model, qkv = self.model, self._qkv_width // tp
        bias = qkv if model.linear_bias or model.qkv_bias else 0
        norms = 2 * norm_parameters(model, model.head_dim) if model.qk_norm else 0
        sinks = model.heads // tp if model.attention_sinks else 0
        return qkv * model.hidden + bias + norms + sinks

    def _projections(self, ops: Operations) -> Work:
        """From the layer's input to queries, keys and values."""
        model, width = self.model, self._qkv_width
        query, kv = self._query_and_kv_elements(ops)
        parts = [
            ops.column_linear(model.hidden, width, name="linear_qkv"),
            Work(saved_bytes=2 * (query + kv)),
        ]
        if model.position == "rope":
            turned_bytes = 2 * (query + kv / 2)
            saved_bytes = 0 if ops.software.fused else turned_bytes
            parts.append(ops.elementwise(2 * turned_bytes, 2 * turned_bytes, saved_bytes))
        if model.qk_norm or model.qk_l2_norm:
            parts.append(ops.norm(query + kv / 2))
        if ops.layout.tp > self.kv_heads:
            # Ranks that share a KV head each hold a slice of it, so they gather the whole.
            parts.append(ops.gathered(2 * ops.tokens * width))
        return in_turn(*parts)

    def _mean_keys(self, seq_len: int) -> float:
        """The keys that a query attends to."""
        seq_len = min(self._chunk or seq_len, seq_len)
        return mean_keys(self.window or seq_len, seq_len)

    def _query_and_kv_elements(self, ops: Operations) -> tuple[float, float]:
        tp = ops.layout.tp
        query = ops.tokens * self.model.heads / tp * self.key_dim
        return query, ops.tokens * max(self.kv_heads / tp, 1) * (self.key_dim + self.value_dim)

    def _core(self, ops: Operations) -> Work:
        """Scores, softmax and the weighted sum, with the traffic of context parallelism."""
        layout, kernels, seq_len = ops.layout, ops.kernels, ops.training.seq_len
        dims, queries = self.key_dim + self.value_dim, ops.tokens * self.model.heads / layout.tp
        if not ops.training.fused_attention:
            return _stored_scores(ops, queries * seq_len, dims)
        keys = self._mean_keys(ops.training.attended_len)
        blocks = layout.cp if layout.cp_comm == "p2p" else 1
        forward_s = kernels.attention_s(2 * queries * keys * dims, 2 * keys / blocks, dims / 2)
        each_s = 2 * blocks * kernels.gap_s
        each_s += kernels.dropout_s(queries * keys) if ops.training.attention_dropout else 0
        work = Work(forward_s + each_s, BACKWARD_OVER_FORWARD * forward_s + each_s)
        if layout.cp == 1:
            return work
        exchange = _ring if layout.cp_comm == "p2p" else _all_to_all
        return exchange(ops, work, *self._query_and_kv_elements(ops))


def mean_keys(most: float, seq_len: float) -> float:
    """If a query attends to at most so many earlier tokens: that, less the causal triangle."""
    most = min(most, seq_len)
    return most - most**2 / (2 * seq_len)


def _keeps_own_output(ops: Operations, projection_saves: bool) -> bool:
    """Whether the attention kernel saves an output that is not the tensor that the projection
    saves: because that one is quantized, or reordered by heads, or transposed. FlashAttention,
    which Transformer Engine prefers before Hopper, wants the batch first."""
    layout, fused = ops.layout, ops.training.fused_attention
    transposed = layout.micro_batch > 1 and not ops.kernels.since_hopper
    reordered = layout.cp > 1 and layout.cp_comm == "a2a"
    return fused and (ops.kernels.quantized or reordered or transposed or not projection_saves)


def _stored_scores(ops: Operations, scores: float, dims: int) -> Work:
    kernels = ops.kernels
    gemms_s = 2 * scores * dims / kernels.wide_flops
    passes = scores * kernels.tuning.score_passes
    return Work(
        slower_of(gemms_s, kernels.stream_s(SCORE_FORWARD_BYTES * passes, 4)),
        slower_of(2 * gemms_s, kernels.stream_s(SCORE_BACKWARD_BYTES * passes, 6)),
        scores
        * (SOFTMAX_SAVED_BYTES + (DROPOUT_SAVED_BYTES if ops.training.attention_dropout else 0)),
    )


def _ring(ops: Operations, work: Work, query: float, kv: float) -> Work:
    """Keys and values go round the ring, each send beside one block of attention. Every block's
    partial output and gradients are then merged in memory."""
    cp, kernels = ops.layout.cp, ops.kernels
    skew, passes = kernels.tuning.collective_skew, kernels.tuning.ring_merge_passes
    forward = Transfer("cp", "send", 2 * kv, cp - 1, work.forward_s / cp, skew=skew)
    backward = Transfer("cp", "send", 4 * kv, cp - 1, work.backward_s / cp, skew=skew)
    return Work(
        work.forward_s + kernels.stream_s((cp - 1) * passes * 6 * query, 2 * cp),
        work.backward_s + kernels.stream_s((cp - 1) * passes * 6 * (query + kv), 3 * cp),
        0.0,
        (forward,),
        (backward,),
    )


def _all_to_all(ops: Operations, work: Work, query: float, kv: float) -> Work:
    """Queries, keys, values and the output swap from split by sequence to split by head."""
    return in_turn(work, ops.swapped_to_heads(2 * query, kv, kv, 2 * query))


def kv_heads_of(model: Model) -> int:
    """Latent attention expands its latent to a key and a value for every head."""
    return model.kv_heads if model.mla is None else model.heads


@RULES.reading("tp")
def tp_divides_heads(job: Job, layout: Layout, profile: Profile) -> str | None:
    heads = job.model.heads
    if heads % layout.tp == 0:
        return None
    return f"tp {layout.tp} does not divide the {heads} heads; use one of {some_divisors(heads)}"


@RULES.reading("cp")
def cp_needs_fused_attention(job: Job, layout: Layout, profile: Profile) -> str | None:
    if layout.cp == 1 or job.training.fused_attention:
        return None
    return f"cp {layout.cp} runs only with fused attention; set training.fused_attention, or cp 1"


@RULES.reading("tp", "cp", "cp_comm")
def cp_a2a_divides_heads(job: Job, layout: Layout, profile: Profile) -> str | None:
    if layout.cp == 1 or layout.cp_comm != "a2a":
        return None
    # Transformer Engine deals out whole heads, and its cuDNN path wants an even number of them.
    kv_heads = max(kv_heads_of(job.model) // layout.tp, 1)
    if kv_heads % layout.cp == 0 and kv_heads % 2 == 0:
        return None
    return (
        f"cp_comm a2a needs the KV heads on a GPU ({kv_heads} at tp {layout.tp}) to be even and a "
        f"multiple of cp {layout.cp}; lower tp or cp, or use p2p"
    )


@RULES.reading("cp", "cp_comm")
def cp_ring_lacks_sliding_window(job: Job, layout: Layout, profile: Profile) -> str | None:
    plain = job.model.sliding_window is None and not job.model.attention_sinks
    if plain or layout.cp == 1 or layout.cp_comm != "p2p":
        return None
    return (
        f"Transformer Engine's ring attention (cp {layout.cp}, cp_comm p2p) has no sliding "
        "window or attention sinks; use cp_comm a2a, or cp 1"
    )
