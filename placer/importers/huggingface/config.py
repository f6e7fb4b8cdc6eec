"""A Hugging Face config.json, read key by key with the defaults that transformers supplies."""

import contextlib
import difflib
import functools
import math
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from placer.errors import InputError
from placer.importers.files.located import Keys, refusal
from placer.importers.files.spelling import folded
from placer.importers.files.text import PathLike, name_of, read_uncoloured, without_prompts
from placer.importers.files.validation import key_for
from placer.importers.files.yaml_file import parse_mapping
from placer.spec.units import read_count, read_number, shown

T = TypeVar("T")

_SYNONYMS = {
    "num_hidden_layers": ("n_layer",),
    "hidden_size": ("n_embd", "n_embed"),
    "num_attention_heads": ("n_head",),
    "num_kv_heads": ("n_head_kv",),
    "max_position_embeddings": ("n_positions",),
    "num_experts": ("num_local_experts", "n_routed_experts"),
    "num_experts_per_tok": ("experts_per_token", "num_experts_per_token"),
    "n_shared_experts": ("num_shared_experts",),
    "n_group": ("num_expert_group",),
    "norm_topk_prob": ("moe_renormalize",),
    "scoring_func": ("moe_router_activation_func",),
    "layer_types": ("layers_block_type",),
    "n_groups": ("mamba_n_groups", "mamba_num_groups"),
    "ssm_state_size": ("mamba_state_dim",),
    "no_rope_layer_interval": ("nope_layer_interval",),
    "conv_kernel": ("mamba_d_conv",),
    "use_conv_bias": ("mamba_conv_bias",),
    "in_channels": ("in_chans", "num_channels"),
    "sliding_window_pattern": ("_sliding_window_pattern",),
}
_TYPO_LIKENESS = 0.92
"""Above that of most pairs of real keys, such as intermediate_size and moe_intermediate_size."""
_TRUTHS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)
# A file with no last line end runs into the next prompt.
_AFTER_LAST_BRACE = re.compile(r"^\}(?=[^\n,\]}]{1,600}\n?\Z)", re.M)
_FAILED_DOWNLOAD = re.compile(r"\s*(<|Access to model|Entry not found|Invalid username)")


def read_model_file(path: PathLike) -> Mapping[str, Any]:
    """The mapping in a config.json or a model.yaml. A folder stands for its config.json."""
    name = name_of(path)
    with contextlib.suppress(OSError, RuntimeError):  # Reading it says what is wrong.
        if Path(name, "config.json").expanduser().is_file():
            name = str(Path(name, "config.json"))
    text = without_prompts(_AFTER_LAST_BRACE.sub("}\n", read_uncoloured(name)))
    if _FAILED_DOWNLOAD.match(text) and not text.lstrip().startswith("<<"):
        raise InputError(
            f"{name}:1: is a web page, XML or a download's error, not a model; "
            "give a model.yaml, or the raw config.json"
        )
    return parse_mapping(text, name, "`model: llama3-70b`, or to be a Hugging Face config.json")


def is_config(data: Mapping[str, Any]) -> bool:
    """Whether this is a config.json, whole or not, rather than a model.yaml."""
    marks = ("model_type", "architectures", "transformers_version", "num_hidden_layers")
    return key_for(data, "model") is None and any(key_for(data, mark) for mark in marks)


def with_synonyms(keys: Iterable[str]) -> set[str]:
    return {name for key in keys for name in (key, *_SYNONYMS.get(key, ()))}


class Size(int):
    """A number that remembers its key, so that a clash in the model is blamed on that."""

    refusal: Callable[[str], InputError]


