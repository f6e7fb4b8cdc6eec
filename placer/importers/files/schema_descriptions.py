"""What each key of the YAML files means, for an editor to show."""

import ast
import functools
import inspect
import itertools
import re

from pydantic import BaseModel

from placer.spec.cluster import Cluster, Fabric
from placer.spec.layout import Layout

_MEANINGS = {
    "Container.image": "The image, as srun's --container-image takes it.",
    "Container.workdir": "The working directory inside the container.",
    "Degraded.nodes": "The nodes, as a hostlist or a list.",
    "Degraded.nics_per_node": "The NICs that still work on each.",
    "Gpu.name": "The GPU's name, for reports.",
    "Gpu.sms": "Streaming multiprocessors.",
    "Gpu.hbm_gb_per_s": "Memory bandwidth, in GB/s.",
    "Job.launch": "How your site starts a job. It changes no estimate.",
    "Job.training": "The batch, the numerics and the software. The search changes none of it.",
    "Job.layout": "A value pins a choice, a list narrows it, and a key left out is open.",
    "Job.model": "The sizes, a preset's name, or the path to a Hugging Face config.json.",
    "Launch.account": "sbatch's --account.",
    "Launch.master_port": "The port on which the ranks meet.",
    "Launch.partition": "sbatch's --partition.",
    "Launch.qos": "sbatch's --qos.",
    "Launch.reservation": "sbatch's --reservation.",
    "Launch.time": "sbatch's --time, such as 04:00:00.",
    "Mla.kv_lora_rank": "The width of the latent for keys and values.",
    "Mla.qk_nope_dim": "Dimensions of a query or key head that do not rotate.",
    "Mla.qk_rope_dim": "Dimensions of a query or key head that rotate.",
    "Mla.v_head_dim": "Dimensions of a value head.",
    "Model.activation": "The default is silu in a gated MLP, and else gelu.",
    "Model.ffn_hidden": "The inner width of a dense MLP.",
    "Model.gated_mlp": "The MLP has a gate, as SwiGLU does.",
    "Model.head_dim": "The default is hidden / heads.",
    "Model.heads": "Attention heads.",
    "Model.hidden": "The hidden size.",
    "Model.kv_heads": "Key and value heads. They divide heads, which is the default.",
    "Model.layers": "Transformer layers.",
    "Model.norm": "The kind of normalisation.",
    "Model.position": "How positions are encoded.",
    "Model.tied_embeddings": "The output layer shares the embedding's weights.",
    "Model.vocab": "Tokens in the vocabulary, unpadded.",
    "Moe.expert_ffn_hidden": "The inner width of one routed expert.",
    "Moe.experts": "Routed experts in a layer.",
    "Moe.shared_expert_ffn_hidden": "The inner width of all shared experts together.",
    "Moe.top_k": "Experts that each token goes to.",
    "NvLinkDomain.nodes": "The rack's nodes, as a hostlist or a list.",
    "PeakTflops.bf16": "TFLOP/s at 16 bits.",
    "PeakTflops.fp4": "TFLOP/s at 4 bits.",
    "PeakTflops.fp8": "TFLOP/s at 8 bits.",
    "Pins.cp": "Context parallelism.",
    "Pins.cp_comm": "How a CP group exchanges keys and values.",
    "Pins.dispatcher": "How tokens reach their experts.",
    "Pins.ep": "Expert parallelism.",
    "Pins.micro_batch": "Sequences in a microbatch.",
    "Pins.pp": "Pipeline parallelism.",
    "Pins.rank_order": "The order of the rank grid, fastest-changing first.",
    "Pins.recompute": "Which activations are computed again in the backward pass.",
    "Pins.sequence_parallel": "Norms and residuals are split over the TP group.",
    "Pins.sharding": "What is split over the data-parallel ranks.",
    "Pins.tp": "Tensor parallelism.",
    "Profile.description": "One line, for `placer profiles`.",
    "Profile.gpus_per_node": "GPUs in a node.",
    "SlidingWindow.tokens": "Tokens that a query sees, itself among them.",
    "Switch.nodes": "A leaf's nodes, as a hostlist or a list.",
    "Switch.switches": "The switches below this one.",
    "Training.cuda_graphs": "Each layer runs as a CUDA graph.",
    "Training.fp8_attention": "Attention runs in fp8 too.",
    "Training.precision": "The type in which the layers' GEMMs run.",
    "Training.seq_len": "Tokens in a sequence, such as 8192 or 8k.",
    "WrittenCluster.degraded": "Nodes with a missing or slow NIC.",
    "WrittenCluster.fabric": "The scale-out network. The profile has the defaults.",
    "WrittenCluster.nodes": "A Slurm hostlist, a list of names, or a count.",
    "WrittenCluster.nvlink_domains": "The racks, where NVLink spans nodes.",
    "WrittenCluster.profile": "A shipped profile's name, the path to your own, or one inline.",
    "WrittenFabric.nodes_per_leaf": "In place of `switches`: even leaves under one spine.",
    "WrittenFabric.oversubscription": "Of each leaf that nodes_per_leaf makes, as 2 or 2:1.",
    "adaptive_routing": "Whether the switches route adaptively.",
    "kind": "The kind of network. ethernet has no RDMA.",
    "name": "A label.",
    "nic_speed": "Of one NIC, with its unit, such as 400 Gb/s.",
    "nics_per_node": "Compute NICs in a node.",
    "rail_optimized": "Whether NIC i of each node goes to switch i.",
    "sharp": "Whether the switches can reduce (SHARP).",
}
"""For fields that have no docstring: by type and key, or by the key in any type."""

_SAME_KEYS = {"Pins": Layout, "WrittenCluster": Cluster, "WrittenFabric": Fabric}


def describe(kind: type[BaseModel], name: str, key: str) -> str | None:
    """The field `name`, which is written as `key`."""
    return (
        _MEANINGS.get(f"{kind.__name__}.{key}")
        or next(filter(None, (_docstrings(owner).get(name) for owner in _owners(kind))), None)
        or _MEANINGS.get(key)
    )


def summary(kind: type[BaseModel]) -> str:
    """The first paragraph of a type's docstring."""
    return _for_yaml((kind.__doc__ or "").split("\n\n")[0])


def _owners(kind: type[BaseModel]) -> list[type]:
    """The types whose docstrings speak for this one's fields."""
    return [_SAME_KEYS.get(kind.__name__, kind), *kind.__mro__[: kind.__mro__.index(BaseModel)]]


@functools.cache
def _docstrings(kind: type) -> dict[str, str]:
    """Read here and not by pydantic, which would slow the start of every command."""
    found = {}
    for node in ast.walk(ast.parse(inspect.getsource(kind))):
        for pair in itertools.pairwise(node.body if isinstance(node, ast.ClassDef) else ()):
            match pair:
                case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    found[name] = _for_yaml(text)
    return found


def _for_yaml(docstring: str) -> str:
    return re.sub(r"\bNone\b", "null", " ".join(docstring.split()))
