"""The layouts that Megatron and Transformer Engine refuse, or quietly change."""

import math

from placer.cost.blocks.attention import kv_heads_of
from placer.cost.blocks.experts import FUSED_DISPATCHERS
from placer.spec.job import Job
from placer.spec.layout import DP_THEN_PP, Layout
from placer.spec.profile import Profile
from placer.spec.rules import Rules, some_divisors
from placer.trainers.megatron.hybrids import is_hybrid
from placer.trainers.megatron.releases import has, too_old

RULES = Rules()

# DeepEP compiles its kernels for these sizes only (SWITCH_RANKS, SWITCH_RDMA_RANKS).
_DEEPEP_NODE_GPUS = 8
_DEEPEP_RANKS = (2, 4, 8, *(_DEEPEP_NODE_GPUS * nodes for nodes in (2, 3, 4, 6, 8, 12, 16, 18, 20)))


@RULES.reading("tp")
def tp_fits_kv_heads(job: Job, layout: Layout, profile: Profile) -> str | None:
    tp, kv_heads = layout.tp, kv_heads_of(job.model)
    if kv_heads % tp == 0:
        return None
    fix = f"use one of {some_divisors(kv_heads)}"
    if tp % kv_heads:
        return f"tp {tp} neither divides the {kv_heads} KV heads nor is a multiple of them; {fix}"
    problem = f"cannot split {kv_heads} KV heads over tp {tp}"
    return too_old(job, "tp above the KV heads", fix, problem)


@RULES.reading("tp_overlap")
def tp_overlap_lacks_nvfp4(job: Job, layout: Layout, profile: Profile) -> str | None:
    if layout.tp_overlap and job.training.precision == "nvfp4":
        return "Transformer Engine's overlap buffers cannot hold nvfp4; turn tp_overlap off"
    return None


@RULES.reading("tp", "sequence_parallel")
def sequence_parallel_needs_tp(job: Job, layout: Layout, profile: Profile) -> str | None:
    if layout.sequence_parallel and layout.tp == 1:
        return "Megatron turns sequence_parallel off at tp 1; set it to false, or raise tp"
    return None


@RULES.reading("tp", "sequence_parallel", "tp_overlap")
def tp_overlap_needs_sequence_parallel(job: Job, layout: Layout, profile: Profile) -> str | None:
    if not layout.tp_overlap or (layout.sequence_parallel and layout.tp > 1):
        return None
    return (
        f"tp_overlap needs sequence_parallel and tp above 1 (tp is {layout.tp}); "
        "set those, or turn it off"
    )


@RULES.reading("tp", "cp", "pp", "dp", "tp_overlap")
def tp_overlap_stays_on_nvlink(job: Job, layout: Layout, profile: Profile) -> str | None:
    # Transformer Engine's overlap buffers are memory that a group's GPUs map from one another.
    node_gpus, domain_gpus = profile.gpus_per_node, profile.domain_gpus
    inside = layout.gpus <= node_gpus or math.lcm(layout.tp, node_gpus) <= domain_gpus
    if inside or not layout.tp_overlap:
        return None
    return (
        f"tp_overlap needs NVLink, and groups of tp {layout.tp} cross domains of {domain_gpus} "
        "GPUs; turn it off, or change tp"
    )


@RULES.reading("pp", "vpp", "dp", "micro_batch")
def pp_divides_microbatches(job: Job, layout: Layout, profile: Profile) -> str | None:
    microbatches = layout.microbatches(job.training.global_batch)
    if layout.vpp == 1 or microbatches % layout.pp == 0:
        return None
    return (
        f"an interleaved schedule needs pp {layout.pp} to divide the {microbatches} microbatches "
        "of a step; use vpp 1, or change dp or micro_batch"
    )


@RULES.reading("pp", "stage_layers")
def middle_ranks_hold_layers(job: Job, layout: Layout, profile: Profile) -> str | None:
    for rank in range(1, min(layout.pp - 1, len(layout.stage_layers))):
        if not any(layout.stage_layers[rank :: layout.pp]):
            return (
                f"stage_layers leaves pipeline rank {rank} of {layout.pp} with nothing to train; "
                "give it a layer, or lower pp"
            )
    return None


@RULES.reading()
def mtp_lacks_learned_positions(job: Job, layout: Layout, profile: Profile) -> str | None:
    if job.model.mtp_layers and job.model.position == "learned":
        return "Megatron has no MTP with learned positions; use position rope, or mtp_layers 0"
    return None


@RULES.reading("stage_layers")
def mtp_follows_its_kind(job: Job, layout: Layout, profile: Profile) -> str | None:
    model = job.model
    is_alone = model.mtp_layers and layout.stage_layers[-1:] == [0]
    if not (is_alone and model.moe) or model.layer_kinds()[-1].routed or is_hybrid(model):
        return None
    return (
        "the model's last layer is dense, but in a chunk with no layer Megatron gives the MTP "
        "layer experts; move a layer to the end of stage_layers"
    )


