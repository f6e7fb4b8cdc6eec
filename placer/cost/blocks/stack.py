"""A model as its layers, each of some kind, and what follows from them whatever the layout."""

import functools
import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from placer.cost import blocks
from placer.cost.blocks import ends
from placer.cost.blocks.layer import LayerKind
from placer.cost.blocks.sublayer import UNSPLIT, Sublayer, norm_parameters
from placer.cost.state import Parameters
from placer.spec.job import Job
from placer.spec.layout import Layout, RecomputeModule
from placer.spec.model import LayerTraits, Model
from placer.spec.profile import Profile
from placer.spec.rules import Rules, misaligned, some_divisors
from placer.spec.training import Training

PASSES = 3
"""The backward pass has two products for each one of the forward pass."""


class Stack:
    """Layers that are alike share one `LayerKind`, so each kind is priced once."""

    def __init__(self, model: Model) -> None:
        self.model, traits = model, model.layer_kinds()
        kind_of = {
            layer: LayerKind(
                *(self._sublayer(k, layer) for k in (blocks.MIXERS, blocks.FEED_FORWARDS))
            )
            for layer in dict.fromkeys(traits)
        }
        self.kinds = [kind_of[layer] for layer in traits]
        """Each layer's kind, in model order."""
        self.counts = Counter(self.kinds)
        self.kind_numbers = np.array([list(self.counts).index(kind) for kind in self.kinds])
        opens = (all(part.opens_stage for part in kind) for kind in self.kinds[1:])
        self.may_start = np.array([True, *opens, True])
        """For 0, 1, ... layers, whether a chunk may start after so many."""
        self.sublayers = [part for kind in self.counts for part in kind]
        routed = [kind for kind in self.counts if kind.parameters(UNSPLIT).expert]
        self.has_experts = bool(routed)
        self.main_kinds = routed or list(self.counts)
        """The kinds with experts, or all if there are none. Some bounds count only these."""
        self.main_layers = sum(self.counts[kind] for kind in self.main_kinds)
        self.leading_layers = min(map(self.kinds.index, self.main_kinds))
        """The layers before the first main one."""

    def _sublayer(self, registered: list[type[Sublayer]], layer: LayerTraits) -> Sublayer:
        (claimed,) = filter(None, (kind.of(self.model, layer) for kind in registered))
        return claimed

    def end_parameters(
        self, layout: Layout, vocab: int, seq_len: int, apart: bool
    ) -> tuple[Parameters, Parameters]:
        """The embedding's and the head's on one GPU, when they share a rank or are `apart`."""
        first = ends.embedding_parameters(self.model, vocab, seq_len, layout.tp)
        layer, copied = self.kinds[-1].parameters(layout), first if apart else None
        return first, ends.head_parameters(self.model, vocab, layout.tp, layer, copied)

    @functools.cached_property
    def tp_widths(self) -> dict[str, int]:
        """The sides of weight matrices that tensor parallelism splits, by name."""
        widths = {name: n for part in self.sublayers for name, n in part.tp_widths().items()}
        if self.model.mtp_layers:
            widths["the MTP projection's width"] = self.model.hidden
        return widths

    def choices(self, key: str) -> Sequence[Any]:
        """The values of a layout key that suit every sublayer. If none has a use for the key,
        only its default."""
        offers = [offer[key] for part in self.sublayers if key in (offer := part.choices())]
        first, *others = offers or [[getattr(UNSPLIT, key)]]
        return [value for value in first if all(value in other for other in others)]

    @functools.cached_property
    def modules(self) -> list[RecomputeModule]:
        """What selective recompute can name in this model, those with the most kernels first."""
        sizes = {m: n for part in self.sublayers for m, n in part.recompute_modules.items()}
        return [*sorted(sizes, key=lambda module: -sizes[module]), "layernorm"]

    def module_sets(self, training: Training) -> list[tuple[RecomputeModule, ...]]:
        """Every set of modules whose selective recompute frees memory."""
        choices = {each for part in self.sublayers for each in part.recompute_choices(training)}
        if any(part.bare_norm for part in self.sublayers):
            choices.add(("layernorm",))
        picks = itertools.product(*((None, *each) for each in sorted(choices)))
        return [tuple(filter(None, each)) for each in picks][1:]


@functools.lru_cache(maxsize=64)
def stack_of(model: Model) -> Stack:
    return Stack(model)


def count_parameters(model: Model, seq_len: int = 0) -> int:
    """The model's own count: every tensor once, and the vocabulary unpadded."""
    stack = stack_of(model)
    built = sum(stack.end_parameters(UNSPLIT, model.vocab, seq_len, apart=False), Parameters())
    built = sum((kind.parameters(UNSPLIT) * n for kind, n in stack.counts.items()), built)
    # The trainer builds neither norms after the sublayers, nor one norm that serves both.
    norms = 2 * model.post_norms - (model.parallel_attention == "shared_norm")
    unbuilt = (
        norms * norm_parameters(model, model.hidden) + sum(p.unbuilt_parameters() for p in kind)
        for kind in stack.kinds + stack.kinds[-1:] * model.mtp_layers
    )
    return int(built.held) + sum(unbuilt)


def flops_per_token(model: Model, seq_len: int) -> float:
    """The numerator of MFU: forward and backward, with causal attention and no recompute."""
    stack = stack_of(model)
    each = {kind: kind.flops_per_token(seq_len) for kind in stack.counts}
    head = ends.head_flops_per_token(model, each[stack.kinds[-1]])
    return PASSES * (sum(each[kind] for kind in stack.kinds) + head)


RULES = Rules()


@RULES.reading("tp")
def tp_divides_widths(job: Job, layout: Layout, profile: Profile) -> str | None:
    for name, width in stack_of(job.model).tp_widths.items():
        if width % layout.tp:
            return (
                f"tp {layout.tp} does not divide {name} {width}; use one of {some_divisors(width)}"
            )
    return None


@RULES.reading("tp")
def quantized_widths_align(job: Job, layout: Layout, profile: Profile) -> str | None:
    if not job.training.quantized:
        return None
    problem = misaligned(job, "hidden", job.model.hidden, 1)
    for name, width in stack_of(job.model).tp_widths.items():
        problem = problem or misaligned(job, name, width, layout.tp)
    return problem and f"{problem}; lower tp, or use bf16"


@RULES.reading("stage_layers")
def stages_start_where_they_may(job: Job, layout: Layout, profile: Profile) -> str | None:
    may_start = stack_of(job.model).may_start
    for cut in itertools.accumulate(layout.stage_layers):
        if cut < len(may_start) and not may_start[cut]:
            return f"stage_layers cuts after layer {cut}, which the next one reads; move that cut"
    return None


@RULES.reading("recompute_modules")
def recomputed_modules_exist(job: Job, layout: Layout, profile: Profile) -> str | None:
    for module in layout.recompute_modules:
        owner = next((kind for kind in blocks.SUBLAYERS if module in kind.recompute_modules), None)
        held = (module in part.recompute_modules for part in stack_of(job.model).sublayers)
        if owner and (lacked := owner.optional_name) and not any(held):
            return f"recompute_modules names {module}, but the model has no {lacked}; leave it out"
    return None
