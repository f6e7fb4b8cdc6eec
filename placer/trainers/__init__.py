"""What trains a plan: one package for each trainer."""

from placer.cost.model import CostModel
from placer.spec.cluster import Fabric
from placer.spec.job import Job
from placer.spec.profile import Profile
from placer.spec.rules import RULES as RULES
from placer.spec.rules import violations as violations


def cost_model(job: Job, profile: Profile, fabric: Fabric) -> CostModel:
    """The cost model of a job on this hardware, under the conventions of its trainer."""
    return CostModel(job, profile, fabric)
