"""The whole of model.yaml."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from placer.spec.base import ConflictError, Input
from placer.spec.launch import Launch
from placer.spec.model import Model
from placer.spec.pins import Pins
from placer.spec.training import Training

MegatronRelease = Literal["0.15", "0.21"]


def _series(value: Any) -> Any:
    """YAML reads 0.21 as a number, and a patch release such as 0.15.3 changes no flag."""
    return ".".join(str(value).split(".")[:2]) if isinstance(value, str | float) else value


class Job(Input):
    """A model, how it is trained, and what the user has decided about its layout."""

    model: Model
    """The sizes, a preset's name, or the path to a Hugging Face config.json."""
    training: Training
    """The batch, the numerics and the software. The search changes none of it."""
    layout: Pins = Field(default_factory=Pins)
    """A value pins a choice, a list narrows it, and a key left out is open."""
    megatron_release: Annotated[MegatronRelease, BeforeValidator(_series)] = "0.21"
    """The Megatron Core release whose rules and flags apply."""
    launch: Launch = Field(default_factory=Launch)
    """How your site starts a job. It changes no estimate."""
    assumed: tuple[str, ...] = ()
    """What a config.json left out and was taken for granted, as sentences for the plan."""

    @model_validator(mode="after")
    def _check_images(self) -> Self:
        given, encoder, seq_len = self.training.vision, self.model.vision, self.training.seq_len
        if given and not encoder:
            message = "the model has no vision encoder; give model.vision, or remove this"
            raise ConflictError(message, "training", "vision")
        tokens = given.images * given.patches // encoder.merged_patches if given and encoder else 0
        if tokens > seq_len:
            message = f"its images make {tokens:,} tokens, over seq_len {seq_len:,}; give fewer"
            raise ConflictError(message, "training", "vision")
        return self