class Config:
    """One mapping of the file. A null is None even where the key has a default."""

    def __init__(self, data: Mapping[Any, Any], under: Keys = ()) -> None:
        self.defaults: Mapping[str, Any] = {}
        self.defaulted: dict[str, int] = {}
        """The sizes that were read, and that the file does not state."""
        self.asked: set[str] = set()
        """The keys that were looked for, in every spelling."""
        self.notes: list[str] = []
        self._data, self._under = data, under
        self._written: dict[str, Any] = {}
        for key in data:
            if self._written.setdefault(folded(key), key) != key:
                raise self.refusal(key, f"repeats the key {folded(key)[:80]}; keep one")

    def stated_keys(self) -> list[str]:
        """The keys that have a value, and one that is not off."""
        return [
            key
            for key, written in self._written.items()
            if (value := _or_none(self._data[written])) and value not in ("0", "false", "False")
        ]

    def off_keys(self) -> list[str]:
        """The keys that are false or 0."""
        off = (False, "0", "false", "False")
        return [key for key, written in self._written.items() if self._data[written] in off]

    def has(self, key: str) -> bool:
        return bool(self._spellings(key))

    def raw(self, key: str) -> object:
        return next((self._data[written] for written in self._spellings(key)), None)

    def size(self, key: str) -> int:
        if not (count := self.count(key)):
            fault = "must be above 0" if self.has(key) else "is missing"
            raise self.refusal(key, f"{fault}; take it from the model's own config.json")
        return count

    def count(self, key: str) -> int | None:
        count = self._read(key, _whole)
        if not count:
            return count
        if not self.has(key):
            self.defaulted[key] = count
        size = Size(count)
        size.refusal = functools.partial(self.refusal, key)
        return size

    def number(self, key: str) -> float | None:
        return self._read(key, _real)

    def switch(self, key: str) -> bool:
        return bool(self._read(key, _truth))

    def word(self, key: str) -> str | None:
        return self._read(key, _word)

    def symbols(self, key: str) -> str:
        """A string with one character for each layer."""
        return self._read(key, _symbols) or ""

    def words(self, key: str) -> list[str]:
        return self._read(key, lambda items: list(map(_word, _listed(items)))) or []

    def counts(self, key: str) -> list[int]:
        return self._read(key, lambda items: list(map(_whole, _listed(items)))) or []

    def section(self, key: str) -> "Config | None":
        data = self._read(key, _mapping)
        return Config(data, (*self._under, *self._spellings(key))) if data else None

    def refusal(self, key: str, message: str) -> InputError:
        written = key if key in self._data else next(iter(self._spellings(key)), key)
        printable = str(written).isprintable() and len(str(written)) < 80
        return refusal(self._data, (written if printable else "",), message, self._under)

    def _spellings(self, key: str) -> list[Any]:
        names = (key, *_SYNONYMS.get(key, ()))
        return [self._written[name] for name in names if name in self._written]

    def _read(self, key: str, read: Callable[[Any], T]) -> T | None:
        self.asked |= with_synonyms([key])
        if not (spellings := self._spellings(key)):
            strange = (name for name in self._written if name not in self.defaults)
            short = [name for name in strange if abs(len(name) - len(key)) < 3]
            for typo in difflib.get_close_matches(key, short[:1000], 1, _TYPO_LIKENESS):
                raise self.refusal(typo, f"unknown key; did you mean {key}?")
            return self.defaults.get(key)
        values = []
        for written in spellings:
            value = _or_none(self._data[written])
            try:
                values.append(None if value is None else read(value))
            except ValueError as error:
                raise self.refusal(written, str(error)) from None
            if values[-1] != values[0]:
                raise self.refusal(written, f"disagrees with {spellings[0]}; keep the right one")
        return values[0]


def _or_none(value: Any) -> Any:
    """A dict that Python printed has None for null."""
    return None if isinstance(value, str) and value.strip().lower() in ("none", "null") else value


def _whole(value: Any) -> int:
    count = read_count(value)
    if not isinstance(count, int | float) or not 0 <= count <= 2**53 or count % 1:
        raise ValueError(f"write a whole number of 0 or more, not {shown(value)}")
    return int(count)


def _real(value: Any) -> float:
    number = read_number(value)
    if not isinstance(number, int | float) or not 0 <= number < math.inf:
        raise ValueError(f"write a number of 0 or more, not {shown(value)}")
    return float(number)


def _truth(value: Any) -> bool:
    if folded(value) not in _TRUTHS:
        raise ValueError(f"write true or false, not {shown(value)}")
    return _TRUTHS[folded(value)]


def _word(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"write a word, not {shown(value)}")
    return folded(value)


def _symbols(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"write a string with a symbol for each layer, not {shown(value)}")
    return "".join(value.split()).upper()


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _mapping(value: Any) -> Mapping[Any, Any]:
    if not isinstance(value, Mapping):
        raise ValueError(f"write keys in braces, not {shown(value)}")
    return value
