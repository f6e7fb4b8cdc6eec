"""Layers before which no stage may start. No registered sublayer is such, so one is patched."""

from contextlib import contextmanager
from unittest import mock

from placer.cost.blocks.attention import Attention
from placer.cost.blocks.experts import Experts
from placer.cost.blocks.stack import stack_of

_PATCHES = {
    "routed": (Experts, False),
    "windowed": (Attention, property(lambda attention: attention.window is None)),
}


@contextmanager
def no_stage_starts_at(trait):
    """`trait` is a field of `LayerTraits`, or None for no change."""
    if trait is None:
        yield
        return
    kind, opens = _PATCHES[trait]
    stack_of.cache_clear()
    try:
        with mock.patch.object(kind, "opens_stage", opens):
            yield
    finally:
        stack_of.cache_clear()
