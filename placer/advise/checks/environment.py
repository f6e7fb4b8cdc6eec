"""Environment variables: those that Megatron needs, and NCCL's that are harmful or loose.

What NCCL does with each is from its source and its docs/env.rst, at v2.30.7.
"""

import re
from collections.abc import Iterator, Mapping

from placer.advise.checks.subject import Subject
from placer.emit.nccl_devices import known_devices
from placer.fabric.node import Node, PathType
from placer.importers.shell import unknown
from placer.importers.shell.launch_tracer import Start
from placer.spec.cluster import Cluster
from placer.spec.finding import Finding, error, info, warning
from placer.trainers.megatron.flags import megatron_env

_CONNECTIONS = "CUDA_DEVICE_MAX_CONNECTIONS"
_MOST_HCAS = 32
_ANY = ".+"

# Each has the values that do harm, and what they do.
_HARMFUL = {
    "NCCL_P2P_DISABLE": ("1", "turns NVLink off"),
    "NCCL_P2P_LEVEL": ("LOC|0", "turns NVLink off"),
    "NCCL_NVLS_ENABLE": ("0", "keeps an NVSwitch from reducing"),
    "NCCL_ALGO": (_ANY, "binds every group and message size to these algorithms"),
    "NCCL_PROTO": (_ANY, "binds every group and message size to these protocols"),
    "CUDA_LAUNCH_BLOCKING": ("1", "makes each kernel wait for the last, so that nothing overlaps"),
}
_HARMFUL_ACROSS_NODES = {
    "NCCL_PXN_DISABLE": ("1", "sends traffic between rails through the spine, not over NVLink"),
    "NCCL_MNNVL_ENABLE": ("0", "turns off any NVLink between nodes"),
}
_WITHOUT_RDMA = {"NCCL_IB_DISABLE": "1", "NCCL_NET": "SOCKET"}
_DEBUGGING_AIDS = (
    "NCCL_P2P_LEVEL",
    "NCCL_SHM_DISABLE",
    "NCCL_BUFFSIZE",
    "NCCL_MIN_NCHANNELS",
    "NCCL_MAX_NCHANNELS",
    "NCCL_MIN_NRINGS",
    "NCCL_MAX_NRINGS",
)
_OLD_GDR_LEVELS = ("LOC", "PIX", "PXB", "PHB", "SYS")


def value_when_unset(name: str) -> str:
    return "8" if name == _CONNECTIONS else ""


def findings(subject: Subject, start: Start) -> Iterator[Finding]:
    env = {name: value.strip() for name, value in start.environment.items()}
    known = {name: value for name, value in env.items() if value and unknown.is_known(value)}
    yield from _needed(subject, env)
    yield from _harmful(known, _HARMFUL, subject.cluster)
    if subject.size.nodes > 1:
        yield from _harmful(known, _HARMFUL_ACROSS_NODES, subject.cluster)
        yield from _network(known, subject.cluster)
    yield from _loose(known, subject.cluster)
    for name in start.unexported:
        if re.match(f"NCCL_|{_CONNECTIONS}", name) and not re.search("HOME|DIR|PATH|VERSION", name):
            yield warning("not-exported", f"{name} is set but not exported, so no rank sees it")


def _needed(subject: Subject, env: Mapping[str, str]) -> Iterator[Finding]:
    job, layout = subject.reading.job, subject.reading.layout
    for variable in megatron_env(job, layout, subject.cluster):
        value = env.get(variable.name)
        if variable.accepts(value or value_when_unset(variable.name)):
            continue
        if value is not None and not unknown.is_known(value):
            continue
        fix = f"export {variable.name}={variable.value}. {variable.why}"
        if value is None:
            message = f"the script does not export {variable.name}; unless something else does,"
            yield warning("variable-missing", f"{message} {fix}")
        else:
            # With EP overlap Megatron only warns.
            is_refused = variable.name == _CONNECTIONS and (
                layout.sharding == "fsdp" or not layout.ep_overlap
            )
            yield (error if is_refused else warning)(
                "variable-wrong", f"{variable.name} is {value}; {fix}"
            )


def _harmful(
    env: Mapping[str, str], table: Mapping[str, tuple[str, str]], cluster: Cluster
) -> Iterator[Finding]:
    nvlink = cluster.profile.nvlink
    has_effect = {"NCCL_NVLS_ENABLE": nvlink.sharp, "NCCL_MNNVL_ENABLE": nvlink.domain_nodes > 1}
    for name, (values, effect) in table.items():
        if re.fullmatch(values, env.get(name, "").upper()) and has_effect.get(name, True):
            yield warning("nccl-harmful", f"{name}={env[name]} {effect}; remove it")


