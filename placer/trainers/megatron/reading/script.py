"""A launch script, to the Megatron command that it would run, and its ranks and nodes."""

import contextlib
import math
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from placer.errors import InputError
from placer.importers.files.text import without_prompts
from placer.importers.shell import unknown
from placer.importers.shell.launch_tracer import MAX_SCRIPT_BYTES, LaunchTracer, Request, Start
from placer.importers.shell.options import gpus_per_node
from placer.importers.shell.saved import saving_faults
from placer.importers.shell.state import MAX_STEPS, Budget, Guess
from placer.spec.finding import Finding, error, info, warning
from placer.spec.units import shown
from placer.trainers.megatron.flags.extras import grouped
from placer.trainers.megatron.reading.given import TABLE, Flags, flags_of, switches, unresolved

_TYPED_COMMAND = re.compile(r"[$#%>\u276f] ((?:export |\w+=|srun |torchrun |python).*)")
_LAUNCHES = re.compile(r"(?m)^[^#\n]*?\b(torchrun|srun|sbatch|deepspeed|python3?) ")
_MAY_HOLD_FLAGS = re.compile(r"(?i)arg|opt|flag|extra")
_OUR_HEADER = re.compile(
    r"# Megatron(?:-LM| Core) ([0-9.]{3,12}) (?:flags|settings) for ([1-9][0-9]{0,8}) GPUs"
)
_SIZES_A_FRONT_END = re.compile(
    r"nodes$|gpus-per-node$|batch-size|-len(gth)?(-per-gpu)?$|tokens-per-gpu|^model(.path)?$"
)

Wanted = Callable[[list[str]], bool]


class Script(NamedTuple):
    start: Start
    flags: Flags
    launched: bool
    """False for a file that only sets flags, for another script to pass on."""
    findings: list[Finding]
    """About the script itself, and what had to be assumed to follow it."""
    text_of: Callable[[str], tuple[str, str | None] | None]
    """The text and name of a file that the script makes or has near it."""
    read: set[str]
    """The variables that it reads."""


def read_script(text: str, path: str, request: Request, is_front_end: Wanted) -> Script:
    """The Megatron command in a script, which is not run. Files sourced near it are read."""

    def wanted(words: list[str]) -> bool:
        return _known_flags(words) >= 2 or is_front_end(words)

    if len(text) > MAX_SCRIPT_BYTES:
        raise InputError(
            f"{path}: holds no list of Megatron's arguments, and is over the limit of "
            f"{MAX_SCRIPT_BYTES // 1024} KiB for a script"
        )
    text, budget = _as_typed(text), Budget()
    tracer = LaunchTracer(path, request, wanted, budget)
    tracer.follow(text)
    start = _chosen(tracer, text, is_front_end)
    if start is None:
        raise _nothing_started(tracer, path)
    findings = [*_faults(tracer), *_assumed(tracer, start)]
    findings += () if is_front_end(start.words) else _stray_words(start)
    for guess in tracer.guesses:
        other = LaunchTracer(path, request, wanted, budget, reversed_guess=guess)
        with contextlib.suppress(InputError):
            other.follow(text)
            findings += _if_otherwise(guess, start, _chosen(other, text, is_front_end))
        if budget.steps > MAX_STEPS:
            message = f"from {guess.place} on, tests that the script cannot answer were not weighed"
            findings.append(info("branch-assumed", message))
            break
    flags, read = flags_of(start.words), tracer.state.read
    return Script(start, flags, bool(tracer.starts), findings, tracer.text_of, read)


def our_header(text: str) -> tuple[str, int] | None:
    """The release and the GPUs that megatron_args.sh and megatron.yaml name in their comments."""
    found = _OUR_HEADER.search(text)
    return (found[1], int(found[2])) if found else None


def _as_typed(text: str) -> str:
    """A pasted prompt goes, but a part of the launch that was typed at it stays."""
    pairs = zip(text.split("\n"), without_prompts(text).split("\n"), strict=True)
    typed = ((clean, clean != line and _TYPED_COMMAND.search(line[:9999])) for line, clean in pairs)
    return "\n".join(command[1] if command else clean for clean, command in typed)


def _known_flags(words: list[str]) -> int:
    return sum(word.partition("=")[0] in TABLE for word in words)


def _chosen(tracer: LaunchTracer, text: str, is_front_end: Wanted) -> Start | None:
    """The fullest command, which is the training where a conversion or a test comes before it."""
    if tracer.starts:
        return max(tracer.starts, key=lambda it: (is_front_end(it.words), _known_flags(it.words)))
    scope = tracer.state.scope
    lists = [" ".join(items.values()).split() for items in scope.variables.values()]
    if not any("--hidden-size" in words for words in lists) or _LAUNCHES.search(text):
        return None
    words = [word for words in lists if words[:1] and words[0][:2] == "--" for word in words]
    return Start(tracer.state.place, words, scope.environment(), {}, {})


def _nothing_started(tracer: LaunchTracer, path: str) -> InputError:
    message = f"{path}: starts no command with Megatron's flags, and is not a Megatron log"
    doubts = dict.fromkeys(name for guess in tracer.guesses for name in guess.doubts)
    if tracer.strays:
        message += f"; {next(iter(tracer.strays))} begins with a flag, so a \\ is missing before it"
    if tracer.unread:
        message += (
            f"; it runs or sources {', '.join(list(tracer.unread)[:5])}, which is not beside it"
        )
    if doubts:
        names = ", ".join(map(unknown.described, list(doubts)[:8]))
        message += f"; it tests {names}: give such values with --set NAME=VALUE, or after --"
    return InputError(message)


