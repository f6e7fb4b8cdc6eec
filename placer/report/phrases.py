"""What the terminal and the page both say of a plan."""

from placer.report.terminal.text import counted, percent, seconds
from placer.spec.estimate import Estimate
from placer.spec.layout import Layout
from placer.spec.plan import Change, SolverReport
from placer.spec.training import Training


def degrees(layout: Layout) -> str:
    """Such as `TP4 DP32 PP4`. Empty on one GPU."""
    keys = ("tp", "cp", "etp", "ep", "dp", "pp", "vpp")
    named = (f"{key.upper()}{getattr(layout, key)}" for key in keys if getattr(layout, key) > 1)
    return " ".join(named)


def batch(training: Training) -> str:
    return f"{counted(training.global_batch, 'sequence')} of {training.seq_len:,} tokens a step"


def step_and_mfu(estimate: Estimate) -> str:
    doubt = "" if estimate.fits else " if it fitted"
    return f"{seconds(estimate.step_s)}{doubt}; MFU {percent(estimate.mfu)}"


def memory_use(estimate: Estimate) -> str:
    return f"{estimate.peak_memory_gib:,.1f} GiB of {estimate.memory_limit_gib:,.1f} usable"


def order_worth(gain: float) -> str:
    """Stands between a node order and the one that it is compared with."""
    if gain > 0:
        return f"saves {percent(gain)} of the step over"
    return f"is {percent(-gain)} slower than" if gain < 0 else "gains nothing over"


def proof(solver: SolverReport) -> str:
    if solver.status == "optimal":
        return "proved optimal"
    return f"proved gap {percent(solver.gap)} to a bound of {seconds(solver.bound_s)}"


def goal(solver: SolverReport) -> str:
    return "step time" if solver.objective == "step-time" else "exposed communication"


def moves(change: Change) -> str:
    keys = ", ".join(change.layout_keys)
    layout = f"the layout changed in {keys}" if keys else "the layout is kept"
    return f"{counted(change.moved_nodes, 'node')} moved; {layout}"


def checkpoint(change: Change) -> str:
    fate = "must be resharded" if change.reshard_checkpoint else "needs no resharding"
    return f"the checkpoint {fate}"
