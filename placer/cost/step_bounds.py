"""Lower bounds on a step: its critical path, and the update and the traffic that add to it."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from placer.cost import gradients
from placer.cost.model import CostModel, Workload
from placer.cost.pipeline import PathBound, PathBounds, Windows
from placer.cost.state import Parameters
from placer.cost.traffic import Transfer, burst_s, interference
from placer.fabric.routes import Routes
from placer.spec.layout import Layout


class StepBound(NamedTuple):
    """A lower bound under each objective."""

    step_s: float
    exposed_s: float


def on_ideal_routes(cost: CostModel, workload: Workload) -> StepBound:
    """A whole layout's price on routes that no placement betters."""
    routes = {group: cost.ideal_route(workload.layout, group) for group in workload.transfers}
    return StepBound(workload.step_s(routes), workload.exposed_s(routes))


class _Traffic(NamedTuple):
    whole_s: float
    hidden_s: float
    """What it costs even when there is compute enough to hide it all."""

    def exposed_s(self, window_s: float) -> float:
        if window_s >= self.whole_s:
            return self.hidden_s
        return self.whole_s - window_s * (1 - self.hidden_s / self.whole_s)


class StepBounds:
    """Adds to a bound on the critical path the update, the data-parallel traffic and the pipeline
    sends of a layout decided up to its sharding, on the best routes that its hardware has."""

    def __init__(self, cost: CostModel, layout: Layout, paths: PathBounds, inside_s: float) -> None:
        """`inside_s` bounds the exposed time inside blocks, whatever the schedule."""
        self.cost, self.layout, self.inside_s = cost, layout, inside_s
        self._paths, self._sizes = paths, cost.sizes(layout)
        self._straggling = cost.straggling(layout.gpus) - 1
        pp, blocks, stack = layout.pp, paths.blocks, cost.stack
        head = paths.head.parameters
        mean = (blocks.all_layers.parameters + paths.embedding.parameters + head) / pp
        self._update_s = cost.update_s(layout, mean)
        if mean.trained_expert and pp > 1:
            # The fullest rank may hold the two kinds in any proportion.
            either = Parameters.all_trained(mean.trained), Parameters.all_trained(0, mean.trained)
            self._update_s = min(cost.update_s(layout, held) for held in either)
        fullest = math.ceil(stack.main_layers / pp)
        main = [blocks.layer(kind).parameters for kind in stack.main_kinds]
        dense, expert = min(p.trained_dense for p in main), min(p.trained_expert for p in main)
        self._dense = max(mean.trained_dense, fullest * dense, head.trained_dense)
        self._expert = max(mean.trained_expert, fullest * expert)
        self._table = paths.embedding.parameters.trained_dense
        self._routes: Routes = {}
        self._send = self._price([Transfer("pp", "send", cost.sent_bytes(layout))])
        tied = cost.tied_transfers(self._sizes, self._table)
        self._tied_s = self._price(tied).whole_s
        self._data: dict[tuple[int, bool], tuple[float, _Traffic]] = {}

    def of_path(
        self,
        path: PathBound,
        vpp: int | None,
        first_layers: int = 0,
        most: Windows | None = None,
        overlap: bool = True,
    ) -> StepBound:
        """A `vpp` of None stands for every interleaved schedule. The first chunk has at least
        `first_layers`. A bound with `overlap` of data-parallel traffic holds without it too."""
        layout, m = self.layout, self._paths.microbatches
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
        return StepBound(step_s + data.exposed_s(window_s), exposed_s)

    def _window_share(self, vpp: int | None) -> float:
        """Of the chunk passes on the critical path, the most that data-parallel traffic can use."""
        pp, m = self.layout.pp, self._paths.microbatches
        if vpp is None:
            return min(1.0, pp / m)
        passes = self._paths.schedule(vpp).paced_passes
        return gradients.window_passes(self.layout, vpp, m) / passes

    def _sends_s(self, vpp: int, most: Windows) -> float:
        blocking, steady = self._paths.schedule(vpp).sends
        return blocking * self._send.whole_s + steady / 2 * sum(map(self._send.exposed_s, most))

    def _data_traffic(self, first_layers: int, interleaved: bool) -> tuple[float, _Traffic]:
        """The data-parallel traffic that nothing can hide, and the rest."""
        first_layers = len(self.cost.stack.kinds) if self.layout.pp == 1 else first_layers
        if (key := (first_layers, interleaved)) not in self._data:
            fsdp = self.layout.sharding == "fsdp"
            self._data[key] = self._each_microbatch() if fsdp else self._once_a_step(*key)
        return self._data[key]

    def _once_a_step(self, first_layers: int, interleaved: bool) -> tuple[float, _Traffic]:
        """Sending in pieces costs no less than sending at once."""
        layout, sizes, table = self.layout, self._sizes, self._table
        first = self._paths.blocks.run(0, first_layers, 0).parameters
        dense, expert = first.trained_dense + table, first.trained_expert
        whole = (max(self._dense, dense), max(self._expert, expert))
        bucket = self.cost.conventions.bucket_parameters(layout)
        last = gradients.last_reduced(interleaved, dense, expert, table, bucket)
        total, tail = (self._price(gradients.at_once(layout, sizes, *n)) for n in (whole, last))
        return tail.whole_s, _Traffic(total.whole_s - tail.whole_s, total.hidden_s - tail.hidden_s)

    def _each_microbatch(self) -> tuple[float, _Traffic]:
        paths, sizes = self._paths, self._sizes
        ends = gradients.fsdp_ends(sizes, paths.embedding, paths.head, paths.microbatches)
        ends_s = sum(self._price([t])[bool(t.window_s)] for t in ends)
        return ends_s, self._price(
            transfer.times(count * paths.microbatches)
            for kind, count in self.cost.stack.counts.items()
            for transfer in gradients.each_microbatch(sizes, paths.blocks.layer(kind))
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
