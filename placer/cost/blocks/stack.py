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
from placer.cost.blocks.sublayer import UNSPLIT, Sublayer, norm_parameters, weight_passes
from placer.cost.blocks.typical import Typical
from placer.cost.blocks.vision import Encoder
from placer.cost.state import Parameters
from placer.spec.job import Job
from placer.spec.layout import Layout, RecomputeModule
from placer.spec.model import LayerTraits, Model
from placer.spec.profile import Profile
from placer.spec.ranks import Ints
from placer.spec.rules import Rules, misaligned, some_divisors
from placer.spec.training import Images, Training


class Stack:
    """Layers that are alike share one `LayerKind`, so each kind is priced once."""

    def __init__(self, model: Model) -> None:
        self.model, traits = model, model.layer_kinds()
        predicting = model.mtp_kinds() if model.mtp_layers else []
        kind_of = {layer: self._kind(layer) for layer in dict.fromkeys(traits + predicting)}
        self.mtp_kinds = [kind_of[layer] for layer in predicting]
        """What one prediction layer is made of."""
        self.every_kind = list(kind_of.values())
        self.kinds = [kind_of[layer] for layer in traits]
        """Each layer's kind, in model order."""
        self.counts = Counter(self.kinds)
        self.kind_numbers = np.array([list(self.counts).index(kind) for kind in self.kinds])
        opens = (all(part.opens_stage for part in kind) for kind in self.kinds[1:])
        self.may_start = np.array([True, *opens, True])
        """For 0, 1, ... layers, whether a chunk may start after so many."""
        if model.moe and model.moe.hash_layers:  # They read token ids, so they stay together.
            hashed = np.flatnonzero([layer.routed for layer in traits])[: model.moe.hash_layers]
            self.may_start[1 : hashed[-1] + 1] = False
        self.sublayers = [part for kind in self.every_kind for part in kind]
        routed = [kind for kind in self.counts if kind.parameters(UNSPLIT).expert]
        self.has_experts = bool(routed)
        self.main_kinds = routed or list(self.counts)
        """The kinds with experts, or all if there are none. Some bounds count only these."""
        self.lightest = Typical.lightest(self.kinds, self.main_kinds, self.may_start.tolist())
        self.leading_layers = min(map(self.kinds.index, self.main_kinds))
        """The layers before the first main one."""
        self.is_even = len(set(self.kinds[self.leading_layers :])) == 1
        """Whether all layers after those are alike."""
        self.mean = Typical.mean(self.counts, self.lightest.grain)

    def _kind(self, layer: LayerTraits) -> LayerKind:
        def claims(registered: list[type[Sublayer]]) -> list[Sublayer]:
            return list(filter(None, (kind.of(self.model, layer) for kind in registered)))

        mixers, feed_forwards = claims(blocks.MIXERS), claims(blocks.FEED_FORWARDS)
        if (len(mixers), len(feed_forwards)) != (bool(layer.mixer), layer.feed_forward):
            raise RuntimeError(f"each block of {layer} must be claimed by exactly one kind")
        return LayerKind((*mixers, *feed_forwards, *claims(blocks.CONNECTIONS)))

    def end_parameters(
        self, layout: Layout, vocab: int, training: Training, apart: bool
    ) -> tuple[Parameters, Parameters]:
        """What comes before the layers and after them on one GPU, when the two share a rank or are
        `apart`."""
        model, lora = self.model, training.lora
        first = ends.embedding_parameters(model, vocab, training.seq_len, layout.tp)
        last = ends.head_parameters(model, vocab, layout.tp, first if apart else None)
        if lora:
            first, last = first.frozen(), last.frozen()
        predicting = (kind.parameters(layout, lora) for kind in self.mtp_kinds)
        last += sum(predicting, Parameters()) * ends.mtp_copies(model)
        encoder = Encoder.of(model, training)
        return (first + encoder.parameters(layout) if encoder else first), last

    def at_starts(self, cuts: Ints) -> Ints:
        """Each cut where no stage may start moves back to where one may."""
        starts = np.flatnonzero(self.may_start)
        return np.asarray(starts[np.searchsorted(starts, cuts, side="right") - 1])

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
    """The language model's own count: every tensor once, and the vocabulary unpadded."""
    stack, training = stack_of(model), Training.model_construct(seq_len=seq_len, global_batch=1)
    built = sum(stack.end_parameters(UNSPLIT, model.vocab, training, apart=False), Parameters())
    built = sum((kind.parameters(UNSPLIT) * n for kind, n in stack.counts.items()), built)
    # The trainer builds neither norms after the sublayers, nor one norm that serves both.
    shared, norm = model.parallel_attention == "shared_norm", norm_parameters(model, model.hidden)
    unbuilt = (
        (kind.normed * model.post_norms - shared) * norm + sum(p.unbuilt_parameters() for p in kind)
        for kind in stack.kinds + stack.mtp_kinds * ends.mtp_copies(model)
    )
    return int(built.held) + sum(unbuilt)


def count_text_parameters(model: Model, seq_len: int = 0) -> int:
    """The same without prediction layers."""
    return count_parameters(model.model_copy(update={"mtp_layers": 0}), seq_len)


def count_vision_parameters(model: Model) -> int:
    training = Training(seq_len=1, global_batch=1, vision=Images())
    encoder = Encoder.of(model, training)
    return int(encoder.parameters(UNSPLIT).held) if encoder else 0


def flops_per_token(model: Model, training: Training) -> float:
    """The numerator of MFU: forward and backward, with causal attention and no recompute."""
    stack, encoder = stack_of(model), Encoder.of(model, training)
    kinds = stack.counts + Counter(stack.mtp_kinds * model.mtp_layers)
    flops = sum(count * kind.flops_per_token(training) for kind, count in kinds.items())
    flops += weight_passes(training) * ends.head_flops_per_token(model)
    return flops + (encoder.flops_per_sequence() / training.seq_len if encoder else 0)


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


@RULES.reading()
def lora_finds_its_targets(job: Job, layout: Layout, profile: Profile) -> str | None:
    lora, parts = job.training.lora, stack_of(job.model).sublayers
    held = dict.fromkeys(name for part in parts for name in part.lora_targets())
    if lora is None or any(name in held for name in lora.targets):
        return None
    return f"the model has none of training.lora's targets; name some of {', '.join(held)}"


@RULES.reading("tp")
def tp_divides_lora_rank(job: Job, layout: Layout, profile: Profile) -> str | None:
    lora = job.training.lora
    if lora is None or lora.rank % layout.tp == 0:
        return None
    fix = f"use one of {some_divisors(lora.rank)}"
    return f"tp {layout.tp} does not divide the adapters' rank {lora.rank}; {fix}"


@RULES.reading("stage_layers")
def stages_start_where_they_may(job: Job, layout: Layout, profile: Profile) -> str | None:
    kinds = stack_of(job.model).kinds
    for cut in itertools.accumulate(layout.stage_layers):
        if 0 < cut < len(kinds) and not all(part.opens_stage for part in kinds[cut]):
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
