"""The layouts that Megatron refuses only for some kinds of block, or some modes of training."""

import functools

from placer.spec.job import Job
from placer.spec.layout import Layout
from placer.spec.model import Model
from placer.spec.profile import Profile
from placer.spec.rules import Rules, some_divisors
from placer.trainers.megatron.hybrids import SPARSE, is_hybrid, symbols
from placer.trainers.megatron.releases import hybrid_lacks

RULES = Rules()


def _splits_evenly(job: Job) -> bool:
    return hybrid_lacks(job.model, job.megatron_release, "stages in a pattern")


@RULES.reading("pp", "vpp")
def old_hybrids_divide_depth(job: Job, layout: Layout, profile: Profile) -> str | None:
    layers = job.model.layers
    if (layout.vpp == 1 and layers % layout.pp == 0) or not _splits_evenly(job):
        return None
    return (
        f"Megatron {job.megatron_release} gives each rank one equal share of a hybrid's {layers} "
        f"layers; use vpp 1 and a pp of {some_divisors(layers)}, or a later release"
    )


@RULES.reading("stage_layers")
def old_hybrids_split_evenly(job: Job, layout: Layout, profile: Profile) -> str | None:
    if len(set(layout.stage_layers)) <= 1 or not _splits_evenly(job):
        return None
    return (
        f"Megatron {job.megatron_release} splits a hybrid evenly; make stage_layers equal, or use "
        "a later release"
    )


@RULES.reading("recompute")
def old_hybrids_lack_full_recompute(job: Job, layout: Layout, profile: Profile) -> str | None:
    release = job.megatron_release
    if layout.recompute == "full" and hybrid_lacks(
        job.model, release, "full recompute in a hybrid"
    ):
        return f"Megatron {release} ignores recompute full in a hybrid; use a later release"
    return None


@RULES.reading("ep_overlap")
def hybrids_lack_ep_overlap(job: Job, layout: Layout, profile: Profile) -> str | None:
    # The overlapped schedule calls build_schedule_plan, which only GPTModel has.
    if layout.ep_overlap and is_hybrid(job.model):
        return "Megatron runs this model as a hybrid, which has no ep_overlap; turn it off"
    return None


@RULES.reading("tp_overlap")
def hybrid_mtp_lacks_tp_overlap(job: Job, layout: Layout, profile: Profile) -> str | None:
    if layout.tp_overlap and job.model.mtp_layers and is_hybrid(job.model):
        return "Megatron refuses tp_overlap in a hybrid with MTP layers; turn it off"
    return None


@RULES.reading("stage_layers")
def mtp_follows_its_mixer(job: Job, layout: Layout, profile: Profile) -> str | None:
    model = job.model
    is_alone = model.mtp_layers and layout.stage_layers[-1:] == [0]
    if not (is_alone and SPARSE in symbols(model)) or is_hybrid(model):
        return None
    return (
        "in a chunk with no layer, Megatron gives the MTP layer dense attention; move a layer to "
        "the end of stage_layers"
    )


@functools.lru_cache(maxsize=64)
def _last_hashed_layer(model: Model, hash_layers: int) -> int:
    routed = [n for n, layer in enumerate(model.layer_kinds(), start=1) if layer.routed]
    return routed[:hash_layers][-1]


@RULES.reading("stage_layers")
def hash_layers_stay_with_embedding(job: Job, layout: Layout, profile: Profile) -> str | None:
    moe = job.model.moe
    if not (moe and moe.hash_layers and layout.stage_layers):
        return None
    if layout.stage_layers[0] >= (needed := _last_hashed_layer(job.model, moe.hash_layers)):
        return None
    return (
        f"hash routing reads token ids, which only the first chunk has; give it {needed} layers "
        f"or more in stage_layers, not {layout.stage_layers[0]}"
    )


