"""Lower bounds on a step, for all of a layout's choices of experts and (pp, dp) grids at once."""

import functools
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from placer.cost import gradients
from placer.cost.blocks.sublayer import UNSPLIT
from placer.cost.collectives import LARGE_BYTES
from placer.cost.layer_bounds import LayerBounds, MicrobatchBound
from placer.cost.memory import BACKWARD_SHARE, least_buffer_bytes
from placer.cost.model import CostModel
from placer.cost.pipeline import SLACK, Family
from placer.cost.schedule import (
    Floats,
    Interleaved,
    OneFOneB,
    least_flat_path_s,
    least_interleaved_path_s,
    likely_interleaved_path_s,
)
from placer.cost.state import Parameters
from placer.cost.step_bounds import StepBound
from placer.cost.traffic import Transfer, burst_s
from placer.fabric.routes import Leaves, Route
from placer.spec.estimate import GroupName
from placer.spec.layout import PP_THEN_DP, Layout, Sharding
from placer.spec.ranks import Ints

Bools = NDArray[np.bool_]

BYTE_PRICES = np.array([0.05, 0.3, 100])[:, None]
"""Lagrange multipliers on saved bytes, in a layer's time for all of its bytes: for cheap modules,
for dear ones, and for when nothing frees enough."""
FIRST_RANKS = np.array([0.5, 1.0])[:, None, None]
"""The shares of a pipeline, from its first rank, of which each is in turn held to its memory."""


class Grids(NamedTuple):
    """Pairs of pipeline and data parallelism."""

    pp: Ints
    dp: Ints

    def among(self, kept: Bools) -> "Grids":
        return Grids(self.pp[kept], self.dp[kept])

    def applied(self, index: int, layout: Layout) -> Layout:
        return layout.model_copy(update={"pp": int(self.pp[index]), "dp": int(self.dp[index])})


