"""Which bus IDs and HCA names the NCCL files may use, and on whose word."""

import textwrap
from typing import Literal, NamedTuple

from placer.importers.files.text import one_line
from placer.spec.cluster import Cluster
from placer.spec.host import Product

HOW_TO_GET_BUS_IDS = (
    "run any NCCL job once on a node with NCCL_TOPO_DUMP_FILE=node.xml, give that file to "
    "`placer import cluster` and solve again; or list host.gpu_bus_ids and host.nic_bus_ids in "
    "the cluster's profile"
)

_Key = Literal["gpu_bus_ids", "nic_bus_ids", "hcas"]


class Expected(NamedTuple):
    """Names or bus IDs that every node should have; none where they are unknown."""

    values: tuple[str, ...] = ()
    stated: bool = False
    """By the user, so that a mismatch stops the job. A profile's default only warns."""


class HostExpectations(NamedTuple):
    """HCA names as in /sys/class/infiniband, and bus IDs as in /sys/bus/pci/devices."""

    hcas: Expected
    gpu_bus_ids: Expected
    nic_bus_ids: Expected

    @property
    def has_bus_ids(self) -> bool:
        return bool(self.gpu_bus_ids.values and self.nic_bus_ids.values)


def known_devices(cluster: Cluster) -> HostExpectations:
    """What the user stated, or else the profile's product where the cluster is still that."""
    host, fabric = cluster.profile.host, cluster.fabric
    product = _product(cluster)

    def expected(key: _Key, count: int) -> Expected:
        if stated := getattr(host, key):
            return Expected(stated, stated=True)
        default = getattr(product, key, ())
        return Expected(default if len(default) == count else ())

    uses_verbs = fabric.kind != "ethernet" and host.network_plugin is None
    return HostExpectations(
        hcas=expected("hcas", fabric.nics_per_node) if uses_verbs else Expected(),
        gpu_bus_ids=expected("gpu_bus_ids", cluster.profile.gpus_per_node),
        nic_bus_ids=expected("nic_bus_ids", fabric.nics_per_node),
    )


def comment_lines(paragraph: str) -> list[str]:
    """Wrapped, and with nothing left that could end a line of shell early."""
    return textwrap.wrap(one_line(paragraph), 96, break_long_words=False, break_on_hyphens=False)


def _product(cluster: Cluster) -> Product | None:
    """The profile's product, unless the cluster has other devices or another kind of network."""
    profile, product = cluster.profile, cluster.profile.host.product
    if product is None or cluster.fabric.kind != profile.fabric.kind:
        return None
    host = profile.host
    if set(host.gpu_bus_ids or product.gpu_bus_ids) & set(host.nic_bus_ids or product.nic_bus_ids):
        return None
    return product if len(product.gpu_bus_ids) in (0, profile.gpus_per_node) else None
