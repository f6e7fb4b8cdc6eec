"""What NCCL chose: RDMA or sockets, GPUDirect or host memory, and which HCAs."""

from collections.abc import Iterator

from placer.advise.verify.result import Judged, Place, Result, some
from placer.importers.captures.nccl_log import HostLog
from placer.report.terminal.text import counted
from placer.spec.cluster import Cluster
from placer.spec.finding import info, warning

_LINK_LAYERS = {"infiniband": "IB", "roce": "RoCE"}


def judge_log(place: Place, log: HostLog, cluster: Cluster) -> Iterator[Judged]:
    if log.shared_memory:
        yield warning(
            "nvlink-unused",
            f"{place}: NCCL joins GPUs through host memory (via SHM) and not NVLink. Look at "
            "NCCL_P2P_DISABLE, and at whether the container's ranks can see each other's GPUs.",
        )
    if cluster.fabric.kind == "ethernet":
        yield info("no-rdma", "The fabric is plain Ethernet, so NCCL is not expected to use RDMA.")
        return
    sockets = any(network.lower().startswith("socket") for network in log.networks)
    if sockets and log.nodes == 1 and not log.channels:
        yield warning(
            "one-node-sockets",
            f"{place}: NCCL found only sockets. This run stayed on one node, but one across "
            "nodes would be slow.",
        )
        return
    if log.networks:
        used = "sockets in place of RDMA" if sockets else some(sorted(log.networks))
        cause = (
            "NCCL_IB_DISABLE or NCCL_NET is set, NCCL_IB_HCA matches nothing, or the container "
            "lacks /dev/infiniband, libibverbs, the network plugin or its RDMA provider"
        )
        text = f"{place}: NCCL uses {used}"
        yield Result("rdma", not sockets, 1, "", text, cause if sockets else None, place.hosts)
    if not sockets and (log.channels or log.gpudirect):
        yield _gpudirect(place, log)
    if log.ports:
        yield from _hcas(place, log, cluster)


def _gpudirect(place: Place, log: HostLog) -> Result:
    """The connections decide, since a probe may be of an HCA that is never used."""
    if total := log.channels.total():
        share = log.channels[True] / total
        text = f"{place}: {log.channels[True]} of {total} connections use GPUDirect RDMA"
    else:
        share = float(True in log.gpudirect)
        text = f"{place}: GPUDirect RDMA is {'on' if share else 'off'}"
    cause = (
        "neither nvidia-peermem nor DMA-BUF is there, NCCL_NET_GDR_LEVEL forbids it, or the NIC "
        "is far from its GPU"
    )
    return Result(
        "gpudirect", 100 * share, 100, "%", text, cause if share < 1 else None, place.hosts
    )


def _hcas(place: Place, log: HostLog, cluster: Cluster) -> Iterator[Judged]:
    stated, wanted = cluster.profile.host.hcas, cluster.fabric.nics_per_node
    layer = _LINK_LAYERS[cluster.fabric.kind]
    wrong = {
        port: f"{port[0]} ({seen})"
        for port, seen in log.ports.items()
        if seen != layer or (stated and port[0] not in stated)
    }
    right = len(log.ports) - len(wrong)
    text = (
        f"{place}: NCCL has {counted(right, 'port')} on the compute fabric ({layer}), of {wanted}"
    )
    if wrong:
        text += f", and also {some(list(wrong.values()))}"
    cause = None
    if right < wanted:
        cause = "NCCL_IB_HCA names the wrong HCAs, a port is down, or the cluster file is wrong"
    elif wrong.keys() & log.used_ports:
        cause = "traffic takes a storage or management HCA; list the compute HCAs in NCCL_IB_HCA"
    elif wrong:
        yield warning("other-hcas", f"{text}. List only the compute HCAs in NCCL_IB_HCA.")
    yield Result("hcas", right, wanted, "ports", text, cause, place.hosts)
