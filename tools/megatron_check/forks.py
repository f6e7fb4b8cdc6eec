"""Each case runs in a fork of a process that has imported Megatron once."""

import collections
import contextlib
import json
import logging
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from tools.megatron_check.case import Case, Json, blank_answer
from tools.megatron_check.older import launch


@contextlib.contextmanager
def silenced(enabled: bool) -> Iterator[None]:
    """Keep Megatron's printing off stdout, and off stderr too if enabled."""
    if enabled:
        logging.disable()
    with Path(os.devnull).open("w") as null:
        sink = null if enabled else sys.stderr
        with contextlib.redirect_stdout(sink), contextlib.redirect_stderr(sink):
            yield


def start(case: Case) -> tuple[Case, int, IO[str]]:
    """Fork a child that checks the case and leaves its answer in a temporary file."""
    output = tempfile.TemporaryFile("w+")  # noqa: SIM115 (closed by finish)
    pid = os.fork()
    if pid == 0:
        try:
            # Some flags make Megatron write files.
            with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
                json.dump(launch(case).run(), output)
            output.flush()
            os._exit(0)
        finally:
            os._exit(1)
    return case, pid, output


def finish(case: Case, pid: int, output: IO[str]) -> Json:
    """Wait for a child and return its answer."""
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with output:
        if status:
            return blank_answer(case) | {"error": f"the check died with status {status}"}
        output.seek(0)
        return dict(json.load(output))


def check_all(cases: Sequence[Case], jobs: int) -> Iterator[Json]:
    """Yield the answers in order, checking up to `jobs` cases at a time."""
    running: collections.deque[tuple[Case, int, IO[str]]] = collections.deque()
    for case in cases:
        if len(running) == jobs:
            yield finish(*running.popleft())
        running.append(start(case))
    while running:
        yield finish(*running.popleft())
