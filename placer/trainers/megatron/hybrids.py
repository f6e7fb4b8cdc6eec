"""Which models run as Megatron's hybrids, and the pattern string that then describes one."""

import functools
import itertools
from collections.abc import Sequence

from placer.spec.model import LayerTraits, Model
from placer.spec.patterns import ATTENTION, EXPERTS, MLP

LATENT, SPARSE = "+", "D"
"""Megatron's symbols for attention under `mla`, without an indexer and with one."""


@functools.lru_cache(maxsize=64)
def is_hybrid(model: Model) -> bool:
    """GPTModel is taken wherever it can build the model, since only it has EP overlap. It mixes
    attention with one variant, and its prediction layer is a copy of a last layer that attends."""
    mixers = set(model.mixers or ATTENTION)
    predicts = model.mtp_layers and (model.mtp_pattern or model.mtp_kinds()[0].mixer != ATTENTION)
    # It also numbers prediction layers from 1, so that a later one might share picks.
    depths = range(1, 2 if model.mtp_shared else model.mtp_layers + 1)
    return bool(
        model.hybrid_pattern
        or mixers - {ATTENTION, "G"}
        or ("G" in mixers and model.indexer)
        or predicts
        or (model.indexer and not all(map(model.indexer.is_in, depths)))
        or model.residual_streams > 1
        or (model.moe and model.moe.hash_layers)
    )


def symbols_per_layer(model: Model) -> int:
    """Megatron's layers in one of ours. A hybrid counts a mixer and a feed-forward part apart."""
    return 2 if is_hybrid(model) and not model.hybrid_pattern else 1


@functools.lru_cache(maxsize=64)
def symbols(model: Model) -> frozenset[str]:
    """The blocks that the model has, in Megatron's symbols."""
    return frozenset(pattern(model, [model.layers])) - {"/"}


def pattern(model: Model, stage_layers: Sequence[int]) -> str:
    """Such as `M-*E|M-*E/*E`: `|` ends a chunk, and `/` starts a prediction layer."""
    layers = iter(model.layer_kinds())
    chunks = [_spelled(model, list(itertools.islice(layers, count))) for count in stage_layers]
    return "|".join(chunks) + f"/{_spelled(model, model.mtp_kinds())}" * model.mtp_layers


def _spelled(model: Model, layers: list[LayerTraits]) -> str:
    attention = ATTENTION if not model.mla else SPARSE if model.indexer else LATENT
    blocks = (
        (layer.mixer or "") + (EXPERTS if layer.routed else MLP) * layer.feed_forward
        for layer in layers
    )
    return "".join(blocks).replace(ATTENTION, attention)
