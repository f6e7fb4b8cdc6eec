"""Other spellings of Megatron's settings: front ends' command lines, and YAML.

Each module turns its own into Megatron's flags, for `read_flags`, and spells a flag back.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from placer.errors import InputError
from placer.importers.files.text import without_prompts
from placer.importers.files.yaml_file import parse_mapping
from placer.importers.shell.launch_tracer import Request
from placer.trainers.megatron.frontends import bridge, megatron_yaml, slime, swift, verl
from placer.trainers.megatron.frontends.translation import Document, Translation
from placer.trainers.megatron.reading.script import Script

MAX_YAML_BYTES = 2**20
_OPENS_AS_YAML = re.compile(
    r"""(\{\s*)?["'\u201c]?[\w.-]{1,80}["'\u201d]?:(\s|$)|---\s*(#|$)|\{$"""
)


class _Command(NamedTuple):
    claims: Callable[[list[str]], bool]
    read: Callable[[Script, Request], Translation]


class _Yaml(NamedTuple):
    claims: Callable[[Document], bool]
    read: Callable[[Document, Request], Translation]


_COMMANDS = [
    _Command(each.starts, each.from_script) for each in (swift, verl, slime, megatron_yaml, bridge)
]
_YAMLS = [_Yaml(each.is_config, each.from_yaml) for each in (megatron_yaml, bridge, swift)]


def starts_front_end(words: list[str]) -> bool:
    return any(each.claims(words) for each in _COMMANDS)


def from_script(script: Script, request: Request) -> Translation | None:
    """None for a command in Megatron's own flags."""
    start = script.start
    return next(
        (each.read(script, request) for each in _COMMANDS if each.claims(start.words)), None
    )


def is_yaml(text: str) -> bool:
    """By its first line that is no comment, which in a script is never `key:`."""
    lines = (line.strip() for line in without_prompts(text[: 2**16]).split("\n"))
    first = next((line for line in lines if line and line[0] not in "#%"), "")
    return not text.startswith("#!") and bool(_OPENS_AS_YAML.match(first))


def from_yaml(path: str, text: str, request: Request) -> Translation:
    if len(text) > MAX_YAML_BYTES:
        raise InputError(f"{path}: is over the limit of 1 MiB for a job's YAML")
    # Bridge dumps a set with a tag, and as a mapping without values.
    plain = megatron_yaml.without_repeats(text).replace(": !!set", ":")
    document = Document(parse_mapping(plain, path, "`MODEL_ARGS:`"), path, text)
    for each in _YAMLS:
        if each.claims(document):
            return each.read(document, request)
    raise InputError(
        f"{path}: is YAML with none of Megatron's settings; give a script, a log, or YAML with "
        "MODEL_ARGS, ARGS, language_model, Megatron-Bridge's sections or ms-swift's arguments"
    )
