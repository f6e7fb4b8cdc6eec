"""A profile's calibrated scales: fitting them one at a time, and setting them back to 1."""

import math
from collections.abc import Callable, Collection, Sequence
from statistics import median

from placer.spec.cluster import Cluster
from placer.spec.profile import Profile
from placer.spec.tuning import LEAST_SCALE

CLOSE_ENOUGH = 0.002
"""The fit's tolerance, in the logarithm of a time."""
NETWORK_SCALES = ("network_scale", "network_latency_scale", "uplink_scale")
LINK_SCALES = ("nvlink_scale", "nvlink_latency_scale", *NETWORK_SCALES)


class Fit:
    """A profile while it is being fitted."""

    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.evidence: dict[str, str] = {}
        """For each scale that was fitted, what it was fitted to."""
        self.warnings: list[str] = []

    def adjust(self, name: str, bias: Callable[[Profile], float], most: float) -> None:
        """Move a scale as little as brings `bias`, the logarithm of predicted over measured, as
        near to 0 as it can come. Where something else sets the pace, the scale stays."""

        def at(scale: float) -> float:
            return bias(with_scales(self.profile, {name: scale}))

        near = getattr(self.profile.tuning, name)
        side = math.copysign(1, at(near))
        far = min((LEAST_SCALE, max(most, near)), key=lambda scale: side * at(scale))
        goal = max(0.0, side * at(far)) + CLOSE_ENOUGH / 10
        if side * at(near) <= goal + CLOSE_ENOUGH:
            return
        # A predicted time moves one way with each scale, so bisection will do.
        while abs(math.log(far / near)) > CLOSE_ENOUGH / 10:
            middle = math.sqrt(near * far)
            near, far = (middle, far) if side * at(middle) > goal else (near, middle)
        self.profile = with_scales(self.profile, {name: float(f"{far:.4g}")})


def with_scales(profile: Profile, scales: dict[str, float]) -> Profile:
    return profile.model_copy(update={"tuning": profile.tuning.model_copy(update=scales)})


def median_error(ratios: Sequence[float]) -> float:
    return median(abs(ratio - 1) for ratio in ratios)


def as_sold(cluster: Cluster, scales: Collection[str] = LINK_SCALES) -> Cluster:
    """The cluster without what calibration found of its links, faults included."""
    profile = with_scales(cluster.profile, dict.fromkeys(scales, 1.0))
    keys = {f"tuning.{scale}" for scale in scales}
    sources = {key: source for key, source in profile.sources.items() if key not in keys}
    return cluster.model_copy(update={"profile": profile.model_copy(update={"sources": sources})})


def is_scaled(cluster: Cluster, scales: Collection[str] = LINK_SCALES) -> bool:
    return any(getattr(cluster.profile.tuning, scale) != 1 for scale in scales)
