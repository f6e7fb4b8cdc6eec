"""How many ranks a script starts, and on how many nodes."""

import math
import re
from typing import NamedTuple

from placer.errors import InputError
from placer.importers.shell import unknown
from placer.importers.shell.options import gpus_per_node
from placer.importers.shell.starts import Start
from placer.spec.units import shown
from placer.trainers.megatron.reading.given import unresolved


class Size(NamedTuple):
    nodes: int
    node_ranks: int

    @property
    def gpus(self) -> int:
        return self.nodes * self.node_ranks

    @classmethod
    def packed(cls, gpus: int, node_gpus: int) -> "Size":
        """On the fewest nodes that share them evenly."""
        node_ranks = gpus if gpus <= node_gpus else math.gcd(gpus, node_gpus)
        return cls(gpus // node_ranks, node_ranks)


def slurm_options(start: Start) -> dict[str, str]:
    """Those of the allocation, under those of the step."""
    return {**start.launchers.get("sbatch", {}), **start.launchers.get("srun", {})}


def whole(text: str | None) -> int | None:
    """Of a range such as 2:4 or 2-4, the most."""
    found = re.fullmatch(r"(?:[0-9]{1,9}[:-])?0*([1-9][0-9]{0,8})", (text or "").strip())
    return int(found[1]) if found else None


def started_size(start: Start, nodes: int | None, node_gpus: int) -> Size | None:
    """`nodes` wins over the script's own count. None if neither says."""
    slurm, launchers = slurm_options(start), start.launchers
    by_node = launchers.get("torchrun", launchers.get("deepspeed"))
    if by_node is not None:
        default = "1" if "torchrun" in launchers else "gpu"
        per_node = by_node.get("nproc-per-node", by_node.get("num-gpus", default))
        if per_node in ("gpu", "auto"):
            per_node = gpus_per_node(slurm) or str(node_gpus)
        listed = by_node.get(
            "nnodes", by_node.get("num-nodes", start.environment.get("PET_NNODES"))
        )
        if listed is None and "hostfile" in by_node:
            return Size(nodes, _count(start, "--num-gpus", per_node)) if nodes else None
        nodes = nodes or _count(start, "--nnodes", listed or "1", "--nodes N")
        return Size(nodes, _count(start, "--nproc-per-node", per_node))
    if "srun" in launchers:
        return _tasks(start, slurm, nodes, node_gpus)
    if nodes:
        return Size(nodes, node_gpus)
    if ranks := launchers.get("mpirun", {}).get("np"):
        return Size.packed(_count(start, "mpirun -np", ranks, "--nodes N"), node_gpus)
    return None


def _tasks(start: Start, slurm: dict[str, str], nodes: int | None, node_gpus: int) -> Size | None:
    """Each of srun's tasks is a rank."""
    per_node = slurm.get("ntasks-per-node")
    node_ranks = _count(start, "--ntasks-per-node", per_node) if per_node else None
    tasks, listed = whole(slurm.get("ntasks")), slurm.get("nodes")
    if nodes:
        return Size(nodes, node_ranks or node_gpus)
    if listed:
        nodes = _count(start, "--nodes", listed, "--nodes N")
        # With neither, the count of tasks is on sbatch's command line: one for each GPU.
        shared = -(-tasks // nodes) if tasks else whole(gpus_per_node(slurm)) or node_gpus
        return Size(nodes, node_ranks or shared)
    return Size.packed(tasks, node_ranks or node_gpus) if tasks else None


def _count(start: Start, option: str, text: str, fix: str = "") -> int:
    if not unknown.is_known(text):
        raise unresolved(str(start.place), {option: text}, fix)
    if count := whole(text):
        return count
    raise InputError(f"{start.place}: {option} is {shown(text)}; write a whole number above 0")
