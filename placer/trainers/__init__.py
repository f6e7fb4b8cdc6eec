"""What trains a plan: one package for each trainer."""

from collections.abc import Sequence

from placer.cost.model import CostModel
from placer.spec.cluster import Fabric
from placer.spec.job import Job
from placer.spec.layout import Layout
from placer.spec.profile import Profile
from placer.trainers.megatron.conventions import RULES as RULES
from placer.trainers.megatron.conventions import conventions
from placer.trainers.megatron.conventions import rules_on as rules_on


def cost_model(
    job: Job, profile: Profile, fabric: Fabric, libraries: Sequence[str] = ()
) -> CostModel:
    """The cost model of a job on this hardware, under the conventions of its trainer."""
    return CostModel(job, profile, fabric, conventions(job, profile, fabric, libraries))


def violations(
    job: Job, layout: Layout, profile: Profile, fabric: Fabric | None = None
) -> list[tuple[str, str]]:
    """The name and the message of each rule that the layout breaks. With a `fabric`, the
    libraries' limits count too."""
    rules = rules_on(fabric) if fabric else RULES
    verdicts = ((rule.name, rule.broken(job, layout, profile)) for rule in rules)
    return [(name, message) for name, message in verdicts if message is not None]
