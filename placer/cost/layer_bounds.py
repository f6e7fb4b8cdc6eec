"""The first bounds, from a layer's sublayers, on all of a layout's (pp, dp) grids at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from placer.cost.blocks.experts import EXPERT_KEYS
from placer.cost.blocks.layer import LayerKind, norm_and_residual
from placer.cost.blocks.stack import flops_per_token
from placer.cost.blocks.sublayer import UNSPLIT, Sublayer
from placer.cost.memory import BACKWARD_SHARE
from placer.cost.model import CostModel
from placer.cost.operations import Operations, Work, in_turn
from placer.cost.pipeline import SLACK
from placer.cost.schedule import Floats, least_flat_path_s, least_interleaved_path_s
from placer.cost.traffic import exposed_s
from placer.spec.layout import Layout
from placer.spec.ranks import Ints

FLOP_SHARE = 0.99
"""The count of FLOPs takes every parameter for a GEMM's, and a few are norms and biases."""


class Grids(NamedTuple):
    """Pairs of pipeline and data parallelism."""

    pp: Ints
    dp: Ints

    def applied(self, index: int, layout: Layout) -> Layout:
        return layout.model_copy(update={"pp": int(self.pp[index]), "dp": int(self.dp[index])})


class MicrobatchBound(NamedTuple):
    """Lower bounds on one microbatch's passes. Arrays have a row for each choice of experts. The
    times hold whatever is recomputed."""

    total_s: float | Floats
    """Through the whole model."""
    layer_s: float | Floats = 0.0
    """Through any one main layer."""
    exposed_s: float | Floats = 0.0
    """The traffic that any one main layer waits for."""
    saved_bytes: float | Floats = 0.0
    """What any one main layer saves with no recompute."""


def with_experts(layout: Layout, choice: Layout) -> Layout:
    return layout.model_copy(update={key: getattr(choice, key) for key in EXPERT_KEYS})


