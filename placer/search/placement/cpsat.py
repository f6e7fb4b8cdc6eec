"""Running CP-SAT so that the same input gives the same answer."""

import math
from typing import NamedTuple

from ortools.sat.python import cp_model

from placer.search.clock import Clock

TICKS = 10**9
"""The incumbent's value in the solver's integers."""


class Outcome(NamedTuple):
    solver: cp_model.CpSolver
    found: bool
    proved: bool
    """Whether nothing better is left in the model."""


def run(
    model: cp_model.CpModel, work_limit: float, clock: Clock, *, first: bool = False
) -> Outcome:
    """`work_limit` is in CP-SAT's deterministic seconds, which do not depend on the machine. With
    `first`, any solution will do, and the linear relaxation only slows the search for one."""
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    solver.parameters.max_deterministic_time = work_limit
    solver.parameters.catch_sigint_signal = False
    # Both models are built tight and break their own symmetries; probing them costs more than
    # it saves.
    solver.parameters.cp_model_probing_level = 0
    solver.parameters.symmetry_level = 0
    solver.parameters.max_presolve_iterations = 1
    solver.parameters.stop_after_first_solution = first
    solver.parameters.linearization_level = 0 if first else 1
    if clock.left_s < math.inf:
        solver.parameters.max_time_in_seconds = clock.left_s
    status = solver.solve(model)
    if status == cp_model.MODEL_INVALID:
        raise RuntimeError(f"placer built an invalid CP-SAT model: {model.validate()}")
    proved = status in (cp_model.OPTIMAL, cp_model.INFEASIBLE)
    if not proved:
        clock.is_up()
    return Outcome(solver, status in (cp_model.OPTIMAL, cp_model.FEASIBLE), proved)
