"""Progress on standard error: one line redrawn on a terminal, and ever fewer lines in a log."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator

from placer.cli import streams
from placer.report.terminal.text import printable

REDRAW_S = 0.2
FIRST_LOG_S = 3.0
LONGEST_SILENCE_S = 60.0

_CLEAR_LINE = "\r\x1b[K"


@contextlib.contextmanager
def show_progress(first: str) -> Iterator[Callable[[str], None]]:
    """Gives the function that says what is being done now. Quick work shows nothing."""
    latest, started, done = first, time.monotonic(), threading.Event()

    def update(message: str) -> None:
        nonlocal latest
        latest = message

    def status() -> str:
        return f"[{time.monotonic() - started:.0f} s] {latest}"

    on_terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
    # A thread, since one solver call may run long without a word.
    thread = threading.Thread(target=_redraw if on_terminal else _log, args=(status, done))
    thread.daemon = True
    thread.start()
    try:
        yield update
    finally:
        done.set()
        thread.join()


def _redraw(status: Callable[[], str], done: threading.Event) -> None:
    while not done.wait(REDRAW_S):
        # A line that wrapped could not be cleared.
        streams.write_aside(_CLEAR_LINE + printable(status())[: _columns() - 1])
    streams.write_aside(_CLEAR_LINE)


def _log(status: Callable[[], str], done: threading.Event) -> None:
    silence_s = FIRST_LOG_S
    while not done.wait(silence_s):
        streams.tell(status())
        silence_s = min(2 * silence_s, LONGEST_SILENCE_S)


def _columns() -> int:
    try:
        return os.get_terminal_size(sys.stderr.fileno()).columns or 80
    except OSError:
        return 80
