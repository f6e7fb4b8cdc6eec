"""The layouts that only older releases of Megatron refuse, or run wrongly."""

from collections.abc import Callable
from typing import NamedTuple

from placer.spec.job import Job
from placer.spec.layout import Layout
from placer.spec.profile import Profile
from placer.spec.rules import Rule
from placer.trainers.megatron.hybrids import is_hybrid
from placer.trainers.megatron.releases import has, lacking, too_old


class Limit(NamedTuple):
    feature: str
    """A key of `SINCE`. The rule holds for the releases before that one."""
    reads: str
    """Layout keys, apart by spaces."""
    is_used: Callable[[Job, Layout], object]
    fix: str

    def broken(self, job: Job, layout: Layout, profile: Profile) -> str | None:
        # A job that the release cannot train at all is planned without its limits.
        if has(job.megatron_release, self.feature) or not self.is_used(job, layout) or lacking(job):
            return None
        return too_old(job, self.feature, self.fix)


def _overlaps_muon(job: Job, layout: Layout) -> bool:
    return job.training.optimizer == "muon" and layout.dp_overlap


def _recomputes(module: str) -> Callable[[Job, Layout], bool]:
    return lambda job, layout: module in layout.recompute_modules


# fmt: off
LIMITS = {
    "old-muon-lacks-overlap": Limit(
        "dp_overlap with Muon", "dp_overlap", _overlaps_muon, "turn dp_overlap off"),
    "old-muon-overlaps-sharded": Limit(
        "dp_overlap with unsharded Muon", "dp_overlap sharding",
        lambda job, layout: _overlaps_muon(job, layout) and layout.sharding == "none",
        "turn dp_overlap off"),
    # The queries are cut to a rank's share of a group, and their gate is not.
    "old-gates-need-kv-heads": Limit(
        "gated attention with tp above the KV heads", "tp",
        lambda job, layout: job.model.attention_gate and layout.tp > job.model.kv_heads,
        "lower tp"),
    # 0.18 passes this, and then fails to build the layer.
    "old-delta-nets-lack-cp": Limit(
        "cp in a delta net", "cp", lambda job, layout: job.model.delta_net and layout.cp > 1,
        "use cp 1"),
    "old-ep-overlap-pipelines-mtp": Limit(
        "ep_overlap with MTP at pp 1", "ep_overlap pp",
        lambda job, layout: layout.ep_overlap and job.model.mtp_layers and layout.pp == 1,
        "turn ep_overlap off"),
    # That schedule calls a layer's parts itself, and so passes by the hooks that gather weights.
    "old-fsdp-lacks-ep-overlap": Limit(
        "ep_overlap under FSDP", "ep_overlap sharding",
        lambda job, layout: layout.ep_overlap and layout.sharding == "fsdp", "turn ep_overlap off"),
    "old-recompute-lacks-gdn": Limit(
        "recompute of gdn", "recompute_modules", _recomputes("gdn"), "leave it out"),
    "old-recompute-lacks-gdn-norm": Limit(
        "recompute of gdn_norm_out", "recompute_modules", _recomputes("gdn_norm_out"),
        "leave it out"),
    "old-hybrids-lack-gdn-norm": Limit(
        "recompute of gdn_norm_out in a hybrid", "recompute_modules",
        lambda job, layout: "gdn_norm_out" in layout.recompute_modules and is_hybrid(job.model),
        "leave it out"),
    "old-streams-lack-full-recompute": Limit(
        "full recompute with hyper-connections", "recompute",
        lambda job, layout: layout.recompute == "full" and job.model.residual_streams > 1,
        "use selective"),
}
# fmt: on

RULES = [Rule(name, frozenset(each.reads.split()), each.broken) for name, each in LIMITS.items()]
