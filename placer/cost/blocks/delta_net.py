"""The gated delta net, and Kimi delta attention, which decays each channel of a key apart."""

from collections.abc import Sequence
from typing import Any, Self

from placer.cost.blocks.recurrent import Recurrent
from placer.cost.blocks.sublayer import norm_parameters
from placer.cost.operations import Operations, Work, in_turn
from placer.cost.state import Parameters
from placer.spec.blocks import DeltaNet as Sizes
from placer.spec.job import Job
from placer.spec.layout import Layout, RecomputeModule
from placer.spec.model import LayerTraits, Model
from placer.spec.profile import Profile
from placer.spec.rules import Rules, divisors, some_divisors
from placer.spec.training import Training

CHUNK_TOKENS = 64
"""In flash-linear-attention's kernels."""
STATE_FLOPS = 8
"""A token's, for each value of the state, as Megatron counts them."""

RULES = Rules()


class DeltaNet(Recurrent):
    example_keys = {"mixers": "GG*", "delta_net": {"key_heads": 8, "value_heads": 16}}
    rules, optional_name = RULES, "delta net"
    recompute_modules = {"gdn": 3, "gdn_norm_out": 1}
    symbol = "G"

    def __init__(self, model: Model, sizes: Sizes) -> None:
        self.sizes, self._key_width = sizes, sizes.key_heads * sizes.key_dim
        inner = sizes.value_heads * sizes.value_dim
        self._conv_width = 2 * self._key_width + inner
        self._decay_width = self._key_width if self.symbol == "K" else sizes.value_heads
        self._gates_width = self._decay_width + sizes.value_heads + inner
        """The decay, the strength of a write, and the output's gate."""
        super().__init__(model, self._conv_width + self._gates_in_projection(), inner)

    @classmethod
    def of(cls, model: Model, layer: LayerTraits) -> Self | None:
        sizes = model.delta_net
        return cls(model, sizes) if layer.mixer == cls.symbol and sizes else None

    def parameters(self, layout: Layout) -> Parameters:
        sizes = self.sizes
        small = sizes.conv_width * self._conv_width + self._decay_width + sizes.value_heads
        split = (self.projection_parameters + small) // layout.tp
        return Parameters.all_trained(split + norm_parameters(self.model, sizes.value_dim))

    def mixing_flops(self, seq_len: int) -> float:
        return STATE_FLOPS * self.inner_width * self.sizes.key_dim

    def choices(self) -> dict[str, Sequence[Any]]:
        return {"tp": divisors(self.sizes.key_heads)}

    def recompute_choices(self, training: Training) -> list[tuple[RecomputeModule, ...]]:
        return [("gdn", "gdn_norm_out")]

    def work(self, ops: Operations) -> Work:
        tokens, modules = ops.tokens / ops.layout.tp, ops.layout.recompute_modules
        inner, projected = (
            tokens * self.inner_width,
            tokens * (self._conv_width + self._gates_width),
        )
        # It saves the norm's input, a copy of the gate, and the norm's output for their product.
        gated_norm, way_out = ops.elementwise(10 * inner, 16 * inner, 6 * inner), self.way_out(ops)
        if "gdn_norm_out" in modules:
            gated_norm = gated_norm.recomputed(4 * inner)
            way_out = way_out._replace(saved_bytes=0.0)
        swaps = ops.swapped_to_heads(2 * projected, 2 * inner)
        saved = Work(saved_bytes=2 * projected)
        work = in_turn(self.way_in(ops), swaps, saved, self._rule(ops), gated_norm, way_out)
        return work.recomputed(ops.hidden_bytes) if "gdn" in modules else work

    def _gates_in_projection(self) -> int:
        return self._gates_width

    def _rule(self, ops: Operations) -> Work:
        """The convolution, the keys' norm and the delta rule."""
        sizes, tokens = self.sizes, ops.tokens / ops.layout.tp
        conv, inner = tokens * self._conv_width, tokens * self.inner_width
        # Queries and keys are repeated for each value head. Each chunk has a triangular matrix.
        keys, triangles = (tokens * sizes.value_heads * n for n in (sizes.key_dim, CHUNK_TOKENS))
        decays, states = tokens * self._decay_width, inner * sizes.key_dim / CHUNK_TOKENS
        prepared = 2 * conv + 4 * keys + 2 * inner
        moved_bytes = 14 * keys + 12 * inner + 12 * triangles + 4 * states + 20 * decays
        serial_us = ops.training.attended_len / CHUNK_TOKENS * ops.kernels.tuning.delta_chunk_us
        return in_turn(
            ops.elementwise(4 * conv + prepared, 6 * conv + prepared, prepared - 2 * inner),
            self.scan(ops, moved_bytes, serial_us * ops.kernels.host_s_per_us),
            Work(saved_bytes=2 * triangles + 4 * decays),
        )


class KimiDeltaAttention(DeltaNet):
    example_keys = {
        "mixers": "K*",
        "delta_net": {"key_heads": 8, "value_heads": 8, "low_rank_gates": True},
    }
    rules, symbol = Rules(), "K"

    def parameters(self, layout: Layout) -> Parameters:
        hidden, tp = self.model.hidden, layout.tp
        gates = sum(rank * (hidden + width // tp) for rank, width in self._low_rank_gates)
        strengths = hidden * self.sizes.value_heads // tp
        return super().parameters(layout) + Parameters.all_trained(gates + strengths)

    def way_in(self, ops: Operations) -> Work:
        hidden = self.model.hidden
        parts = [ops.column_linear(hidden, self.sizes.value_heads)._replace(saved_bytes=0.0)]
        for rank, width in self._low_rank_gates:
            down = ops.linear(ops.own_tokens, hidden, rank)._replace(saved_bytes=0.0)
            parts += down, ops.column_linear(rank, width)
        return in_turn(super().way_in(ops), *parts)

    def _gates_in_projection(self) -> int:
        return 0 if self.sizes.low_rank_gates else self._gates_width - self.sizes.value_heads

    @property
    def _low_rank_gates(self) -> list[tuple[int, int]]:
        sizes = self.sizes
        both = [(sizes.key_dim, self._key_width), (sizes.value_dim, self.inner_width)]
        return both if sizes.low_rank_gates else []


@RULES.reading("tp", "cp")
def tp_and_cp_divide_delta_heads(job: Job, layout: Layout, profile: Profile) -> str | None:
    net, ways = job.model.delta_net, layout.tp * layout.cp
    if net is None or net.key_heads % ways == 0:
        return None
    return (
        f"tp {layout.tp} x cp {layout.cp} = {ways} does not divide the delta net's "
        f"{net.key_heads} key heads; make it one of {some_divisors(net.key_heads)}"
    )