class GridBounds:
    """What a job's grids share: the parameters of a main layer, and the speed of the links."""

    def __init__(
        self,
        cost: CostModel,
        expert_choices: Sequence[Layout],
        recomputes: Sequence[frozenset[str]],
        leaves: Leaves | None,
    ) -> None:
        self.cost, self.stack, self._leaves = cost, cost.stack, leaves
        self.layers = LayerBounds(cost, expert_choices, recomputes)
        self.expert_gpus = np.array([each.etp * each.ep for each in expert_choices])
        shares = [[k.parameters(each) for each in expert_choices] for k in self.stack.main_kinds]
        self.expert = np.min([[(p.expert, p.trained_expert) for p in k] for k in shares], axis=0).T
        """Held and trained, under each choice of experts."""
        self.dense = functools.cache(self._dense)
        self.s_per_parameter = functools.cache(self._s_per_parameter)
        self._route_s = functools.cache(self._route_s_per_parameter)

    def by_time_s(self, layout: Layout, grids: Grids, total_s: float, layer_s: float) -> Floats:
        """Stages as even as whole layers allow, under the better of the two schedules."""
        pp, m = grids.pp, self.microbatches(layout, grids)
        rank_s = np.maximum(total_s / pp, self.fullest(pp) * layer_s)
        path_s = least_flat_path_s(pp, m, total_s, rank_s)
        interleaved_s = least_interleaved_path_s(pp, m, total_s, rank_s, layer_s)
        return np.asarray(SLACK * np.where(m % pp, path_s, np.minimum(path_s, interleaved_s)))

    def by_traffic_s(self, layout: Layout, grids: Grids, exposed_s: Any) -> Floats:
        """The exposed time inside layers. A critical path has at least an even share of them."""
        passes = self.stack.main_layers / grids.pp * self.microbatches(layout, grids)
        return np.asarray(SLACK * passes * exposed_s)

    def divides(self, layout: Layout, grids: Grids) -> Bools:
        """For each choice of experts and each grid, whether the expert grid fills a stage."""
        return np.asarray(grids.dp * (layout.tp * layout.cp) % self.expert_gpus[:, None] == 0)

    def state_bytes(self, layout: Layout, grids: Grids, choice: Any, fsdp: Any) -> Floats:
        """The least state of a main layer on one GPU. Only `fsdp` shards weights and gradients."""
        dense, expert = self.dense(layout.tp), self.expert[:, choice]
        dense = dense.reshape(2, *[1] * (expert.ndim - 1))
        own = (dense + expert * self.expert_gpus[choice] / layout.tp) / (grids.dp * layout.cp)
        held, trained = np.where(fsdp, own, dense + expert)
        sizes = self.cost.sizes(layout)
        return np.asarray(held * sizes.weight + trained * sizes.gradient + own[1] * sizes.optimizer)

    def has_room(
        self, layout: Layout, grids: Grids, state_bytes: Floats, saved_bytes: Any = 0.0
    ) -> Bools:
        """Whether the main layers fit if each keeps only its input, split over TP, beside one
        layer's backward pass. `saved_bytes` is what a layer saves with no recompute."""
        cost, pp = self.cost, grids.pp
        tokens = cost.job.training.seq_len * layout.micro_batch / (layout.tp * layout.cp)
        kept_bytes = 2 * tokens * cost.job.model.hidden
        room_bytes = cost.limit_bytes - BACKWARD_SHARE * saved_bytes
        if len(self.stack.counts) == 1:
            room_bytes -= np.maximum(0.0, saved_bytes - kept_bytes)
        # From the last rank up, 1, 2, ... microbatches wait. An integral bounds the sum over ranks.
        waiting = np.minimum(pp, self.microbatches(layout, grids))
        last_bytes, first_bytes = state_bytes + kept_bytes, state_bytes + waiting * kept_bytes
        per_byte = 1 / last_bytes + np.log(first_bytes / last_bytes) / kept_bytes
        held = room_bytes * (per_byte + (pp - waiting) / first_bytes)
        fullest_fits = self.fullest(pp) * last_bytes <= room_bytes
        return np.asarray(fullest_fits & (held >= self.stack.main_layers))

    def microbatches(self, layout: Layout, grids: Grids) -> Floats:
        return np.asarray(self.cost.job.training.global_batch / layout.micro_batch / grids.dp)

    def fullest(self, pp: Ints) -> Floats:
        """The main layers on the rank with the most."""
        return np.asarray(np.ceil(self.stack.main_layers / pp))

    def _dense(self, tp: int) -> Floats:
        shares = [
            k.parameters(UNSPLIT.model_copy(update={"tp": tp})) for k in self.stack.main_kinds
        ]
        return np.asarray(np.min([(each.dense, each.trained_dense) for each in shares], axis=0))

    def _s_per_parameter(self, group: GroupName, stride: int, ranks: int) -> tuple[float, float]:
        """A trained parameter's traffic on the best route: in a step, and in each FSDP pass."""
        keys = (
            {"tp": stride, "dp": ranks} if group == "dp" else {"ep": stride, "dp": stride * ranks}
        )
        route = self.cost.ideal_route(UNSPLIT.model_copy(update=keys), group)
        if self._leaves:
            route = route._replace(uplink_bytes_per_s=self._leaves.ring_bytes_per_s(stride, ranks))
        return self._route_s(group, route)

    def _route_s_per_parameter(self, group: GroupName, route: Route) -> tuple[float, float]:
        def under(sharding: Sharding) -> float:
            layout = UNSPLIT.model_copy(update={"sharding": sharding})
            moves = gradients.exchanges(layout, self.cost.sizes(layout))
            transfers = (Transfer(group, name, size * LARGE_BYTES) for name, size in moves)
            return sum(burst_s(each, route, self.cost.links) for each in transfers) / LARGE_BYTES

        return min(under("none"), under("optimizer")), under("fsdp")


