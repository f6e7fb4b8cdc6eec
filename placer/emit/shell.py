"""Shell scripts from Jinja templates, in which every value is quoted unless it is marked safe."""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from placer.errors import InputError

if TYPE_CHECKING:
    from jinja2 import Environment


class Verbatim(str):
    """Shell text that a template takes as it is."""

    def __html__(self) -> str:
        return self


def quote(text: str) -> str:
    """One shell word on one line, so that it cannot end a comment or start an #SBATCH line."""
    if text.isprintable():
        return shlex.quote(text)
    plain = text.encode(errors="surrogatepass")
    return "$'" + "".join(chr(b) if bytes([b]).isalnum() else f"\\x{b:02x}" for b in plain) + "'"


def fill(name: str, values: Mapping[str, Any]) -> str:
    """The script that the built-in template `name` makes."""
    return _environment().get_template(name).render(values)


def fill_own(template: str, values: Mapping[str, Any]) -> str:
    """The script that a pipeline's own template makes."""
    with _faults_told(f"; it may use {', '.join(sorted(values))}"):
        script = _environment().from_string(template).render(values)
    if not script.startswith("#!"):
        raise InputError("launch.template: sbatch needs a first line such as #!/bin/bash")
    return script


def check_own(template: str) -> None:
    """Refuse a template that does not compile."""
    with _faults_told():
        _environment().from_string(template)


@contextmanager
def _faults_told(hint: str = "") -> Iterator[None]:
    from jinja2 import TemplateNotFound, TemplateSyntaxError

    try:
        yield
    except TemplateSyntaxError as error:
        raise InputError(f"launch.template, line {error.lineno}: {error.message}") from None
    except TemplateNotFound as error:
        raise InputError(
            f"launch.template: there is no {error.name!r}; it may extend launch.sbatch or "
            "include job.sh"
        ) from None
    except Exception as error:  # A template is a program, and may fail in any way.
        raise InputError(f"launch.template: {error}{hint}") from None


def _words(value: Any) -> Verbatim:
    if hasattr(type(value), "__html__"):
        return Verbatim(value)
    if value is None:
        raise ValueError("it prints a value that is not set")
    items = value if isinstance(value, list | tuple) else [value]
    return Verbatim(" ".join(quote(str(item)) for item in items))


@cache
def _environment() -> "Environment":
    from jinja2 import FileSystemLoader, StrictUndefined
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    # A sandbox, since a saved plan carries its template and may come from anyone.
    return ImmutableSandboxedEnvironment(
        loader=FileSystemLoader(Path(__file__).parents[1] / "schedulers/slurm/templates"),
        undefined=StrictUndefined,
        finalize=_words,
        autoescape=True,  # only so that `safe` and super() mark their text
        comment_start_string="{##",  # bash has ${#array[@]}
        comment_end_string="##}",
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
