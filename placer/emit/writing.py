"""Writing files all together, without losing one that placer did not write."""

import itertools
import os
import secrets
import signal
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from placer.errors import InputError, KeptFileWarning


def check_folder(directory: Path) -> None:
    """Refuse a folder that can be neither written in nor made."""
    nearest = next(filter(os.path.exists, (directory, *directory.parents)), directory)
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file; name a folder to write in")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"cannot write in {nearest}; correct that, or choose another folder")


def holds(path: Path, text: str) -> bool:
    """Whether a file is just this text. A link, a pipe or an unreadable file is not."""
    with suppress(OSError):
        if path.is_file() and not path.is_symlink():
            return path.stat().st_size == len(data := text.encode()) and path.read_bytes() == data
    return False


def write_texts(
    texts: Mapping[str, str], directory: Path, is_ours: Callable[[Path], bool]
) -> list[Path]:
    """Write each text under its name. A file in the way is renamed, with a warning, unless it
    holds the new text or `is_ours` knows it for one that placer wrote and nobody edited.

    No file is replaced until all are on the disk, and a reader never sees half of one. The first
    is replaced last, so that even after a crash it is new only if all the others are.
    """
    new = {directory / name: text for name, text in texts.items()}
    drafts = {path: path.with_name(f".{path.name}.{secrets.token_hex(8)}") for path in new}
    check_folder(directory)
    for path in filter(os.path.isdir, new):
        raise InputError(f"{path} is a folder, where a file belongs; move it")
    # Judged before any is replaced, since one file may vouch for another.
    changing = [path for path in new if os.path.lexists(path) and not holds(path, new[path])]
    theirs = {path for path in changing if path.is_symlink() or not is_ours(path)}
    path = directory
    with _signals_deferred(), ExitStack() as afterwards:
        try:
            directory.mkdir(parents=True, exist_ok=True)
            for path, draft in drafts.items():
                afterwards.callback(_remove, draft)
                _write_draft(draft, new[path], path)
            for path, draft in reversed(drafts.items()):
                if path in theirs:
                    afterwards.callback(warnings.warn, _set_aside(path), stacklevel=5)
                draft.replace(path)
        except OSError as error:
            raise InputError(
                f"cannot write {path}: {error.strerror}; correct that, or choose another folder"
            ) from None
    return list(new)


def _write_draft(draft: Path, text: str, old: Path) -> None:
    """The draft is open to nobody whom the old file, or a link's target, kept out."""
    mode = 0o777 if text.startswith("#!") else 0o666  # less the user's umask
    was = old.stat() if os.path.exists(old) else None  # noqa: PTH110  # Path's may raise.
    mode &= was.st_mode if was else mode
    with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        if was and was.st_gid != (now := draft.stat()).st_gid:
            try:
                os.chown(draft, -1, was.st_gid)
            except OSError:  # Our group then gets what it had as others.
                draft.chmod(now.st_mode & (0o707 | was.st_mode << 3))
        file.write(text.encode())
        file.flush()
        os.fsync(file.fileno())


def set_aside(paths: Iterable[Path], why: str) -> None:
    """Rename those of these files that exist, with a warning."""
    for path in filter(os.path.lexists, paths):
        try:
            warnings.warn(_set_aside(path, why), stacklevel=2)
        except OSError as error:
            raise InputError(f"cannot rename {path}: {error.strerror}; move it") from None


def _set_aside(path: Path, why: str = "was not as placer wrote it") -> KeptFileWarning:
    names = (path.with_name(f"{path.name}.kept-{number}") for number in itertools.count(1))
    kept = path.rename(next(itertools.filterfalse(os.path.lexists, names)))
    return KeptFileWarning(f"{path} {why}, so it is kept as {kept}")


def _remove(draft: Path) -> None:
    with suppress(OSError):
        draft.unlink()


@contextmanager
def _signals_deferred() -> Iterator[None]:
    """Ctrl-C, SIGTERM and SIGHUP take effect at the end. A mask would cover this thread only."""
    with ExitStack() as pending, ExitStack() as handlers:
        with suppress(ValueError):  # Only the main thread may set handlers.
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                if (old := signal.getsignal(number)) is not None:
                    signal.signal(number, lambda got, _: pending.callback(signal.raise_signal, got))
                    handlers.callback(signal.signal, number, old)
        yield
