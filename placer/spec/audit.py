"""What `check` says of a job that exists."""

from placer.spec.base import Spec
from placer.spec.finding import Finding
from placer.spec.plan import PlanData

NOTABLE_SHARE = 0.005
"""Of a step. A smaller loss earns no warning."""


class FlagChange(Spec):
    """A flag or an environment variable, with its values. None is absent, and a switch has none."""

    flag: str
    current: list[str] | None
    best: list[str] | None


class AuditData(Spec):
    """The job as it is, beside the best plan for the same GPUs, model, batch and numerics."""

    findings: list[Finding]
    current: PlanData | None
    """None where the layout is illegal, or leaves GPUs of its nodes idle."""
    best: PlanData | None
    """None where nothing fits."""
    gain: float | None
    """The share of the current step that the best plan saves. None unless both run. It is below 0
    where the job is faster only because it lacks headroom."""
    changes: list[FlagChange]
    """What makes the one job the other."""