@RULES.reading("vpp", "pp_overlap")
def pp_overlap_needs_vpp(job: Job, layout: Layout, profile: Profile) -> str | None:
    if layout.pp_overlap and layout.vpp == 1:
        return "Megatron turns pp_overlap off at vpp 1; set it to false, or raise vpp"
    return None


@RULES.reading("pp", "vpp", "pp_overlap")
def two_stages_need_pp_overlap(job: Job, layout: Layout, profile: Profile) -> str | None:
    if layout.pp == 2 and layout.vpp > 1 and not layout.pp_overlap:
        return f"vpp {layout.vpp} at pp 2 needs pp_overlap; turn it on, or use vpp 1"
    return None


@RULES.reading("rank_order", "pp", "tp", "cp", "ep", "etp")
def rank_order_aligns_grids(job: Job, layout: Layout, profile: Profile) -> str | None:
    if layout.rank_order == DP_THEN_PP or layout.pp == 1:
        return None
    if job.model.moe is None:
        # Megatron builds an expert grid even so, with etp = tp and ep = 1.
        if layout.cp == 1:
            return None
        need = f"cp 1, not {layout.cp}"
    elif layout.etp * layout.ep == layout.tp * layout.cp:
        return None
    else:
        need = f"etp {layout.etp} x ep {layout.ep} to equal tp {layout.tp} x cp {layout.cp}"
    return f"rank_order {layout.rank_order} with a pipeline needs {need}; use {DP_THEN_PP}"


@RULES.reading("etp")
def etp_lacks_biases(job: Job, layout: Layout, profile: Profile) -> str | None:
    if layout.etp == 1 or job.model.moe is None or not job.model.linear_bias:
        return None
    return f"Megatron cannot split experts that have biases over etp {layout.etp}; use etp 1"


@RULES.reading()
def shared_expert_lacks_biases(job: Job, layout: Layout, profile: Profile) -> str | None:
    moe = job.model.moe
    if moe is not None and moe.shared_expert_ffn_hidden and job.model.linear_bias:
        return "Megatron's shared expert has no biases; turn linear_bias off, or remove the expert"
    return None


@RULES.reading()
def experts_lack_fp16(job: Job, layout: Layout, profile: Profile) -> str | None:
    if job.model.moe and job.training.precision == "fp16":
        return too_old(job, "experts in fp16", "use bf16")
    return None


@RULES.reading("dispatcher")
def dispatcher_supported(job: Job, layout: Layout, profile: Profile) -> str | None:
    dispatcher, training = layout.dispatcher, job.training
    if dispatcher not in FUSED_DISPATCHERS:
        return None
    if job.model.moe is None:
        problem = "needs a model with experts"
    elif dispatcher == "hybridep" and not has(job.megatron_release, "HybridEP"):
        problem = f"is not in Megatron {job.megatron_release}"
    elif training.precision == "fp16":
        problem = "has no fp16 kernels"
    elif dispatcher == "deepep" and training.capacity_factor is not None:
        problem = f"cannot pad to capacity_factor {training.capacity_factor:g}"
    elif dispatcher == "deepep" and profile.nvlink.domain_nodes > 1:
        problem = "is not for NVLink that spans nodes, as hybridep is"
    else:
        return None
    return f"dispatcher {dispatcher} {problem}; use alltoall"


@RULES.reading("dispatcher", "ep", "etp")
def dispatcher_fits_group(job: Job, layout: Layout, profile: Profile) -> str | None:
    dispatcher = layout.dispatcher
    if dispatcher not in FUSED_DISPATCHERS:
        return None
    ranks, node_gpus = layout.etp * layout.ep, profile.gpus_per_node
    domain_gpus = node_gpus * profile.nvlink.domain_nodes
    if ranks == 1:
        need = "more than one rank"
    elif dispatcher == "hybridep":
        if ranks <= domain_gpus or (domain_gpus == node_gpus and ranks % node_gpus == 0):
            return None
        need = "whole nodes" if domain_gpus == node_gpus else f"at most {domain_gpus} ranks"
    elif ranks not in _DEEPEP_RANKS:
        need = f"one of {', '.join(map(str, _DEEPEP_RANKS))} ranks"
    elif ranks > node_gpus and node_gpus != _DEEPEP_NODE_GPUS:
        need = f"nodes of {_DEEPEP_NODE_GPUS} GPUs, not {node_gpus}, to span them"
    else:
        return None
    return (
        f"dispatcher {dispatcher} needs {need}, and etp {layout.etp} x ep {layout.ep} = {ranks}; "
        "change those, or use alltoall"
    )


