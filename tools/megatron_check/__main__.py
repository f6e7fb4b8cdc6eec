"""Check the launches that the command line names, and print an answer for each."""

import argparse
import json
import os
import sys
from pathlib import Path

import tools.megatron_check
from tools.installing import SetupError
from tools.megatron_check.case import GPU_ARCHS, PHASES, Case, Json, UsageError, read_batch
from tools.megatron_check.forks import check_all, silenced
from tools.megatron_check.install import VERSION, find_environment, find_release
from tools.megatron_check.stand_ins import import_megatron

UNAVAILABLE = 3
STATUS_OF_VERDICT = {True: 0, False: 1, None: 4}


def make_parser() -> argparse.ArgumentParser:
    """The parser of everything before `--`."""
    parser = argparse.ArgumentParser(
        prog="python -m tools.megatron_check",
        description=tools.megatron_check.__doc__,
        formatter_class=argparse.RawTextHelpFormatter,
        allow_abbrev=False,
    )
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--world-size", type=int, metavar="N", help="GPUs in the job")
    mode.add_argument("--batch", metavar="FILE", help="check a file of JSON lines")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--release", default=VERSION, help="the wheel to check with, such as 0.18")
    which.add_argument("--source", type=Path, metavar="DIR", help="a checkout of Megatron-LM")
    add = parser.add_argument
    add("--until", choices=PHASES, default=PHASES[-1], help="the last phase to run")
    add("--gpu-arch", type=int, choices=GPU_ARCHS, default=9, help="Ampere, Hopper or Blackwell")
    add("--all-stages", action="store_true", help="build every pipeline rank")
    add("--env", action="append", metavar="K=V", help="a variable of the launch; repeatable")
    add("--no-groups", action="store_true", help="leave the rank lists out of the answer")
    add("--jobs", type=int, default=1, metavar="N", help="cases to check at a time")
    add("--verbose", action="store_true", help="show Megatron's own output on stderr")
    return parser


def case_defaults(options: argparse.Namespace, flags: list[str]) -> Json:
    """What the options say about every case."""
    if bool(flags) != (options.world_size is not None):
        raise UsageError("Megatron's flags go after --, with --world-size and only with it")
    if options.jobs < 1:
        raise UsageError("--jobs must be at least 1")
    if options.source and not (options.source / "megatron/training/arguments.py").is_file():
        raise UsageError(f"{options.source} has no megatron/training; give Megatron-LM's root")
    defaults: Json = {key: getattr(options, key) for key in ("gpu_arch", "all_stages", "until")}
    if options.env:
        if any(item.find("=") < 1 for item in options.env):
            raise UsageError("--env takes NAME=VALUE")
        defaults["env"] = dict(item.split("=", 1) for item in options.env)
    return defaults


def enter_environment(argv: list[str]) -> None:
    """Start again under the interpreter that has Megatron, unless this is it."""
    venv = find_environment()
    if venv.resolve() != Path(sys.prefix).resolve():
        python = str(venv / "bin" / "python")
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).resolve().parents[2])}
        # Bytecode is kept with the environment, since compiling PyTorch is most of a start.
        environment |= {
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": str(venv / "bytecode"),
        }
        os.execve(python, [python, "-m", "tools.megatron_check", *argv], environment)


def answer_all(cases: list[Case], options: argparse.Namespace) -> int:
    status, stdout = 0, sys.stdout
    if folder := options.source or find_release(options.release):
        sys.path.insert(0, str(folder.resolve()))
    with silenced(not options.verbose):
        import_megatron()
        for answer in check_all(cases, options.jobs):
            if options.no_groups:
                answer["groups"] = None
            print(json.dumps(answer), file=stdout, flush=True)
            status = max(status, STATUS_OF_VERDICT[answer["accepted"]])
    return status


def main(argv: list[str]) -> int:
    split = argv.index("--") if "--" in argv else len(argv)
    flags, parser = argv[split + 1 :], make_parser()
    options = parser.parse_args(argv[:split])
    try:
        defaults = case_defaults(options, flags)
        cases = [Case(options.world_size, flags, **defaults)] if flags else []
        enter_environment(argv)  # Before the batch is read, which may be standard input.
        return answer_all(cases or read_batch(options.batch, defaults), options)
    except UsageError as error:
        parser.error(str(error))
    except (SetupError, ImportError) as error:
        print(f"Megatron is unavailable: {error}", file=sys.stderr)
        return UNAVAILABLE


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
