"""How far back among Megatron's releases a plan holds as it is written."""

from placer.errors import InputError
from placer.spec.cluster import Cluster
from placer.spec.job import RELEASES, Job
from placer.spec.layout import Layout
from placer.trainers import TRAINERS, trainer_of, violations
from placer.trainers.megatron.flags import TE_LOSS_REFUSED, megatron_args
from placer.trainers.megatron.flags.details import lacking_details
from placer.trainers.megatron.flags.extras import by_name
from placer.trainers.megatron.program import entry_script
from placer.trainers.megatron.releases import Releases, lacking


def newest_unfit(job: Job, layout: Layout, cluster: Cluster) -> tuple[str, str] | None:
    """The newest release before the job's that would not run its plan, and why not."""
    for release in reversed(RELEASES if not lacking(job) else ()):
        if job.megatron_release not in Releases(until=release):
            older = job.model_copy(update={"megatron_release": release})
            if why := _unfit(older, job, layout, cluster):
                return release, why
    return None


def _unfit(older: Job, job: Job, layout: Layout, cluster: Cluster) -> str | None:
    if features := lacking(older):
        return f"lacks {features[0]}"
    if violations(older, layout, cluster.profile):
        return "refuses this layout"
    if trainer_of(job) is not TRAINERS["megatron"]:  # The rest is about Megatron-LM's flags.
        return None
    try:
        theirs, ours = (by_name(megatron_args(each, layout, cluster)) for each in (older, job))
    except InputError:
        return "cannot take your launch.megatron_args"
    if other := [name for name in ours | theirs if ours.get(name) != theirs.get(name)]:
        return f"differs in {other[0]}"
    is_te = ours.get("--cross-entropy-fusion-impl") == ["te"]
    refuses, we_do = (each.megatron_release in TE_LOSS_REFUSED for each in (older, job))
    if is_te and refuses and not we_do:
        return "refuses the te cross-entropy"
    had = set(lacking_details(job.model, job.megatron_release))
    if lost := [d for d in lacking_details(older.model, older.megatron_release) if d not in had]:
        return f"would drop the model's {lost[0]}"
    if entry_script(older) != entry_script(job):
        return f"has no {entry_script(job)}"
    return None
