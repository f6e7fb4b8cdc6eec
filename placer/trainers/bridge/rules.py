"""What Megatron-Bridge refuses beyond Megatron's rules."""

from placer.spec.job import Job
from placer.spec.layout import Layout
from placer.spec.profile import Profile
from placer.spec.rules import Rules

RULES, SEARCH_RULES = Rules(), Rules()
"""What breaks the second fails with only some of Bridge's models, so a pin may still ask for it."""


def is_pretraining(job: Job) -> bool:
    """As far as can be told without Bridge, whose recipes have their task in their names."""
    own, training = job.launch.bridge, job.training
    if own.task or own.recipe:
        return "pretrain" in (own.task or own.recipe or "")
    return not (training.lora or training.vision)


def _packs(job: Job) -> bool:
    """A stored plan that never asked for Bridge must keep loading, so it is not held to these."""
    return job.launch.asks_for_bridge and job.training.document_len is not None


@RULES.reading("micro_batch")
def bridge_takes_one_pack(job: Job, layout: Layout, profile: Profile) -> str | None:
    # Megatron's rules say the same of LoRA.
    if _packs(job) and layout.micro_batch > 1 and not job.training.lora:
        return (
            f"Megatron-Bridge takes one pack at a time, not micro_batch {layout.micro_batch}; "
            "use 1, and a longer seq_len"
        )
    return None


@RULES.reading("cp")
def bridge_keeps_documents_whole(job: Job, layout: Layout, profile: Profile) -> str | None:
    if _packs(job) and layout.cp > 1 and is_pretraining(job):
        return (
            f"Megatron-Bridge does not pretrain on packed documents with cp {layout.cp}; use 1, "
            "or set launch.trainer to megatron"
        )
    return None


@SEARCH_RULES.reading("ep_overlap")
def bridge_hybrids_lack_ep_overlap(job: Job, layout: Layout, profile: Profile) -> str | None:
    own, model = job.launch.bridge, job.model
    may_be_hybrid = (own.recipe or own.hf_model) and (model.delta_net or model.indexer)
    if layout.ep_overlap and may_be_hybrid and job.layout.ep_overlap != (True,):
        return "Megatron-Bridge may build this model as a hybrid, which has no ep_overlap; pin it"
    return None
