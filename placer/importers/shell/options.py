"""The options of the programs that start ranks."""

import re
import shlex
from collections.abc import Collection, Mapping

from placer.importers.shell import unknown

Options = Mapping[str, str]
"""By long name, without its dashes. A switch has an empty value."""

# fmt: off
_SLURM_LETTERS = {
    "N": "nodes", "n": "ntasks", "m": "distribution", "w": "nodelist", "G": "gpus",
    "c": "cpus-per-task", "F": "nodefile",
}
_SLURM_SWITCH_LETTERS = "EHIKOQXZklsuv"
_SLURM_SWITCHES = (
    "label", "unbuffered", "overlap", "exclusive", "exact", "whole", "kill-on-bad-exit", "verbose",
    "quiet", "overcommit", "oversubscribe", "pty", "preserve-env", "contiguous", "multi-prog",
    "requeue", "hold", "parsable", "spread-job", "disable-status", "immediate", "test-only",
    "container-mount-home", "container-remap-root", "container-entrypoint", "container-writable",
    "container-readonly", "container-entrypoint-log",
)
_TORCHRUN_SWITCHES = ("standalone", "module", "run-path", "use-env", "m", "virtual-local-rank")
# fmt: on
_DIRECTIVE = re.compile(r"#SBATCH[ \t](.*)")


def split_options(words: list[str], program: str) -> tuple[Options, list[str]]:
    """A launcher's own options, and the command after them."""
    switches: Collection[str] = _SLURM_SWITCHES if program == "slurm" else _TORCHRUN_SWITCHES
    if program == "sbatch":
        switches = (*_SLURM_SWITCHES, "wait")
    options, rest = {}, words[::-1]
    while rest and (rest[-1].startswith("-") or _is_unknown_options(rest)):
        word = rest.pop()
        if not word.startswith("-") or word == "--":
            continue
        name, equals, value = word.lstrip("-").partition("=")
        name = name.replace("_", "-")
        if program != "torchrun" and not word.startswith("--"):
            letters = word[1:].lstrip(_SLURM_SWITCH_LETTERS)
            name, value = _SLURM_LETTERS.get(letters[:1], letters[:1]), letters[1:].lstrip("=")
            equals = value or "=" * (not letters[:1].isalpha())
        is_switch = name in switches or name.startswith("no-")
        if not equals and not is_switch and rest and not rest[-1].startswith("--"):
            value = rest.pop()
        options[name] = value
    return options, rest[::-1]


def _is_unknown_options(rest: list[str]) -> bool:
    """Whether a word such as an unset $SRUN_ARGS holds options, and is not the program."""
    following = rest[-2] if len(rest) > 1 else ""
    more = not following.startswith("--") or any(word.endswith(".py") for word in rest[-30:])
    return unknown.is_wholly_unknown(rest[-1]) and more


def sbatch_directives(text: str) -> tuple[Options, list[int]]:
    """The options in `#SBATCH` lines, and the numbers of those lines that sbatch ignores because
    they follow a command."""
    options: dict[str, str] = {}
    late, in_header = [], True
    for number, line in enumerate(text.split("\n"), 1):
        line = line.strip()
        if (directive := _DIRECTIVE.match(line)) is None:
            in_header = in_header and line[:1] in ("", "#")
        elif in_header:
            options |= split_options(_words(directive[1][:1000]), "sbatch")[0]
        else:
            late.append(number)
    return options, late


def _words(line: str) -> list[str]:
    try:
        return shlex.split(line, comments=True)
    except ValueError:
        return line.split()


def gpus_per_node(slurm: Options) -> str | None:
    """The GPUs that `--gpus-per-node=h100:8` or `--gres=gpu:h100:8` ask for."""
    asked = f"gpu:{slurm['gpus-per-node']}" if "gpus-per-node" in slurm else slurm.get("gres", "")
    found = re.search(r"(?:^|,)gpu:(?:[^:,]+:)?([^:,]+)(?:,|$)", asked)
    return found[1] if found and (found[1].isdigit() or not unknown.is_known(found[1])) else None


def slurm_variables(options: Options, node_gpus: int) -> dict[str, str]:
    """What Slurm tells a batch script about its job."""
    gpus, nodes = gpus_per_node(options) or str(node_gpus), options.get("nodes", "")
    told = dict.fromkeys(("SLURM_GPUS_ON_NODE", "SLURM_GPUS_PER_NODE"), gpus)
    for name in ("SLURM_JOB_ID", "SLURM_JOBID", "SLURM_JOB_NODELIST", "SLURM_NODELIST"):
        told[name] = unknown.mark("output", name)
    tasks_a_node, tasks = options.get("ntasks-per-node"), options.get("ntasks")
    if nodes:
        told["SLURM_NNODES"] = told["SLURM_JOB_NUM_NODES"] = nodes
    if tasks_a_node:
        told["SLURM_NTASKS_PER_NODE"] = tasks_a_node
        if re.fullmatch("[0-9]{1,9} [0-9]{1,9}", f"{nodes} {tasks_a_node}"):
            tasks = tasks or str(int(nodes) * int(tasks_a_node))
    if tasks:
        told["SLURM_NTASKS"] = told["SLURM_NPROCS"] = tasks
    if re.fullmatch("[1-9][0-9]{0,8} [1-9][0-9]{0,8}", f"{nodes} {tasks}"):
        told["SLURM_TASKS_PER_NODE"] = _tasks_per_node(int(nodes), int(tasks or 0))
    elif tasks_a_node:
        told["SLURM_TASKS_PER_NODE"] = tasks_a_node
    for name in ("gpus", "gpus-per-task", "cpus-per-task", "ntasks-per-gpu"):
        if name in options:
            told[f"SLURM_{name.upper().replace('-', '_')}"] = options[name]
    return told


def _tasks_per_node(nodes: int, tasks: int) -> str:
    """Such as `8(x4)`, or `3(x2),2` where the first nodes take one more."""
    each, more = divmod(tasks, nodes)
    runs = [(each + 1, more), (each, nodes - more)]
    return ",".join(f"{n}(x{times})" if times > 1 else str(n) for n, times in runs if n and times)


def step_variables(options: Options, node_gpus: int) -> dict[str, str]:
    """What srun tells a task of the counts, given the step's options over the job's."""
    told = slurm_variables(options, node_gpus)
    of_step = {"NNODES": "NUM_NODES", "NTASKS": "NUM_TASKS", "TASKS_PER_NODE": "TASKS_PER_NODE"}
    return {
        name: told[f"SLURM_{job}"]
        for job, step in of_step.items()
        for name in (f"SLURM_{job}", f"SLURM_STEP_{step}")
        if f"SLURM_{job}" in told
    }
