"""When to stop early: a time limit, or Ctrl-C."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Iterator


class Clock:
    """The search asks it between steps, each of which has its own work limit."""

    def __init__(self, limit_s: float | None = None) -> None:
        self._end_s = time.monotonic() + (math.inf if limit_s is None else limit_s)
        self.has_limit, self._limit_s = limit_s is not None, limit_s or 0.0
        self.stopped = False
        """Whether any work was given up."""
        self._interrupted = False

    @property
    def left_s(self) -> float:
        return 0.0 if self._interrupted else max(0.0, self._end_s - time.monotonic())

    def is_up(self) -> bool:
        return self.is_past(1)

    def is_past(self, share: float) -> bool:
        """Whether this share of the time is spent, for work that must leave some to the next."""
        is_past = self.left_s <= (1 - share) * self._limit_s
        self.stopped = self.stopped or is_past
        return is_past

    @contextlib.contextmanager
    def catching_interrupt(self) -> Iterator[None]:
        """The first Ctrl-C ends the search with its best plan, and a second ends the program."""
        ours = threading.current_thread() is threading.main_thread()
        if not ours or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            yield
            return

        def interrupt(*_: object) -> None:
            self._interrupted = True
            signal.signal(signal.SIGINT, signal.default_int_handler)

        signal.signal(signal.SIGINT, interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)
