"""How a short run of Megatron ended, from its log."""

import re

from placer.errors import InputError
from placer.spec.trial import Measured
from placer.spec.units import MIB
from placer.trainers.megatron.reading.log import logged_timing

_OUT_OF_MEMORY = re.compile(
    r"OutOfMemoryError|(CUDA|Cuda)[ a-z0-9:']{0,20}out of memory"
    r"|CUBLAS_STATUS_ALLOC_FAILED|oom.kill"
)
_CRASH = re.compile(
    r"placer: error: .*|\b\w+(Error|Exception): .*|Traceback \(most|CANCELLED AT.*|srun: error.*"
)
_PROGRESS = re.compile(r"iteration +([0-9]{1,12}) ?/ *([0-9]{1,12}) *\|.*\(m?s\): *[0-9.]+ *\|")
_ALLOCATED_MIB = re.compile(r"max allocated: *([0-9]{1,9}(?:\.[0-9]{1,12})?) *\|")
_BRIDGE_ALLOCATED_GB = re.compile(
    r"mem-max-allocated-gigabytes: ([0-9]{1,9}(?:\.[0-9]{1,12})?) *\|"
)
_MOST_CHARACTERS, _SHOWN_CHARACTERS = 2000, 160


def outcome(text: str, steps: int) -> Measured:
    """A run is ok if it reached its last step, or at least so many with no sign of a fault."""
    lines = [line[:_MOST_CHARACTERS] for line in text.split("\n")]
    allocated = [float(found[1]) for found in map(_ALLOCATED_MIB.search, lines) if found]
    in_gb = (found[1] for found in map(_BRIDGE_ALLOCATED_GB.search, lines) if found)
    allocated += [float(size) * 1e9 / MIB for size in in_gb]
    memory_gib = max(allocated) / 1024 if allocated else None
    progress = [found for found in map(_PROGRESS.search, lines) if found]
    done, last = map(int, progress[-1].groups()) if progress else (0, steps)
    after = f"after step {done}" if done else "before its first step"
    if any(map(_OUT_OF_MEMORY.search, lines)):
        return Measured(status="oom", detail=after, measured_memory_gib=memory_gib)
    signs = sorted((found[0] for found in map(_CRASH.search, lines) if found), key=_vagueness)
    if done < last and (signs or done < steps):
        why = (
            signs[0][:_SHOWN_CHARACTERS].removeprefix("placer: error: ")
            if signs
            else "the log is cut"
        )
        return Measured(status="failed", detail=f"{after}: {why}", measured_memory_gib=memory_gib)
    try:
        timing = logged_timing(text, "")
    except InputError:
        return Measured(status="failed", detail="it has no step after warm-up")
    return Measured(
        status="ok",
        measured_step_s=timing.step_s,
        spread=timing.spread,
        measured_memory_gib=memory_gib,
    )


def _vagueness(sign: str) -> int:
    """Slurm and the launcher also report the end of a run whose cause is named elsewhere."""
    if sign.startswith(("Traceback", "srun", "CANCELLED")):
        return 2
    return int("exit status" in sign)