class Rows:
    """The choices of experts and grids in which a layout may fit, each with its bounds. A grid with
    no pipeline has a second row, for FSDP."""

    def __init__(
        self, bounds: GridBounds, layout: Layout, each: MicrobatchBound, grids: Grids
    ) -> None:
        self._bounds, self._cost, self._layout = bounds, bounds.cost, layout
        alone = np.flatnonzero(grids.pp == 1)
        picks = np.append(np.arange(len(grids.pp)), alone)
        choice, column = np.nonzero(bounds.divides(layout, grids)[:, picks])
        fsdp, pp, dp = column >= len(grids.pp), grids.pp[picks[column]], grids.dp[picks[column]]
        state_bytes = bounds.state_bytes(layout, Grids(pp, dp), choice, fsdp)
        fits = bounds.has_room(layout, Grids(pp, dp), state_bytes, each.saved_bytes[choice])
        self.choice, self.fsdp, self.grids = choice[fits], fsdp[fits], Grids(pp, dp).among(fits)
        self._each, self._state_bytes = each.of(self.choice), state_bytes[fits]
        self._price(each)
        self.microbatches = bounds.microbatches(layout, self.grids)
        self.inside_s = bounds.by_traffic_s(layout, self.grids, self._each.exposed_s)

    def of_family(self, family: Family) -> StepBound:
        """Each figure is an array."""
        cost, each, pp, m = self._cost, self._each, self.grids.pp, self.microbatches
        schedule = (OneFOneB if family == "flat" else Interleaved)(pp, 1 + (family != "flat"), m)  # type: ignore[arg-type]
        if family == "flat":
            path_s = least_flat_path_s(pp, m, each.total_s, self._rank_s(1))
        elif family == "interleaved":
            path_s = least_interleaved_path_s(pp, m, each.total_s, self._rank_s(2), each.layer_s)
        else:
            rank_s = self._recomputing_s(pp, *[np.minimum(pp, m)] * 2)
            path_s = likely_interleaved_path_s(pp, m, each.total_s, rank_s, each.layer_s)
        tuning, (blocking, steady) = cost.links.tuning, schedule.sends
        tail_s, data_s = self._data_s
        added_s = tail_s + (blocking + steady * tuning.pp_interference) * self._send_s
        share = np.where(self.fsdp, tuning.fsdp_interference, tuning.dp_interference)
        exposed_s = self.inside_s + added_s + data_s * share

        window_s = (path_s - self.inside_s) * np.where(
            self.fsdp, 1, np.minimum(1, (1 if family == "flat" else pp) / m)
        )
        added_s += data_s - (1 - share) * np.minimum(data_s, window_s)
        passes, gpus = m / pp, pp * self.grids.dp * (self._layout.tp * self._layout.cp)
        added_s += passes * cost.stack.main_layers * each.hidden_s * pp / (m + pp - 1)
        added_s += passes * each.compute_s * tuning.straggler_per_doubling * np.log2(gpus)
        added_s += cost.scheduling_s(self._layout, schedule.vpp) / self.grids.dp
        added_s += cost.update_s(UNSPLIT, Parameters())
        return StepBound(SLACK * (path_s + added_s), SLACK * exposed_s)

    @cached_property
    def _whole_layers_s(self) -> Floats:
        """A microbatch's time on the slowest rank, when the last also has the head."""
        each, pp = self._each, self.grids.pp
        fullest = self._bounds.fullest(pp)
        left = np.maximum(0, self._cost.stack.main_layers - (pp - 1) * fullest)
        last_s = np.minimum(left * each.layer_s + each.head_s, (fullest + 1) * each.layer_s)
        return np.asarray(
            np.max([each.total_s / pp, fullest * each.layer_s, last_s, each.head_s], 0)
        )

    def _rank_s(self, rise: int) -> Floats:
        """Each rank from the last has `rise` more microbatches in flight, up to a round."""
        pp, m = self.grids.pp, self.microbatches
        first, most = np.ceil(FIRST_RANKS * pp), np.minimum(m, pp)
        return self._recomputing_s(first, most, np.minimum(most, rise * (pp - first) + 1))

    def _recomputing_s(self, ranks: Any, most_waiting: Any, fewest_waiting: Any) -> Floats:
        """The slowest rank's time when the first `ranks` recompute what they must to fit.

        With w microbatches in flight and a price p on bytes, a rank given time t holds at most
        (w t + p room) / (w priced + p state) layers. The two outer ranks' mean bounds the rest."""
        state_s, priced_s = self._state_s, self._priced_s
        first = ranks / 2 / (most_waiting * priced_s + state_s)
        last = ranks / 2 / (fewest_waiting * priced_s + state_s)
        later_per_s = (self.grids.pp - ranks) / self._each.layer_s
        per_s = first * most_waiting + last * fewest_waiting + later_per_s
        rank_s = (self._cost.stack.main_layers - (first + last) * self._room_s) / per_s
        rank_s = rank_s.max(axis=0) if rank_s.ndim == 3 else rank_s
        selective_s, full_s = (each.max(axis=0) for each in np.split(rank_s, [len(BYTE_PRICES)]))
        may = self._bounds.layers.may_recompute_fully[self.choice]
        rank_s = np.where(may, np.minimum(selective_s, full_s), selective_s)
        return np.asarray(np.maximum(self._whole_layers_s, rank_s))

    def _price(self, each: MicrobatchBound) -> None:
        """At each price on bytes, a layer's time with its saved bytes, its state, and the room.
        The last two prices are for full recompute, whose backward pass holds a layer more."""
        cost, layers, saved_bytes = self._cost, self._bounds.layers, each.saved_bytes
        prices = BYTE_PRICES * (each.layer_s / saved_bytes)
        kept_bytes = np.minimum(cost.operations(self._layout).hidden_bytes, saved_bytes)
        full_prices = np.array([each.again_s / saved_bytes, prices[-1]])
        full_s = np.minimum(full_prices * saved_bytes, each.again_s + full_prices * kept_bytes)
        priced_s = np.vstack([layers.selective_s(self._layout, prices), each.layer_s + full_s])
        free_bytes = cost.limit_bytes - least_buffer_bytes(cost.operations(self._layout))
        room_bytes = free_bytes - BACKWARD_SHARE * saved_bytes
        room_s = np.vstack([prices * room_bytes, full_prices * (room_bytes - saved_bytes)])
        self._priced_s, self._room_s = priced_s[:, self.choice], room_s[:, self.choice]
        self._state_s = np.vstack([prices, full_prices])[:, self.choice] * self._state_bytes

    @cached_property
    def _data_s(self) -> tuple[Floats, Floats]:
        """The data-parallel traffic that nothing can hide, the embedding's, and the rest."""
        bounds, layout = self._bounds, self._layout
        ranks, stride = self.grids.dp * layout.cp, bounds.expert_gpus[self.choice]
        dense_s = self._s_per_parameter("dp", np.full_like(ranks, layout.tp), ranks)
        expert_s = self._s_per_parameter("edp", stride, ranks * layout.tp // stride)
        table = ~self.fsdp * (self._cost.job.model.vocab // layout.tp * self._cost.job.model.hidden)
        fullest = bounds.fullest(self.grids.pp)
        dense = np.maximum(0, fullest * bounds.dense(layout.tp)[1] - table)
        rest_s = dense * dense_s + fullest * bounds.expert[1, self.choice] * expert_s
        return table * dense_s, rest_s * np.where(self.fsdp, self.microbatches, 1)

    def _s_per_parameter(self, group: GroupName, stride: Ints, ranks: Ints) -> Floats:
        keys, place = np.unique(stride << 32 | ranks, return_inverse=True)
        each_s = [self._bounds.s_per_parameter(group, *divmod(k, 1 << 32)) for k in keys.tolist()]
        return np.asarray(np.reshape(each_s, (-1, 2))[place, self.fsdp.astype(np.int64)])

    @cached_property
    def _send_s(self) -> Floats:
        """A pipeline stays on NVLink only if all of it does, and under this order soonest."""
        cost, layout = self._cost, self._layout
        send = Transfer("pp", "send", cost.sent_bytes(layout))
        domain_stages = -(-cost.profile.domain_gpus // (layout.tp * layout.cp))
        layouts = (
            layout.model_copy(update={"pp": pp, "rank_order": PP_THEN_DP})
            for pp in (2, domain_stages + 1)
        )
        near_s, far_s = (burst_s(send, cost.ideal_route(x, "pp"), cost.links) for x in layouts)
        return np.where(self.grids.pp > domain_stages, far_s, near_s)
