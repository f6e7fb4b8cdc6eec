"""Whether each GPU has a NIC of its own, on its own rail."""

from collections import Counter
from collections.abc import Iterator, Sequence

import networkx as nx

from placer.advise.verify.result import Judged, Place, Result, some
from placer.importers.captures.nvidia_smi import GpuMatrix
from placer.spec.cluster import Cluster
from placer.spec.finding import warning

_SAME_SWITCH = ("PIX", "PXB")
"""As far as NCCL takes GPUDirect RDMA by default."""
_SAME_SOCKET = (*_SAME_SWITCH, "PHB", "NODE", "C2C")

Near = dict[str, list[str]]
"""The HCAs beside each GPU."""


def judge_nics(matrices: Sequence[tuple[Place, GpuMatrix]], cluster: Cluster) -> Iterator[Judged]:
    host, nics = cluster.profile.host, cluster.fabric.nics_per_node
    nodes: list[tuple[Place, Near]] = []
    others_have_nics = any(matrix.nics for _, matrix in matrices)
    for place, matrix in matrices:
        if host.virtual or not (matrix.nics or others_have_nics):
            why = "the hypervisor hides where the NICs are" if host.virtual else "it shows no NIC"
            yield warning(
                "nics-not-shown",
                f"{place}: {why}, so the rails are not judged. On InfiniBand or RoCE, see that "
                "`ibv_devinfo` lists the HCAs there.",
            )
            continue
        near = _near(matrix, _SAME_SOCKET if host.grace else _SAME_SWITCH)
        nodes.append((place, near))
        yield _own_nics(place, near, cluster, host.hcas if matrix.hcas else ())
    yield from _unlike_the_rest(nodes)
    if nodes and nics < cluster.profile.gpus_per_node:
        yield warning(
            "shared-nics",
            f"The cluster file gives {cluster.profile.gpus_per_node} GPUs {nics} NICs, so they "
            "share by design. Plans price that.",
        )


def _near(matrix: GpuMatrix, paths: tuple[str, ...]) -> Near:
    return {
        gpu: [matrix.hcas.get(nic, nic) for nic in matrix.nics if matrix.paths[gpu, nic] in paths]
        for gpu in matrix.gpus
    }


def _own_nics(place: Place, near: Near, cluster: Cluster, stated: Sequence[str]) -> Result:
    wanted = min(cluster.fabric.nics_per_node, cluster.profile.gpus_per_node)
    usable = {gpu: [h for h in hcas if h in stated or not stated] for gpu, hcas in near.items()}
    graph = nx.Graph([(gpu, ("hca", hca)) for gpu, hcas in usable.items() for hca in hcas])
    served = {gpu for gpu, hcas in usable.items() if hcas}
    own = len(nx.bipartite.maximum_matching(graph, served)) // 2
    text = f"{place}: {own} GPUs have a NIC of their own beside them, and {wanted} should"
    cause = None
    if own < wanted:
        uses = Counter(hca for hcas in usable.values() for hca in hcas)
        lacking = [f"{gpu} has none" for gpu in near if gpu not in served]
        shared = [f"{count} GPUs share {hca}" for hca, count in uses.items() if count > 1]
        text += f": {some(lacking + shared) or 'GPUs are missing'}"
        cause = "a NIC that is missing or in the wrong slot; a shared NIC halves the rate"
    elif astray := _off_rail(near, stated):
        text += f", but {some(astray)}"
        cause = "NICs in other slots or under other names than host.hcas, which is in rail order"
    return Result("nic-per-gpu", own, wanted, "NICs", text, cause, place.hosts)


def _off_rail(near: Near, stated: Sequence[str]) -> list[str]:
    gpus = list(near)
    rails = ((hca, gpus[index * len(gpus) // len(stated)]) for index, hca in enumerate(stated))
    return [f"{hca} is not beside {gpu}" for hca, gpu in rails if hca not in near[gpu]]


def _unlike_the_rest(nodes: list[tuple[Place, Near]]) -> Iterator[Judged]:
    """NCCL pairs NICs across nodes by their order, so nodes must agree on it."""
    maps = Counter(str(near) for _, near in nodes)
    if len(maps) < 2:
        return
    commonest, count = maps.most_common(1)[0]
    first, usual = next(node for node in nodes if str(node[1]) == commonest)
    for place, near in nodes:
        if gpu := next((gpu for gpu in near if near[gpu] != usual.get(gpu)), None):
            text = (
                f"{place}: {gpu} is beside {some(near[gpu]) or 'no NIC'}, but on {first} it is "
                f"beside {some(usual.get(gpu, [])) or 'no NIC'}"
            )
            cause = "NICs numbered or seated differently, which crosses rails and can hang a job"
            if 2 * count > len(nodes):
                alike = sum(near[gpu] == usual.get(gpu) for gpu in near)
                yield Result("nic-per-gpu", alike, len(near), "NICs", text, cause, place.hosts)
            else:
                yield warning("nics-differ", f"{text}. If these are of one type: {cause}.")
