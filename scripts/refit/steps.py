"""Fit the kernels' and overlaps' constants to step times, with each family left out in turn."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from placer.advise.accuracy import Predicted, is_recent
from placer.advise.cases import Case
from placer.importers.files.profiles import load_profile, profile_names
from placer.importers.files.runs import Run
from placer.spec.profile import Profile
from placer.spec.tuning import SCALES, Tuning
from scripts.refit import collectives
from scripts.refit.constants import (
    ESTIMATED,
    NEAREST,
    SHARED,
    SOURCED,
    UNREAD,
    Constants,
    Floats,
    Values,
    tuning_for,
)
from scripts.refit.regression import Regression

NOT_FITTED = (*SOURCED, *ESTIMATED, *UNREAD, *SCALES, *collectives.SHARED)
NOISE = 0.04
"""About how far one configuration moves between software releases."""
RANKING_WEIGHT = 1.0
"""Of a run against the others of its sweep, which share its cluster and its software."""


def family(run: Run) -> str:
    """All sizes and depths of one lineage: llama3, gpt (2 and 3), gpt-oss, bloom, ...
    Llama 2 70B has the layers of Llama 3 70B, so the two are left out together."""
    name = run.model.lower().replace("llama2", "llama3")
    return "gpt" if re.match(r"gpt3?-\d", name) else re.sub(r"[-.](?!oss).*", "", name)


class StepFit:
    def __init__(
        self, rows: list[tuple[Run, Case]], links: Values, also: Sequence[str] = ()
    ) -> None:
        """`also` names constants to fit that are otherwise left at their defaults."""
        self.rows, self.links = rows, links
        self._timed = [(run, case) for run, case in rows if run.step_s and _weight(run)]
        shared = [name for name in Tuning.model_fields if name not in NOT_FITTED or name in also]
        self.constants = Constants(shared, {name: _per_gpu(name) for name in NEAREST})
        runs = [run for run, _ in self._timed]
        swept, contrasts = _within_sweeps(runs)
        self._regression = Regression(self.constants, self._residuals, len(runs), NOISE, contrasts)
        repeats = Counter(map(_configuration, runs))
        weights = [_weight(run) / math.sqrt(repeats[_configuration(run)]) for run in runs]
        self._weights = np.array(weights + [RANKING_WEIGHT] * len(swept))
        self._terms = runs + swept
        self._vector = self._regression.fit(self._weights, self.constants.prior, 12, 4)
        self.values = self.constants.values(self._vector)

    def predict(self, values: Values, rows: Sequence[tuple[Run, Case]]) -> list[Predicted]:
        return _predicted(self._tuned(values, rows))

    def held_out(self, group: Callable[[Run], str] = family) -> list[Predicted]:
        return _predicted(self.held_out_cases(group))

    def held_out_cases(self, group: Callable[[Run], str] = family) -> list[tuple[Run, Case]]:
        """Every row, with the constants of a fit to the other families alone."""
        found = []
        for name in sorted({group(run) for run, _ in self.rows}):
            weights = self._weights * [group(run) != name for run in self._terms]
            vector = self._regression.fit(weights, self._vector, steps=5)
            rows = [(run, case) for run, case in self.rows if group(run) == name]
            found += self._tuned(self.constants.values(vector), rows)
        return found

    def linearly_held_out(self, pinned: Sequence[str]) -> list[tuple[Run, float]]:
        """Each fitted run's step time with its family left out and these constants at their
        defaults, to first order about the full fit."""
        columns = [self.constants.keys.index((SHARED, name)) for name in pinned]
        linear, found = self._regression.linearized(self._vector, columns), []
        start = np.clip(self._vector, linear.constants.low, linear.constants.high)
        for name in sorted({family(run) for run, _ in self._timed}):
            weights = self._weights * [family(run) != name for run in self._terms]
            ratios = np.exp(linear.residuals(linear.fit(weights, start, steps=3)))
            rows = zip(self._timed, ratios, strict=True)
            found += [(r, (r.step_s or 0) * ratio) for (r, _), ratio in rows if family(r) == name]
        return found

    def _tuned(self, values: Values, rows: Sequence[tuple[Run, Case]]) -> list[tuple[Run, Case]]:
        tuned, found = self._tuner(values), []
        for run, case in rows:
            cluster = case.cluster.model_copy(update={"profile": tuned(case.cluster.profile)})
            found.append((run, case._replace(cluster=cluster)))
        return found

    def _tuner(self, values: Values) -> Callable[[Profile], Profile]:
        tunings: dict[str, Tuning] = {}

        def tuned(profile: Profile) -> Profile:
            if profile.name not in tunings:
                own = {profile.name: profile.tuning.model_dump(include=set(SOURCED))}
                tunings[profile.name] = tuning_for(profile.name, own, self.links, values)
            return profile.model_copy(update={"tuning": tunings[profile.name]})

        return tuned

    def _residuals(self, values: Values, rows: Sequence[int]) -> Floats:
        tuned, found = self._tuner(values), []
        for run, case in (self._timed[row] for row in rows):
            step_s = case.step_s(tuned(case.cluster.profile))
            found.append(math.log(step_s / (run.step_s or math.nan)))
        return np.array(found)


def with_shipped_links(rows: list[tuple[Run, Case]], also: Sequence[str] = ()) -> StepFit:
    """The links' constants owe nothing to training runs, so a trial of the fit may keep them."""
    shared = set(collectives.SHARED)
    links = {n: load_profile(n).tuning.model_dump(include=shared) for n in profile_names()}
    return StepFit(rows, links, also)


def _predicted(rows: list[tuple[Run, Case]]) -> list[Predicted]:
    return [Predicted(run, case.predict(), case.stage_memory_gib()) for run, case in rows]


def _within_sweeps(runs: list[Run]) -> tuple[list[Run], Floats]:
    """The runs that are in a sweep, and for each, its residual less the sweep's mean."""
    swept, contrasts = [], []
    for index, run in enumerate(runs):
        mates = np.array([bool(run.sweep) and other.sweep == run.sweep for other in runs])
        if mates.sum() > 1:
            swept.append(run)
            contrasts.append((np.arange(len(runs)) == index) - mates / mates.sum())
    return swept, np.array(contrasts).reshape(-1, len(runs))


def _per_gpu(profile: str) -> list[str]:
    names = ["gemm_efficiency", "attention_efficiency"]
    if profile != "hgx-a100":
        names.append("fp8_efficiency")
    if profile not in ("hgx-a100", "hgx-h100"):
        names.append("fp4_efficiency")
    return names


def _weight(run: Run) -> float:
    """Plans are for today's Megatron, so older and noisier rows count for less."""
    if run.grade != "core" and (run.needs or run.routing == "real"):
        return 0.0  # What is not priced only ever slows these, which would bias the constants.
    if run.routing == "real":
        return 0.1  # Most are recipes that were written to check a model, and not to be fast.
    if run.grade != "core":
        return 0.1 if re.search("nemo|bridge|megatron-lm", run.framework, re.IGNORECASE) else 0.0
    return 0.25 if run.experts > 1 or not is_recent(run) else 1.0


def _configuration(run: Run) -> tuple[object, ...]:
    """Rows that differ only in scale or release say much the same thing."""
    shape = (run.hidden, run.ffn_hidden, run.experts, run.seq_len)
    return *shape, run.gpu, run.precision, run.tp, run.pp, run.cp, run.ep, run.micro_batch
