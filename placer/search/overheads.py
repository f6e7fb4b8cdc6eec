"""Lower bounds on what a step adds to its pipeline's critical path."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from placer.cost import gradients, schedule
from placer.cost.model import CostModel
from placer.cost.traffic import Transfer, burst_s, interference
from placer.fabric.routes import Routes
from placer.search.timing import Path, Timing
from placer.spec.layout import Layout


class Floor(NamedTuple):
    """A lower bound under each objective."""

    step_s: float
    exposed_s: float


class Windows(NamedTuple):
    """The most compute in the slowest chunk's two passes."""

    forward_s: float = math.inf
    backward_s: float = math.inf


class _Traffic(NamedTuple):
    whole_s: float
    hidden_s: float
    """What it costs even when there is compute enough to hide it all."""

    def exposed_s(self, window_s: float) -> float:
        if window_s >= self.whole_s:
            return self.hidden_s
        return self.whole_s - window_s * (1 - self.hidden_s / self.whole_s)


class Overheads:
    """The update, data-parallel traffic and pipeline sends of a layout decided up to its sharding,
    on the best routes that its hardware has."""

    def __init__(self, cost: CostModel, layout: Layout, timing: Timing, inside_s: float) -> None:
        """`inside_s` bounds the exposed time inside blocks, whatever the schedule."""
        self.cost, self.layout, self.inside_s = cost, layout, inside_s
        self._timing, self._sizes = timing, cost.sizes(layout)
        self._straggling = cost.straggling(layout.gpus) - 1
        pp, blocks = layout.pp, timing.blocks
        layers = blocks.run(0, len(cost.kinds), 0)
        dense = (layers.dense + timing.embedding.share.dense + timing.head.share.dense) / pp
        expert = (layers.expert + timing.head.share.expert) / pp
        self._update_s = cost.update_s(layout, dense, expert)
        if expert and pp > 1:
            # The fullest rank may hold the two kinds in any proportion.
            both = dense + expert
            self._update_s = min(cost.update_s(layout, both, 0), cost.update_s(layout, 0, both))
        fullest = math.ceil(cost.main_layers / pp)
        share = blocks.layer(cost.main_kinds[0]).share
        self._dense = max(dense, fullest * share.dense, timing.head.share.dense)
        self._expert = max(expert, fullest * share.expert)
        self._routes: Routes = {}
        self._send = self._price([Transfer("pp", "send", cost.sent_bytes(layout))])
        tied = cost.tied_transfers(self._sizes, timing.embedding.share.dense)
        self._tied_s = self._price(tied).whole_s
        self._data: dict[tuple[int, bool], tuple[float, _Traffic]] = {}

    def floor(
        self,
        path: Path,
        vpp: int | None,
        first_layers: int = 0,
        most: Windows | None = None,
        overlap: bool = True,
    ) -> Floor:
        """A `vpp` of None stands for every interleaved schedule. The first chunk has at least
        `first_layers`. A floor with `overlap` of data-parallel traffic holds without it too."""
        layout, m = self.layout, self._timing.microbatches
        tail_s, data = self._data_traffic(first_layers, vpp != 1)
        sends_s = self._tied_s + self._sends_s(vpp or 2, most or Windows())
        window_s = gradients.window_passes(layout, vpp or 2, m) * sum(most) if most else math.inf
        window_s = window_s if overlap else 0.0
        exposed_s = tail_s + sends_s + max(path.exposed_s, self.inside_s)
        exposed_s += data.exposed_s(window_s)

        # A slower chunk widens the window, but by no more than it lengthens the path.
        window_s = min(window_s, path.total_s * self._window_share(vpp))
        step_s = path.total_s + path.compute_s * self._straggling + self._update_s
        step_s += self.cost.scheduling_s(layout, vpp or 2) + tail_s + sends_s
        return Floor(step_s + data.exposed_s(window_s), exposed_s)

    def _window_share(self, vpp: int | None) -> float:
        """Of the chunk passes on the critical path, the most that data-parallel traffic can use."""
        pp, m = self.layout.pp, self._timing.microbatches
        if vpp is None:
            return min(1.0, pp / m)
        passes = m if vpp == 1 else m * vpp + pp - 1
        return gradients.window_passes(self.layout, vpp, m) / passes

    def _sends_s(self, vpp: int, most: Windows) -> float:
        blocking, steady = schedule.pipeline_sends(self.layout.pp, vpp, self._timing.microbatches)
        return blocking * self._send.whole_s + steady / 2 * sum(map(self._send.exposed_s, most))

    def _data_traffic(self, first_layers: int, interleaved: bool) -> tuple[float, _Traffic]:
        """What nothing can hide, and the rest."""
        first_layers = len(self.cost.kinds) if self.layout.pp == 1 else first_layers
        if (key := (first_layers, interleaved)) not in self._data:
            fsdp = self.layout.sharding == "fsdp"
            self._data[key] = self._each_microbatch() if fsdp else self._once_a_step(*key)
        return self._data[key]

    def _once_a_step(self, first_layers: int, interleaved: bool) -> tuple[float, _Traffic]:
        """Sending in pieces costs no less than sending at once."""
        layout, sizes, table = self.layout, self._sizes, self._timing.embedding.share.dense
        first = self._timing.blocks.run(0, first_layers, 0)
        dense, expert = first.dense + table, first.expert
        whole = (max(self._dense, dense), max(self._expert, expert))
        last = gradients.last_reduced(layout, interleaved, dense, expert, table)
        total, tail = (self._price(gradients.at_once(layout, sizes, *n)) for n in (whole, last))
        return tail.whole_s, _Traffic(total.whole_s - tail.whole_s, total.hidden_s - tail.hidden_s)

    def _each_microbatch(self) -> tuple[float, _Traffic]:
        timing, sizes = self._timing, self._sizes
        ends = gradients.fsdp_ends(sizes, timing.embedding, timing.head, timing.microbatches)
        ends_s = sum(self._price([t])[bool(t.window_s)] for t in ends)
        return ends_s, self._price(
            transfer.times(count * timing.microbatches)
            for kind, count in self.cost.kind_counts.items()
            for transfer in gradients.each_microbatch(sizes, timing.blocks.layer(kind))
        )

    def _price(self, transfers: Iterable[Transfer]) -> _Traffic:
        whole_s = hidden_s = 0.0
        links = self.cost.links
        for transfer in transfers:
            if (group := transfer.group) not in self._routes:
                self._routes[group] = self.cost.ideal_route(self.layout, group)
            time_s = transfer.bursts * burst_s(transfer, self._routes[group], links)
            whole_s += time_s
            hidden_s += time_s * interference(transfer, links)
        return _Traffic(whole_s, hidden_s)
