"""A plan in Megatron's words: flags, config fields and environment variables."""

from placer.spec.cluster import Cluster
from placer.spec.job import Job
from placer.spec.layout import Layout
from placer.trainers.megatron.flags.config import megatron_config
from placer.trainers.megatron.flags.details import lacking_details
from placer.trainers.megatron.flags.env import megatron_env
from placer.trainers.megatron.flags.extras import by_name, check_extras, run_of
from placer.trainers.megatron.flags.table import FLAGS
from placer.trainers.megatron.flags.unpriced import small_changes
from placer.trainers.megatron.program import PACKING_FLAGS
from placer.trainers.megatron.releases import Releases, has

__all__ = [
    "megatron_args",
    "megatron_caveats",
    "megatron_config",
    "megatron_env",
    "megatron_refusals",
]

TE_LOSS_REFUSED = Releases("0.18.2", "0.19")
_TE_LOSS_NEEDS_NEW_ENGINE = Releases("0.20")
_NEAREST_ACTIVATION = {
    (True, "gelu"): "--quick-geglu, an approximation of it",
    (True, "squared_relu"): "--swiglu, which has the same shapes",
    (False, "quick_gelu"): "GELU, which has the same shapes",
    (False, "silu"): "GELU, which has the same shapes",
}


def megatron_args(job: Job, layout: Layout, cluster: Cluster) -> list[str]:
    """Megatron-LM's command line for a legal layout, and then the user's own flags."""
    run = run_of(job, layout, cluster)
    check_extras(run, job.launch.megatron_args)
    args: list[str] = []
    for flag in FLAGS:
        if (
            flag.name is None
            or not flag.applies(run)
            or (flag.replaceable and flag.name in run.own)
        ):
            continue
        words = flag.words(run)
        if words is not None and (flag.default is None or flag.value(run) != flag.default):
            # A pattern may start with a dash, which the parser would take for a flag.
            is_dashed = words and words[0].startswith("-")
            args += [f"{flag.name}={words[0]}"] if is_dashed else [flag.name, *words]
    return [*args, *job.launch.megatron_args]


def megatron_caveats(job: Job) -> list[str]:
    """What the job asks for and Megatron-LM's command line cannot say, as sentences."""
    model, release, caveats = job.model, job.megatron_release, []
    if job.training.fp8_attention:
        caveats.append(
            "Megatron-LM has no flag for fp8 attention, which the estimate assumes: use "
            "megatron.yaml, or set fp8_dot_product_attention in the training script."
        )
    if nearest := _NEAREST_ACTIVATION.get((model.gated_mlp, model.activation)):
        kind = "gated" if model.gated_mlp else "ungated"
        caveats.append(
            f"Megatron-LM has no flag for {kind} {model.activation}, so the flags give {nearest}; "
            "megatron.yaml names the model's own."
        )
    if lacking := list(lacking_details(model, release)):
        caveats.append(
            f"Megatron-LM's flags do not give this model's {'; '.join(lacking)}. The estimate is "
            "for the model without them: add them in the training script, or the job trains a "
            "slightly different model."
        )
    own, packs = job.launch.megatron_args, job.training.document_len
    if packs and not (job.training.lora or job.training.vision or {*own} & {*PACKING_FLAGS}):
        flags = PACKING_FLAGS if has(release, "masks between documents") else PACKING_FLAGS[:1]
        caveats.append(
            "The estimate has attention stay within each document. The flags for that choose the "
            f"data, so they are yours: give {' or '.join(flags)}."
        )
    if job.training.optimizer == "muon" and not has(release, "compact Muon shards"):
        caveats.append(
            f"Megatron {release} shards the embeddings' optimizer state under Muon by whole "
            "tensors, so the ranks that own them need more memory than the estimate's even share."
        )
    if unpriced := [flag for flag in small_changes(own) if not (packs and flag in PACKING_FLAGS)]:
        caveats.append(f"The estimate leaves out your {', '.join(unpriced)}.")
    return caveats


def megatron_refusals(job: Job) -> list[str]:
    """What is priced as the job asks, though Megatron-LM will not start with it."""
    own = by_name(job.launch.megatron_args).get("--cross-entropy-fusion-impl", [])
    if "te" not in (job.training.cross_entropy, *own):
        return []
    if job.megatron_release in TE_LOSS_REFUSED:
        return [
            f"Megatron-LM {TE_LOSS_REFUSED} refuses the te cross-entropy, as unstable, so these "
            "flags will not start it. Train with Megatron-Bridge, or solve with native or unfused."
        ]
    if job.megatron_release in _TE_LOSS_NEEDS_NEW_ENGINE:
        return [
            "Megatron-LM refuses the te cross-entropy from 0.18.2 on, as unstable, unless it is "
            "0.20 or later with Transformer Engine 2.19 or later. Check yours, or solve with "
            "native or unfused."
        ]
    return []
