"""The whole of model.yaml."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from placer.spec.base import Input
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
