"""A model as so many equal layers, which is how bounds and guesses see it until it is split."""

import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from placer.cost.blocks.layer import LayerKind

LEAST_GRAINED_SHARE = 0.8
"""Whole grains are counted only if they hold this share of the main layers."""


class Typical(NamedTuple):
    layers: int
    grain: int
    """A rank holds a multiple of so many, since no stage may start among them."""
    mixes: Sequence[Mapping[LayerKind, float]]
    """A typical layer has, figure by figure, the least of these weighted sums."""
    is_mean: bool = False
    """A rank may hold lighter layers than the mean, so that gives guesses and not bounds."""

    @classmethod
    def lightest(
        cls, kinds: list[LayerKind], main: list[LayerKind], may_start: Sequence[bool]
    ) -> "Typical":
        """The layers of the `main` kinds. The others are taken to weigh nothing."""
        cuts = itertools.pairwise(np.flatnonzero(may_start).tolist())
        runs = Counter(sum(kind in main for kind in kinds[start:end]) for start, end in cuts)
        whole, grain = sum(size * n for size, n in runs.items()), 1
        usual = max(runs, key=lambda size: size * runs[size])
        in_grains = usual * sum(size // usual * n for size, n in runs.items())
        if in_grains >= LEAST_GRAINED_SHARE * whole:
            whole, grain = in_grains, usual
        return cls(whole, grain, [{kind: 1.0} for kind in main])

    @classmethod
    def mean(cls, counts: Counter[LayerKind], grain: int) -> "Typical":
        layers = counts.total() // grain * grain
        return cls(layers, grain, [{kind: n / layers for kind, n in counts.items()}], True)

    @property
    def kinds(self) -> list[LayerKind]:
        return [kind for mix in self.mixes for kind in mix]

    def least(self, figure: Callable[[LayerKind], Any]) -> Any:
        """`figure` gives a number or an array."""
        sums = [sum(share * figure(kind) for kind, share in mix.items()) for mix in self.mixes]
        return sums[0] if len(sums) == 1 else np.min(sums, axis=0)

    def fullest(self, ranks: Any, layers: Any = None) -> Any:
        """What the rank with the most holds, of all the layers or of so many."""
        return -(-(self.layers if layers is None else layers) // (ranks * self.grain)) * self.grain
