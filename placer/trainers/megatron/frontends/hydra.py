"""Hydra's overrides, such as `+model.recompute_modules=[mlp,moe]`."""

import re
from collections.abc import Iterable

from placer.trainers.megatron.frontends.fields import Fields, Words

_OVERRIDE = re.compile(r"(\+{0,2})([A-Za-z_][\w.@/-]*)=(.*)", re.DOTALL)


def overrides(words: Iterable[str]) -> Fields:
    """By key, without its plus signs. The last of a repeated key holds."""
    found = (_OVERRIDE.fullmatch(word) for word in words)
    return {each[2]: _words(each[3].strip()) for each in found if each}


def _words(text: str) -> Words:
    if text.lower() == "null":
        return None
    if re.fullmatch(r"\[[^][]*\]", text):
        return tuple(filter(None, (each.strip("'\" ") for each in text[1:-1].split(",")))) or None
    return (re.sub(r"\\([][(),|=: ])", r"\1", text.strip("'\"")),)


def typed(words: Words, is_list: bool = False) -> tuple[str]:
    """A value as one word of Hydra's grammar, which needs quotes of its own round a layout."""
    if words is None:
        return ("null",)
    if is_list or len(words) != 1:
        return (f"[{','.join(words)}]",)
    return (f'"{words[0]}"' if re.search(r"[|(),]", words[0]) else words[0],)


def under(settings: Fields, prefix: str) -> Fields:
    """The fields directly under a key."""
    inner = ((key.removeprefix(f"{prefix}."), words, key) for key, words in settings.items())
    return {name: words for name, words, key in inner if name != key and "." not in name}