class LayerBounds:
    """A layer takes no less than the sum of its sublayers. These depend on different keys, so a
    few prices of each bound all of their combinations."""

    def __init__(self, cost: CostModel, expert_choices: Sequence[Layout]) -> None:
        self.cost, self.stack, self._choices = cost, cost.stack, expert_choices
        model, training = cost.job.model, cost.job.training
        flops = flops_per_token(model, training.seq_len) * training.seq_len
        self._sequence_s = FLOP_SHARE * flops / cost.kernels.fastest_flops
        self._pieces = {
            kind: [(each, sorted(each.layout_keys)) for part in kind for each in part.pieces()]
            for kind in self.stack.counts
        }
        self._prices: dict[object, Floats] = {}
        self._expert_gpus = np.array([[each.etp * each.ep] for each in expert_choices])
        self._expert_parameters: dict[LayerKind, Floats] = {}
        """Held and trained, under each choice of experts."""
        for kind in self.stack.main_kinds:
            shares = [kind.parameters(choice) for choice in expert_choices]
            counts = [[each.expert for each in shares], [each.trained_expert for each in shares]]
            self._expert_parameters[kind] = np.array(counts, float)[..., None]

    def by_flops(self, layout: Layout) -> MicrobatchBound:
        """For a layout with its TP, CP and micro-batch. No kernel beats its sustained rate."""
        return MicrobatchBound(self._sequence_s * layout.micro_batch / (layout.tp * layout.cp))

    def by_sublayers(self, layout: Layout) -> MicrobatchBound:
        """For a layout decided up to its experts."""
        ops, counts = self.cost.operations(layout), self.stack.counts
        around = self._price(in_turn(*norm_and_residual(ops)), layout)
        layers = {
            kind: len(kind) * around + sum(self._piece(ops, *each) for each in self._pieces[kind])
            for kind in counts
        }
        total_s = sum(n * layers[kind][0] for kind, n in counts.items())
        return MicrobatchBound(total_s, *np.min([layers[k] for k in self.stack.main_kinds], axis=0))

    def by_blocks(self, layout: Layout, exposed_s: float) -> MicrobatchBound:
        """For a layout decided up to its grid, whose main layers each wait `exposed_s`."""
        blocks = self.cost.blocks(layout)
        total_s = sum(n * blocks.layer(kind).total_s for kind, n in self.stack.counts.items())
        total_s += sum(block.total_s for block in blocks.ends(apart=True))
        layer_s = min(blocks.layer(kind).total_s for kind in self.stack.main_kinds)
        return MicrobatchBound(total_s, layer_s, exposed_s)

    def step_s(self, layout: Layout, grids: Grids, each: MicrobatchBound) -> Floats:
        """Stages as even as whole layers allow, under the better of the two schedules."""
        pp, m = grids.pp, self._microbatches(layout, grids)
        rank_s = np.maximum(each.total_s / pp, self._fullest(pp) * each.layer_s)
        path_s = least_flat_path_s(pp, m, each.total_s, rank_s)
        interleaved_s = least_interleaved_path_s(pp, m, each.total_s, rank_s, 0.0)
        return np.asarray(SLACK * np.where(m % pp, path_s, np.minimum(path_s, interleaved_s)))

    def exposed_s(self, layout: Layout, grids: Grids, each: MicrobatchBound) -> Floats:
        """The exposed time inside layers. A critical path has at least an even share of them."""
        passes = self.stack.main_layers / grids.pp * self._microbatches(layout, grids)
        return np.asarray(SLACK * passes * each.exposed_s)

    def divides(self, layout: Layout, grids: Grids) -> NDArray[np.bool_]:
        """For each choice of experts and each grid, whether the expert grid fills a stage."""
        return np.asarray(grids.dp * (layout.tp * layout.cp) % self._expert_gpus == 0)

    def state_bytes(self, layout: Layout, grids: Grids) -> Floats:
        """For each choice of experts and each grid, the least state of a main layer on one GPU."""
        each = [self._state_bytes(kind, layout, grids) for kind in self.stack.main_kinds]
        return np.asarray(np.min(each, axis=0))

    def has_room(
        self, layout: Layout, grids: Grids, state_bytes: Floats, saved_bytes: float | Floats = 0.0
    ) -> NDArray[np.bool_]:
        """Whether the main layers fit if each keeps only its input, split over TP, beside one
        layer's backward pass. `saved_bytes` is what a layer saves with no recompute."""
        cost, pp = self.cost, grids.pp
        tokens = cost.job.training.seq_len * layout.micro_batch / (layout.tp * layout.cp)
        kept_bytes = 2 * tokens * cost.job.model.hidden
        room_bytes = cost.limit_bytes - BACKWARD_SHARE * saved_bytes
        if len(self.stack.counts) == 1:
            room_bytes -= np.maximum(0.0, saved_bytes - kept_bytes)
        # From the last rank up, 1, 2, ... microbatches wait. An integral bounds the sum over ranks.
        waiting = np.minimum(pp, self._microbatches(layout, grids))
        last_bytes, first_bytes = state_bytes + kept_bytes, state_bytes + waiting * kept_bytes
        per_byte = 1 / last_bytes + np.log(first_bytes / last_bytes) / kept_bytes
        held = room_bytes * (per_byte + (pp - waiting) / first_bytes)
        fullest_fits = self._fullest(pp) * last_bytes <= room_bytes
        return np.asarray(fullest_fits & (held >= self.stack.main_layers))

    def _state_bytes(self, kind: LayerKind, layout: Layout, grids: Grids) -> Floats:
        """Sharded all that it can be: only without a pipeline are weights and gradients too."""
        split = kind.parameters(UNSPLIT.model_copy(update={"tp": layout.tp}))
        dense = np.array([split.dense, split.trained_dense]).reshape(2, 1, 1)
        expert = self._expert_parameters[kind]
        own = (dense + expert * self._expert_gpus / layout.tp) / (grids.dp * layout.cp)
        held, trained = np.where(grids.pp == 1, own, dense + expert)
        sizes = self.cost.sizes(layout)
        return np.asarray(held * sizes.weight + trained * sizes.gradient + own[1] * sizes.optimizer)

    def _microbatches(self, layout: Layout, grids: Grids) -> Floats:
        return np.asarray(self.cost.job.training.global_batch / layout.micro_batch / grids.dp)

    def _fullest(self, pp: Ints) -> Floats:
        """The main layers on the rank with the most."""
        return np.asarray(np.ceil(self.stack.main_layers / pp))

    def _piece(self, ops: Operations, piece: Sublayer, keys: list[str]) -> Floats:
        """A piece's price under each choice of experts."""
        layout = ops.layout
        key = (piece, ops.own_tokens, *(getattr(layout, name) for name in keys))
        if key not in self._prices:
            if piece.layout_keys.isdisjoint(EXPERT_KEYS):
                prices = [self._price(piece.work(ops), layout)] * len(self._choices)
            else:
                layouts = (with_experts(layout, choice) for choice in self._choices)
                prices = [self._price(piece.work(self.cost.operations(x)), x) for x in layouts]
            self._prices[key] = np.concatenate(prices, axis=1)
        return self._prices[key]

    def _price(self, work: Work, layout: Layout) -> Floats:
        """Its whole time, the exposed part of that, and its saved bytes, as a column."""
        waited_s = 0.0
        for transfer in work.forward_transfers + work.backward_transfers:
            hidden = layout.ep_overlap and transfer.group == "ep"
            waited_s += exposed_s(
                transfer._replace(window_s=np.inf) if hidden else transfer,
                self.cost.ideal_route(layout, transfer.group),
                self.cost.links,
            )
        total_s = work.forward_s + work.backward_s + waited_s
        return np.array([total_s, waited_s, work.saved_bytes]).reshape(3, 1, 1)
