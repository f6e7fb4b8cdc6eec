"""JSON Schemas of the YAML files as people write them, made from the types that they load into.

pydantic's own schema is of the resolved form: it has none of the shorthands, and it requires the
keys that a preset or `extends` supplies.
"""

from collections.abc import Callable, Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, WithJsonSchema
from pydantic.fields import FieldInfo

from placer.importers.files.cluster import WrittenCluster
from placer.importers.files.presets import preset_names
from placer.importers.files.profiles import profile_dir, profile_names
from placer.importers.files.schema_descriptions import describe, summary
from placer.importers.files.validation import is_section
from placer.importers.files.yaml_file import read_mapping
from placer.spec.cluster import LIMITED
from placer.spec.job import Job
from placer.spec.launch import Launch
from placer.spec.model import Model
from placer.spec.profile import Profile
from placer.spec.tuning import Tuning
from placer.spec.units import read_gbps, read_ratio

Schema = dict[str, Any]

_DRAFT = "http://json-schema.org/draft-07/schema#"
_BOUNDS = {"gt": "exclusiveMinimum", "ge": "minimum", "lt": "exclusiveMaximum", "le": "maximum"}
_NUMBER = r"\s*\+?[0-9.][0-9.,_' ]*([eE][+-]?[0-9]+)?\s*"
_SPEED_UNIT = r"[mMgGtT][iI]?[bB]([iI][tT][sS]?|[yY][tT][eE][sS]?)?([pP][sS]|\s*/\s*[sS](ec)?)"
_SCALARS: dict[Any, Schema] = {
    int: {"type": ["integer", "string"], "pattern": rf"^{_NUMBER}([kKmM][iI]?)?\s*$"},
    float: {"type": ["number", "string"], "pattern": f"^{_NUMBER}$"},
    # To an editor, which reads YAML 1.2, `yes` is text.
    bool: {"enum": [True, False, "yes", "no", "on", "off", "true", "false"]},
    str: {"type": ["string", "number", "boolean"]},
    Any: {},
}
_BY_READER: dict[Any, Schema] = {
    read_ratio: {"type": ["number", "string"], "pattern": f"^{_NUMBER}(:{_NUMBER}|x)?$"},
    read_gbps: {
        "type": ["string"],
        "pattern": rf"^{_NUMBER}{_SPEED_UNIT}\s*$",
        "examples": ["400 Gb/s", "50 GB/s"],
    },
}


def schema_of(kind: str) -> Schema:
    """`kind` is a key of `SCHEMAS`."""
    return {"$schema": _DRAFT, "title": f"placer {kind} file", **SCHEMAS[kind]()}


def _job() -> Schema:
    schema = _section(Job)
    keys = schema["properties"]
    base = _name_or_path(preset_names(), "A preset's name, or the path to a config.json.")
    sizes = _section(Model, preset=base) | _complete_unless("preset", Model)
    keys["model"] = {"description": keys["model"]["description"], "anyOf": [base, sizes]}
    file = {
        "type": "string",
        "description": "The path to a Jinja template, from this file's folder.",
    }
    keys["launch"]["properties"]["template_file"] = file
    keys["launch"]["allOf"] = [_required(Launch)]
    release = keys["megatron_release"]
    series = [name for name in release.pop("enum") if name]
    patch = {"type": "string", "pattern": rf"^({'|'.join(series)})\.".replace("0.", r"0\.")}
    release["anyOf"] = [{"enum": [*series, *map(float, series), None]}, patch]
    # Flags may give the keys of `training`.
    return schema | {"required": ["model"]}


def _cluster() -> Schema:
    schema = _section(WrittenCluster)
    keys = schema["properties"]
    keys["profile"]["anyOf"] = [_profile_reference(), _profile()]
    keys["nodes"]["type"] = [*keys["nodes"]["type"], "integer"]
    keys["nodes"]["minimum"] = 1
    return schema | {"allOf": [_required(WrittenCluster)]}


