"""A bounded, robust Gauss-Newton fit of logarithms to logarithms."""

import copy
from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import lsq_linear

from scripts.refit.constants import Constants, Floats, Values

Residuals = Callable[[Values, Sequence[int]], Floats]
"""log(predicted / measured) of these rows."""

NUDGE = 1e-3
LONGEST_STEP = 0.5
REWEIGHTINGS = 8


class Regression:
    """`noise` is the residual that counts as much as one spread of a constant. Past it, a row's
    pull stops growing, so an erratic run cannot drag the constants."""

    def __init__(
        self,
        constants: Constants,
        residuals: Residuals,
        rows: int,
        noise: float,
        contrasts: Floats | None = None,
    ) -> None:
        """Each row of `contrasts` is a combination of residuals that is fitted after them."""
        self._terms = np.eye(rows) if contrasts is None else np.vstack([np.eye(rows), contrasts])
        self.constants, self._residuals, self._noise = constants, residuals, noise
        self._rows = list(range(rows))
        self._penalty = constants.penalty()
        self._slopes: Floats | None = None

    def residuals(self, vector: Floats) -> Floats:
        return self._residuals(self.constants.values(vector), self._rows)

    def fit(self, weights: Floats, start: Floats, steps: int, new_slopes_every: int = 0) -> Floats:
        """With `new_slopes_every` 0, an earlier fit's slopes serve. Residuals are always new."""
        vector, residuals = start, self.residuals(start)
        longest = LONGEST_STEP
        for step in range(steps):
            if self._slopes is None or (new_slopes_every and step % new_slopes_every == 0):
                self._slopes = self._differentiate(vector, residuals)
            tried = vector + self._step(self._slopes, vector, residuals, weights, longest)
            found = self.residuals(tried)
            if self._loss(tried, found, weights) < self._loss(vector, residuals, weights):
                vector, residuals = tried, found
            else:
                longest = np.abs(tried - vector).max() / 2
        return vector

    def linearized(self, vector: Floats, pinned: Sequence[int]) -> "Regression":
        """The same fit on the tangent at `vector`, with these columns held at their priors."""
        other, slopes, at_vector = copy.copy(self), np.asarray(self._slopes), self.residuals(vector)
        other.constants = self.constants.pinned(pinned)

        def tangent(values: Values, rows: Sequence[int]) -> Floats:
            return np.asarray(at_vector + slopes @ (self.constants.vector(values) - vector))[rows]

        other._residuals = tangent
        return other

    def _loss(self, vector: Floats, residuals: Floats, weights: Floats) -> float:
        matrix, target = self._penalty
        robust = 2 * (np.sqrt(1 + (self._terms @ residuals / self._noise) ** 2) - 1)
        return float(weights @ robust + np.sum((matrix @ vector - target) ** 2))

    def _differentiate(self, vector: Floats, residuals: Floats) -> Floats:
        slopes = np.zeros((len(residuals), len(vector)))
        for column in range(len(vector)):
            # A row that a constant did not reach before will not be reached now.
            known = self._slopes
            rows = self._rows if known is None else np.flatnonzero(known[:, column]).tolist()
            nudge = NUDGE if vector[column] + NUDGE < self.constants.high[column] else -NUDGE
            nudged = vector.copy()
            nudged[column] += nudge
            moved = self._residuals(self.constants.values(nudged), rows)
            slopes[rows, column] = (moved - residuals[rows]) / nudge
        return slopes

    def _step(
        self, slopes: Floats, vector: Floats, residuals: Floats, weights: Floats, longest: float
    ) -> Floats:
        matrix, target = self._penalty
        low = np.maximum(self.constants.low - vector, -longest)
        high = np.minimum(self.constants.high - vector, longest) + 1e-12
        step, slopes, residuals = (
            np.zeros(len(vector)),
            self._terms @ slopes,
            self._terms @ residuals,
        )
        for _ in range(REWEIGHTINGS):
            expected = (residuals + slopes @ step) / self._noise
            scale = np.sqrt(weights / np.sqrt(1 + expected**2)) / self._noise
            system = np.vstack([slopes * scale[:, None], matrix])
            wanted = np.concatenate([-residuals * scale, target - matrix @ vector])
            step = lsq_linear(system, wanted, bounds=(low, high), method="bvls").x
        return step
