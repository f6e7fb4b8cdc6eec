"""Lower bounds on a step: its critical path, and the update and the traffic that add to it."""

import copy
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from placer.cost import gradients
from placer.cost.model import CostModel, Workload
from placer.cost.pipeline import RECOMPUTE_FACTOR, PathBound, PathBounds
from placer.cost.state import Parameters
from placer.cost.traffic import Transfer, burst_s, exposed_s, interference
from placer.fabric.routes import Route, Routes
from placer.spec.estimate import GroupName
from placer.spec.layout import Layout


class StepBound(NamedTuple):
    """A lower bound under each objective, or an array of them."""

    step_s: Any
    exposed_s: Any


def on_ideal_routes(cost: CostModel, workload: Workload) -> StepBound:
    """A whole layout's price on routes that no placement betters."""
    routes = {group: cost.ideal_route(workload.layout, group) for group in workload.transfers}
    exposed_s = workload.exposed_s(routes)
    return StepBound(workload.fixed_s + exposed_s, exposed_s)


class _Traffic(NamedTuple):
    """A step's, on some routes."""

    fixed_s: float
    """What nothing can hide, and what these routes add inside layers."""
    send_s: float
    data_s: float


class StepBounds:
    """Adds to a bound on the critical path the update, the data-parallel traffic and the pipeline
    sends of a layout decided up to its sharding, on the best routes that its hardware has."""

    def __init__(self, cost: CostModel, layout: Layout, paths: PathBounds, inside_s: float) -> None:
        """`inside_s` bounds the exposed time inside blocks, whatever the schedule."""
        self.cost, self.layout, self.inside_s = cost, layout, inside_s
        self._paths, self._sizes = paths, cost.sizes(layout)
        self._straggling = cost.straggling(layout.gpus) - 1
        pp, blocks = layout.pp, paths.blocks
        head, self._table = paths.head.parameters, paths.embedding.parameters.trained_dense
        self._mean = mean = (blocks.all_layers.parameters + paths.embedding.parameters + head) / pp
        fullest, (dense, expert) = paths.typical.fullest(pp), paths.trained
        self._dense = max(mean.trained_dense, fullest * dense, head.trained_dense, self._table)
        self._expert = max(mean.trained_expert, fullest * expert)
        self._update_s = cost.update_s(layout, Parameters.all_trained(self._dense, self._expert))
        ends_s = paths.embedding.compute_s + paths.head.compute_s
        self._beside_s = inside_s + ends_s * paths.microbatches / pp
        """The part of any path that is not layers' compute, and so hides nothing."""
        self._chunk_s = cost.scheduling_s(layout, 1)
        fixed, data = self._each_microbatch() if layout.sharding == "fsdp" else self._once_a_step()
        fixed += cost.tied_transfers(layout) if pp > 1 else ()
        send = Transfer("pp", "send", cost.sent_bytes(layout))
        self._transfers = fixed, [send], data
        self._send_share, self._data_share = (interference(t, cost.links) for t in (send, data[0]))
        self._traffics = [_Traffic(*(sum(map(self._ideal_s, each)) for each in self._transfers))]
        self._unhidden_s = 0.0
        """What a pipeline's passes would add if nothing ran beside their all-to-alls."""
        for each in self._inside("ep") if layout.ep_overlap else ():
            route = cost.ideal_route(layout, "ep")
            self._unhidden_s += self._ideal_s(each) - exposed_s(each, route, cost.links)

    def on(self, front: Sequence[Routes]) -> "StepBounds":
        """The same bounds where any placement's routes are no better than one of these."""
        parts: dict[tuple[GroupName, Route], list[float]] = {}
        for routes in front:
            parts |= {key: self._on_route(*key) for key in routes.items() if key not in parts}
        sums = ([parts[key] for key in routes.items()] for routes in front)
        other = copy.copy(self)
        other._traffics = list({_Traffic(*map(sum, zip([0, 0, 0], *s, strict=True))) for s in sums})
        return other

    def of_path(self, path: PathBound, vpp: int | None, late_share: float = 0.0) -> StepBound:
        """A `vpp` of None stands for every interleaved schedule. A guess may take `late_share` of
        the data-parallel traffic to come too late to hide."""
        layout, m = self.layout, self._paths.microbatches
        schedule = self._paths.schedule(vpp or 2)
        blocking, steady = schedule.sends
        # The shares of a rank's compute that run beside the gradients, and beside the steady sends.
        passes = gradients.window_passes(layout, vpp, m) / vpp if vpp else layout.pp
        data_part, send_part = min(1.0, passes / m), steady / (2 * m * schedule.vpp)
        data_kept, send_kept, most_s = 1 - self._data_share, 1 - self._send_share, path.hiding_s
        free_s = min(most_s, path.total_s - self._beside_s)

        def hidden_s(compute_s: float) -> float:
            beside_data_s = min(data_s * (1 - late_share), data_part * compute_s)
            return data_kept * beside_data_s + send_kept * min(
                steady * send_s, send_part * compute_s
            )

        timed_s = least_s = math.inf
        for fixed_s, send_s, data_s in self._traffics:
            whole_s, gain_s = fixed_s + (blocking + steady) * send_s + data_s, hidden_s(free_s)
            if most_s > free_s and steady:
                # More compute lengthens the path, and gains only while it hides both kinds.
                both_s = min(most_s, data_s / data_part, steady * send_s / send_part)
                gain_s = max(gain_s, hidden_s(both_s) - max(0.0, both_s - free_s))
            timed_s, least_s = (
                min(timed_s, whole_s - gain_s),
                min(least_s, whole_s - hidden_s(most_s)),
            )
        timed_s += self._unhidden_s * schedule.unpaired_share + self._update_s
        timed_s += self._chunk_s * schedule.vpp + path.compute_s * self._straggling
        return StepBound(path.total_s + timed_s, max(path.exposed_s, self.inside_s) + least_s)

    def _on_route(self, group: GroupName, route: Route) -> list[float]:
        links, ideal = self.cost.links, self.cost.ideal_route(self.layout, group)
        times_s = [
            sum(t.bursts * burst_s(t, route, links) for t in transfers if t.group == group)
            for transfers in self._transfers
        ]
        for each in self._inside(group) if route != ideal else ():
            widened = self.layout.ep_overlap and group == "ep"
            widest = each._replace(window_s=each.window_s * (RECOMPUTE_FACTOR if widened else 1))
            times_s[0] += exposed_s(widest, route, links) - exposed_s(widest, ideal, links)
        return times_s

    def _inside(self, group: GroupName) -> Iterable[Transfer]:
        """A group's traffic in the layers of a mean rank."""
        passes, blocks = self._paths.microbatches / self.layout.pp, self._paths.blocks.all_layers
        return (
            t.times(n * passes) for b, n in blocks.blocks for t in b.transfers if t.group == group
        )

    def _once_a_step(self) -> tuple[list[Transfer], list[Transfer]]:
        """The traffic that nothing can hide, which is the embedding's, and the rest. No message is
        larger than a mean rank's parameters, and smaller ones cost no less for each byte."""
        layout, dense, expert = self.layout, self._mean.trained_dense, self._mean.trained_expert
        both = list(gradients.at_once(layout, self._sizes, dense, expert))
        dense = max(1, dense)
        shares = {"dp": (self._dense - self._table) / dense, "edp": self._expert / max(1, expert)}
        tail = [each.times(self._table / dense) for each in both if each.group == "dp"]
        return tail, [each.times(shares[each.group]) for each in both]

    def _each_microbatch(self) -> tuple[list[Transfer], list[Transfer]]:
        paths, sizes = self._paths, self._sizes
        ends = gradients.fsdp_ends(sizes, paths.embedding, paths.head, paths.microbatches)
        links = self.cost.links
        return [t.times(interference(t, links) if t.window_s else 1) for t in ends], [
            transfer.times(count * paths.microbatches)
            for kind, count in self.cost.stack.counts.items()
            for transfer in gradients.each_microbatch(sizes, paths.blocks.layer(kind))
        ]

    def _ideal_s(self, transfer: Transfer) -> float:
        route = self.cost.ideal_route(self.layout, transfer.group)
        return transfer.bursts * burst_s(transfer, route, self.cost.links)
