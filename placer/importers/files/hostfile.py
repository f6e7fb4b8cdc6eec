"""Read a node order from a file."""

import os

from placer.errors import InputError
from placer.importers.files.located import faults_at
from placer.importers.files.text import PathLike, plain_spaces, read_uncoloured, without_prompts
from placer.spec.hostlist import MAX_HOSTS, expand


def read_hostfile(path: PathLike) -> list[str]:
    """Hosts in node-rank order. A line holds a name or a hostlist, and `#` starts a comment."""
    name = os.fspath(path)
    text = without_prompts(plain_spaces(read_uncoloured(path)))
    line_of: dict[str, int] = {}
    for number, line in enumerate(text.split("\n"), start=1):
        with faults_at(f"{name}:{number}"):
            for host in _hosts(line):
                if host in line_of:
                    raise InputError(f"{host} is also on line {line_of[host]}; list a node once")
                line_of[host] = number
            if len(line_of) > MAX_HOSTS:
                raise InputError(f"has over {MAX_HOSTS:,} hosts, which is the limit")
    if not line_of:
        raise InputError(f"{name}: names no host; write one a line, in node-rank order")
    return list(line_of)


def _hosts(line: str) -> list[str]:
    # MPI and DeepSpeed put `slots=8` after the name.
    words = line.partition("#")[0].split(maxsplit=MAX_HOSTS + 1)
    names = " ".join(w for w in words if not w.lower().startswith(("slots=", "max_slots=")))
    return expand(names) if names else []
