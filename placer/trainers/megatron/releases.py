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


EVERY_RELEASE = Releases()
KNOWN = Releases(until=RELEASES[-1])

SINCE = {
    "gated attention": "0.16",
    "latent experts": "0.16",
    "Muon": "0.16",
    "a gated delta net": "0.16",
    "experts in a hybrid": "0.16",
    "packed documents": "0.17",
    "shared prediction layers": "0.17",
    "prediction layers in a hybrid": "0.17",
    "a gated delta net in a hybrid": "0.17",
    "stages in a pattern": "0.17",
    "pretrain_hybrid.py": "0.18",
    "full recompute in a hybrid": "0.18",
    "sqrtsoftplus routing": "0.18",
    "iteration_graph": "0.18",
    "fused sparse attention": "0.19",
    "MLA in a hybrid": "0.19",
    "compressed attention": "0.20",
    "hyper-connections": "0.20",
    "hash routing": "0.20",
    "clamped SwiGLU": "0.20",
    "Kimi delta attention": "0.21",
    "a default hybrid spec": "0.21",
}
_SYMBOLS = {"G": "a gated delta net", "D": "fused sparse attention", "K": "Kimi delta attention"}
_IN_A_HYBRID = {"E": "experts", "G": "a gated delta net", "+": "MLA"}


def has(release: str, feature: str) -> bool:
    return release in Releases(SINCE[feature])


def lacking(job: Job) -> list[str]:
    """What the job needs and its release lacks."""
    training, release = job.training, job.megatron_release
    modes = {
        "Muon": training.optimizer == "muon",
        "packed documents": training.document_len,
        "iteration_graph": training.iteration_graph,
    }
    needed = [*_needed(job.model), *(mode for mode, is_used in modes.items() if is_used)]
    return [feature for feature in needed if not has(release, feature)]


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
        "sqrtsoftplus routing": moe and moe.scoring == "sqrtsoftplus",
        "compressed attention": model.compressed_attention,
        "hyper-connections": model.residual_streams > 1,
        "hash routing": moe and moe.hash_layers,
    }
    yield from (feature for feature, is_used in features.items() if is_used)


@functools.lru_cache(maxsize=64)
def _number(release: str, patch: float = math.inf) -> tuple[float, ...]:
    return (*map(int, release.split(".")), patch)[:3]
