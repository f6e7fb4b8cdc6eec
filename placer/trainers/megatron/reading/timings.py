"""How long a step took, from the progress lines of a Megatron log."""

import re
from statistics import median, quantiles
from typing import NamedTuple

from placer.errors import InputError
from placer.trainers.megatron.reading.log import END_OF_ARGUMENTS

FEW_READINGS = 5
"""With fewer steady readings than this, a step time deserves a warning."""

_MARK = "elapsed time per iteration"
_MAX_LINE_CHARACTERS = 4000
# A line may start with a rank, a time or both. Megatron-DeepSpeed gives seconds.
_ITERATION = re.compile(r"iteration +([0-9]{1,12}) ?/ *[0-9]")
_ELAPSED = re.compile(_MARK + r" \((ms|s)\): *([0-9]{1,12}(?:\.[0-9]{1,12})?)(?![\w.])")
_BATCH = re.compile(r"global batch size: *([0-9]{1,9}) *\|")


class Timing(NamedTuple):
    """The steady part of a run."""

    step_s: float
    """The median, so that a checkpoint or a stall does not move it."""
    spread: float
    """The interquartile range, as a share of `step_s`."""
    readings: int
    """Progress lines that count; each is the mean of `--log-interval` steps."""
    global_batch: int | None
    place: str


class _Line(NamedTuple):
    number: int
    iteration: int
    step_s: float
    global_batch: int | None


def has_timings(text: str) -> bool:
    return _MARK in text


def logged_timing(text: str, name: str) -> Timing:
    """Of the last run in the text, at its last batch size, once it has warmed up."""
    lines = _last_run(text)
    if not lines:
        raise InputError(
            f"{name}: its last run has no line with '{_MARK}'; Megatron prints them on the last "
            "rank, so give the output of all ranks"
        )
    place = f"{name}:{lines[0].number}"
    if len(lines) == 1:
        raise InputError(
            f"{place}: this is the only timing, and the first includes start-up; "
            "run for 20 steps or more, with --log-interval 1"
        )
    batch = lines[-1].global_batch
    # The first line includes compiling and connecting, and clocks and caches settle after it.
    warm = [line.step_s for line in lines[1:] if line.global_batch == batch]
    steady = warm[len(warm) // 4 :]
    step_s = median(steady)
    low, _, high = quantiles(steady, method="inclusive") if len(steady) > 1 else (0, 0, 0)
    return Timing(step_s, (high - low) / step_s, len(steady), batch, place)


def _last_run(text: str) -> list[_Line]:
    """A restart prints its arguments again, or goes back to an earlier iteration."""
    run: list[_Line] = []
    for number, written in enumerate(text.split("\n"), 1):
        if END_OF_ARGUMENTS in written:
            run = []
        elif _MARK in written and (line := _parse(number, written[:_MAX_LINE_CHARACTERS])):
            if run and line.iteration < run[-1].iteration:
                run = []
            # Several ranks, or a logger and stdout, may print the same iteration.
            if not run or line.iteration > run[-1].iteration:
                run.append(line)
    return run


def _parse(number: int, written: str) -> _Line | None:
    iteration, elapsed = _ITERATION.search(written), _ELAPSED.search(written)
    # A line with no bar after the time was cut short, perhaps inside the number.
    if not iteration or not elapsed or "|" not in written[elapsed.end() :]:
        return None
    step_s = float(elapsed[2]) / (1000 if elapsed[1] == "ms" else 1)
    batch = _BATCH.search(written)
    line = _Line(number, int(iteration[1]), step_s, int(batch[1]) if batch else None)
    return line if step_s > 0 else None
