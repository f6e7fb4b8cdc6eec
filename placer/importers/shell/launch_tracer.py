"""Follow a script through sbatch, srun, bash -c, torchrun and other scripts, to what it starts."""

import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from placer.errors import InputError
from placer.importers.files.located import Place
from placer.importers.files.text import read_text
from placer.importers.shell import filters, unknown
from placer.importers.shell.conditions import Answer
from placer.importers.shell.flow import JumpError
from placer.importers.shell.interpreter import Interpreter
from placer.importers.shell.options import (
    Options,
    sbatch_directives,
    slurm_variables,
    split_options,
    step_variables,
)
from placer.importers.shell.state import Budget, Guess, Scope, State
from placer.importers.shell.syntax import ScriptError, Substitution

MAX_SCRIPT_BYTES = 2**17

_SHELL = re.compile(r"(ba|da|z)?sh")
_PYTHON = re.compile(r"python[0-9.]*")
_LAUNCHERS = ("sbatch", "srun", "torchrun", "ft_launcher", "deepspeed", "mpirun", "mpiexec")
_ONLY_MENTIONS = ("printf", "grep", "sed", "awk", "which", "type", "pkill", "pgrep", "logger")
_OF_EACH_TASK = ("SLURM_PROCID", "SLURM_NODEID", "SLURM_LOCALID", "SLURMD_NODENAME")
_GPU_COUNT = re.compile(
    r"(nvidia-smi (-L|--list-gpus|--query-gpu)[^|]*\| *wc -l( *\| *(tr|xargs)[^|]*)?"
    r"|device_count\(\).*)$"
)
_NVLINK_COUNT = re.compile(r"nvidia-smi topo -m[^|]*\| *grep -o ['\"]?NV[^|]*\| *wc -l$")
_OTHER_HARDWARE = ("import torch_npu", "npu-smi", "rocm-smi")
_NODE_COUNT = re.compile(r"scontrol show hostnames?[^|]*\| *wc -l *$")
_RANKS_A_NODE = re.compile(r"(?<!\S)(?:--?(?:npernode|ppn|N) (\S+)|ppr:([0-9]+):node\b)")
_OVERRIDE = re.compile(r"\+{0,2}\w+(\.\w+)+=")
_RAY_VARIABLE = re.compile(r'"([A-Z][A-Z0-9_]*)"\s*:\s*"([^"]*)"')
_FIRST_NODE = re.compile(r"scontrol show hostnames?[^|]*(\| *head -n? ?1 *)?$")


class Request(NamedTuple):
    """What a script is given, and what the cluster would tell it."""

    arguments: Sequence[str]
    variables: Mapping[str, str]
    nodes: int | None
    node_gpus: int


class Start(NamedTuple):
    """A program that the script would start, and by what means."""

    place: Place
    words: list[str]
    environment: dict[str, str]
    unexported: dict[str, str]
    launchers: dict[str, Options]
    """The options of each launcher on the way: sbatch, srun, torchrun, deepspeed or mpirun."""