def _network(env: Mapping[str, str], cluster: Cluster) -> Iterator[Finding]:
    kind, host = cluster.fabric.kind, cluster.profile.host
    if kind == "ethernet" or host.network_plugin:
        return
    for name, value in _WITHOUT_RDMA.items():
        if env.get(name, "").upper() == value:
            message = f"{name}={env[name]} turns {kind} off, and sends all traffic over TCP"
            yield error("nccl-harmful", f"{message}, which the estimate does not price; remove it")
    if level := env.get("NCCL_NET_GDR_LEVEL"):
        yield from _gdr_level(level, cluster)
    if hcas := env.get("NCCL_IB_HCA"):
        yield from _hcas(hcas, cluster)
    if env.get("NCCL_CROSS_NIC") == "0":
        message = "NCCL_CROSS_NIC=0 pays only where no spine joins the rails, and costs elsewhere"
        yield info("nccl-loose", message)


def _gdr_level(written: str, cluster: Cluster) -> Iterator[Finding]:
    level = written.upper()
    if re.fullmatch("[0-9]", level):
        level = _OLD_GDR_LEVELS[min(int(level), len(_OLD_GDR_LEVELS) - 1)]
    node = Node(cluster)
    needed = max(node.nearest_nic_path(gpu) for gpu in node.gpus)
    setting = f"NCCL_NET_GDR_LEVEL={written}"
    if level == "LOC" or (level in PathType.__members__ and PathType[level] < needed):
        message = f"{setting} turns GPUDirect RDMA off, as GPUs reach their NICs by {needed.name}"
        yield warning("nccl-harmful", f"{message}; remove it")
    elif level == "PIX":
        message = f"{setting} turns GPUDirect RDMA off on any node whose paths are PXB"
        yield warning("nccl-loose", f"{message}; remove it, since the default allows both")


def _hcas(value: str, cluster: Cluster) -> Iterator[Finding]:
    if value.startswith("^"):
        return
    setting, exact = f"NCCL_IB_HCA={value}", value.startswith("=")
    names = [entry.partition(":")[0] for entry in value.lstrip("=").split(",") if entry]
    prefixes = [name for name in names if re.search(r"_[1-9]$", name)]
    families = [name for name in names if not re.search(r"[_a-z][0-9]+$", name) or name == "mlx5"]
    if prefixes and not exact:
        yield warning(
            "nccl-loose",
            f"{setting} matches by prefix, so {prefixes[0]} also selects {prefixes[0]}0 and up; "
            f"write NCCL_IB_HCA=={value}",
        )
    elif families and not exact:
        message = f"{setting} selects every {families[0]} port, storage and management ones too"
        yield warning("nccl-loose", f"{message}; list the compute HCAs after a second =")
    nics, stated = cluster.fabric.nics_per_node, known_devices(cluster).hcas
    if len(names) > _MOST_HCAS:
        yield warning("nccl-harmful", f"NCCL reads only {_MOST_HCAS} entries of NCCL_IB_HCA")
    if stated.stated:
        lost = [
            hca
            for hca in stated.values
            if not any(hca == name if exact else hca.startswith(name) for name in names)
        ]
        if lost:
            message = f"{setting} leaves out {', '.join(lost)}, which the cluster file lists"
            yield warning("nccl-harmful", f"{message} as compute HCAs; add them")
    elif len(set(names)) < nics and (exact or not families):
        message = f"{setting} names {len(set(names))} HCAs, but a node has {nics} compute NICs"
        yield warning("nccl-harmful", f"{message}; list them all")


def _loose(env: Mapping[str, str], cluster: Cluster) -> Iterator[Finding]:
    host = cluster.profile.host
    if aids := [
        f"{name}={env[name]}" for name in _DEBUGGING_AIDS if env.get(name, "0") not in ("0", "LOC")
    ]:
        message = f"{', '.join(aids)}: NCCL tunes this by itself"
        yield info(
            "nccl-loose", f"{message}; keep it only if a measurement on this cluster says so"
        )
    if env.get("NCCL_DEBUG", "").upper() == "TRACE":
        yield warning("nccl-harmful", "NCCL_DEBUG=TRACE logs every call; use WARN")
    if env.get("NCCL_COLLNET_ENABLE") == "1":
        yield info(
            "nccl-loose", "Megatron deletes NCCL_COLLNET_ENABLE; for SHARP, give --use-sharp"
        )
    if "NCCL_TOPO_FILE" in env and not host.virtual:
        message = "NCCL_TOPO_FILE is useless on bare metal when right, and harmful when wrong"
        yield info("nccl-loose", f"{message}; remove it, unless the nodes are virtual")
