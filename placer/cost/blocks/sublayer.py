"""What a kind of mixer or of feed-forward part must say about itself."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

from placer.cost.operations import Operations, Work
from placer.cost.state import Parameters
from placer.spec.layout import Layout, RecomputeModule
from placer.spec.model import LayerTraits, Model
from placer.spec.rules import Rule
from placer.spec.training import Lora, LoraTarget, Training

UNSPLIT = Layout.model_construct(stage_layers=[])
"""The layout in which one GPU holds everything."""
PASSES = 3
"""The backward pass has two products for each one of the forward pass."""


class Sublayer(ABC):
    """One block of a layer, without the norm before it and the residual after it."""

    example_keys: ClassVar[Mapping[str, Any]] = {}
    """Model keys that give a small model this kind. The tests of every kind start from them."""
    rules: ClassVar[Sequence[Rule]] = ()
    """They are applied to every model, so each first asks whether the model has this kind."""
    layout_keys: ClassVar[frozenset[str]]
    """What its work depends on, beside the count of a GPU's own tokens and what is recomputed."""
    recompute_modules: ClassVar[Mapping[RecomputeModule, int]] = {}
    """What selective recompute can name in it, each with the fifths of a layer's forward kernels
    that it launches again."""
    optional_name: ClassVar[str | None] = None
    """What messages call it, if a model without it may not name its modules."""
    bare_norm: ClassVar[bool] = False
    """Whether the norm before it stands alone. One fused into a linear layer cannot be
    recomputed."""
    has_norm: ClassVar[bool] = True
    """False for what has no norm and no residual of its own."""
    opens_stage = True
    """False if it reads something that the layer before it leaves, so that no cut may part them."""

    def __init__(self, model: Model) -> None:
        self.model = model

    @classmethod
    @abstractmethod
    def of(cls, model: Model, layer: LayerTraits) -> Self | None:
        """The sublayer, if such a layer of this model has one of this kind."""

    @abstractmethod
    def parameters(self, layout: Layout) -> Parameters:
        """Its parameters on one GPU, as the trainer builds them."""

    @abstractmethod
    def work(self, ops: Operations) -> Work:
        """One microbatch's time, saved bytes and traffic, with selective recompute applied."""

    @abstractmethod
    def tp_widths(self) -> dict[str, int]:
        """The sides of its weight matrices that tensor parallelism splits, by name."""

    def lora_targets(self) -> dict[LoraTarget, int]:
        """The linear layers that may get an adapter, each with its inputs plus its outputs."""
        return {}

    def adapters(self, layout: Layout, lora: Lora) -> Parameters:
        """Its adapters' parameters on one GPU."""
        return Parameters.all_trained(adapter_parameters(self.lora_targets(), lora, layout.tp))

    def flops_per_token(self, training: Training) -> float:
        """Forward and backward. Each parameter that a token meets is one multiply and one add."""
        weights = weight_passes(training) * 2 * self.met_parameters()
        return weights + PASSES * self.mixing_flops(training.attended_len)

    def met_parameters(self) -> float:
        """Those that one token meets."""
        return self.parameters(UNSPLIT).held

    def mixing_flops(self, seq_len: int) -> float:
        """A token's forward FLOPs with other tokens, and not with weights."""
        return 0.0

    def distinct_weights(self, layout: Layout) -> float:
        """The parameters in one weight of each shape."""
        return self.parameters(layout).trained

    def unbuilt_parameters(self) -> int:
        """Parameters that the published model has, less those that the trainer builds."""
        return 0

    def choices(self) -> dict[str, Sequence[Any]]:
        """For the layout keys that it opens or narrows, the values worth trying."""
        return {}

    def recompute_choices(self, training: Training) -> list[tuple[RecomputeModule, ...]]:
        """The modules whose recompute frees memory. Those in one tuple exclude each other."""
        return [(module,) for module in self.recompute_modules]

    def pieces(self) -> Sequence["Sublayer"]:
        """Parts whose work adds up to its own. The first bound prices each once for every value
        of its own `layout_keys`, so parts that depend on different keys are best apart."""
        return (self,)

    def norm_output_bytes(self, ops: Operations) -> float:
        """What it saves of the output of a norm that stands alone."""
        return ops.hidden_bytes

    def host_us(self, ops: Operations) -> tuple[float, float]:
        """What it adds to a layer's kernel launches, and how much of that stalls the GPU."""
        return 0.0, 0.0

    def buffer_bytes(self, ops: Operations) -> float:
        """Memory that all layers of this kind share, and that is never freed."""
        return 0.0


def weight_passes(training: Training) -> int:
    """A frozen weight has no product for its own gradient."""
    return PASSES - bool(training.lora)


def adapter_parameters(targets: Mapping[LoraTarget, int], lora: Lora, ways: int) -> int:
    return sum(lora.rank * sides // ways for name, sides in targets.items() if name in lora.targets)


def norm_parameters(model: Model, width: int) -> int:
    """A scale for each channel, and in LayerNorm a bias too."""
    return 2 * width if model.norm == "layernorm" else width