class LaunchTracer(Interpreter):
    """Follows a script through its launchers, and records the commands that `wanted` picks."""

    def __init__(
        self,
        path: str,
        request: Request,
        wanted: Callable[[list[str]], bool],
        budget: Budget,
        reversed_guess: Guess | None = None,
    ) -> None:
        whole = Path(path).expanduser().absolute()
        scope = Scope([str(whole), *request.arguments])
        scope.export({"PWD": str(Path.cwd()), "BASH_SOURCE": str(whole)})
        super().__init__(State(scope, request.variables, budget), reversed_guess)
        self.state.place = Place(path, 1)
        self.request, self.wanted, self.folder = request, wanted, whole.parent
        self.starts: list[Start] = []
        self.unread: dict[str, Place] = {}
        """Files that are sourced, but are not here."""
        self.strays: dict[Place, str] = {}
        """Lines that begin with a flag, or with an override such as `model.layers=2`."""
        self.late_directives: list[Place] = []
        self.files = [path]
        """Those whose commands were followed."""
        self._launchers: dict[str, Options] = {}
        self._open = [whole]

    def follow(self, text: str) -> None:
        try:
            with suppress(JumpError):
                self._batch(text, self.state.place.file, {})
        except ScriptError as error:
            raise InputError(f"{self.state.place}: {error}") from None
        except RecursionError:
            raise InputError(f"{self.state.place}: is nested too deeply to follow") from None

    def has_started(self) -> bool:
        return bool(self.starts)

    def is_here(self, path: str) -> bool:
        return filters.file_key(path, self.state) in self.written or self._local(path) is not None

    def substitute(self, substitution: Substitution) -> str:
        source = " ".join(substitution.source[:500].split())
        if _GPU_COUNT.search(source):
            return str(self.request.node_gpus)
        if _NVLINK_COUNT.search(source):
            return str(self.request.node_gpus * (self.request.node_gpus - 1))
        if _NODE_COUNT.search(source):
            return self.state.value("SLURM_NNODES")
        if _FIRST_NODE.search(source):
            return unknown.mark("output", unknown.FIRST_LISTED_NODE)
        return super().substitute(substitution)

    def program(self, words: list[str]) -> None:
        self.state.budget.spend(1 + len(words) // 10)
        name, rest = posixpath.basename(words[0]), words[1:]
        if words[0].startswith("--") or _OVERRIDE.match(words[0][:200]):
            self.strays[self.state.place] = words[0]
        elif any(word in _OTHER_HARDWARE for word in words[:3]):
            self.conclude(Answer(False))
        elif name in ("source", ".") and rest:
            self._source(rest[0], rest[1:])
        elif name == "cat" and len(rest) == 1 and (text := self.text_of(rest[0])):
            self.stdout.append(text[0])
        elif name in _LAUNCHERS:
            self._launcher(name, rest)
        elif _SHELL.fullmatch(name) or name.endswith((".sh", ".bash")):
            self._shell(rest if _SHELL.fullmatch(name) else words)
        elif _PYTHON.fullmatch(name) and (module := _torchrun_module(rest)):
            self._launcher("torchrun", rest[module:])
        else:
            self._other(words)

    def _other(self, words: list[str]) -> None:
        """Follow a program that may be a wrapper, such as env, numactl, nsys or a container's."""
        name = posixpath.basename(words[0])
        inner = next((at for at, word in enumerate(words) if at and _starts_ranks(word)), None)
        is_final = any(word.endswith(".py") for word in words[:inner]) or _PYTHON.fullmatch(name)
        if name in _ONLY_MENTIONS or words[:2] == ["command", "-v"]:
            pass
        elif inner and not is_final and not self.wanted(words[:inner]):
            settings = _ray_settings(words[:inner]) if name == "ray" else _settings(words[1:inner])
            with self.exporting(settings):
                self.program(words[inner:])
            return
        elif name == "ssh" and " " in words[-1]:
            self._shell(["-c", words[-1]])
        elif self.wanted(words):
            prefix = takewhile(lambda word: "=" in word, words[1:]) if name == "env" else ()
            with self.exporting(_settings(list(prefix))):
                self._record(words)
        self.stdout.append(unknown.mark("output"))
        self.conclude(Answer(True, unknown.mark("output")))

    def _record(self, words: list[str]) -> None:
        scope = self.state.scope
        self.state.budget.spend(len(scope.variables) // 10)
        private = {
            name: items.get("0", "")
            for name, items in scope.variables.items()
            if name not in scope.exported
        }
        self.starts.append(
            Start(self.state.place, words, scope.environment(), private, self._launchers)
        )

    def _launcher(self, name: str, words: list[str]) -> None:
        outer = self._launchers
        with self.subshell():
            try:
                if name == "sbatch":
                    self._sbatch(*split_options(words, "sbatch"))
                elif name == "srun":
                    self._srun(*split_options(words, "slurm"))
                elif name.startswith("mpi"):
                    self._mpirun(words)
                else:
                    options, command = split_options(words, "torchrun")
                    self._launchers = {**outer, name.replace("ft_launcher", "torchrun"): options}
                    if command:
                        self.program(command)
            finally:
                self._launchers = outer

    def _sbatch(self, options: Options, command: list[str]) -> None:
        found = self.text_of(command[0]) if command else (options.get("wrap", self.stdin), None)
        if found is not None:
            with self.subshell(self._child(command or ["sbatch"])):
                self.state.scope.export(_settings(options.get("export", "").split(",")))
                self._batch(*found, options)

    def _batch(self, text: str, file: str | None, given: Options) -> None:
        """Tell the script what Slurm would."""
        directives, late = sbatch_directives(text)
        self.late_directives += [Place(file, line) for line in late if file]
        options = {**directives, **given}
        if self.request.nodes:
            options["nodes"] = str(self.request.nodes)
        if directives or given:
            self._launchers = {**self._launchers, "sbatch": options}
        if options:
            told = slurm_variables(options, self.request.node_gpus)
            self.state.scope.export({**told, **self.state.pinned})
        self.run_text(text, file)

    def _srun(self, options: Options, command: list[str]) -> None:
        self._launchers = {**self._launchers, "srun": options}
        names = [*_OF_EACH_TASK, *(["RANK", "LOCAL_RANK"] * ("container-image" in options))]
        self.state.scope.export({name: unknown.mark("task", name) for name in names})
        self.state.scope.export(_settings(options.get("export", "").split(",")))
        job = dict(self._launchers.get("sbatch", {}))
        if "ntasks" in options or "ntasks-per-node" in options:
            job = {name: value for name, value in job.items() if not name.startswith("ntasks")}
        told = step_variables({**job, **options}, self.request.node_gpus)
        self.state.scope.export({name: self.state.pinned.get(name, n) for name, n in told.items()})
        if command:
            self.program(command)

    def _mpirun(self, words: list[str]) -> None:
        counts = (
            words[at + 1] for at, word in enumerate(words[:-1]) if word in ("-n", "-np", "--np")
        )
        each = _RANKS_A_NODE.search(" ".join(words[:200]))
        options = {"np": next(counts, ""), "npernode": each[1] or each[2] if each else ""}
        self._launchers = {**self._launchers, "mpirun": options}
        self._other(["env", *words])

    def _shell(self, words: list[str]) -> None:
        options = ""
        while words and words[0].startswith(("-", "+")):
            options += "" if words[0].startswith("--") else words[0]
            words = words[2 if words[0].endswith("o") else 1 :]
        if "c" in options and words:
            found: tuple[str, str | None] | None = (words[0], None)
            words = words[1:] or ["bash"]
        else:
            found = self.text_of(words[0]) if words else (self.stdin, None)
        if found is None:
            self._other(words)
        else:
            with self.subshell(self._child(words or ["bash"])):
                self._run_file(*found)

    def _child(self, arguments: list[str]) -> Scope:
        child = Scope(list(arguments), functions=dict(self.state.scope.functions))
        child.export(self.state.scope.environment())
        return child

    def _source(self, path: str, arguments: list[str]) -> None:
        found, scope = self.text_of(path), self.state.scope
        if found is None:
            self.unread.setdefault(unknown.readable(path), self.state.place)
            return
        outer = scope.arguments
        if arguments:
            scope.arguments = [outer[0], *arguments]
        with self.until("return"):
            self._run_file(*found)
        if arguments:
            scope.arguments = outer

    def _run_file(self, text: str, file: str | None) -> None:
        if file is None:
            self.run_text(text)
            return
        self._open.append(Path(file).absolute())
        self.files.append(file)
        try:
            with self.exporting({"BASH_SOURCE": str(self._open[-1])}):
                self.run_text(text, file)
        finally:
            self._open.pop()

    def text_of(self, path: str) -> tuple[str, str | None] | None:
        """A file's text, and its name unless the script itself wrote it."""
        if (written := self.written.get(filters.file_key(path, self.state))) is not None:
            return written, None
        local = self._local(path)
        # A script may submit itself, and a pasted prompt may name it.
        if local is None or local in self._open:
            return None
        try:
            text = read_text(local, MAX_SCRIPT_BYTES)
        except InputError:
            return None
        here = Path.cwd()
        shown = local.relative_to(here) if local.is_relative_to(here) else local
        return self.state.budget.spend_on(text), str(shown)

    def _local(self, path: str) -> Path | None:
        """The file as it is here: near the script or under the working folder, never elsewhere.
        The cluster's copy of the script's folder may have another path."""
        self.state.budget.spend(10)
        tried = [filters.resolved(path, self.state), path, posixpath.basename(path)]
        roots = (self.folder.parent, Path.cwd())
        if path.startswith("/") and not any(Path(path).is_relative_to(root) for root in roots):
            # /root/project/scripts/models/a.sh is scripts/models/a.sh in a copy of the project.
            parts = path.split("/")[-6:]
            tails = ["/".join(parts[at:]) for at in range(1, len(parts) - 1)]
            tried += [f"{root}/{tail}" for tail in tails for root in (self.folder, *roots)]
        for each in tried:
            found = Path(posixpath.normpath(self.folder / each[:4096]))
            near = found.parent == self.folder or any(
                root.name and found.is_relative_to(root) for root in roots
            )
            if near and posixpath.isfile(found):
                return found
        return None


def _starts_ranks(word: str) -> bool:
    name = posixpath.basename(word)
    return name in _LAUNCHERS or bool(_SHELL.fullmatch(name) or _PYTHON.fullmatch(name))


def _torchrun_module(words: list[str]) -> int | None:
    """Where the options of `python -m torch.distributed.run` begin."""
    modules = ("torch.distributed.run", "torch.distributed.launch")
    return next((at + 1 for at, word in enumerate(words[:6]) if word in modules), None)


def _ray_settings(words: list[str]) -> dict[str, str]:
    """The variables of `ray job submit --runtime-env-json`. A file or a program may set any."""
    text = " ".join(words)
    found = dict(_RAY_VARIABLE.findall(text))
    is_open = not found and "--runtime-env" in text and "{" not in text
    return {"CUDA_DEVICE_MAX_CONNECTIONS": unknown.mark("output")} if is_open else found


def _settings(words: list[str]) -> dict[str, str]:
    pairs = (word.removeprefix("--env=").partition("=") for word in words)
    return {name: value for name, equals, value in pairs if equals and name.isidentifier()}