@RULES.reading("ep_overlap", "pp", "vpp")
def ep_overlap_needs_vpp(job: Job, layout: Layout, profile: Profile) -> str | None:
    if layout.ep_overlap and layout.pp > 1 and layout.vpp == 1:
        return f"ep_overlap at pp {layout.pp} needs vpp above 1; raise vpp, or turn it off"
    return None


@RULES.reading("ep_overlap", "recompute", "recompute_modules")
def ep_overlap_lacks_recompute(job: Job, layout: Layout, profile: Profile) -> str | None:
    # Megatron 0.21 alone takes full recompute here; the others and Megatron-Bridge refuse it.
    if layout.ep_overlap and (layout.recompute == "full" or "moe" in layout.recompute_modules):
        return "ep_overlap cannot recompute whole expert layers; recompute moe_act, or turn it off"
    return None


@RULES.reading("ep_overlap")
def ep_overlap_takes_one_mtp_layer(job: Job, layout: Layout, profile: Profile) -> str | None:
    # Megatron 0.21 alone takes more; the others and Megatron-Bridge refuse them.
    if layout.ep_overlap and job.model.mtp_layers > 1:
        return f"ep_overlap takes one MTP layer, not {job.model.mtp_layers}; turn it off"
    return None


@RULES.reading("dispatcher", "etp")
def iteration_graph_fuses_experts(job: Job, layout: Layout, profile: Profile) -> str | None:
    if not (job.model.moe and job.training.fused_experts):
        return None
    if (job.training.precision, layout.dispatcher, layout.etp) == ("mxfp8", "hybridep", 1):
        return None
    return (
        "iteration_graph holds experts only in mxfp8, with dispatcher hybridep and etp 1; use "
        "those, with `libraries: [hybridep]` in cluster.yaml, or turn it off"
    )


@RULES.reading("recompute", "recompute_modules")
def cuda_graphs_limit_recompute(job: Job, layout: Layout, profile: Profile) -> str | None:
    if not job.training.cuda_graphs:
        return None
    whole = job.training.iteration_graph
    if layout.recompute == "full" and not whole:
        return "cuda_graphs cannot run with recompute full; use selective, or turn them off"
    by_module = has(job.megatron_release, "graphs of chosen modules")
    if not by_module and {"core_attn", "mla_up_proj"} & {*layout.recompute_modules}:
        problem = "cannot recompute attention inside cuda_graphs"
        return too_old(job, "graphs of chosen modules", "choose other modules", problem)
    # Graphs hold the MLP only in a dense model, and 0.15 leaves it out once anything is recomputed.
    graphs_mlp = whole or (job.model.moe is None and by_module)
    for module, key, is_dropped in (
        ("core_attn", "attention_dropout", job.training.attention_dropout),
        ("mlp", "hidden_dropout", graphs_mlp and job.training.hidden_dropout),
        ("moe", "hidden_dropout", whole and job.training.hidden_dropout),
    ):
        if is_dropped and module in layout.recompute_modules:
            return (
                f"Megatron cannot recompute {module} inside cuda_graphs with {key}; choose other "
                f"modules, or set {key} to 0"
            )
    return None


@RULES.reading("sharding")
def bf16_optimizer_needs_sharding(job: Job, layout: Layout, profile: Profile) -> str | None:
    if job.training.optimizer_dtype == "bf16" and layout.sharding == "none":
        return "only the distributed optimizer keeps optimizer_dtype bf16; use sharding optimizer"
    return None


@RULES.reading("sharding", "pp")
def fsdp_lacks_pipeline(job: Job, layout: Layout, profile: Profile) -> str | None:
    if layout.sharding == "fsdp" and layout.pp > 1:
        return (
            f"Megatron-FSDP lays its mesh over all ranks, which rules out pp {layout.pp}; "
            "use pp 1, or sharding optimizer"
        )
    return None


@RULES.reading("sharding")
def fsdp_lacks_experts(job: Job, layout: Layout, profile: Profile) -> str | None:
    if layout.sharding == "fsdp" and job.model.moe is not None:
        return too_old(job, "experts under FSDP", "use sharding optimizer")
    return None


@RULES.reading("sharding", "rank_order")
def fsdp_needs_default_order(job: Job, layout: Layout, profile: Profile) -> str | None:
    if layout.sharding == "fsdp" and layout.rank_order != DP_THEN_PP:
        return f"Megatron-Bridge refuses fsdp with rank_order {layout.rank_order}; use {DP_THEN_PP}"
    return None


@RULES.reading("sharding", "dp_overlap")
def fsdp_always_overlaps(job: Job, layout: Layout, profile: Profile) -> str | None:
    if layout.sharding == "fsdp" and not layout.dp_overlap:
        return "Megatron-FSDP turns dp_overlap on by itself; set it to true"
    return None
