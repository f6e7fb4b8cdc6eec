"""A user's file as clean text, however it was saved or pasted. Lines keep their numbers."""

import codecs
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from placer.errors import InputError
from placer.spec.units import MIB

MAX_FILE_BYTES = 8 * MIB
MAX_LINES = 500_000

PathLike = str | os.PathLike[str]

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_TERMINAL_CODES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\([A-Z])")
_INVISIBLE = re.compile("[\ufeff\u200b\u200e\u200f\u2060]")
_ODD_SPACES = re.compile("[\u00a0\u2007\u2009\u202f\u3000]")
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f]")
_PROMPT = re.compile(
    r"""^(?:
        (?:\([\w.-]{1,80}\)\ )?                    # a virtual environment
        (?: [\w.-]{1,80}@[\w.-]{1,255}(?::[^\s$#]{0,255}|\ \S{1,255}\ )?[$#%]   # user@host:~$
          | \[[\w.-]{1,80}@[^\]\n]{1,255}\][$#]    # [user@host dir]$
          | (?:ba|z)?sh-[0-9.]{1,8}[$#]
          | PS\ [^>\n]{1,255}>
          | [$\u276f]
        )(?:\ .*)?
        | ```\w*\ *                                # a Markdown fence
    )$""",
    re.MULTILINE | re.VERBOSE,
)


def name_of(path: object) -> str:
    """A caller in Python may have given anything."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected a path, not a {type(path).__name__}")
    return str(os.fspath(path))


def as_paths(files: PathLike | Iterable[PathLike]) -> list[PathLike]:
    """One file or several."""
    return [files] if isinstance(files, str | os.PathLike) else list(files)


def read_text(path: PathLike, max_bytes: int = MAX_FILE_BYTES) -> str:
    """The file's text with Unix line ends, and without a BOM or colour codes."""
    name = name_of(path)
    try:
        with Path(path).expanduser().open("rb") as file:
            raw = file.read(max_bytes + 1)
    except FileNotFoundError:
        raise InputError(f"{name}: no such file; check the path") from None
    except IsADirectoryError:
        raise InputError(f"{name}: is a folder; name a file in it") from None
    except OSError as error:
        raise InputError(f"{name}: cannot be read: {error.strerror}") from None
    except (ValueError, RuntimeError):
        raise InputError(f"{name!r} is not a usable path") from None
    if len(raw) > max_bytes:
        raise InputError(f"{name}: is over the limit of {max_bytes / MIB:g} MiB")
    return decode(raw, name)


def decode(raw: bytes, name: str) -> str:
    """What `read_text` does to a file's bytes. `name` is for the message."""
    try:
        text = raw.decode(_encoding(raw))
    except UnicodeDecodeError:
        text = raw.decode("cp1252", errors="replace")
    text = _TERMINAL_CODES.sub("", text).replace("\x1a", "")
    if not text.isascii():
        text = _ODD_SPACES.sub(" ", _INVISIBLE.sub("", text))
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if text.count("\n") > MAX_LINES:
        raise InputError(f"{name}: is over the limit of {MAX_LINES:,} lines")
    if control := _CONTROL.search(text):
        line = text.count("\n", 0, control.start()) + 1
        raise InputError(f"{name}:{line}: holds bytes that are not text; save it as UTF-8 text")
    return text


def one_line(text: str) -> str:
    """With a space for each control character, so that a comment cannot end early."""
    return "".join(char if char.isprintable() else " " for char in text)


def without_prompts(text: str) -> str:
    """Blank the shell prompts and Markdown fences that come along with a paste."""
    return _PROMPT.sub("", text)


def _encoding(raw: bytes) -> str:
    for bom, encoding in _BOMS:
        if raw.startswith(bom):
            return encoding
    # With no BOM, UTF-16 shows in the zero half of each ASCII character.
    head = raw[:4096]
    for encoding, halves in (("utf-16-le", head[1::2]), ("utf-16-be", head[::2])):
        if halves.count(0) > len(halves) / 2:
            return encoding
    return "utf-8"


def folder_of(source: PathLike | Mapping[str, Any]) -> Path:
    """Where the relative paths inside an input start from."""
    return Path() if isinstance(source, Mapping) else Path(source).expanduser().parent