def _profile() -> Schema:
    """The name may be the file's, and `extends` and the shipped defaults supply other keys."""
    complete = _complete_unless("extends", Profile)
    supplied = {"name", *read_mapping(profile_dir() / "_defaults.yaml", "gpus_per_node: 8")}
    rules = complete["else"]
    rules["required"] = [key for key in rules["required"] if key not in supplied]
    rules["properties"] = {k: v for k, v in rules["properties"].items() if k not in supplied}
    return _section(Profile, extends=_profile_reference()) | complete


def _profile_reference() -> Schema:
    return _name_or_path(profile_names(), "A shipped profile's name, or the path to your own.")


SCHEMAS: dict[str, Callable[[], Schema]] = {"model": _job, "cluster": _cluster, "profile": _profile}


def _name_or_path(names: list[str], description: str) -> Schema:
    return {"type": "string", "description": description, "examples": names}


def _complete_unless(key: str, kind: type[BaseModel]) -> Schema:
    return {"if": {"required": [key]}, "else": _required(kind)}


def _required(kind: type[BaseModel]) -> Schema:
    """The keys that a section and those inside it must have."""
    fields = {field.alias or name: field for name, field in kind.model_fields.items()}
    inner = {key: _unwrapped(field.annotation)[0] for key, field in fields.items()}
    nested = {key: _required(section) for key, section in inner.items() if is_section(section)}
    rules = {
        "required": [key for key, field in fields.items() if field.is_required()],
        "properties": {key: rule for key, rule in nested.items() if rule},
    }
    return {word: rule for word, rule in rules.items() if rule}


def _section(kind: type[BaseModel], **readers_keys: Schema) -> Schema:
    """Every key is optional here, and a null stands for one that is left out."""
    keys = dict(readers_keys)
    for name, field in kind.model_fields.items():
        key = field.alias or name
        schema = _value(field.annotation, field.metadata)
        # Shipped profiles replace the constants' defaults.
        if kind is not Tuning and isinstance(field.default, str | int | float):
            schema["default"] = field.default
        fallback = schema.get("description") or summary(kind)
        schema["description"] = describe(kind, name, key) or fallback
        keys[key] = _or_null(schema)
    return {
        "description": summary(kind),
        "type": ["object"],
        "properties": keys,
        "additionalProperties": False,
    }


def _value(annotation: Any, metadata: Sequence[Any] = ()) -> Schema:
    kind, own = _unwrapped(annotation)
    notes = [*own, *metadata]
    readers = [note for note in notes if isinstance(note, BeforeValidator) and note is not LIMITED]
    if is_section(kind):
        return _section(kind)
    if get_origin(kind) is Literal:
        return {"enum": list(get_args(kind))}
    if get_origin(kind) is dict:
        return {"type": ["object"], "additionalProperties": _or_null(_value(get_args(kind)[1]))}
    if get_origin(kind) in (tuple, list):
        stated = [note.json_schema for note in notes if isinstance(note, WithJsonSchema)]
        return dict(stated[0] or {}) if stated else _list(get_args(kind)[0], bool(readers))
    special = (_BY_READER[reader.func] for reader in readers if reader.func in _BY_READER)
    return next(special, _SCALARS[kind]) | {
        word: getattr(note, bound)
        for note in notes
        for bound, word in _BOUNDS.items()
        if getattr(note, bound, None) is not None
    }


def _list(item: Any, takes_one: bool) -> Schema:
    """A list with a reader of its own takes a lone value too."""
    entry = _value(item)
    if is_section(item):
        entry["allOf"] = [_required(item)]
    listed = {"type": ["array"], "items": entry}
    return {"anyOf": [entry, listed]} if takes_one else listed


def _or_null(schema: Schema) -> Schema:
    nulls = {"type": "null", "enum": None, "anyOf": {"type": "null"}}
    return schema | {word: [*schema[word], null] for word, null in nulls.items() if word in schema}


def _unwrapped(annotation: Any) -> tuple[Any, list[Any]]:
    """The type under `Annotated` and `| None`, and what annotates it."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        kind, notes = _unwrapped(arguments[0])
        for note in arguments[1:]:
            notes += note.metadata if isinstance(note, FieldInfo) else [note]
        return kind, notes
    if origin in (Union, UnionType):
        options = [option for option in arguments if option is not NoneType]
        return _unwrapped(options[0]) if len(options) == 1 else (Any, [])
    return annotation, []