def _faults(tracer: LaunchTracer) -> Iterator[Finding]:
    for file in dict.fromkeys(tracer.files):
        yield from saving_faults(file)
    for place, flag in list(tracer.strays.items())[:5]:
        yield error(
            "broken-continuation",
            f"{place} begins with {unknown.readable(flag)}, so bash takes it for a new command and "
            "Megatron gets no flag from there on; end the line before it with \\ and nothing after",
        )
    if tracer.late_directives:
        message = f"sbatch ignores the #SBATCH line at {tracer.late_directives[0]}"
        yield warning("directive-ignored", f"{message}; move it above the first command")


def _stray_words(start: Start) -> Iterator[Finding]:
    for first, *values in grouped(start.words):
        # A backslash with a blank after it makes a word of the blank.
        known = [value for value in values if unknown.is_known(value) and value.strip()]
        takes_one = first in TABLE and first.endswith(("-size", "-layers"))
        if stray := known if first in switches() else known[1:] if takes_one else []:
            message = f"{shown(stray[0])} after {first} is not its value, and Megatron refuses it"
            yield error("stray-word", f"{message}; remove it, or write it as a flag")


def _assumed(tracer: LaunchTracer, start: Start) -> Iterator[Finding]:
    if names := dict.fromkeys(_unknown_flags(start.words)):
        yield warning(
            "unresolved",
            f"the command holds {', '.join(map(unknown.described, names))}, taken here as no "
            "flags; give any with --set NAME=VALUE",
        )
    wants_arguments = "#" in tracer.state.read and not tracer.request.arguments
    if tracer.exits and not wants_arguments:
        message = f"with these arguments and variables the script stops at {tracer.exits[0]}"
        yield warning("script-exits", f"{message}; it was followed past that line")
    for path, place in tracer.unread.items():
        yield info(
            "file-not-read", f"{path} ({place}) is not beside the script, so it was not read"
        )
    if others := {tuple(each.words) for each in tracer.starts} - {tuple(start.words)}:
        message = f"the script starts {len(others) + 1} different jobs"
        yield info("several-jobs", f"{message}; this is about the first at {start.place}")


def _unknown_flags(words: list[str]) -> Iterator[str]:
    """The unknown words that stand where flags could."""
    for first, *values in grouped(words):
        is_flag = first.startswith("--")
        if is_flag and not unknown.is_known(first.partition("=")[0]):
            yield from unknown.names(first.partition("=")[0])
        for at, value in enumerate(values):
            is_value = not at and first not in switches() and "=" not in first
            for name in unknown.names(value) if unknown.is_wholly_unknown(value) else ():
                if (first in TABLE and not is_value) or (
                    _MAY_HOLD_FLAGS.search(name) and not (is_value and first in TABLE)
                ):
                    yield name


def _if_otherwise(guess: Guess, start: Start, other: Start | None) -> Iterator[Finding]:
    """A guess is worth a word only if the other answer gives another job."""
    if other is None:
        return
    ours, theirs = _priced(start), _priced(other)
    if changed := [name for name in ours | theirs if ours.get(name) != theirs.get(name)]:
        names = ", ".join(map(unknown.described, guess.doubts))
        cause = f"{names}; give that with --set" if names else "the cluster's files or programs"
        listed = ", ".join(changed[:4]) + ", ..." * (len(changed) > 4)
        message = f"{listed} may differ: the test at {guess.place} depends on {cause}"
        yield warning("branch-assumed", message)


def _priced(start: Start) -> dict[str, object]:
    torchrun = start.launchers.get("torchrun", {})
    sizes = {f"--{name}": torchrun.get(name) for name in ("nnodes", "nproc-per-node")}
    sizes |= {name: start.environment.get(name) for name in ("NNODES", "NPROC_PER_NODE")}
    overrides = (word.partition("=") for word in start.words if not word.startswith("-"))
    settings = {**{key: (value,) for key, _, value in overrides if value}, **flags_of(start.words)}
    return {**{key: words for key, words in settings.items() if _is_priced(key)}, **sizes}


def _is_priced(key: str) -> bool:
    """By a flag, or by a front end's name for one."""
    name = key.replace("_", "-").lstrip("-")
    return f"--{name.rpartition('.')[2]}" in TABLE or bool(_SIZES_A_FRONT_END.search(name))


class Size(NamedTuple):
    nodes: int
    node_ranks: int

    @property
    def gpus(self) -> int:
        return self.nodes * self.node_ranks

    @classmethod
    def packed(cls, gpus: int, node_gpus: int) -> "Size":
        """GPUs on the fewest nodes that share them evenly."""
        node_ranks = gpus if gpus <= node_gpus else math.gcd(gpus, node_gpus)
        return cls(gpus // node_ranks, node_ranks)


def slurm_options(start: Start) -> dict[str, str]:
    """The allocation's options, under those of the step."""
    return {**start.launchers.get("sbatch", {}), **start.launchers.get("srun", {})}


def whole(text: str | None) -> int | None:
    """A count above zero, or the top of a range such as 2:4 or 2-4."""
    found = re.fullmatch(r"(?:[0-9]{1,9}[:-])?0*([1-9][0-9]{0,8})", (text or "").strip())
    return int(found[1]) if found else None


def started_size(start: Start, nodes: int | None, node_gpus: int) -> Size | None:
    """The job's nodes and ranks. `nodes` wins over the script's count. None if neither says."""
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
    mpirun = launchers.get("mpirun", {})
    node_ranks = whole(mpirun.get("npernode")) or node_gpus
    if nodes:
        return Size(nodes, node_ranks)
    if ranks := mpirun.get("np"):
        return Size.packed(_count(start, "mpirun -np", ranks, "--nodes N"), node_ranks)
    return None


def _tasks(start: Start, slurm: dict[str, str], nodes: int | None, node_gpus: int) -> Size | None:
    """The size of a job in which each of srun's tasks is a rank."""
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
