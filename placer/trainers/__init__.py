"""What trains a plan: one package for each trainer."""

from placer.cost.model import CostModel
from placer.spec.cluster import Fabric
from placer.spec.job import Job
from placer.spec.layout import Layout
from placer.spec.profile import Profile
from placer.trainers.megatron.conventions import RULES as RULES
from placer.trainers.megatron.conventions import conventions


def cost_model(job: Job, profile: Profile, fabric: Fabric) -> CostModel:
    """The cost model of a job on this hardware, under the conventions of its trainer."""
    return CostModel(job, profile, fabric, conventions(job, profile))


def violations(job: Job, layout: Layout, profile: Profile) -> list[tuple[str, str]]:
    """The name and the message of each rule that the layout breaks."""
    verdicts = ((rule.name, rule.broken(job, layout, profile)) for rule in RULES)
    return [(name, message) for name, message in verdicts if message is not None]
