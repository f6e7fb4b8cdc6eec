"""The vocabulary of a job that names only its tokenizer."""

import bisect
import contextlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from placer.errors import InputError
from placer.importers.files.text import PathLike, read_json_text
from placer.importers.shell import unknown
from placer.spec.finding import Finding, info, warning
from placer.spec.model import MAX_VOCAB
from placer.spec.plan import PlanData
from placer.spec.units import MIB
from placer.trainers import cost_model
from placer.trainers.megatron.reading.given import Flags
from placer.trainers.megatron.reading.shape import VOCAB_FLAGS

LARGEST_USUAL_VOCAB = 262_144
"""Gemma 3's."""
MAX_TOKENIZER_BYTES = 64 * MIB
_UNREADABLE = (InputError, ValueError, RecursionError, AttributeError, TypeError, OverflowError)
_PATHS = ("--tokenizer-model", "--tokenizer-name-or-path", "--vocab-file", "--hf-checkpoint")
_FILES = ("tokenizer.json", "config.json", "vocab.json")
"""Megatron counts the tokenizer's entries. A model's config may have padded them."""


def from_files(flags: Flags, script_path: PathLike) -> tuple[Flags, list[Finding]]:
    """The flags with `--vocab-size`, if they lack it and the tokenizer's files are here. Call it
    before the flags are read."""
    if any(flag in flags for flag in VOCAB_FLAGS):
        return flags, []
    named = (word for flag in _PATHS for word in flags.get(flag, ())[:1])
    for file in (each for word in named for each in _files(word, Path(script_path).parent)):
        with contextlib.suppress(*_UNREADABLE):
            vocab = _count(file.name, json.loads(read_json_text(file, MAX_TOKENIZER_BYTES)))
            if 0 < vocab <= MAX_VOCAB:
                found = info("vocab-read", f"the vocabulary of {vocab:,} tokens is from {file}")
                return flags | {"--vocab-size": (str(vocab),)}, [found]
    return flags, []


def _files(word: str, folder: Path) -> Iterator[Path]:
    """The cluster's copy of the script's folder may have another path."""
    path = Path(word[:4096])
    whole = [folder / path, path] if unknown.is_known(word) else []
    for place in (*whole, *([folder / path.name] if path.name else [])):
        with contextlib.suppress(OSError, ValueError):
            # A lone file's neighbours are its model's only in a folder that the script names.
            beside = place.parent if place.is_file() and place in whole else place
            own = [place] if place.suffix == ".json" else []
            yield from filter(Path.is_file, (*own, *(beside / name for name in _FILES)))


def _count(name: str, data: Any) -> int:
    if name == "config.json":
        return int(data.get("text_config", data).get("vocab_size", data.get("vocab_size")))
    if isinstance(model := data.get("model"), dict):
        added = (int(token.get("id")) + 1 for token in data.get("added_tokens") or ())
        return max([len(model.get("vocab", ())), *added])
    return max(data.values()) + 1 if all(type(n) is int for n in data.values()) else 0


def refuse_guessed_verdict(
    place: str, findings: Sequence[Finding], current: PlanData | None, best: PlanData | None
) -> list[Finding]:
    """Ask for the vocabulary if it was assumed, and the job fits only at some usual sizes. Call it
    with all of an audit's findings; it returns more."""
    if not any(finding.code == "vocab-assumed" for finding in findings):
        return []
    fix = "give --set vocab-size=N, or put the tokenizer's folder beside the script"
    if current and (most := _most_vocab(current)):
        raise InputError(
            f"{place}: the tokenizer's files are not here, and the job fits only with a vocabulary "
            f"of up to {most:,} tokens; {fix}"
        )
    if best and (most := _most_vocab(best)):
        message = f"the best plan fits only with a vocabulary of up to {most:,} tokens; {fix}"
        return [warning("vocab-limits-best", message)]
    return []


def _most_vocab(plan: PlanData) -> int | None:
    """The largest at which the plan fits. None if it fits at every usual size, or at none."""
    job, cluster = plan.job, plan.cluster

    def overflows(vocab: int) -> bool:
        larger = job.model_copy(update={"model": job.model.model_copy(update={"vocab": vocab})})
        return not cost_model(larger, cluster.profile, cluster.fabric).fits(plan.layout)

    sizes = range(job.model.vocab, LARGEST_USUAL_VOCAB + 1000, 1000)
    first = bisect.bisect_left(sizes, True, key=overflows)
    return sizes[first - 1] if 0 < first < len(sizes) else None
