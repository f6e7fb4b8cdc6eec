"""Lower bounds on a step: its critical path, and the update and the traffic that add to it."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from placer.cost import gradients
from placer.cost.model import CostModel, Workload
from placer.cost.pipeline import PathBound, PathBounds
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
        head, self._table = paths.head.parameters, paths.embedding.parameters.trained_dense
        self._mean = mean = (blocks.all_layers.parameters + paths.embedding.parameters + head) / pp
        fullest = math.ceil(stack.main_layers / pp)
        main = [blocks.layer(kind).parameters for kind in stack.main_kinds]
        dense, expert = min(p.trained_dense for p in main), min(p.trained_expert for p in main)
        self._dense = max(mean.trained_dense, fullest * dense, head.trained_dense, self._table)
        self._expert = max(mean.trained_expert, fullest * expert)
        self._routes: Routes = {}
        self._send = self._price([Transfer("pp", "send", cost.sent_bytes(layout))])
        tied = cost.tied_transfers(self._sizes, self._table)
        self._tied_s = self._price(tied).whole_s
        self._update_s = cost.update_s(layout, Parameters.all_trained(self._dense, self._expert))
        fsdp = layout.sharding == "fsdp"
        self._tail_s, self._data = self._each_microbatch() if fsdp else self._once_a_step()
        self._unhidden_s = 0.0
        """What a pipeline's passes would add if nothing ran beside their all-to-alls."""
        for block, count in blocks.all_layers.blocks if layout.ep_overlap else ():
            for transfer in (each for each in block.transfers if each.group == "ep"):
                traffic = self._price([transfer.times(count * paths.microbatches / pp)])
                window_s = count * paths.microbatches / pp * transfer.bursts * transfer.window_s
                self._unhidden_s += traffic.whole_s - traffic.exposed_s(window_s)

    def of_path(self, path: PathBound, vpp: int | None) -> StepBound:
        """A `vpp` of None stands for every interleaved schedule."""
        layout, m, data = self.layout, self._paths.microbatches, self._data
        schedule = self._paths.schedule(vpp or 2)
        blocking, steady = schedule.sends
        added_s = self._tail_s + self._tied_s
        added_s += blocking * self._send.whole_s + steady * self._send.hidden_s
        exposed_s = added_s + max(path.exposed_s, self.inside_s) + data.hidden_s

        # A slower chunk widens the window, but by no more than it lengthens the path.
        share = gradients.window_passes(layout, vpp, m) / (m * vpp) if vpp else layout.pp / m
        added_s += data.exposed_s(path.total_s * min(1.0, share))
        added_s += self._unhidden_s * schedule.unpaired_share
        added_s += self._update_s + self.cost.scheduling_s(layout, vpp or 2)
        return StepBound(path.total_s + path.compute_s * self._straggling + added_s, exposed_s)

    def _once_a_step(self) -> tuple[float, _Traffic]:
        """The traffic that nothing can hide, which is the embedding's, and the rest. No message is
        larger than a mean rank's parameters, and smaller ones cost no less for each byte."""
        layout, dense, expert = self.layout, self._mean.trained_dense, self._mean.trained_expert
        both = list(gradients.at_once(layout, self._sizes, dense, expert))
        shares = {"dp": (self._dense - self._table) / dense, "edp": self._expert / max(1, expert)}
        tail = self._price(each.times(self._table / dense) for each in both if each.group == "dp")
        return tail.whole_s, self._price(each.times(shares[each.group]) for each in both)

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
