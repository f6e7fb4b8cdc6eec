"""The fabrics that are compared, their order, and the cluster that each would make."""

from placer.advise.as_sold import NETWORK_SCALES, as_sold
from placer.importers.files.cluster import even_leaves
from placer.spec.cluster import Cluster, Fabric, Switch
from placer.spec.host import Host
from placer.spec.profile import FabricKind
from placer.spec.sizing import FabricChoice

KIND_NAMES: dict[FabricKind, str] = {
    "ethernet": "Ethernet",
    "roce": "RoCE",
    "infiniband": "InfiniBand",
}
"""The least first."""
NODES_PER_LEAF = 32
"""Half the ports of a 64-port switch."""
ORDER = (
    "Fabrics are listed from the least: by a node's line rate, then its share of the uplinks, "
    "then Ethernet, RoCE, InfiniBand, then lossiness, NICs, rails and SHARP. Prices play no part."
)


def choices(cluster: Cluster) -> list[FabricChoice]:
    """Other than the cluster's own. Variations start from one 400 Gb/s InfiniBand NIC a GPU."""
    gpus, own = cluster.profile.gpus_per_node, cluster.fabric

    def choice(kind: FabricKind, gbps: int, nics: int = gpus, **changes: float) -> FabricChoice:
        adaptive = own.adaptive_routing if kind == own.kind else kind == "infiniband"
        usual = {"rail_optimized": nics > 1 and kind != "ethernet", "adaptive_routing": adaptive}
        return FabricChoice.model_validate(
            {"kind": kind, "nics_per_node": nics, "nic_gbps": gbps, **usual, **changes}
        )

    listed = [
        choice("ethernet", 100, 1),
        choice("ethernet", 100),
        *(choice("roce", gbps) for gbps in (100, 200, 400, 800)),
        *(choice("infiniband", gbps) for gbps in (200, 400, 800)),
        *(choice("infiniband", 400, max(1, nics)) for nics in (1, gpus // 4, gpus // 2)),
        choice("infiniband", 400, rail_optimized=False),
        choice("infiniband", 400, sharp=True),
    ]
    if has_uplinks(cluster):
        listed += (choice("infiniband", 400, oversubscription=ratio) for ratio in (2, 4))
    return list(dict.fromkeys(listed))


def own_choice(cluster: Cluster) -> FabricChoice:
    fabric = cluster.fabric
    below_root = {child for switch in fabric.switches for child in switch.switches}
    ratios = (switch.oversubscription for switch in fabric.switches if switch.name in below_root)
    return FabricChoice(
        kind=fabric.kind,
        nics_per_node=fabric.nics_per_node,
        nic_gbps=fabric.nic_speed_gbps,
        rail_optimized=fabric.rail_optimized,
        oversubscription=max(ratios, default=1.0),
        sharp=fabric.sharp,
        adaptive_routing=fabric.adaptive_routing,
        as_given=True,
    )


def rank(choice: FabricChoice) -> tuple[float, ...]:
    """The key of `ORDER`."""
    return (
        choice.nics_per_node * choice.nic_gbps,
        -choice.oversubscription,
        list(KIND_NAMES).index(choice.kind),
        not choice.lossy,
        choice.nics_per_node,
        choice.rail_optimized,
        choice.sharp,
        not choice.as_given,
    )


def name(choice: FabricChoice) -> str:
    railless = not choice.rail_optimized and choice.nics_per_node > 1 and choice.kind != "ethernet"
    traits = [
        f"{choice.nics_per_node} x {choice.nic_gbps:g}G {KIND_NAMES[choice.kind]}",
        *[f"{choice.oversubscription:g}:1"] * (choice.oversubscription > 1),
        *["no rails"] * railless,
        *["SHARP"] * choice.sharp,
        *["lossy"] * choice.lossy,
    ]
    return ", ".join(traits) + " (yours)" * choice.as_given


def pcie_caveat(cluster: Cluster, choice: FabricChoice) -> str | None:
    nics_per_gpu = choice.nics_per_node / cluster.profile.gpus_per_node
    return cluster.profile.host.pcie_caveat(choice.nic_gbps, nics_per_gpu)


def rewired(cluster: Cluster, choice: FabricChoice) -> Cluster:
    """The same nodes on a new fabric. What was said or measured of the old one goes with it."""
    cluster = as_sold(cluster, NETWORK_SCALES)
    leaf_ratio = {"oversubscription": choice.oversubscription}
    fabric = Fabric(
        kind=choice.kind,
        nics_per_node=choice.nics_per_node,
        nic_speed_gbps=choice.nic_gbps,
        rail_optimized=choice.rail_optimized,
        sharp=choice.sharp,
        adaptive_routing=choice.adaptive_routing,
        switches=tuple(
            switch.model_copy(update=leaf_ratio if switch.nodes else {"oversubscription": 1.0})
            for switch in _switches(cluster)
        ),
    )
    old = cluster.profile.host
    host = Host(gpu_slots=old.gpu_slots, pcie_generation=old.pcie_generation, grace=old.grace)
    profile = cluster.profile.model_copy(update={"host": host})
    return cluster.model_copy(update={"profile": profile, "fabric": fabric, "degraded": ()})


def has_uplinks(cluster: Cluster) -> bool:
    return len(_switches(cluster)) > 1


def wiring_note(cluster: Cluster) -> str:
    if not has_uplinks(cluster):
        return "The nodes share one leaf, so oversubscription is not compared."
    own = len(cluster.fabric.switches) > 1
    tree = "keep your switch tree" if own else f"have leaves of {NODES_PER_LEAF} nodes"
    return f"Other fabrics {tree}, non-blocking unless a ratio is shown."


def _switches(cluster: Cluster) -> list[Switch]:
    """The cluster's tree, or a likely one where a single leaf stands for too many nodes."""
    if len(cluster.fabric.switches) > 1 or len(cluster.nodes) <= NODES_PER_LEAF:
        return list(cluster.fabric.switches)
    return even_leaves(cluster.nodes, NODES_PER_LEAF, 1.0, [])
