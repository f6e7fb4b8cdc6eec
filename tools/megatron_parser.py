"""Print every flag of real Megatron's parser as JSON, in the terms of placer's flags.csv.

Usage: python -m tools.megatron_parser [RELEASE, or a checkout of Megatron-LM]

It runs in the environment of tools/megatron_check, and installs that if need be.
"""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import Any

from tools.megatron_check.forks import silenced
from tools.megatron_check.install import VERSION, find_environment, find_release
from tools.megatron_check.stand_ins import import_megatron


def described(action: argparse.Action) -> dict[str, str]:
    def word(value: Any) -> str:
        return str(getattr(value, "name", value))

    number = "int" if action.type is int else "float" if action.type is float else ""
    default = action.default
    if isinstance(default, list):
        default = default[0] if len(default) == 1 else None
    return {
        "nargs": "1" if action.nargs is None else str(action.nargs),
        "values": "|".join(map(word, action.choices or ())) or number,
        "default": "" if action.nargs == 0 or default is None else word(default),
    }


def main(release: str = VERSION) -> None:
    venv = find_environment()
    if venv.resolve() != Path(sys.prefix).resolve():
        python = str(venv / "bin" / "python")
        paths = {"PYTHONPATH": Path(__file__).parents[1], "PYTHONPYCACHEPREFIX": venv / "bytecode"}
        environment = os.environ | {name: str(path) for name, path in paths.items()}
        os.execve(python, [python, "-m", "tools.megatron_parser", release], environment)
    if folder := Path(release) if Path(release).is_dir() else find_release(release):
        sys.path.insert(0, str(folder.resolve()))
    with silenced(True):
        import_megatron()
        from megatron.training.arguments import add_megatron_arguments

        parser = add_megatron_arguments(argparse.ArgumentParser(add_help=False))
    print(json.dumps({flag: described(a) for a in parser._actions for flag in a.option_strings}))


if __name__ == "__main__":
    main(*sys.argv[1:2])
