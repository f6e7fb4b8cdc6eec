"""nccl.env: every variable that a plan needs, each with its reason, for bash to source."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from placer.emit.nccl_devices import (
    HOW_TO_GET_BUS_IDS,
    Expected,
    HostExpectations,
    comment_lines,
    known_devices,
)
from placer.errors import InputError
from placer.fabric.node import Node, PathType
from placer.spec.cluster import Cluster
from placer.spec.launch import Launch
from placer.spec.plan import PlanData
from placer.trainers.megatron.flags import EnvVar, megatron_env

_HEADER = """\
# shellcheck shell=bash disable=SC2155
# Written by placer. Source it with bash, from any folder. What is exported here wins over the
# site's nccl.conf, so anything not listed is left to the site and to NCCL.
"""
_XML_BESIDE_THIS_FILE = (
    '"$(CDPATH=\'\' cd -- "$(dirname -- "${BASH_SOURCE[0]}")" && pwd)/nccl_topo.xml"'
)


class _Setting(NamedTuple):
    name: str
    why: str
    word: str | None = None
    """The value as a shell word; None explains why the variable is not set."""
    commented_out: bool = False


def nccl_env(plan: PlanData) -> str:
    """The text of nccl.env."""
    needed = megatron_env(plan.job, plan.layout, plan.cluster)
    return cluster_env(plan.cluster, plan.job.launch, needed)


def host_expectations(plan: PlanData) -> HostExpectations:
    """What each node must have for nccl.env to hold. `hcas` is what NCCL_IB_HCA names, and the
    bus IDs are given only where NCCL_TOPO_FILE is exported. Neither covers a variable that
    `launch.env` sets."""
    return expected_devices(plan.cluster, plan.job.launch)


def expected_devices(cluster: Cluster, launch: Launch) -> HostExpectations:
    """`host_expectations`, from the parts of a plan that decide them."""
    devices, topo_file = known_devices(cluster), _topo_file(cluster, launch)
    if "NCCL_IB_HCA" in launch.env:
        devices = devices._replace(hcas=Expected())
    if "NCCL_TOPO_FILE" in launch.env or topo_file.word is None or topo_file.commented_out:
        devices = devices._replace(gpu_bus_ids=Expected(), nic_bus_ids=Expected())
    return devices


def cluster_env(cluster: Cluster, launch: Launch, needed: Sequence[EnvVar] = ()) -> str:
    """NCCL's variables for this cluster, then those that Megatron needs, then the user's."""
    _check_users(launch.env, needed)
    settings = [
        *_nccl_settings(cluster, launch),
        *(_Setting(var.name, var.why, shlex.quote(var.value)) for var in needed),
    ]
    blocks = [_block(setting) for setting in settings if setting.name not in launch.env]
    blocks += [_users_block(name, value) for name, value in launch.env.items()]
    return "\n".join([_HEADER, *blocks])


def _nccl_settings(cluster: Cluster, launch: Launch) -> Iterator[_Setting]:
    yield _Setting(
        "NCCL_DEBUG",
        "Makes NCCL's failures readable. A level that is already set is kept.",
        '"${NCCL_DEBUG:-WARN}"',
    )
    sockets = cluster.fabric.kind == "ethernet" and cluster.profile.host.network_plugin is None
    yield from _interface(launch, sockets)
    yield _no_rdma() if sockets else _hcas(cluster)
    yield _topo_file(cluster, launch)
    if cluster.fabric.kind != "ethernet" and cluster.profile.host.network_plugin is None:
        yield from _gdr_level(Node(cluster))
        yield from _adaptive_routing(cluster)


def _interface(launch: Launch, sockets: bool) -> Iterator[_Setting]:
    name = "NCCL_SOCKET_IFNAME"
    if launch.socket_ifname:
        role = "that carries all traffic" if sockets else "on which ranks first find each other"
        why = f"The interface {role}, from launch.socket_ifname."
        yield _Setting(name, why, shlex.quote(launch.socket_ifname))
    elif sockets:
        yield _Setting(
            name,
            f"{name} is not set, so NCCL chooses the interfaces that carry all traffic, and may "
            "take a slow management port. Name the fast ones in launch.socket_ifname.",
        )


def _no_rdma() -> _Setting:
    why = (
        "The cluster's fabric is Ethernet without RDMA. NCCL would still prefer any active RDMA "
        "port to sockets. If RDMA works between the nodes, set fabric.kind to roce."
    )
    return _Setting("NCCL_IB_DISABLE", why, "1")


def _hcas(cluster: Cluster) -> _Setting:
    hcas, host = known_devices(cluster).hcas, cluster.profile.host
    if hcas.values:
        source = "as stated in host.hcas"
        if host.product and not hcas.stated:
            source = f"as named on the {host.product.name}"
        why = (
            f"The compute HCAs, {source}, which keeps NCCL off storage and management ports. "
            "The leading = asks for exact names: without it mlx5_1 also selects mlx5_10."
        )
        return _Setting("NCCL_IB_HCA", why, "'=" + ",".join(hcas.values) + "'")
    if host.network_plugin:
        reason = f"{host.network_plugin} chooses the NICs. That plugin must be installed."
    else:
        reason = (
            "the names of the compute HCAs are not known, so NCCL considers every active port, "
            "storage ones too. List them under host.hcas in the cluster's profile."
        )
    return _Setting("NCCL_IB_HCA", f"NCCL_IB_HCA is not set: {reason}")


def _topo_file(cluster: Cluster, launch: Launch) -> _Setting:
    name, host, asked = "NCCL_TOPO_FILE", cluster.profile.host, launch.nccl_topo_file
    if not known_devices(cluster).has_bus_ids:
        if asked and name not in launch.env:
            raise InputError(
                "launch.nccl_topo_file is true, but the bus IDs of this cluster's GPUs and NICs "
                f"are not known. Remove that key; or {HOW_TO_GET_BUS_IDS}"
            )
        effect = (
            "This node is virtual, and may lose GPUDirect RDMA: set the cloud vendor's own file "
            "in launch.env."
            if host.virtual
            else "On bare metal NCCL needs none."
        )
        why = f"{name} is not set: nccl_topo.xml holds placeholder bus IDs. {effect}"
        return _Setting(name, why)
    if asked is not None:
        export, reason = asked, f"launch.nccl_topo_file is {str(asked).lower()}."
    elif host.network_plugin:
        export, reason = False, f"{host.network_plugin} gives NCCL a topology file of its own."
    elif host.virtual:
        export, reason = True, "the hypervisor hides the PCIe tree, which costs GPUDirect RDMA."
    else:
        export, reason = False, (
            "on bare metal NCCL detects the PCIe tree, so a file is useless when right and "
            "harmful when wrong. Set launch.nccl_topo_file to true to use it."
        )  # fmt: skip
    why = f"The node's topology file is {'used' if export else 'not used'}: {reason}"
    return _Setting(name, why, _XML_BESIDE_THIS_FILE, commented_out=not export)


def _gdr_level(node: Node) -> Iterator[_Setting]:
    """NCCL allows GPUDirect RDMA up to P2C. One GPU that near a NIC relays for the others."""
    paths = [node.nearest_nic_path(gpu) for gpu in node.gpus]
    if min(paths) > PathType.P2C:
        worst = max(paths)
        why = (
            f"GPUs reach the NICs only through a CPU ({worst.name}), where NCCL's default turns "
            "GPUDirect RDMA off. Not every CPU carries it well: confirm with nccl-tests."
        )
        yield _Setting("NCCL_NET_GDR_LEVEL", why, worst.name)


def _adaptive_routing(cluster: Cluster) -> Iterator[_Setting]:
    fabric = cluster.fabric
    if fabric.adaptive_routing != (fabric.kind == "infiniband"):
        why = (
            f"The cluster's fabric.adaptive_routing is {str(fabric.adaptive_routing).lower()}, "
            f"and NCCL assumes the opposite on {fabric.kind}."
        )
        yield _Setting("NCCL_IB_ADAPTIVE_ROUTING", why, str(int(fabric.adaptive_routing)))


def _check_users(env: Mapping[str, str], needed: Sequence[EnvVar]) -> None:
    for var in needed:
        if not var.accepts(env.get(var.name, var.value)):
            raise InputError(
                f"launch.env.{var.name} is {env[var.name]!r}, which contradicts this plan's "
                f"{var.value!r} ({var.why.rstrip('.')}); remove it from launch.env"
            )


def _block(setting: _Setting) -> str:
    lines = [f"# {line}" for line in comment_lines(setting.why)]
    if setting.word is not None:
        lines.append(f"{'# ' * setting.commented_out}export {setting.name}={setting.word}")
    return "\n".join(lines) + "\n"


def _users_block(name: str, value: str) -> str:
    """Shellcheck would query a $ or a quote in the value, which is meant literally."""
    word = shlex.quote(value)
    directive = "" if word == value else "# shellcheck disable=all\n"
    return f"# From launch.env.\n{directive}export {name}={word}\n"
