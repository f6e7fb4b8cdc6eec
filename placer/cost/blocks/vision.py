"""A vision encoder, which runs with the embedding, before the first layer."""

import itertools

from placer.cost.blocks import layer
from placer.cost.blocks.attention import Attention
from placer.cost.blocks.layer import LayerKind
from placer.cost.blocks.mlp import Mlp
from placer.cost.blocks.sublayer import PASSES, UNSPLIT
from placer.cost.kernels import Kernels
from placer.cost.operations import Operations, Work, in_turn
from placer.cost.state import Parameters
from placer.spec.blocks import VisionEncoder
from placer.spec.job import Job
from placer.spec.layout import Layout
from placer.spec.model import Model
from placer.spec.profile import Profile
from placer.spec.rules import Rules, some_divisors
from placer.spec.training import Training

RULES = Rules()


class _Bidirectional(Attention):
    """Each patch sees so many others, before it and after it."""

    def __init__(self, model: Model, keys: int) -> None:
        super().__init__(model, windowed=False)
        self._keys = keys

    def _mean_keys(self, seq_len: int) -> float:
        return self._keys


class Encoder:
    """It is a small model of its own, in 16 bits, whose tokens are a sequence's patches. Every rank
    of a CP group runs all of it."""

    def __init__(self, sizes: VisionEncoder, hidden: int, training: Training) -> None:
        images, self.sizes = training.vision, sizes
        assert images
        keys = sizes.model_dump(
            include={"layers", "hidden", "ffn_hidden", "heads", "gated_mlp", "norm"}
        )
        self._model = model = Model(**keys, vocab=1, linear_bias=True)
        # Adapters are found by Megatron's names, which transformers' layers do not have.
        self._frozen = images.frozen or bool(training.lora and not sizes.split_by_tp)
        self._training = Training.model_construct(
            seq_len=images.images * images.patches,
            global_batch=training.global_batch,
            grad_dtype=training.grad_dtype,
            software_year=training.software_year,
            lora=None if self._frozen else training.lora,
        )
        window, mlp = (
            min(sizes.window_patches or images.patches, images.patches),
            Mlp(model, sizes.ffn_hidden),
        )
        self._layers = {
            LayerKind((_Bidirectional(model, images.patches), mlp)): sizes.full_layers,
            LayerKind((_Bidirectional(model, window), mlp)): sizes.layers - sizes.full_layers,
        }
        merged = sizes.merged_patches * sizes.hidden
        inner = (merged,) if sizes.merger_widths is None else sizes.merger_widths
        self._merger = list(itertools.pairwise((merged, *inner, hidden)))

    @classmethod
    def of(cls, model: Model, training: Training) -> "Encoder | None":
        return (
            cls(model.vision, model.hidden, training) if model.vision and training.vision else None
        )

    def parameters(self, layout: Layout) -> Parameters:
        sizes, own, lora = self.sizes, self._layout(layout), self._training.lora
        rest = sizes.patch_values * sizes.hidden + sizes.other_parameters
        outside = Parameters.all_trained(rest + self._merger_parameters // own.tp)
        layers = (kind.parameters(own, lora) * count for kind, count in self._layers.items())
        whole = sum(layers, outside.frozen() if lora else outside)
        return whole.frozen() if self._frozen else whole

    def flops_per_sequence(self) -> float:
        sizes, training = self.sizes, self._training
        each = sum(count * kind.flops_per_token(training) for kind, count in self._layers.items())
        each += (PASSES - bool(training.lora)) * 2 * self._merger_parameters / sizes.merged_patches
        return training.seq_len * each / (PASSES if self._frozen else 1)

    def work(self, text: Operations, recomputed: bool) -> Work:
        sizes, job = self.sizes, Job.model_construct(model=self._model, training=self._training)
        kernels = Kernels(text.kernels.profile, self._training)
        ops = Operations(job, kernels, self._layout(text.layout), 0, 1.0)
        parts = [ops.linear(ops.tokens, sizes.patch_values, sizes.hidden)]
        for kind, count in self._layers.items():
            one = layer.layer(ops, kind)
            parts += [layer.checkpointed(ops, one) if recomputed else one] * count
        merged = ops.tokens / sizes.merged_patches
        for inputs, outputs in self._merger * sizes.mergers:
            parts.append(ops.linear(merged, inputs, outputs / ops.layout.tp))
        work = in_turn(*parts)
        if self._frozen:
            return Work(work.forward_s, forward_transfers=work.forward_transfers)
        return work

    @property
    def _merger_parameters(self) -> int:
        return self.sizes.mergers * sum(inputs * outputs for inputs, outputs in self._merger)

    def _layout(self, layout: Layout) -> Layout:
        tp = layout.tp if self.sizes.split_by_tp else 1
        return UNSPLIT.model_copy(update={"tp": tp, "micro_batch": layout.micro_batch})


@RULES.reading("tp")
def tp_divides_vision_encoder(job: Job, layout: Layout, profile: Profile) -> str | None:
    sizes = job.model.vision
    if not (sizes and job.training.vision and sizes.split_by_tp):
        return None
    for name, count in (("heads", sizes.heads), ("ffn_hidden", sizes.ffn_hidden)):
        if count % layout.tp:
            fix = f"use one of {some_divisors(count)}"
            return f"tp {layout.tp} does not divide the vision encoder's {name}, {count}; {fix}"
    return None


@RULES.reading("stage_layers")
def first_stage_holds_deepstack(job: Job, layout: Layout, profile: Profile) -> str | None:
    fed = job.model.vision.mergers - 1 if job.model.vision and job.training.vision else 0
    if layout.stage_layers[0] >= min(fed, job.model.layers):
        return None
    return f"the vision encoder feeds the first {fed} layers; give the first chunk at least {fed}"
