"""For each thing that came with a release of Megatron, a small plan that needs it."""

from collections import namedtuple

from placer.spec.job import RELEASES, Job
from placer.spec.layout import Layout, even_stages
from placer.trainers.megatron.releases import SINCE
from tests.helpers.random_kinds import MLA
from tests.helpers.random_layouts import Trial, cluster_of

DENSE = {"layers": 4, "hidden": 256, "ffn_hidden": 512, "heads": 4, "kv_heads": 2, "vocab": 1024}
EXPERTS = {"experts": 4, "top_k": 2, "expert_ffn_hidden": 256}
MOE = {"moe": EXPERTS}
MAMBA = {"mamba": {"heads": 8, "groups": 2, "head_dim": 64}, "hybrid_pattern": "M-*-"}
NET = {"delta_net": {"key_heads": 4, "value_heads": 4}, "mixers": "G*"}
HYBRID_NET = {"delta_net": NET["delta_net"], "hybrid_pattern": "G-*-"}
INDEXER = {"heads": 4, "head_dim": 128, "top_k": 64}
COMPRESSED = {
    "compressed_attention": {"q_lora_rank": 96, "output_groups": 2, "output_rank": 64},
    "head_dim": 128,
    "kv_heads": 1,
    "mixers": "H",
}
MUON, GRAPHS = {"optimizer": "muon"}, {"cuda_graphs": True}
FSDP = {"sharding": "fsdp", "dp_overlap": True}
EP, OVERLAP = {"ep": 2, "dp": 2}, {"ep": 2, "dp": 2, "ep_overlap": True}


Case = namedtuple("Case", "rule model training layout", defaults=({}, {}, {}))
"""`rule` is the one that the release before breaks; None where it cannot train the job at all."""


def recomputing(module):
    return {"recompute": "selective", "recompute_modules": (module,)}


# fmt: off
CASES = {
    "tp above the KV heads": Case("tp-fits-kv-heads", layout={"tp": 4}),
    "HybridEP": Case("dispatcher-supported", MOE, layout=EP | {"dispatcher": "hybridep"}),
    "experts in fp16": Case("experts-lack-fp16", MOE, {"precision": "fp16"}, EP),
    "experts under FSDP": Case(
        "fsdp-lacks-experts", MOE, layout=EP | FSDP),
    "graphs of chosen modules": Case(
        "cuda-graphs-limit-recompute", {}, GRAPHS, recomputing("core_attn")),
    "stages in a pattern": Case(
        "old-hybrids-divide-depth", MAMBA, layout={"pp": 2, "vpp": 2, "pp_overlap": True}),
    "stages in a pattern, uneven": Case(
        "old-hybrids-split-evenly", MAMBA, layout={"pp": 2, "stage_layers": [1, 3]}),
    "full recompute in a hybrid": Case(
        "old-hybrids-lack-full-recompute", MAMBA, layout={"recompute": "full"}),
    "dp_overlap with Muon": Case(
        "old-muon-lacks-overlap", {}, MUON, {"dp": 2, "dp_overlap": True}),
    "dp_overlap with unsharded Muon": Case(
        "old-muon-overlaps-sharded", {}, MUON, {"dp": 2, "dp_overlap": True, "sharding": "none"}),
    "gated attention with tp above the KV heads": Case(
        "old-gates-need-kv-heads", {"attention_gate": True}, layout={"tp": 4}),
    "cp in a delta net": Case("old-delta-nets-lack-cp", NET, layout={"cp": 2}),
    "ep_overlap with MTP at pp 1": Case(
        "old-ep-overlap-pipelines-mtp", MOE | {"mtp_layers": 1}, layout=OVERLAP),
    "ep_overlap under FSDP": Case(
        "old-fsdp-lacks-ep-overlap", MOE, layout=OVERLAP | FSDP),
    "recompute of gdn": Case("old-recompute-lacks-gdn", NET, layout=recomputing("gdn")),
    "recompute of gdn_norm_out": Case(
        "old-recompute-lacks-gdn-norm", NET, layout=recomputing("gdn_norm_out")),
    "recompute of gdn_norm_out in a hybrid": Case(
        "old-hybrids-lack-gdn-norm", HYBRID_NET, layout=recomputing("gdn_norm_out")),
    "full recompute with hyper-connections": Case(
        "old-streams-lack-full-recompute", {"residual_streams": 2}, layout={"recompute": "full"}),

    "gated attention": Case(None, {"attention_gate": True}),
    "latent experts": Case(None, {"moe": EXPERTS | {"latent_hidden": 128}}),
    "Muon": Case(None, {}, MUON, {"dp_overlap": False}),
    "a gated delta net": Case(None, NET),
    "shared prediction layers": Case(None, {"mtp_layers": 2, "mtp_shared": True}),
    "prediction layers in a hybrid": Case(None, MAMBA | {"mtp_layers": 1, "mtp_pattern": "*-"}),
    "a gated delta net in a hybrid": Case(None, HYBRID_NET),
    "sqrtsoftplus routing": Case(None, {"moe": EXPERTS | {"scoring": "sqrtsoftplus"}}),
    "iteration_graph": Case(None, {}, GRAPHS | {"iteration_graph": True}),
    "fused sparse attention": Case(None, {"mla": MLA, "indexer": INDEXER}),
    "MLA in a hybrid": Case(None, MAMBA | {"mla": MLA}),
    "MTP beside a delta net or sparse attention": Case(None, NET | {"mtp_layers": 1}),
    "compressed attention": Case(None, COMPRESSED),
    "hyper-connections": Case(None, {"residual_streams": 2}),
    "hash routing": Case(None, {"moe": EXPERTS | {"hash_layers": 1}}),
    "Kimi delta attention": Case(None, NET | {"mixers": "K*"}),
}
# fmt: on


def around(name):
    """The last release that lacks it, and the first that has it."""
    first = SINCE[name.partition(",")[0]]
    return RELEASES[RELEASES.index(first) - 1], first


def trial_of(name, release):
    _, model, training, layout = CASES[name]
    training = {"seq_len": 512, "global_batch": 4} | training
    job = Job(model=DENSE | model, training=training, megatron_release=release)
    stages = even_stages(DENSE["layers"], layout.get("pp", 1) * layout.get("vpp", 1))
    return Trial(job, Layout(**{"stage_layers": stages} | layout), cluster_of("hgx-h100"))


def breaking_trial(rule):
    """For a rule that only older releases have; else None."""
    names = [name for name, case in CASES.items() if case.rule == rule]
    is_old = names and (rule.startswith("old-") or "experts" in rule)
    return trial_of(names[0], around(names[0])[0]) if is_old else None
