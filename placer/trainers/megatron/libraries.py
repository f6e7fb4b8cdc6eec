"""Limits of DeepEP, HybridEP, Transformer Engine and Megatron-FSDP that show only on a GPU.

A stored plan is not held to these, so that it always opens.
"""

from placer.cost.blocks.experts import FUSED_DISPATCHERS
from placer.spec.cluster import Fabric
from placer.spec.job import Job
from placer.spec.layout import Layout
from placer.spec.profile import Profile
from placer.spec.rules import Rule, Rules

_HYBRIDEP_MOST_TOKENS = 21_844
"""Between nodes. A queue pair holds 65,535 requests, three for each token: hybrid_ep/config.cuh."""
_MXFP8_OVERLAP_TOKENS = 128
"""Transformer Engine's overlap buffers gather MXFP8 scales in tiles of this many rows."""
_ON_ANY_FABRIC = Rules()


def library_rules(fabric: Fabric) -> list[Rule]:
    rules = Rules()

    @rules.reading("dispatcher", "ep", "etp")
    def dispatcher_fits_network(job: Job, layout: Layout, profile: Profile) -> str | None:
        if layout.dispatcher not in FUSED_DISPATCHERS or not _spans_domains(layout, profile):
            return None
        if fabric.kind == "ethernet" or profile.host.network_plugin:
            lacks = "NVIDIA's mlx5 NICs with RDMA, which this fabric lacks"
        elif profile.gpu.compute_capability < 90:
            lacks = f"Hopper or later, not {profile.gpu.name}"
        else:
            return None
        return (
            f"between nodes, dispatcher {layout.dispatcher} needs {lacks}; keep etp x ep within "
            f"{profile.domain_gpus} GPUs, or use alltoall"
        )

    return [*rules, *_ON_ANY_FABRIC]


@_ON_ANY_FABRIC.reading("dispatcher", "ep", "etp", "tp", "cp", "micro_batch")
def hybridep_limits_tokens(job: Job, layout: Layout, profile: Profile) -> str | None:
    between_nodes = layout.dispatcher == "hybridep" and _spans_domains(layout, profile)
    if not between_nodes or _own_tokens(job, layout) <= _HYBRIDEP_MOST_TOKENS:
        return None
    return (
        f"between nodes, hybridep takes {_HYBRIDEP_MOST_TOKENS:,} tokens a GPU, not "
        f"{_own_tokens(job, layout):,}; lower micro_batch, raise tp or cp, or use alltoall"
    )


@_ON_ANY_FABRIC.reading("tp_overlap", "tp", "cp", "micro_batch")
def mxfp8_overlap_aligns(job: Job, layout: Layout, profile: Profile) -> str | None:
    tokens, applies = _own_tokens(job, layout), job.training.precision == "mxfp8"
    if not (applies and layout.tp_overlap and tokens % _MXFP8_OVERLAP_TOKENS):
        return None
    return (
        f"tp_overlap in mxfp8 needs a GPU's {tokens:,} tokens to be a multiple of "
        f"{_MXFP8_OVERLAP_TOKENS}; turn it off, or change tp, cp or micro_batch"
    )


@_ON_ANY_FABRIC.reading("sharding", "ep_overlap")
def fsdp_graphs_lack_ep_overlap(job: Job, layout: Layout, profile: Profile) -> str | None:
    if layout.sharding == "fsdp" and layout.ep_overlap and job.training.cuda_graphs:
        return "Megatron-FSDP refuses ep_overlap with cuda_graphs; turn one of them off"
    return None


@_ON_ANY_FABRIC.reading()
def fp8_attention_has_kernel(job: Job, layout: Layout, profile: Profile) -> str | None:
    training = job.training
    if not training.fp8_attention:
        return None
    if profile.gpu.compute_capability < 90:
        lack = f"on {profile.gpu.name}; turn it off"
    elif training.precision == "fp8" and training.fp8_recipe == "blockwise":
        lack = "under fp8_recipe blockwise; turn it off, or use tensorwise or delayed"
    else:
        return None
    return f"Transformer Engine has no kernel for fp8_attention {lack}"


@_ON_ANY_FABRIC.reading("ep_overlap")
def ep_overlap_needs_routed_mtp(job: Job, layout: Layout, profile: Profile) -> str | None:
    model = job.model
    if layout.ep_overlap and model.moe and model.mtp_layers and not model.mtp_kinds()[0].routed:
        return "ep_overlap takes an MTP layer only if that has experts; turn it off"
    return None


def _spans_domains(layout: Layout, profile: Profile) -> bool:
    return layout.etp * layout.ep > profile.domain_gpus


def _own_tokens(job: Job, layout: Layout) -> int:
    return job.training.seq_len * layout.micro_batch // (layout.tp * layout.cp)
