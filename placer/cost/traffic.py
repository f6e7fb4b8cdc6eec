"""A layout's traffic as data, and how much of it compute cannot hide."""

from collections.abc import Iterable
from typing import NamedTuple

from placer.cost.collectives import EVERY_COPY, Links, Routing
from placer.fabric.routes import Route
from placer.spec.estimate import Collective, GroupName


class Transfer(NamedTuple):
    """Collectives of one size, issued in `bursts` of `messages` each."""

    group: GroupName
    collective: Collective
    buffer_bytes: float
    bursts: float = 1.0
    window_s: float = 0.0
    """The compute that one burst may run beside."""
    messages: float = 1.0
    skew: float = 1.0
    """How much longer it takes in training than in a benchmark."""
    routing: Routing = EVERY_COPY
    """See `Links.time_s`."""
    per_layer_shard: bool = False
    """Whether this is FSDP's traffic."""

    def times(self, factor: float) -> "Transfer":
        group, collective, buffer_bytes, bursts, *rest = self
        return Transfer._make((group, collective, buffer_bytes, bursts * factor, *rest))


def merged(transfers: Iterable[Transfer]) -> list[Transfer]:
    """The same traffic, with transfers that differ only in their count as one."""
    counts: dict[Transfer, float] = {}
    for transfer in transfers:
        once = transfer if transfer.bursts == 1 else transfer._replace(bursts=1.0)
        counts[once] = counts.get(once, 0.0) + transfer.bursts
    return [once if count == 1 else once.times(count) for once, count in counts.items()]


def burst_s(transfer: Transfer, route: Route, links: Links) -> float:
    one_s = links.time_s(
        transfer.collective,
        transfer.buffer_bytes,
        route,
        in_network=transfer.group == "dp",
        routing=transfer.routing,
    )
    return transfer.messages * transfer.skew * one_s


def exposed_s(transfer: Transfer, route: Route, links: Links) -> float:
    """What outlasts the window, plus what the kernels lose by sharing SMs and HBM with the rest."""
    total_s = burst_s(transfer, route, links)
    hidden_s = min(total_s, transfer.window_s)
    return transfer.bursts * (total_s - hidden_s + interference(transfer, links) * hidden_s)


def interference(transfer: Transfer, links: Links) -> float:
    """The share of its hidden time that the kernels beside it lose."""
    constant = "fsdp_interference" if transfer.per_layer_shard else _INTERFERENCE[transfer.group]
    share: float = getattr(links.tuning, constant)
    return share


_INTERFERENCE: dict[GroupName, str] = {
    "tp": "tp_interference",
    "cp": "cp_interference",
    "ep": "ep_interference",
    "etp": "ep_interference",
    "pp": "pp_interference",
    "embedding": "pp_interference",
    "dp": "dp_interference",
    "edp": "dp_interference",
}
