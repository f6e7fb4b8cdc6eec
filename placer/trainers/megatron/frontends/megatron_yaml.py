"""Megatron-LM's own YAML: its tests' MODEL_ARGS, its recipes' ARGS, and the files of --yaml-cfg."""

import re
from collections.abc import Mapping
from typing import Any

from placer.importers.files.located import Place
from placer.importers.shell import unknown
from placer.importers.shell.launch_tracer import Request, Start
from placer.trainers.megatron.frontends import fields
from placer.trainers.megatron.frontends.fields import TRUE, Fields, Words, fields_of
from placer.trainers.megatron.frontends.translation import (
    Document,
    Translation,
    document_at,
    refuse_arguments,
    with_variables,
)
from placer.trainers.megatron.reading.script import Script, started_size

NAME = "Megatron-LM"
_FLAG = "--yaml-cfg"
_LISTS = ("MODEL_ARGS", "ARGS")
_SECTIONS = ("language_model", "model_parallel")
_VARIABLE = re.compile(r"\$(?:\{([A-Za-z_]\w*)(?::?-([^{}]*))?\}|([A-Za-z_]\w*))")
_OF_PARALLELISM = re.compile("parallel|overlap|cross_entropy")
_NOT_READ = (fields.CHUNKS, fields.LAYOUT, "--use-megatron-fsdp")
"""Only the checks of a command line set these up."""
_ACTIVATIONS = {"swiglu": "swiglu", "squaredrelu": "squared_relu"}


def starts(words: list[str]) -> bool:
    return any(word.partition("=")[0] == _FLAG for word in words)


def is_config(document: Document) -> bool:
    return any(isinstance(document.data.get(key), Mapping) for key in (*_LISTS, _SECTIONS[0]))


def from_script(script: Script, request: Request) -> Translation:
    """Megatron drops every other flag."""
    translation = _from_sections(document_at(script, "".join(script.flags[_FLAG][:1])))
    translation.start = with_variables(script.start, NAME, {})
    translation.size = started_size(script.start, request.nodes, request.node_gpus)
    return translation


def from_yaml(document: Document, request: Request) -> Translation:
    refuse_arguments(document, request.arguments)
    data = document.data
    section = next((key for key in _LISTS if isinstance(data.get(key), Mapping)), None)
    if section is None:
        return _from_sections(document)
    listed = fields_of(data.get("ENV_VARS")).items()
    environment = {
        name: _filled(" ".join(words or ()), request.variables) for name, words in listed
    }
    environment |= request.variables
    written = {
        key: _argument(value, environment)
        for key, value in data[section].items()
        if value is not None
    }
    flags = {_flag(key): fields.flag_words(_flag(key), words) for key, words in written.items()}
    key_of = {_flag(key): key for key in written}

    def spell(flag: str, words: Words) -> Fields:
        key = flag if section == "MODEL_ARGS" else flag[2:].replace("-", "_")
        return {key_of.get(flag, key): TRUE if words == () else words}

    return Translation(
        NAME,
        document.name,
        {flag: words for flag, words in flags.items() if words is not None},
        spell=spell,
        written=written,
        start=Start(Place(document.name, 1), [NAME], environment, {}, {}),
        parses_flags=True,
        checks_spelling=True,
        variables={each[1] or each[3] for each in _VARIABLE.finditer(document.text)},
    )


def _flag(key: str) -> str:
    return key if key.startswith("--") else f"--{fields.dashed(key)}"


def _argument(value: Any, variables: Mapping[str, str]) -> Words:
    """The tests' runner hands a value to a shell, and parts one in brackets at its blanks."""
    words = [_filled(word, variables).replace("\\", "") for word in fields.words_of(value) or ()]
    if len(words) == 1 and re.fullmatch(r"\[[^][]+\]", words[0]):
        return tuple(words[0][1:-1].replace(",", " ").split())
    if len(words) == 1 and re.fullmatch(r"[\w ]+", words[0]):
        return tuple(words[0].split())
    return tuple(words)


def without_repeats(text: str) -> str:
    """The tests' runner passes a repeated flag twice, and Megatron takes the last."""
    lines, seen = text.split("\n"), set[str]()
    for at, line in reversed(list(enumerate(lines))):
        if flag := re.match(r" +(--[\w-]+): +[^\s&|>]", line):
            lines[at] = "" if flag[1] in seen else line
            seen.add(flag[1])
        elif line[:1].isalpha():
            seen = set()
    return "\n".join(lines)


def _filled(text: str, variables: Mapping[str, str]) -> str:
    def value(found: re.Match[str]) -> str:
        name = found[1] or found[3]
        return variables.get(name, unknown.mark("unset", name) if found[2] is None else found[2])

    return _VARIABLE.sub(value, text)


def _from_sections(document: Document) -> Translation:
    data = document.data
    sections = {name: fields_of(data.get(name)) for name in _SECTIONS}
    top = {key: words for key, words in fields_of(data).items() if key not in _SECTIONS}
    # The model is built from its section alone.
    settings = top | {"swiglu": None, "squared_relu": None}
    settings |= sections["language_model"] | sections["model_parallel"]
    if switch := _ACTIVATIONS.get("".join(settings.pop("activation_func", None) or ())):
        settings[switch] = TRUE
    written = top | {f"{s}.{key}": words for s in _SECTIONS for key, words in sections[s].items()}
    key_of = {fields.flag_of(key.rpartition(".")[2]): key for key in written}
    # Megatron derives the chunks from the layers in each.
    settings.pop(fields.field_of(fields.CHUNKS), None)

    def spell(flag: str, words: Words) -> Fields:
        value = fields.field_words(flag, words) or ("null",)
        paths, name = fields.paths_of(flag), fields.field_of(flag)
        if flag in _NOT_READ or not (paths or flag in key_of):
            return {}
        section = "model_parallel." if _OF_PARALLELISM.search(name) else "language_model."
        return {key_of.get(flag) or section * (f"model.{name}" in paths) + name: value}

    return Translation(
        NAME,
        document.name,
        fields.as_flags(settings),
        spell=spell,
        written=written,
    )
