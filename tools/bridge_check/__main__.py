"""Check the cases on standard input, and print an answer for each."""

import argparse
import json
import multiprocessing
import os
import sys
from pathlib import Path

import tools.bridge_check
from tools.bridge_check.case import answer
from tools.bridge_check.install import find_environment
from tools.bridge_check.stand_ins import import_bridge
from tools.installing import SetupError
from tools.megatron_check.forks import silenced

UNAVAILABLE = 3


def enter_environment(argv: list[str]) -> None:
    """Start again under the interpreter that has Bridge, unless this is it."""
    venv = find_environment()
    if venv.resolve() != Path(sys.prefix).resolve():
        python, root = str(venv / "bin" / "python"), str(Path(__file__).resolve().parents[2])
        own = {"PYTHONPATH": root, "HF_HUB_OFFLINE": "1", "PYTHONDONTWRITEBYTECODE": ""}
        own["PYTHONPYCACHEPREFIX"] = str(venv / "bytecode")
        os.execve(python, [python, "-m", "tools.bridge_check", *argv], os.environ | own)


def answer_all(jobs: int) -> None:
    cases, stdout = [json.loads(line) for line in sys.stdin if line.strip()], sys.stdout
    with silenced(True):
        import_bridge()
        with multiprocessing.get_context("fork").Pool(jobs, maxtasksperchild=1) as pool:
            for each in pool.imap(answer, cases):
                print(json.dumps(each), file=stdout, flush=True)


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m tools.bridge_check",
        description=tools.bridge_check.__doc__,
        formatter_class=argparse.RawTextHelpFormatter,
    )
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="cases at a time")
    jobs = max(1, parser.parse_args(argv).jobs)
    try:
        enter_environment(argv)
        answer_all(jobs)
    except (SetupError, ImportError) as error:
        print(f"Megatron-Bridge is unavailable: {error}", file=sys.stderr)
        return UNAVAILABLE
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
