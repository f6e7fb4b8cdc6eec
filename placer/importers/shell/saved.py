"""What an editor or a web page did to a script, which placer can read past, and bash cannot."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from placer.errors import InputError
from placer.importers.files.text import INVISIBLE, NO_BREAK_SPACES, read_as_saved
from placer.spec.finding import Finding, error, warning

_ODD = re.compile(f"[{NO_BREAK_SPACES}\u3000{INVISIBLE}]")
_ONLY_TEXT = re.compile(
    r"""^\s*(echo|printf) [^;&|>]*$|(?<!\S)#(?!SBATCH|!).*|"(?![^"]*--)[^"]*"|'(?![^']*--)[^']*'"""
)
"""Messages, comments, and quoted words that hold no flags."""
_DASH_FOR_TWO = re.compile(r"(?<!\S)[\u2013\u2014]-?[a-z][\w-]{2,}")


def saving_faults(name: str) -> Iterator[Finding]:
    path = Path(name).expanduser()
    # A pipe has been read, and cannot be read again.
    with suppress(OSError, InputError):
        if path.is_file():
            yield from _of_bytes(name, path.read_bytes())
            yield from _of_characters(name, read_as_saved(path))


def _of_bytes(name: str, raw: bytes) -> Iterator[Finding]:
    if raw.count(0) > len(raw) // 4:
        message = f"{name} is saved as UTF-16 or UTF-32, which bash cannot run; save it as UTF-8"
        yield error("script-encoding", f"{message}, with Unix line ends")
        return
    if raw.startswith(b"\xef\xbb\xbf"):
        message = (
            f"{name}:1 starts with a byte order mark, which spoils that line for bash and sbatch"
        )
        yield warning("script-encoding", f"{message}; save it as UTF-8 without one")
    lines = enumerate(raw.split(b"\n"), 1)
    is_comment = re.compile(rb"\s*#(?!SBATCH|!)[^\r]*\r?").fullmatch
    if number := next((n for n, line in lines if b"\r" in line and not is_comment(line)), None):
        yield error(
            "script-line-ends",
            f"{name}:{number} has a carriage return, as in Windows line ends (CRLF): bash takes it "
            "for part of a word, and a \\ before it joins no lines; convert the file with dos2unix",
        )


def _of_characters(name: str, text: str) -> Iterator[Finding]:
    for number, line in enumerate(text.split("\n"), 1):
        code = "" if line.isascii() else _ONLY_TEXT.sub("", line[:2000])
        if odd := _ODD.search(code):
            what = "an invisible character" if odd[0] in INVISIBLE else "a non-breaking space"
            message = f"{name}:{number} has {what} (U+{ord(odd[0]):04X}), which bash takes for part"
            yield error("script-characters", f"{message} of a word; retype it, and any others")
            return
        if dash := _DASH_FOR_TWO.search(code):
            message = f"{name}:{number} has {dash[0]}, with a long dash, so it is no flag"
            yield error("script-characters", f"{message}; write --, there and anywhere else")
            return
