"""Find the environment that holds Bridge, installing it into a cache folder the first time."""

import fcntl
import os
import subprocess
import sys
from pathlib import Path

from tools.installing import SetupError, cache_home
from tools.megatron_check import install as core

VERSION = "0.8.0"
REQUIREMENTS = ("transformers>=5.21.1,<5.24", "hydra-core>=1.3.4,<1.4", "pillow", "rich")
_SITE = f"lib/python{sys.version_info.major}.{sys.version_info.minor}/site-packages"


def find_environment() -> Path:
    """It takes PyTorch and Megatron Core from the other tool's, which it leaves as it is."""
    venv, below = (cache_home() / "bridge_check" / VERSION).absolute(), core.find_environment()
    try:
        venv.mkdir(parents=True, exist_ok=True)
        with (venv / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # Several checks may start at once.
            if not (venv / _SITE / f"megatron_bridge-{VERSION}.dist-info").exists():
                _install(venv, below)
            elif (venv / _SITE / "core.pth").read_text() != str(below / _SITE):
                (venv / _SITE / "core.pth").write_text(str(below / _SITE))
    except (OSError, subprocess.CalledProcessError) as error:
        raise SetupError(f"cannot install megatron-bridge {VERSION} in {venv}: {error}") from error
    return venv


def _install(venv: Path, below: Path) -> None:
    print(f"Installing megatron-bridge {VERSION} in {venv}", file=sys.stderr)
    _run(sys.executable, "-m", "venv", "--without-pip", venv)
    (venv / _SITE / "core.pth").write_text(str(below / _SITE))
    pip = [str(venv / "bin" / "python"), "-m", "pip", "install", "--quiet", "--no-compile"]
    pip.append("--disable-pip-version-check")
    _run(*pip, *REQUIREMENTS)
    # The wheel asks for Python 3.12, and for gigabytes of GPU libraries. It needs neither here.
    _run(*pip, "--no-deps", "--ignore-requires-python", f"megatron-bridge=={VERSION}")


def _run(*command: str | Path) -> None:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run(command, stdout=sys.stderr, check=True, env=environment)
