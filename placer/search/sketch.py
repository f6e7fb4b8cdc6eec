"""The first bounds, on all of a layout's (pp, dp) grids at once, before any block is built."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from placer.cost.attention import attention
from placer.cost.experts import experts
from placer.cost.flops import flops_per_token
from placer.cost.memory import BACKWARD_SHARE
from placer.cost.model import CostModel
from placer.cost.operations import Operations, Work, in_turn
from placer.cost.traffic import exposed_s
from placer.search.layout.space import Grids, Space
from placer.spec.layout import Layout
from placer.spec.parameters import layer_share
from placer.spec.ranks import Ints

Floats = NDArray[np.float64]

FLOP_SHARE = 0.99
"""The count of FLOPs takes every parameter for a GEMM's, and a few are norms and biases."""


class Pass(NamedTuple):
    """Lower bounds on one microbatch's passes. Arrays have a row for each choice of experts."""

    total_s: float | Floats
    """Through the whole model."""
    layer_s: float | Floats = 0.0
    """Through any one main layer."""


class Part(NamedTuple):
    """Lower bounds on a layer or a part of one. The times hold whatever is recomputed."""

    paced_s: Floats
    exposed_s: Floats
    saved_bytes: Floats


class Sketches:
    """A layer takes no less than its attention and its feed-forward part. These depend on different
    keys, so a few of each bound all of their combinations."""

    def __init__(self, cost: CostModel, space: Space) -> None:
        self.cost, self.space = cost, space
        model, training = cost.job.model, cost.job.training
        flops = flops_per_token(model, training.seq_len) * training.seq_len
        self._sequence_s = FLOP_SHARE * flops / cost.kernels.fastest_flops
        self._experts: dict[float, Part] = {}
        self._mlps: dict[object, tuple[float, float, float]] = {}
        choices = space.expert_choices
        self._nothing = Part(*np.zeros((3, len(choices), 1)))
        self._expert_gpus = np.array([[each.etp * each.ep] for each in choices])
        self._expert_share = np.array(
            [[layer_share(model, True, 1, each.ep, each.etp).expert] for each in choices], float
        )

    def by_flops(self, split: Layout) -> Pass:
        """No kernel beats its sustained rate."""
        return Pass(self._sequence_s * split.micro_batch / (split.tp * split.cp))

    def by_parts(self, layout: Layout) -> tuple[Pass, Part]:
        """For a layout decided up to its experts. Also gives a main layer."""
        cost, model = self.cost, self.cost.job.model
        ops = Operations(cost.job, cost.kernels, layout)
        shared = model.moe.shared_expert_ffn_hidden if model.moe else 0
        attentions = {
            windowed: self._price(attention(ops, windowed), layout)
            for windowed in {kind.windowed for kind in cost.kind_counts}
        }
        layers = {}
        for kind in cost.kind_counts:
            mlp = self._mlp_part(ops, shared if kind.routed else model.ffn_hidden)
            routed = self._routed_part(ops) if kind.routed else self._nothing
            parts = zip(attentions[kind.windowed], mlp, routed, strict=True)
            layers[kind] = Part(*(a + b + c for a, b, c in parts))
        total_s = np.sum([n * layers[kind].paced_s for kind, n in cost.kind_counts.items()], axis=0)
        main = [layers[kind] for kind in cost.main_kinds]
        layer = Part(*np.min(main, axis=0))
        return Pass(total_s, layer.paced_s), layer

    def step_s(self, layout: Layout, grids: Grids, each: Pass) -> Floats:
        """Stages as even as whole layers allow. Interleaving leaves a bubble of a layer a stage."""
        pp, microbatches = grids.pp, self.microbatches(layout, grids)
        rank_s = np.maximum(each.total_s / pp, self._fullest(pp) * each.layer_s)
        bubble_s = each.total_s - rank_s
        interleaved_s = np.minimum(bubble_s, (pp - 1) * each.layer_s)
        return np.asarray(
            microbatches * rank_s + np.where(microbatches % pp, bubble_s, interleaved_s)
        )

    def microbatches(self, layout: Layout, grids: Grids) -> Floats:
        return np.asarray(self.cost.job.training.global_batch / layout.micro_batch / grids.dp)

    def divides(self, layout: Layout, grids: Grids) -> NDArray[np.bool_]:
        """For each choice of experts and each grid, whether the expert grid fills a stage."""
        return np.asarray(grids.dp * (layout.tp * layout.cp) % self._expert_gpus == 0)

    def state_bytes(self, layout: Layout, grids: Grids) -> Floats:
        """The same for a main layer's state on one GPU, sharded all it can be."""
        dense = layer_share(self.cost.job.model, self.cost.main_kinds[0].routed, layout.tp).dense
        own = (dense + self._expert_share * self._expert_gpus / layout.tp) / (grids.dp * layout.cp)
        held = np.where(grids.pp == 1, own, dense + self._expert_share)
        sizes = self.cost.sizes(layout)
        return np.asarray(held * (sizes.weight + sizes.gradient) + own * sizes.optimizer)

    def has_room(
        self, layout: Layout, grids: Grids, state_bytes: Floats, saved_bytes: float | Floats = 0.0
    ) -> NDArray[np.bool_]:
        """Whether the main layers fit if each keeps only its input, split over TP, beside one
        layer's backward pass. `saved_bytes` is what a layer saves with no recompute."""
        cost, pp = self.cost, grids.pp
        tokens = cost.job.training.seq_len * layout.micro_batch / (layout.tp * layout.cp)
        kept_bytes = 2 * tokens * cost.job.model.hidden
        room_bytes = cost.limit_bytes - BACKWARD_SHARE * saved_bytes
        if len(cost.kind_counts) == 1:
            room_bytes -= np.maximum(0.0, saved_bytes - kept_bytes)
        # From the last rank up, 1, 2, ... microbatches wait. An integral bounds the sum over ranks.
        waiting = np.minimum(pp, self.microbatches(layout, grids))
        last_bytes, first_bytes = state_bytes + kept_bytes, state_bytes + waiting * kept_bytes
        per_byte = 1 / last_bytes + np.log(first_bytes / last_bytes) / kept_bytes
        held = room_bytes * (per_byte + (pp - waiting) / first_bytes)
        fullest_fits = self._fullest(pp) * last_bytes <= room_bytes
        return np.asarray(fullest_fits & (held >= cost.main_layers))

    def _fullest(self, pp: Ints) -> Floats:
        """The main layers on the rank with the most."""
        return np.asarray(np.ceil(self.cost.main_layers / pp))

    def _mlp_part(self, ops: Operations, width: int) -> tuple[float, float, float]:
        """With both of the layer's norms and residuals."""
        layout = ops.layout
        key = (width, ops.tokens, layout.tp, layout.sequence_parallel, layout.tp_overlap)
        if key not in self._mlps:
            parts = [ops.norm(ops.own_tokens * ops.model.hidden), ops.residual()] * 2
            mlp = [ops.mlp(width)] if width else []
            self._mlps[key] = self._price(in_turn(*parts, *mlp), layout)
        return self._mlps[key]

    def _routed_part(self, ops: Operations) -> Part:
        """The routed experts see only a GPU's own tokens, however the rest was split."""
        moe = ops.model.moe
        if moe and ops.own_tokens not in self._experts:
            routed = moe.model_copy(update={"shared_expert_ffn_hidden": 0})
            prices = []
            for choice in self.space.expert_choices:
                layout = self.space.with_experts(ops.layout, choice)
                work = experts(Operations(self.cost.job, ops.kernels, layout), routed)
                prices.append(self._price(work, layout))
            self._experts[ops.own_tokens] = Part(*np.array(prices).T[..., None])
        return self._experts[ops.own_tokens]

    def _price(self, work: Work, layout: Layout) -> tuple[float, float, float]:
        waited_s = 0.0
        for transfer in work.forward_transfers + work.backward_transfers:
            hidden = layout.ep_overlap and transfer.group == "ep"
            waited_s += exposed_s(
                transfer._replace(window_s=np.inf) if hidden else transfer,
                self.cost.ideal_route(layout, transfer.group),
                self.cost.links,
            )
        return work.forward_s + work.backward_s + waited_s, waited_s, work.saved_bytes
