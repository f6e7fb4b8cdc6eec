"""Read each file, and sort what it holds by what it can tell."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field

from placer.errors import InputError
from placer.importers.captures.capture import MAX_NAMES, Capture, Kind, read_captures
from placer.importers.captures.infiniband import (
    IbSwitch,
    RdmaPort,
    parse_ibdev2netdev,
    parse_ibnetdiscover,
)
from placer.importers.captures.nccl_xml import parse_nccl_xml
from placer.importers.captures.nvidia_smi import ListedGpu, parse_gpu_list, parse_gpu_matrix
from placer.importers.captures.sinfo import Sinfo, parse_sinfo
from placer.importers.captures.slurm_topology import (
    SlurmTopology,
    parse_slurm_topology,
    parse_slurm_topology_yaml,
)
from placer.importers.cluster.board import Board, board_of_matrix, board_of_xml
from placer.importers.cluster.notes import Notes
from placer.importers.files.text import PathLike

MAX_LISTINGS = 64
"""The most outputs that describe the whole cluster, not one node."""

_KINDS = "one of these: " + "; ".join(Kind)
_OF_ONE_NODE = (Kind.GPU_MATRIX, Kind.GPU_LIST, Kind.IBDEV2NETDEV, Kind.NCCL_XML)


@dataclass
class Evidence:
    files: list[str] = field(default_factory=list)
    sinfo: list[Sinfo] = field(default_factory=list)
    topologies: list[list[SlurmTopology]] = field(default_factory=list)
    """Each capture's alternatives, the default first."""
    subnet: dict[str, IbSwitch] = field(default_factory=dict)
    boards: list[Board] = field(default_factory=list)
    gpus: tuple[ListedGpu, ...] = ()
    ports: tuple[RdmaPort, ...] = ()

    def names_held(self) -> int:
        units = [
            unit
            for alternatives in self.topologies
            for topology in alternatives
            for unit in (*topology.switches.values(), *topology.blocks.values())
        ]
        rows = [row for listing in self.sinfo for row in listing.rows]
        return sum(len(unit.nodes) for unit in units) + sum(len(row.nodes) for row in rows)


def read_evidence(paths: Iterable[PathLike], notes: Notes) -> Evidence:
    evidence, empty, listings = Evidence(), [], 0
    for path in paths:
        if not (captures := read_captures(path)):
            empty.append(os.fspath(path))
            continue
        if not any(capture.kind for capture in captures):
            raise _unknown(captures)
        evidence.files.append(os.fspath(path))
        for capture in captures:
            _take(capture, evidence, notes)
            if capture.kind and capture.kind not in _OF_ONE_NODE:
                listings += 1
                if listings > MAX_LISTINGS or evidence.names_held() > 2 * MAX_NAMES:
                    limit = f"{MAX_LISTINGS} listings of the cluster and {2 * MAX_NAMES:,} names"
                    raise capture.refusal(capture.lines[0][0], f"is over the limit of {limit}")
    if not evidence.files:
        fault = f"{empty[0]}: is empty" if empty else "no file was given"
        raise InputError(f"{fault}; give the output of {_KINDS}")
    for name in empty:
        notes.warn(f"{name} is empty; did the command that wrote it fail?")
    return evidence


def _take(capture: Capture, evidence: Evidence, notes: Notes) -> None:
    match capture.kind:
        case Kind.SINFO:
            evidence.sinfo.append(parse_sinfo(capture))
        case Kind.SLURM_TOPOLOGY:
            evidence.topologies.append([parse_slurm_topology(capture)])
        case Kind.SLURM_TOPOLOGY_YAML:
            evidence.topologies.append(parse_slurm_topology_yaml(capture))
        case Kind.IBNETDISCOVER:
            # Switches go by GUID, so the planes of a fabric add up, and a repeat adds nothing.
            evidence.subnet |= parse_ibnetdiscover(capture)
        case Kind.GPU_MATRIX:
            evidence.boards.append(board_of_matrix(parse_gpu_matrix(capture), capture.file))
        case Kind.NCCL_XML:
            evidence.boards.append(board_of_xml(parse_nccl_xml(capture), capture.file))
        case Kind.GPU_LIST:
            _take_gpus(capture, evidence, notes)
        case Kind.IBDEV2NETDEV:
            _take_ports(capture, evidence, notes)
        case None:
            notes.warn(f"{capture.file}:{capture.lines[0][0]}: unknown output is left out")


def _take_gpus(capture: Capture, evidence: Evidence, notes: Notes) -> None:
    gpus = parse_gpu_list(capture)
    if evidence.gpus and gpus[0].name != evidence.gpus[0].name:
        notes.warn(f"{capture.file} shows other GPUs than an earlier file, and is left out")
    elif not evidence.gpus or gpus[0].bus_id:
        evidence.gpus = gpus


def _take_ports(capture: Capture, evidence: Evidence, notes: Notes) -> None:
    ports = parse_ibdev2netdev(capture)
    if evidence.ports and {p.hca for p in ports} != {p.hca for p in evidence.ports}:
        notes.warn(f"{capture.file} shows other HCAs than an earlier file, and is left out")
    elif not evidence.ports or any(port.bus_id for port in ports):
        evidence.ports = ports


def _unknown(captures: list[Capture]) -> InputError:
    capture = captures[0]
    starts = {line.strip(' "').lower().split(":")[0].rstrip('"') for _, line in capture.lines[:200]}
    # The keys of flat YAML look like the labels of pdsh.
    starts |= {other.label or "" for other in captures}
    if {"profile", "nodes"} <= starts:
        fix = "this is already a cluster.yaml; give it to `placer solve`"
    elif starts & {"model", "model_type"}:
        fix = "this describes a model; see `placer import model --help`"
    else:
        fix = f"this is none of the kinds that are read; give the output of {_KINDS}"
    return capture.refusal(capture.lines[0][0], fix)
