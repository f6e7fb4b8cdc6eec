"""A plan's folder: the text of each file, and writing them all or none."""

import contextlib
import os
import secrets
from collections.abc import Mapping
from pathlib import Path

from placer.emit.nccl_env import cluster_env, nccl_env
from placer.emit.nccl_xml import topology_xml
from placer.emit.shell import check_own
from placer.errors import InputError
from placer.schedulers.slurm import launch
from placer.schedulers.slurm import topology as slurm
from placer.schedulers.slurm.preflight import preflight_sbatch
from placer.spec.cluster import Cluster
from placer.spec.launch import Launch
from placer.spec.plan import PlanData
from placer.trainers.megatron.files import megatron_args_sh, megatron_yaml


def render(plan: PlanData) -> dict[str, str]:
    """File name to text. No file names its folder, so the folder may be moved or copied."""
    cluster = plan.cluster
    if unknown := sorted(set(plan.hosts) - set(cluster.nodes)):
        raise InputError(f"hosts: {unknown[0]!r} is not a node of the plan's cluster; solve again")
    return {
        "plan.json": plan.model_dump_json(indent=2) + "\n",
        "megatron.yaml": megatron_yaml(plan),
        "megatron_args.sh": megatron_args_sh(plan),
        "topology.conf": slurm.block_conf(cluster),
        "topology-tree.conf": slurm.tree_conf(cluster),
        "topology.yaml": slurm.topology_yaml(cluster, block_default=launch.uses_blocks(plan)),
        "hostfile": "".join(f"{host}\n" for host in plan.hosts),
        "nccl_topo.xml": topology_xml(plan),
        "nccl.env": nccl_env(plan),
        "launch.sbatch": launch.launch_sbatch(plan),
        "preflight.sbatch": preflight_sbatch(plan),
        "node.sh": launch.node_sh(plan),
    }


def check_writable(site: Launch, cluster: Cluster, directory: Path) -> None:
    """Raise now what `Plan.write` would raise for any layout."""
    cluster_env(cluster, site)
    if site.template is not None:
        check_own(site.template)
    nearest = next(filter(os.path.exists, (directory, *directory.parents)), directory)
    _check_is_folder(nearest)
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"cannot write in {nearest}; correct that, or choose another folder")


def write_texts(texts: Mapping[str, str], directory: Path) -> list[Path]:
    """No file is replaced until all are on the disk, and a reader never sees half of one."""
    paths = [directory / name for name in texts]
    drafts: dict[Path, Path] = {}
    place = directory
    try:
        _check_room(directory, paths)
        directory.mkdir(parents=True, exist_ok=True)
        for place, text in zip(paths, texts.values(), strict=True):
            drafts[place] = place.with_name(f".{place.name}.{secrets.token_hex(8)}")
            _write_new(drafts[place], text)
        for place, draft in drafts.items():
            draft.replace(place)
    except OSError as error:
        raise InputError(
            f"cannot write {place}: {error.strerror}; correct that, or choose another folder"
        ) from None
    finally:
        for draft in drafts.values():
            with contextlib.suppress(OSError):
                draft.unlink()
    return paths


def _check_is_folder(directory: Path) -> None:
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory} is a file; name a folder for the plan's files")


def _check_room(directory: Path, paths: list[Path]) -> None:
    _check_is_folder(directory)
    for path in paths:
        if path.is_dir():
            raise InputError(f"{path} is a folder, where a file of the plan belongs; move it")


def _write_new(path: Path, text: str) -> None:
    mode = 0o777 if text.startswith("#!") else 0o666  # less the user's umask
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(text.encode())
        file.flush()
        os.fsync(file.fileno())
