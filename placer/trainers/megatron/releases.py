"""The release of Megatron that first had each thing, from its tags and wheels."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from placer.spec.job import RELEASES, Job
from placer.spec.model import Model
from placer.trainers.megatron.hybrids import is_hybrid, symbols


@dataclass(frozen=True)
class Releases:
    """The releases that a flag or a rule holds for, with both ends: `"0.18.2" in Releases(...)`.

    Without a patch number, `since` is a series' first release; `until`, and the release that is
    asked about, are its last.
    """

    since: str = RELEASES[0]
    until: str | None = None
    """None for what still holds in the newest release, and so is taken to hold in later ones."""

    def __contains__(self, release: str) -> bool:
        asked = _number(release)
        return asked >= _number(self.since, 0) and not (self.until and asked > _number(self.until))

    def __str__(self) -> str:
        if self.until is None:
            return f"{self.since} and later"
        return self.since if self.since == self.until else f"{self.since} to {self.until}"


KNOWN = Releases(until=RELEASES[-1])

_FIRST_HAD = {
    "0.16": (
        *("gated attention", "latent experts", "Muon", "a gated delta net", "experts in a hybrid"),
        *("tp above the KV heads", "HybridEP", "experts in fp16", "experts under FSDP"),
        *("graphs of chosen modules", "mxfp8 weights under FSDP", "a shared expert's gate"),
    ),
    "0.17": (
        *("packed documents", "shared prediction layers", "stages in a pattern"),
        *("prediction layers in a hybrid", "a gated delta net in a hybrid", "nvfp4 weights"),
        *("dp_overlap with Muon", "gated attention with tp above the KV heads"),
    ),
    "0.18": (
        *("pretrain_hybrid.py", "full recompute in a hybrid", "sqrtsoftplus routing"),
        *("iteration_graph", "packed documents in a delta net"),
        *("Muon under the distributed optimizer", "dp_overlap with unsharded Muon"),
        *("ep_overlap with MTP at pp 1", "ep_overlap under FSDP", "QK norms in a hybrid"),
    ),
    "0.19": (
        *("fused sparse attention", "MLA in a hybrid", "recompute of gdn_norm_out"),
        *("YaRN outside MLA", "linear RoPE scaling", "masks between documents"),
        *("a default hybrid spec", "cp in a delta net"),
    ),
    "0.20": (
        *("compressed attention", "hyper-connections", "hash routing", "clamped SwiGLU"),
        *("YaRN's positions under MLA", "a factor for llama3 RoPE scaling"),
        *("SHARP", "MTP beside a delta net or sparse attention"),
    ),
    "0.21": (
        *("Kimi delta attention", "recompute of gdn"),
        *("recompute of gdn_norm_out in a hybrid", "fp8 weights with Muon", "compact Muon shards"),
        "full recompute with hyper-connections",
    ),
}
SINCE = {feature: release for release, features in _FIRST_HAD.items() for feature in features}
"""What Megatron-LM can train, and from which release. The flags' are in arguments/flags.csv."""
_ALSO = dict.fromkeys(
    ("SHARP", "MTP beside a delta net or sparse attention"), Releases(until="0.18")
)
"""What 0.19 alone fails on as it starts."""
_SYMBOLS = {"G": "a gated delta net", "D": "fused sparse attention", "K": "Kimi delta attention"}
_IN_A_HYBRID = {"E": "experts", "G": "a gated delta net", "+": "MLA"}


@functools.lru_cache(maxsize=1024)
def has(release: str, feature: str) -> bool:
    return release in Releases(SINCE[feature]) or release in _ALSO.get(feature, ())


def lacking(job: Job) -> list[str]:
    """What the job needs and its release lacks."""
    training, release = job.training, job.megatron_release
    modes = {
        "Muon": training.optimizer == "muon",
        "packed documents": training.document_len,
        "packed documents in a delta net": training.document_len and job.model.delta_net,
        "iteration_graph": training.iteration_graph,
    }
    needed = [*_needed(job.model), *(mode for mode, is_used in modes.items() if is_used)]
    return [feature for feature in needed if not has(release, feature)]


def too_old(job: Job, feature: str, fix: str, problem: str | None = None) -> str | None:
    """A rule's message for a layout that needs this feature; None if the release has it."""
    if has(job.megatron_release, feature):
        return None
    problem = problem or f"lacks {feature}"
    return f"Megatron {job.megatron_release} {problem}; {fix}, or move to {SINCE[feature]} or later"


def first_with(features: list[str]) -> str:
    return max((SINCE[feature] for feature in features), key=_number)


@functools.lru_cache(maxsize=64)
def hybrid_lacks(model: Model, release: str, feature: str) -> bool:
    """Whether the model runs as a hybrid of a release that lacks this. One that the release cannot
    build at all is planned without its limits."""
    builds = all(has(release, needed) for needed in _needed(model))
    return is_hybrid(model) and builds and not has(release, feature)


def _needed(model: Model) -> Iterator[str]:
    moe, blocks, hybrid = model.moe, sorted(symbols(model)), is_hybrid(model)
    yield from (_SYMBOLS[symbol] for symbol in blocks if symbol in _SYMBOLS)
    yield from (f"{_IN_A_HYBRID[s]} in a hybrid" for s in blocks if hybrid and s in _IN_A_HYBRID)
    features = {
        "gated attention": model.attention_gate,
        "latent experts": moe and moe.latent_hidden,
        "shared prediction layers": model.mtp_shared and model.mtp_layers > 1,
        "prediction layers in a hybrid": hybrid and model.mtp_layers,
        "MTP beside a delta net or sparse attention": (
            model.mtp_layers and not hybrid and (model.delta_net or model.indexer)
        ),
        "sqrtsoftplus routing": moe and moe.scoring == "sqrtsoftplus",
        "compressed attention": model.compressed_attention,
        "hyper-connections": model.residual_streams > 1,
        "hash routing": moe and moe.hash_layers,
    }
    yield from (feature for feature, is_used in features.items() if is_used)


@functools.lru_cache(maxsize=64)
def _number(release: str, patch: float = math.inf) -> tuple[float, ...]:
    return (*map(int, release.split(".")), patch)[:3]
