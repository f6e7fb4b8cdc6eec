"""`import cluster`: files in, each section of a cluster.yaml out."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from placer.errors import InputError
from placer.importers.cluster.evidence import Evidence, read_evidence
from placer.importers.cluster.fabric import degraded_section, fabric_section
from placer.importers.cluster.gpus import RACK_PROFILE, family, gpu_name, guess_profile
from placer.importers.cluster.host import Inside, host_section, look_inside, nvlink_section
from placer.importers.cluster.notes import Notes
from placer.importers.cluster.roster import choose_nodes, unusable
from placer.importers.cluster.tree import Branch
from placer.importers.cluster.wiring import Wiring, find_wiring, racks
from placer.importers.cluster.yaml_text import cluster_yaml
from placer.importers.files.cluster import load_cluster
from placer.importers.files.located import faults_at
from placer.importers.files.profiles import find_profile, load_profile, profile_dir
from placer.importers.files.text import PathLike, as_paths
from placer.spec.cluster import Cluster, check_nodes
from placer.spec.hostlist import MAX_HOSTS, MAX_NAME_LENGTH, compress
from placer.spec.profile import Profile
from placer.spec.units import read_gbps, shown

ASSUMED_NODES = 16


@dataclass(frozen=True)
class ImportedCluster:
    """What `placer import cluster` prints, and the cluster that it stands for."""

    mapping: dict[str, Any]
    """The keys of a cluster.yaml."""
    yaml: str
    """The cluster.yaml as text, with comments that mark what was assumed."""
    cluster: Cluster
    warnings: tuple[str, ...]


def import_cluster(
    files: PathLike | Iterable[PathLike], profile: PathLike | None = None
) -> ImportedCluster:
    """Merge what Slurm, nvidia-smi, NCCL and the InfiniBand tools print. Kinds are told by
    content. `profile` is a shipped name or a path; left out, the files decide."""
    notes = Notes()
    asked = None if profile is None else _reference(profile)
    evidence = read_evidence(as_paths(files), notes)
    mapping = _mapping(evidence, asked, notes)
    with faults_at(f"{', '.join(evidence.files[:8])}: makes no cluster"):
        cluster = load_cluster(mapping)
    text = cluster_yaml(mapping, cluster, notes)
    return ImportedCluster(mapping, text, cluster, tuple(notes.warnings))


def _reference(profile: PathLike) -> str:
    """A cluster file reads a path from its own folder, which is not known here."""
    path = find_profile(profile, Path())
    return path.stem if path.parent == profile_dir() else str(path.resolve())


def _mapping(evidence: Evidence, asked: str | None, notes: Notes) -> dict[str, Any]:
    name = gpu_name(evidence.gpus, evidence.boards)
    gpus = max([len(evidence.gpus), *(len(board.gpus) for board in evidence.boards)]) or None
    given = load_profile(asked) if asked else None
    wanted = (given.gpu.name, given.gpus_per_node) if given else (name, gpus)
    roster = choose_nodes(
        evidence.sinfo, wanted[0] if family(wanted[0]) else None, wanted[1], notes
    )
    inside = look_inside(evidence, roster and roster.gpus.per_node, notes)
    wiring = find_wiring(evidence, roster, inside.hcas, notes)
    if len(wiring.nodes) > MAX_HOSTS:
        raise InputError(f"{evidence.files[0]}: is over the limit of {MAX_HOSTS:,} nodes")
    if roster:
        _compare_gpus(name, roster.gpus.model, "sinfo", notes)
        name = name or roster.gpus.model
    # A list of GPUs is often cut short, so it alone does not set their number.
    gpus = len(inside.board.gpus) or (roster and roster.gpus.per_node) or None
    reference = asked or _guess(name, evidence, wiring, gpus, notes)
    if roster and roster.is_hinted and not (asked or gpu_name(evidence.gpus, evidence.boards)):
        sentence = f"The GPU was assumed from {shown(name)} in a partition, feature or host name."
        notes.assume("profile.extends", sentence)
    base = given or load_profile(reference)
    if given:
        _compare_gpus(name, base.gpu.name, "--profile", notes)
    gpus = gpus or base.gpus_per_node
    mapping: dict[str, Any] = {"profile": _profile(reference, base, inside, gpus, notes)}
    names = dict(zip(wiring.nodes, clean_names(wiring.nodes, "nodes", notes), strict=True))
    mapping |= _nodes(evidence, names, base, notes)
    fabric = fabric_section(inside, wiring.rails, gpus, base, notes)
    if switches := [switch for root in wiring.roots for switch in root.walk()]:
        fabric["switches"] = _entries(switches, "switches", names, notes)
    mapping["fabric"] = fabric
    if base.nvlink.domain_nodes > 1:
        domains = racks(wiring, base.nvlink.domain_nodes, notes)
        mapping["nvlink_domains"] = _entries(domains, "racks", names, notes)
    if wiring.rails:
        gbps = read_gbps(fabric["nic_speed"]) if "nic_speed" in fabric else 0
        mapping["degraded"] = degraded_section(wiring.rails, names, fabric["nics_per_node"], gbps)
    mapping["assumed"] = notes.assumed
    return {key: value for key, value in mapping.items() if value}


def _guess(name: str, evidence: Evidence, wiring: Wiring, gpus: int | None, notes: Notes) -> str:
    largest = max((len(block.nodes) for block in wiring.blocks), default=0)
    has_racks = largest > 0 and largest == load_profile(RACK_PROFILE).nvlink.domain_nodes
    guess = guess_profile(name, evidence.boards, gpus, has_racks)
    if guess.doubt:
        notes.assume("profile.extends", f"{guess.doubt}: the profile {guess.profile} was assumed.")
        notes.warn(f"assumed the profile {guess.profile}; if it is another, give --profile")
    return guess.profile


def _compare_gpus(name: str, other: str, source: str, notes: Notes) -> None:
    if name and family(other) and family(name) != family(other):
        notes.warn(f"the files show the GPU {shown(name)}, but {source} has {shown(other)}")


def _profile(
    reference: str, base: Profile, inside: Inside, gpus: int, notes: Notes
) -> str | dict[str, Any]:
    changes: dict[str, Any] = {}
    if gpus != base.gpus_per_node:
        changes["gpus_per_node"] = gpus
        notes.warn(f"a node shows {gpus} GPUs, where {base.name} has {base.gpus_per_node}")
    if nvlink := nvlink_section(inside.board, base, notes):
        changes["nvlink"] = nvlink
    if host := host_section(inside, base, notes):
        changes["host"] = host
    if not changes and "profile.extends" in notes.comments:
        notes.comments["profile"] = notes.comments["profile.extends"]
    return {"extends": reference, **changes} if changes else reference


def _nodes(
    evidence: Evidence, names: dict[str, str], base: Profile, notes: Notes
) -> dict[str, Any]:
    if not names:
        count = max(ASSUMED_NODES, base.nvlink.domain_nodes)
        notes.assume("nodes", f"No file lists the nodes, so {count} were assumed.")
        notes.warn(f"assumed {count} nodes; add the output of sinfo, or correct `nodes`")
        return {"nodes": count}
    excluded = unusable(evidence.sinfo, list(names), notes)
    return {
        "nodes": compress(names.values()),
        "exclude": compress(map(names.__getitem__, excluded)),
    }


def _entries(branches: list[Branch], what: str, names: dict[str, str], notes: Notes) -> list[Any]:
    """The list of switches or of racks, as a cluster file has it."""
    cleaned = clean_names([branch.name for branch in branches], what, notes)
    name_of = dict(zip(branches, cleaned, strict=True))
    entries = []
    for branch, name in name_of.items():
        entry: dict[str, Any] = {"name": name}
        if branch.nodes:
            entry["nodes"] = compress(names[node] for node in branch.nodes)
        else:
            entry["switches"] = [name_of[child] for child in branch.children]
        if branch.oversubscription:
            entry["oversubscription"] = branch.oversubscription
        notes.comments[f"{what}.{name}"] = branch.comment
        entries.append(entry)
    return entries


def clean_names(names: Sequence[str], what: str, notes: Notes) -> list[str]:
    """One distinct name for each. A name that is fine as it stands keeps its first use."""
    cleaned = [_clean(name, is_host=what == "nodes") for name in names]
    reserved = {name for name, clean in zip(names, cleaned, strict=True) if name == clean}
    result: dict[str, None] = {}
    copies: dict[str, int] = {}
    changed = []
    for name, stem in zip(names, cleaned, strict=True):
        new = stem
        while new in result or (new != name and new in reserved):
            copies[stem] = copies.get(stem, 1) + 1
            new = f"{stem[: MAX_NAME_LENGTH - 8]}_{copies[stem]}"
        result[new] = None
        if new != name:
            changed.append(f"{shown(name)} is now {new}")
    if changed:
        more = f", and {len(changed) - 3:,} more" if len(changed) > 3 else ""
        told = f"{', '.join(changed[:3])}{more}"
        notes.warn(f"renamed {what} to distinct names of letters, digits, '-', '_' and '.': {told}")
        if what == "nodes":
            notes.assume("nodes", f"Slurm does not know the names of renamed nodes: {told}.")
    return list(result)


def _clean(name: str, is_host: bool) -> str:
    clean = re.sub(r"[^A-Za-z0-9_.-]|^[.-]|^$", "_", name[:MAX_NAME_LENGTH])
    if is_host and clean[0].isdigit():
        try:
            check_nodes((clean,))
        except ValueError:
            return f"n{clean}"[:MAX_NAME_LENGTH]
    return clean
