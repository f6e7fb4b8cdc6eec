"""What trains a plan: one package for each trainer."""

from collections.abc import Sequence

from placer.cost.model import CostModel
from placer.spec.cluster import Fabric
from placer.spec.job import Job
from placer.spec.layout import Layout
from placer.spec.profile import Profile
from placer.trainers.bridge.trainer import Bridge
from placer.trainers.megatron.conventions import RULES as RULES
from placer.trainers.megatron.conventions import rules_on as rules_on
from placer.trainers.megatron.program import bridge_only
from placer.trainers.megatron.trainer import Megatron
from placer.trainers.protocol import Trainer

TRAINERS: dict[str, Trainer] = {"megatron": Megatron(), "bridge": Bridge()}


def trainer_of(job: Job) -> Trainer:
    """The one that is named; or else Bridge, if the job has keys for it or only it can train it."""
    launch = job.launch
    needs_bridge = launch.asks_for_bridge or any(bridge_only(job))
    return TRAINERS[launch.trainer or ("bridge" if needs_bridge else "megatron")]


def cost_model(
    job: Job, profile: Profile, fabric: Fabric, libraries: Sequence[str] = ()
) -> CostModel:
    """The cost model of a job on this hardware, under the conventions of its trainer."""
    conventions = trainer_of(job).conventions(job, profile, fabric, libraries)
    return CostModel(job, profile, fabric, conventions)


def violations(
    job: Job, layout: Layout, profile: Profile, fabric: Fabric | None = None
) -> list[tuple[str, str]]:
    """The name and the message of each rule that the layout breaks. With a `fabric`, the
    libraries' limits count too."""
    rules = [*(rules_on(fabric) if fabric else RULES), *trainer_of(job).own_rules]
    verdicts = ((rule.name, rule.broken(job, layout, profile)) for rule in rules)
    return [(name, message) for name, message in verdicts if message is not None]
