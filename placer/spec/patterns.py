"""Strings that give each layer's blocks, in the symbols of Megatron's hybrid models."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from placer.spec.blocks import MAX_LAYERS

ATTENTION, MLP, EXPERTS = "*", "-", "E"
SECTIONS = {
    "M": "mamba",
    **dict.fromkeys("GK", "delta_net"),
    **dict.fromkeys("WCH", "compressed_attention"),
    EXPERTS: "moe",
}
"""The section of the model that gives a symbol its sizes."""
MIXER_SYMBOLS = ATTENTION + "MGKWCH"

_ELSEWHERE = {
    "|": "stages go in layout.stage_layers",
    "/": "prediction layers go in mtp_layers and mtp_pattern",
    **dict.fromkeys((MLP, EXPERTS), "feed-forward parts follow from `moe`, or use hybrid_pattern"),
}


def _of(symbols: str) -> BeforeValidator:
    def read(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        # Megatron's + and D say that attention is latent or sparse, which the model's keys do here.
        text = re.sub(r"[+D]", ATTENTION, "".join(value.split()).upper())
        if other := next((symbol for symbol in text if symbol not in symbols), None):
            fix = _ELSEWHERE.get(other, f"the symbols are {' '.join(symbols)}")
            raise ValueError(f"has {other!r}, but {fix}; remove it")
        return text

    return BeforeValidator(read)


_LENGTH = Field(min_length=1, max_length=MAX_LAYERS)
Mixers = Annotated[str, _LENGTH, _of(MIXER_SYMBOLS)]
Pattern = Annotated[str, _LENGTH, _of(MIXER_SYMBOLS + MLP + EXPERTS)]
