"""Settings that a table of runs leaves out, taken from its `notes` and `framework` text.

This serves tables that predate those columns. A new setting gets a column, and no pattern here.
"""

import re
from collections.abc import Iterator
from typing import get_args

from placer.importers.files.runs import Run
from placer.spec.layout import Dispatcher, RecomputeModule, even_stages
from placer.spec.model import MAX_LAYERS

WHOLE_MASTERS_SINCE_YEAR = 2025.67
"""Since September 2025 Megatron-Bridge names an fp8 recipe even in bf16, and Megatron then keeps
whole master weights."""
ITERATION_GRAPHS_SINCE_YEAR = 2026.42
"""Since 26.06, each of Megatron-Bridge's benchmarks that overlaps HybridEP in mxfp8 under CUDA
graphs has one graph for the whole iteration."""

_PHRASES: tuple[tuple[str, object, str], ...] = (
    ("moe_every", 2, "layers alternate"),
    ("routing", "dropped", "token drop|capacity"),
    ("fp8_attention", True, "fp8 attention"),
    ("cuda_graphs", True, "cuda graph"),
    ("iteration_graph", True, "(full|whole)[ _-]iteration"),
    ("interleaved", True, "interleaved"),
    ("cp_comm", "a2a", r"(all-to-all|a2a) (context|cp)\b|\bcp[ _a-z]*[ =](a2a|all-to-all)"),
    ("ep_overlap", True, "(all-to-all|a2a) overlap"),
    *(("dispatcher", name, name) for name in get_args(Dispatcher)),
)
"""A column, its value, and the pattern that gives it. A column's first match wins."""

_Cells = Iterator[tuple[str, object]]


def with_noted_settings(run: Run) -> Run:
    """The run with its blank settings filled. A cell that has a value is never changed."""
    # In turn, since later ones depend on the release and the virtual pipeline that text may give.
    for reader in (_from_notes, _recompute, _release, _from_framework, _stage_layers):
        for column, value in reader(run):
            if getattr(run, column) is None:
                run = run.model_copy(update={column: value})
    return run


def _noted(run: Run, pattern: str) -> re.Match[str] | None:
    """A match in the notes, in lower case, that is not denied."""
    notes = run.notes.lower()
    for match in re.finditer(pattern, notes):
        denied = re.search(r"\b(no|non|not|without)[ -]$", notes[: match.start()])
        if not denied and not re.match(r"\w* (off|disabled)\b", notes[match.end() :]):
            return match
    return None


def _from_notes(run: Run) -> _Cells:
    yield from ((column, value) for column, value, pattern in _PHRASES if _noted(run, pattern))
    if mtp := _noted(run, r"mtp=(\d+)"):
        yield "mtp_layers", int(mtp[1])
    if window := _noted(run, r"(\d+)-token sliding window"):
        yield "sliding_window", int(window[1])
        if _noted(run, "every other layer"):
            yield "full_attention_every", 2
    factor = _noted(run, r"capacity(?: factor)? (\d+(?:\.\d+)?)")
    if factor and run.routing in (None, "dropped"):
        yield "capacity_factor", float(factor[1])


def _recompute(run: Run) -> _Cells:
    """The note's clause on recompute may name modules, or else a count of layers."""
    clause = _noted(run, r"(?:\d+ (?:of \d+ )?layers? (?:\w+ ){0,2})?recomput(?:(?!offload)[^;])*")
    words = re.findall(r"[a-z_]+\d*|\d+", clause[0]) if clause else []
    if modules := tuple(word for word in words if word in get_args(RecomputeModule)):
        yield "recompute_modules", modules
    elif not run.recompute_modules and (count := next((int(w) for w in words if w.isdigit()), 0)):
        yield "recompute_layers", count


def _is_tuned_recipe(run: Run) -> bool:
    return bool(re.search("nemo|bridge", run.framework, re.IGNORECASE))


def _release(run: Run) -> _Cells:
    # A release such as nemo-25.04 or 2024.07 is a date, if it is near the run's year.
    for match in re.finditer(r"(?<![\d.])(?:20)?(2\d)[.-](0[1-9]|1[0-2])(?!\d)", run.framework):
        year = 2000 + int(match[1]) + (int(match[2]) - 0.5) / 12
        if run.year is None or abs(year - run.year) < 2:
            yield "software_date", f"20{match[1]}-{match[2]}"


def _from_framework(run: Run) -> _Cells:
    # Megatron-LM's overlaps are flags: a run that left TP overlap off likely left them all off.
    if "megatron" in run.framework.lower() and not _is_tuned_recipe(run) and not run.tp_overlap:
        yield "dp_overlap", False
    if "bridge" in run.framework.lower() and run.release_year >= WHOLE_MASTERS_SINCE_YEAR:
        yield "param_remainders", False
    overlapped = run.dispatcher == "hybridep" and run.ep_overlap and run.precision == "mxfp8"
    benchmark = "bridge" in run.framework.lower() and run.routing != "real" and run.cuda_graphs
    if overlapped and benchmark and run.release_year >= ITERATION_GRAPHS_SINCE_YEAR:
        yield "iteration_graph", True


def _stage_layers(run: Run) -> _Cells:
    """The embedding and the loss may each take a layer's place in an even split."""
    chunks = run.pp * run.virtual_stages
    if _noted(run, "layer slot") and chunks - 2 <= run.layers <= MAX_LAYERS:
        stages = sorted(even_stages(run.layers + 2, chunks))
        stages[0] -= 1
        stages[-1] -= 1
        yield "stage_layers", tuple(stages)
