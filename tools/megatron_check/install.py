"""Find the environment that holds Megatron, installing it into a cache folder the first time."""

import fcntl
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tools.installing import SetupError, cache_home

VERSION = "0.21.0"
WHEELS = {"0.17": "0.17.1", "0.18": "0.18.2", "0.19": "0.19.2", "0.20": "0.20.1", "0.21": VERSION}
"""The last patch of each release whose wheel carries megatron/training, and so the parser."""
REQUIREMENTS = ("torch==2.13.0", "numpy", "packaging", "pyyaml", "einops", "typing_extensions")


def find_environment() -> Path:
    venv = Path(os.environ.get("MEGATRON_CHECK_VENV") or cache_home() / "megatron_check" / VERSION)
    venv = venv.absolute()
    if _is_complete(venv):
        return venv
    try:
        venv.mkdir(parents=True, exist_ok=True)
        lock = os.open(venv, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)  # Several checks may start at once.
            if not _is_complete(venv):
                _install(venv)
        finally:
            os.close(lock)
    except (OSError, subprocess.CalledProcessError) as error:
        raise SetupError(f"cannot install megatron-core {VERSION} in {venv}: {error}") from error
    return venv


def find_release(release: str) -> Path | None:
    """The folder that holds another release's package; None for the environment's own."""
    series = ".".join(release.split(".")[:2])
    if series not in WHEELS or not re.fullmatch(r"[0-9.]+", release):
        raise SetupError(
            f"--release takes {', '.join(WHEELS)}, with or without a patch number. Older wheels "
            "lack the parser; give a checkout of Megatron-LM to --source"
        )
    if (version := WHEELS.get(release, release)) == VERSION:
        return None
    venv = find_environment()
    folder = venv / "releases" / version
    try:
        if not folder.exists():
            folder.parent.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                _unpack(venv, version, Path(scratch, version))
                Path(scratch, version).rename(folder)
    except (OSError, subprocess.CalledProcessError) as error:
        if not folder.exists():  # Or another check was quicker.
            raise SetupError(f"cannot install megatron-core {version}: {error}") from error
    return folder


def _is_complete(venv: Path) -> bool:
    """Megatron is installed last."""
    records = venv.glob(f"lib/*/site-packages/megatron_core-{VERSION}.dist-info")
    return (venv / "bin" / "python").exists() and any(records)


def _install(venv: Path) -> None:
    if any(venv.iterdir()) and not (venv / "pyvenv.cfg").exists():
        raise SetupError(f"{venv} holds other files; set MEGATRON_CHECK_VENV to an empty folder")
    print(f"Installing PyTorch and megatron-core {VERSION} in {venv}", file=sys.stderr)
    _run(sys.executable, "-m", "venv", venv)
    _pip(venv, *REQUIREMENTS)
    python = f"python{sys.version_info.major}.{sys.version_info.minor}"
    _unpack(venv, VERSION, venv / "lib" / python / "site-packages")


def _unpack(venv: Path, version: str, target: Path) -> None:
    # The wheel is tagged for Python 3.12, but its one compiled file, a dataset helper, is not used
    # here, so it is unpacked whatever the interpreter.
    foreign = ["--ignore-requires-python", "--python-version", "3.12", "--only-binary=:all:"]
    _pip(venv, "--no-deps", "--upgrade", *foreign, "--target", target, f"megatron-core=={version}")


def _pip(venv: Path, *words: str | Path) -> None:
    quietly = ("--quiet", "--no-compile", "--disable-pip-version-check")
    _run(venv / "bin" / "python", "-m", "pip", "install", *quietly, *words)


def _run(*command: str | Path) -> None:
    subprocess.run(command, stdout=sys.stderr, check=True)
