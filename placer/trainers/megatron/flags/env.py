"""The environment variables that Megatron and its libraries need for a layout."""

from placer.emit.nccl import EnvVar
from placer.spec.cluster import Cluster
from placer.spec.job import Job
from placer.spec.layout import Layout
from placer.spec.profile import Profile
from placer.spec.training import Training

_BLACKWELL = 100
_ANY = r"(?s).*"
_ABOVE_ONE = r"[2-9]|[1-9][0-9]+"


def megatron_env(job: Job, layout: Layout, cluster: Cluster) -> list[EnvVar]:
    """The variables that every rank needs, besides NCCL's fabric settings."""
    profile = cluster.profile
    variables = [_connections(layout, profile)]
    if layout.sharding != "fsdp" and not job.training.cuda_graphs:
        why = "The memory estimate allows for little fragmentation, which this allocator keeps to."
        variables.append(EnvVar("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True", why, _ANY))
    if layout.tp_overlap and not profile.nvlink.sharp:
        why = "TP overlap uses NVLink multicast, which this node lacks; use CUDA IPC instead."
        variables.append(EnvVar("UB_SKIPMC", "1", why))
    if layout.dispatcher == "hybridep":
        variables += _hybridep(layout, profile)
    if job.model.moe and job.training.fused_experts:
        why = "Transformer Engine fuses the experts' MLP only when asked."
        variables.append(EnvVar("NVTE_CUTEDSL_FUSED_GROUPED_MLP", "1", why))
    if _attends_by_delayed_scaling(job.training, profile):
        why = "Transformer Engine has no fp8 attention for this recipe on this GPU."
        variables.append(EnvVar("NVTE_DPA_FP8_RECIPE", "DelayedScaling", why, _ANY))
    if job.training.cuda_graphs:
        why = "Buffers that NCCL registers in a CUDA graph fault under expandable segments."
        expandable = "expandable_segments:True" in job.launch.env.get("PYTORCH_CUDA_ALLOC_CONF", "")
        variables.append(EnvVar("NCCL_GRAPH_REGISTER", "0", why, None if expandable else _ANY))
    return variables


def _attends_by_delayed_scaling(training: Training, profile: Profile) -> bool:
    current = training.precision == "fp8" and training.fp8_recipe == "tensorwise"
    lacks_kernel = current and profile.gpu.compute_capability < _BLACKWELL
    packed_mxfp8 = training.precision == "mxfp8" and training.document_len is not None
    return training.fp8_attention and (
        lacks_kernel or packed_mxfp8 or training.precision == "nvfp4"
    )


def _connections(layout: Layout, profile: Profile) -> EnvVar:
    name = "CUDA_DEVICE_MAX_CONNECTIONS"
    if layout.sharding == "fsdp":
        why = "FSDP gathers weights on a queue of its own; Megatron refuses 1."
        return EnvVar(name, "32", why, _ABOVE_ONE)
    if layout.ep_overlap:
        why = "The all-to-all runs beside compute only with more than 1 queue."
        return EnvVar(name, "32", why, _ABOVE_ONE)
    if profile.gpu.compute_capability >= _BLACKWELL:
        return EnvVar(name, "32", "Blackwell overlaps collectives without a single queue.", _ANY)
    if layout.tp > 1 or layout.cp > 1:
        why = "Megatron needs one queue, so that TP and CP collectives launch in order."
        return EnvVar(name, "1", why)
    if layout.dispatcher in ("deepep", "hybridep"):
        return EnvVar(name, "32", "The dispatcher's kernels run on queues of their own.", _ANY)
    return EnvVar(
        name, "8", "CUDA's default: without TP or CP, nothing needs a single queue.", _ANY
    )


def _hybridep(layout: Layout, profile: Profile) -> list[EnvVar]:
    domain_gpus = profile.domain_gpus
    return [
        EnvVar(
            "NUM_OF_HYBRID_EP_RANKS_PER_NVLINK_DOMAIN",
            str(min(layout.etp * layout.ep, domain_gpus)),
            "The ranks of one expert group that HybridEP reaches over NVLink.",
        ),
        EnvVar("NVLINK_DOMAIN_SIZE", str(domain_gpus), "The GPUs in an NVLink domain."),
        EnvVar(
            "USE_MNNVL",
            str(int(profile.nvlink.domain_nodes > 1)),
            "Whether HybridEP's NVLink spans nodes.",
        ),
    ]
