"""Whether any layout fits, which is quicker to ask than which is best."""

from placer.cost.model import CostModel
from placer.fabric.network import Network
from placer.search.layout.frontier import depth_first
from placer.search.layout.space import Sizes, Space
from placer.search.layout.tree import LayoutTree
from placer.search.placement.pools import graded_pools
from placer.spec.cluster import Cluster
from placer.spec.layout import Layout
from placer.spec.pins import Pins


def first_fit(cost: CostModel, cluster: Cluster, sizes: Sizes) -> Layout | None:
    """Some layout that is legal and fits in memory and in the racks. Open keys that can only add
    memory are held at their lightest."""
    job, lightest = cost.job, Pins(tp_overlap=(False,), ep_overlap=(False,))
    if not job.training.quantized:
        # Quantized GEMMs may need a larger micro-batch to align.
        lightest = lightest.overridden_by(Pins(micro_batch=(1,)))
    return first_in(cost, space_on(cost, cluster, sizes, lightest.overridden_by(job.layout)))


def first_in(cost: CostModel, space: Space) -> Layout | None:
    found = next(depth_first(LayoutTree(cost, space, "step-time").roots()), None)
    return found.layout if found else None


def space_on(cost: CostModel, cluster: Cluster, sizes: Sizes, pins: Pins | None = None) -> Space:
    """Racks count only at sizes that the cluster has: more nodes may be cabled in any way."""
    profile, pools = cluster.profile, []
    usable_gpus = len(cluster.usable_nodes()) * profile.gpus_per_node
    if profile.nvlink.domain_nodes > 1 and sizes.most <= usable_gpus:
        network = Network(cluster)
        pools = graded_pools(network, network.usable)
    return Space(cost, sizes, pools, pins)
