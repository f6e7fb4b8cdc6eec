"""Written data to a type, with each fault told as file, line, key and fix."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from placer.errors import InputError
from placer.importers.files.conform import conform
from placer.importers.files.located import Keys, locate, refusal
from placer.spec.base import ConflictError
from placer.spec.units import shown

T = TypeVar("T", bound=BaseModel)

MAX_FAULTS_SHOWN = 5

_MESSAGES = {
    "missing": "is missing; add it",
    "greater_than": "must be above {gt}, not {input}",
    "greater_than_equal": "must be at least {ge}, not {input}",
    "less_than": "must be below {lt}, not {input}",
    "less_than_equal": "must be at most {le}, not {input}",
    "model_type": "write `key: value` lines under it, not {input}",
    "tuple_type": "write a list, with a `- ` before each entry, not {input}",
    "too_short": "is empty; list a value, or remove the key",
    "bool_parsing": "write true or false, not {input}",
    "bool_type": "write true or false, not {input}",
    "int_type": "write a whole number, not {input}",
    "int_from_float": "write a whole number, not {input}",
    "float_type": "write a number, not {input}",
    "string_type": "write text, not {input}",
}


def validated(kind: type[T], data: Mapping[Any, Any], under: Keys = ()) -> T:
    """`data` as a `kind`, or an InputError. `under` is the path to `data` in its file."""
    data = conform(kind, data, under)
    with faults_located(data, under):
        return kind.model_validate(data)


@contextmanager
def faults_located(data: Any, under: Keys = (), inside: Keys = ()) -> Iterator[None]:
    """Turn a type's refusal of `data`, or of its part at `inside`, into an InputError."""
    try:
        yield
    except ConflictError as error:
        raise refusal(data, (*inside, *error.keys), str(error), under) from None
    except ValidationError as error:
        faults = _causes(error.errors(include_url=False))
        lines = [
            locate(data, (*inside, *_keys(fault)), _message(fault), under)
            for fault in faults[:MAX_FAULTS_SHOWN]
        ]
        if len(faults) > len(lines):
            lines.append(f"and {len(faults) - len(lines):,} more")
        raise InputError("\n".join(lines)) from None


def _causes(faults: list[ErrorDetails]) -> list[ErrorDetails]:
    """Less the faults that only follow from another."""
    holders = {fault["loc"][:-1] for fault in faults}
    return [
        fault
        for fault in faults
        if fault["type"] != "default_factory_not_called"
        and not (fault["type"] == "too_short" and fault["loc"] in holders)
    ]


def _keys(fault: ErrorDetails) -> Keys:
    cause = fault.get("ctx", {}).get("error")
    return (*fault["loc"], *(cause.keys if isinstance(cause, ConflictError) else ()))


def _message(fault: ErrorDetails) -> str:
    context, given = fault.get("ctx", {}), shown(fault["input"])
    if fault["type"] == "value_error":
        return str(context["error"])
    if fault["type"] not in _MESSAGES:
        return f"{fault['msg'][0].lower()}{fault['msg'][1:]}, not {given}"
    bounds = {key: f"{n:,.12g}" for key, n in context.items() if isinstance(n, int | float)}
    return _MESSAGES[fault["type"]].format(input=given.strip("'") if bounds else given, **bounds)