@RULES.reading("tp", "sequence_parallel")
def sparse_attention_needs_sequence_parallel(
    job: Job, layout: Layout, profile: Profile
) -> str | None:
    if layout.tp > 1 and not layout.sequence_parallel and SPARSE in symbols(job.model):
        return f"sparse attention at tp {layout.tp} needs sequence_parallel; turn it on"
    return None


@RULES.reading("cp")
def compressed_cp_needs_packing(job: Job, layout: Layout, profile: Profile) -> str | None:
    if layout.cp > 1 and job.model.compressed_attention and not job.training.document_len:
        return (
            f"compressed attention takes cp {layout.cp} only on packed input; set "
            "training.document_len, or use cp 1"
        )
    return None


@RULES.reading("micro_batch")
def packed_lora_takes_one_sequence(job: Job, layout: Layout, profile: Profile) -> str | None:
    if layout.micro_batch > 1 and job.training.document_len and job.training.lora:
        return (
            f"Megatron-Bridge takes one pack at a time, not micro_batch {layout.micro_batch}; "
            "use 1, and a longer seq_len"
        )
    return None


@RULES.reading("recompute_modules")
def recomputed_modules_agree(job: Job, layout: Layout, profile: Profile) -> str | None:
    for pair in (("gdn", "gdn_norm_out"), ("mhc", "mlp")):
        if all(module in layout.recompute_modules for module in pair):
            return f"Megatron cannot recompute both {' and '.join(pair)}; leave one out"
    return None


@RULES.reading("recompute_modules")
def recomputed_modules_suit_job(job: Job, layout: Layout, profile: Profile) -> str | None:
    model, training = job.model, job.training
    for module in layout.recompute_modules:
        if module == "core_attn" and model.compressed_attention:
            where = "in compressed attention"
        elif module in ("moe_act", "layernorm") and training.fp8_recipe == "delayed":
            where = "with fp8_recipe delayed"
        elif module == "mhc" and training.cuda_graphs:
            where = "inside cuda_graphs"
        else:
            continue
        return f"Megatron cannot recompute {module} {where}; leave it out"
    return None


@RULES.reading("recompute_modules")
def sparse_recompute_needs_16_bits(job: Job, layout: Layout, profile: Profile) -> str | None:
    is_narrow = job.training.quantized and "mla_up_proj" in layout.recompute_modules
    if is_narrow and SPARSE in symbols(job.model):
        return (
            f"Megatron cannot recompute mla_up_proj in sparse attention at precision "
            f"{job.training.precision}; leave it out"
        )
    return None


@RULES.reading("sharding")
def offload_needs_sharding(job: Job, layout: Layout, profile: Profile) -> str | None:
    if layout.sharding == "none" and job.training.optimizer_offload:
        return "only the distributed optimizer has optimizer_offload; use sharding optimizer"
    return None


@RULES.reading("sharding")
def fsdp_lacks_offload(job: Job, layout: Layout, profile: Profile) -> str | None:
    if layout.sharding == "fsdp" and job.training.optimizer_offload:
        return (
            "Megatron-FSDP keeps master weights on the GPU in spite of optimizer_offload; use "
            "sharding optimizer"
        )
    return None


@RULES.reading("sharding")
def fsdp_lacks_muon(job: Job, layout: Layout, profile: Profile) -> str | None:
    if layout.sharding == "fsdp" and job.training.optimizer == "muon":
        return "Megatron-FSDP splits the matrices that Muon needs whole; use sharding optimizer"
    return None


@RULES.reading("sharding")
def fsdp_initializes_every_block(job: Job, layout: Layout, profile: Profile) -> str | None:
    # These have parameters on the meta device, and no reset_parameters to fill them.
    model = job.model
    if layout.sharding == "fsdp" and (model.residual_streams > 1 or model.compressed_attention):
        return (
            "Megatron-FSDP cannot build hyper-connections or compressed attention shard by shard; "
            "use sharding optimizer"
        )
    return None
