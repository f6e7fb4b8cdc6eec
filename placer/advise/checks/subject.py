"""The job under audit, from a script or a log."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from placer.errors import InputError
from placer.importers.files.cluster import load_cluster
from placer.importers.files.text import PathLike, name_of, read_text
from placer.importers.shell.launch_tracer import Request, Start
from placer.planner.inputs import ClusterSource, known_hosts
from placer.spec.cluster import Cluster
from placer.spec.finding import Finding, error, warning
from placer.spec.job import MegatronRelease
from placer.spec.units import shown
from placer.trainers.megatron.reading.given import TABLE, Flags, switches
from placer.trainers.megatron.reading.log import MAX_LOG_BYTES, is_log, logged_flags
from placer.trainers.megatron.reading.modes import SETTABLE
from placer.trainers.megatron.reading.reading import Reading, read_flags
from placer.trainers.megatron.reading.script import Size, read_script, slurm_options, started_size

_RELEASE: TypeAdapter[MegatronRelease] = TypeAdapter(MegatronRelease)
_OUR_HEADER = re.compile(r"# Megatron-LM \S+ flags for ([1-9][0-9]{0,8}) GPUs")


class Subject(NamedTuple):
    flags: Flags
    reading: Reading
    size: Size
    cluster: Cluster
    start: Start | None
    """None where the file does not show how the job is started."""
    is_log: bool
    findings: list[Finding]

    @property
    def fills_nodes(self) -> bool:
        """Part of one node can be priced, but not parts of several."""
        node_gpus = self.cluster.profile.gpus_per_node
        return self.size.node_ranks == min(self.size.gpus, node_gpus)

    @property
    def hosts(self) -> list[str] | None:
        """The nodes that the script names, if the cluster file has them, in its order."""
        listed = slurm_options(self.start).get("nodelist", "") if self.start else ""
        try:
            named = set(known_hosts(listed, self.cluster, "--nodelist"))
        except InputError:
            return None
        in_order = [node for node in self.cluster.nodes if node in named]
        return in_order if len(in_order) == self.size.nodes else None


def read_subject(
    path: PathLike,
    source: ClusterSource,
    arguments: Sequence[str],
    settings: Mapping[str, object],
    nodes: int | None,
    release: str,
) -> Subject:
    name, text = name_of(path), read_text(path, MAX_LOG_BYTES)
    _refuse_other_kinds(name, text)
    cluster = load_cluster(source)
    node_gpus = cluster.profile.gpus_per_node
    variables, overrides = _settings(settings)
    start, findings, logged = None, [], is_log(text)
    if logged:
        if variables or arguments:
            raise InputError(
                f"{name}: a log has no variables or arguments; set only flags, such as vocab-size"
            )
        flags, gpus, place = logged_flags(text, name)
        size = Size(nodes, node_gpus) if nodes else Size.packed(gpus, node_gpus) if gpus else None
    else:
        script = read_script(
            text, name, Request(list(map(str, arguments)), variables, nodes, node_gpus)
        )
        flags, findings = script.flags, script.findings
        start = script.start if script.launched else None
        place = str(start.place) if start else name
        size = started_size(script.start, nodes, node_gpus)
        if size is None and (header := _OUR_HEADER.search(text)):
            size = Size.packed(int(header[1]), node_gpus)
    if size is None:
        size = Size(len(cluster.usable_nodes()), node_gpus)
        message = f"the file does not say how many GPUs it takes, so all {size.gpus:,} are assumed"
        findings.append(warning("nodes-assumed", f"{message}; give --nodes N"))
    flags = {flag: words for flag, words in {**flags, **overrides}.items() if words is not None}
    reading = read_flags(flags, size.gpus, place, _release(release))
    subject = Subject(flags, reading, size, cluster, start, logged, findings)
    findings += _misfit(subject, place)
    return subject


def _refuse_other_kinds(name: str, text: str) -> None:
    head = text[:4096]
    if re.search(r"""(?im)^(\{\s*)?["']?profile["']? *:""", head):
        raise InputError(f"{name}: this is a cluster, not a script or a log; give the script first")
    if re.search(r"(?im)^model *:", head) and re.search(r"(?im)^training *:", head):
        raise InputError(f"{name}: this is a model, not a script or a log; use `placer evaluate`")


def _release(text: str) -> MegatronRelease:
    try:
        return _RELEASE.validate_python(".".join(str(text).split(".")[:2]))
    except ValidationError:
        raise InputError(f"--megatron-release is {shown(text)}; write 0.21 or 0.15") from None


def _settings(
    settings: Mapping[str, object],
) -> tuple[dict[str, str], dict[str, tuple[str, ...] | None]]:
    """Shell variables, and flags, whose names no variable can have. None removes a flag."""
    variables, flags = {}, dict[str, tuple[str, ...] | None]()
    for name, given in settings.items():
        flag, value = f"--{name.lstrip('-')}", str(given)
        if name.isidentifier():
            variables[name] = value
        elif flag in switches() and value.lower() in ("true", "false"):
            flags[flag] = () if value.lower() == "true" else None
        elif (flag in TABLE and flag not in switches()) or flag in SETTABLE:
            flags[flag] = tuple(value.split()) or None
        else:
            raise InputError(
                f"--set {shown(f'{name}={value}')}: write a shell variable (TP=8), a flag that "
                "placer reads (vocab-size=128256), or a switch (sequence-parallel=true)"
            )
    return variables, flags


def _misfit(subject: Subject, place: str) -> list[Finding]:
    size, profile = subject.size, subject.cluster.profile
    usable = len(subject.cluster.usable_nodes())
    if size.gpus > usable * profile.gpus_per_node:
        raise InputError(
            f"{place}: the job takes {size.gpus:,} GPUs, but the cluster has {usable:,} usable "
            f"nodes of {profile.gpus_per_node}; list more in the cluster file, or give --nodes"
        )
    if subject.fills_nodes:
        return []
    ranks = f"{size.node_ranks} ranks start on each node of {profile.gpus_per_node} GPUs"
    if size.node_ranks > profile.gpus_per_node:
        return [error("ranks-exceed-gpus", f"{ranks}; start one for each GPU")]
    return [
        warning(
            "gpus-idle",
            f"{ranks}, so it is not priced; start one for each GPU, or correct the profile",
        )
    ]
