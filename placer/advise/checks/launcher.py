"""Whether the launcher gives each node the ranks that are meant for it."""

import re
from collections.abc import Iterator

from placer.advise.checks.subject import Subject
from placer.errors import InputError
from placer.importers.shell import unknown
from placer.importers.shell.launch_tracer import Start
from placer.importers.shell.options import Options
from placer.spec import hostlist
from placer.spec.finding import Finding, error, warning
from placer.trainers.megatron.reading.script import slurm_options, whole

_STATIC = "--node-rank $SLURM_PROCID, expanded in each task, and --master-addr"


def orders_nodes(start: Start) -> bool:
    """Whether srun is told which host takes which task."""
    arbitrary = slurm_options(start).get("distribution", "").startswith("arbitrary")
    return "srun" in start.launchers and (arbitrary or "SLURM_HOSTFILE" in start.environment)


def findings(subject: Subject, start: Start) -> Iterator[Finding]:
    srun, torchrun = start.launchers.get("srun"), start.launchers.get("torchrun")
    if srun is not None:
        yield from _srun(subject, start, srun)
    if torchrun is not None:
        yield from _allocation(start, torchrun)
    if subject.size.nodes > 1 and torchrun is not None:
        yield from _torchrun(start, torchrun)
    if subject.size.nodes > 1 and orders_nodes(start):
        yield from _master(start, torchrun or {})


def _srun(subject: Subject, start: Start, srun: Options) -> Iterator[Finding]:
    slurm = slurm_options(start)
    distribution = slurm.get("distribution", "")
    if orders_nodes(start) and "nodes" in srun:
        message = "srun refuses --nodes with a hostfile or --distribution=arbitrary"
        yield error("srun-refuses", f"{message}; give --ntasks instead")
    if not orders_nodes(start) and _is_hand_ordered(slurm.get("nodelist", "")):
        message = "Slurm takes the nodes of --nodelist, but not their order"
        yield warning("rank-order-lost", f"{message}; give srun --distribution=arbitrary too")
    one_task_a_rank = "torchrun" not in start.launchers and subject.size.node_ranks > 1
    if one_task_a_rank and subject.size.nodes > 1 and re.match("cyclic|plane", distribution):
        yield warning(
            "rank-order-lost",
            f"--distribution={distribution} deals neighbouring ranks to different nodes, so groups "
            "that are priced on NVLink leave it; use block",
        )


def _is_hand_ordered(listed: str) -> bool:
    try:
        names = hostlist.expand(listed) if unknown.is_known(listed) else []
    except InputError:
        return False
    return list(names) != sorted(
        names, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(12), name)
    )


def _allocation(start: Start, torchrun: Options) -> Iterator[Finding]:
    if "srun" not in start.launchers:
        return
    slurm = slurm_options(start)
    nodes, awaited = whole(slurm.get("nodes")), whole(torchrun.get("nnodes", "1"))
    if nodes and awaited and nodes != awaited and nodes > 1 and "nnodes" in torchrun:
        message = f"srun starts torchrun on {nodes} nodes, but its --nnodes is {awaited}"
        yield warning("node-counts-differ", f"{message}; make them agree")
    tasks = whole(slurm.get("ntasks-per-node")) or 1
    if (
        tasks > 1
        and (whole(torchrun.get("nproc-per-node")) or 1) > 1
        and "ntasks" not in start.launchers["srun"]
    ):
        message = (
            f"srun starts {tasks} torchruns on each node, and each starts a rank for every GPU"
        )
        yield error("ranks-exceed-gpus", f"{message}; use --ntasks-per-node=1")


def _torchrun(start: Start, torchrun: Options) -> Iterator[Finding]:
    backend = torchrun.get("rdzv-backend", "static")
    if backend != "static" and unknown.is_known(backend):
        yield warning(
            "rank-order-lost",
            f"--rdzv-backend {backend} ignores --node-rank, and ranks the hosts by name, whatever "
            f"their wiring; use the static one, with {_STATIC}",
        )
        return
    srun = start.launchers.get("srun")
    if srun is None or backend != "static" or "1" in (srun.get("nodes"), srun.get("ntasks")):
        return
    rank = torchrun.get("node-rank", start.environment.get("PET_NODE_RANK", "0"))
    of_batch = [name for name in unknown.names(rank, "unset") if name.startswith("SLURM_")]
    if unknown.is_known(rank) or of_batch:
        cause = f"${of_batch[0]} is expanded before srun" if of_batch else f"it is {rank}"
        yield error(
            "node-rank-constant",
            f"every node gets the same --node-rank, since {cause}, and the job will hang; write "
            "srun bash -c '... --node-rank $SLURM_PROCID ...', in single quotes",
        )
    elif orders_nodes(start) and "SLURM_NODEID" in unknown.names(rank):
        message = "$SLURM_NODEID follows Slurm's own order, not the hostfile's"
        yield warning("rank-order-lost", f"{message}; give --node-rank $SLURM_PROCID")


def _master(start: Start, torchrun: Options) -> Iterator[Finding]:
    master = torchrun.get("master-addr", start.environment.get("MASTER_ADDR", ""))
    if (
        unknown.FIRST_LISTED_NODE in unknown.names(master)
        and torchrun.get("rdzv-backend", "static") == "static"
    ):
        yield warning(
            "master-not-rank-0",
            "the master is the first of Slurm's node list, but rank 0 is on the first line of the "
            "hostfile, and the job hangs if they differ; take the master from the hostfile",
        )
