"""Mamba-2: a short convolution and a chunked scan, between two projections."""

from collections.abc import Sequence
from typing import Any, Self

from placer.cost.blocks.recurrent import Recurrent
from placer.cost.operations import Operations, Work, in_turn
from placer.cost.state import Parameters
from placer.spec.blocks import Mamba as Sizes
from placer.spec.job import Job
from placer.spec.layout import Layout
from placer.spec.model import LayerTraits, Model
from placer.spec.profile import Profile
from placer.spec.rules import Rules, divisors, some_divisors

CONV_WIDTH, CHUNK_TOKENS = 4, 128
"""Megatron has no flag for either."""
STATE_FLOPS, STATE_BYTES = 7, 12
"""For each value of the state: a token's FLOPs, as Megatron counts them; and a chunk's traffic, as
it is written in fp32, passed on in 16 bits, and read by the scan."""

RULES = Rules()


class Mamba(Recurrent):
    example_keys = {"mixers": "M*", "mamba": {"heads": 32, "groups": 8}}
    rules = RULES

    def __init__(self, model: Model, sizes: Sizes) -> None:
        self.sizes, inner = sizes, sizes.heads * sizes.head_dim
        self._conv_width = inner + 2 * sizes.groups * sizes.state_dim
        super().__init__(model, inner + self._conv_width + sizes.heads, inner)

    @classmethod
    def of(cls, model: Model, layer: LayerTraits) -> Self | None:
        return cls(model, model.mamba) if layer.mixer == "M" and model.mamba else None

    def parameters(self, layout: Layout) -> Parameters:
        # The convolution with its bias; each head's decay, step and skip; the gated norm.
        small = (CONV_WIDTH + 1) * self._conv_width + 3 * self.sizes.heads + self.inner_width
        return Parameters.all_trained((self.projection_parameters + small) // layout.tp)

    def mixing_flops(self, seq_len: int) -> float:
        return STATE_FLOPS * self.inner_width * self.sizes.state_dim

    def choices(self) -> dict[str, Sequence[Any]]:
        return {"tp": divisors(self.sizes.groups)}

    def work(self, ops: Operations) -> Work:
        layout, sizes = ops.layout, self.sizes
        tokens, inner = ops.tokens / layout.tp, ops.tokens / layout.tp * self.inner_width
        # Where CP outnumbers the groups, each rank gets a copy of one.
        groups = max(sizes.groups, layout.tp * layout.cp)
        conv = inner + tokens * 2 * groups * sizes.state_dim
        projected = inner + conv + tokens * sizes.heads
        # Each group's two matrices are read twice, and their product goes through memory in fp32.
        moved_bytes = 4 * conv + 10 * inner + 8 * tokens * groups * (sizes.state_dim + CHUNK_TOKENS)
        scan = self.scan(ops, moved_bytes + STATE_BYTES * inner * sizes.state_dim / CHUNK_TOKENS)
        # The kernel saves its input and its output before the gate, and no chunk's state.
        parts = [scan, Work(saved_bytes=2 * (projected + inner)), ops.norm(inner)]
        if layout.micro_batch > 1:  # The kernel wants the batch first.
            parts.append(ops.elementwise(4 * (projected + inner), 4 * (projected + inner)))
        swaps = ops.swapped_to_heads(2 * projected, 2 * inner)
        return in_turn(self.way_in(ops), swaps, *parts, self.way_out(ops))


@RULES.reading("tp")
def tp_divides_mamba_groups(job: Job, layout: Layout, profile: Profile) -> str | None:
    mamba = job.model.mamba
    if mamba is None or mamba.groups % layout.tp == 0:
        return None
    fix = f"use one of {some_divisors(mamba.groups)}"
    return f"tp {layout.tp} does not divide the {mamba.groups} Mamba groups; {fix}"


@RULES.reading("tp", "cp")
def cp_divides_mamba_heads(job: Job, layout: Layout, profile: Profile) -> str | None:
    mamba, tp, cp = job.model.mamba, layout.tp, layout.cp
    if mamba is None or mamba.groups % tp:
        return None
    heads, groups = mamba.heads // tp, mamba.groups // tp
    legal = [n for n in divisors(heads) if groups % n == 0 or n % groups == 0]
    if cp in legal:
        return None
    return (
        f"cp {cp} cannot deal out the {heads} Mamba heads in {groups} groups that a GPU has at "
        f"tp {tp}; use one of {', '.join(map(str, legal))}"
    )
