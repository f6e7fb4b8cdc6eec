"""The layers that Megatron would build in each chunk, from any of its ways to say so."""

import re

from placer.spec.layout import even_stages
from placer.spec.model import MAX_LAYERS
from placer.spec.units import shown
from placer.trainers.megatron.reading.given import Given
from placer.trainers.megatron.reading.pattern import Pattern

_LAYOUT = "--pipeline-model-parallel-layout"
_CHUNKS = "--num-virtual-stages-per-pipeline-rank"
_CHUNK_LAYERS = "--num-layers-per-virtual-pipeline-stage"
_FIRST, _LAST = "--decoder-first-pipeline-num-layers", "--decoder-last-pipeline-num-layers"
_EMBEDDING = "--account-for-embedding-in-pipeline-split"
_LOSS = "--account-for-loss-in-pipeline-split"
STAGE_FLAGS = (_LAYOUT, _CHUNKS, _CHUNK_LAYERS, _FIRST, _LAST, _EMBEDDING, _LOSS)

_MAX_LAYOUT_LETTERS = 4 * MAX_LAYERS


class _RefusedError(Exception):
    """Megatron would not start."""


def stage_layers(given: Given, layers: int, pp: int, pattern: Pattern | None) -> list[int] | None:
    """Each chunk's layers. None, with a finding, where Megatron would refuse or lose layers."""
    if given.has("--deepspeed") and layers % pp:
        # DeepSpeed splits the layers itself.
        return even_stages(layers, pp)
    try:
        if pattern:
            stages = _from_pattern(given, pattern, pp)
        elif given.has(_LAYOUT):
            stages = _from_layout(given, pp)
        else:
            stages = _from_counts(given, layers, pp)
    except _RefusedError as refused:
        given.illegal("stages-divide-depth", str(refused))
        return None
    if sum(stages) == layers:
        return stages
    causes = [" ".join([flag, *given.flags[flag]]) for flag in STAGE_FLAGS if flag in given.flags]
    fix = "remove the stage flags" if pp == 1 else f"make them sum to {layers}"
    given.illegal(
        "lost-layers",
        f"at pp {pp}, {' and '.join(causes)} builds {sum(stages)} of the model's {layers} layers; "
        f"{fix}",
    )
    return None


def _from_pattern(given: Given, pattern: Pattern, pp: int) -> list[int]:
    is_marked = len(pattern.chunks) > 1
    for flag in STAGE_FLAGS:
        if given.has(flag) and (is_marked or flag not in (_FIRST, _LAST)):
            raise _RefusedError(f"{flag} cannot go with a hybrid's pattern; mark stages with |")
    count, what = (len(pattern.chunks), "stages") if is_marked else (len(pattern.layers), "layers")
    if count % pp and not given.has(_FIRST, _LAST):
        raise _RefusedError(
            f"pp {pp} does not divide the pattern's {count} {what}; mark {pp} with |"
        )
    if is_marked:
        return list(map(len, pattern.chunks))
    return _from_counts(given, len(pattern.layers), pp)


def _from_layout(given: Given, pp: int) -> list[int]:
    written = "".join(given.words(_LAYOUT))
    if others := [flag for flag in STAGE_FLAGS[1:] if given.has(flag)]:
        raise _RefusedError(f"{_LAYOUT} cannot go with {others[0]}; remove one of them")
    text = _unrolled(written.replace(",", ""))
    if not re.fullmatch(r"E[t|]*+[m|]*+L", text):
        raise _RefusedError(
            f"{_LAYOUT} {shown(written)} must be E, then t for each layer, any m, and L, with | "
            "between stages; in a script, mind its quotes"
        )
    stages = [stage.count("t") for stage in text.split("|")]
    if len(stages) % pp:
        raise _RefusedError(f"pp {pp} does not divide the {len(stages)} stages of {_LAYOUT}")
    holders = [at for at, stage in enumerate(text.split("|")) if "m" in stage]
    predicting = given.count("--mtp-num-layers", least=0) or 0
    is_early = holders and holders[0] < len(stages) - pp
    if text.count("m") != predicting or holders[1:] or is_early:
        raise _RefusedError(
            f"{_LAYOUT} {shown(written)} must have an m for each of the {predicting} layers of "
            "--mtp-num-layers, together in a rank's last stage; put them before L"
        )
    return stages


def _unrolled(text: str) -> str:
    """A pipeline layout with its repeats written out; empty if it is longer than any model."""
    for pattern in (r"\(([^()]+)\)\*([0-9]{1,9})", r"(.)\*([0-9]{1,9})"):
        letters = len(text) + sum(
            len(part) * int(times) for part, times in re.findall(pattern, text)
        )
        if letters > _MAX_LAYOUT_LETTERS:
            return ""
        text = re.sub(pattern, lambda found: found[1] * int(found[2]), text)
    return text


def _from_counts(given: Given, layers: int, pp: int) -> list[int]:
    first, last = given.count(_FIRST, least=0), given.count(_LAST, least=0)
    embedding, loss = given.has(_EMBEDDING), given.has(_LOSS)
    is_uneven = first is not None or last is not None
    if is_uneven and (embedding or loss or given.has(_CHUNK_LAYERS)):
        other = next(flag for flag in (_EMBEDDING, _LOSS, _CHUNK_LAYERS) if given.has(flag))
        raise _RefusedError(f"{other} cannot go with {_FIRST} or {_LAST}; remove one of them")
    if is_uneven:
        by_rank = _uneven(layers, pp, first, last)
    elif (slots := layers + embedding + loss) % pp == 0:
        by_rank = [slots // pp] * pp
    else:
        counted = f"{layers} layers" + " + the embedding" * embedding + " + the loss" * loss
        raise _RefusedError(f"pp {pp} does not divide {counted}; change pp, or give {_LAYOUT}")
    vpp = _chunks(given, by_rank)
    stages = [held // vpp for _ in range(vpp) for held in by_rank]
    stages[0] -= embedding
    stages[-1] -= loss
    return stages


def _uneven(layers: int, pp: int, first: int | None, last: int | None) -> list[int]:
    rest, ranks = layers - (first or 0) - (last or 0), pp - (first is not None) - (last is not None)
    if rest < 0 or (ranks > 0 and rest % ranks) or 0 in (first, last):
        raise _RefusedError(
            f"{_FIRST} and {_LAST} must be above 0, and leave {rest} of {layers} layers, which the "
            f"other {max(ranks, 0)} stages must share evenly; change them, or give {_LAYOUT}"
        )
    by_rank = [rest // ranks if ranks > 0 else 0] * pp
    by_rank[0] = first or by_rank[0]
    by_rank[-1] = last or by_rank[-1]
    return by_rank


def _chunks(given: Given, by_rank: list[int]) -> int:
    vpp, chunk_layers = given.count(_CHUNKS), given.count(_CHUNK_LAYERS)
    if vpp and chunk_layers:
        raise _RefusedError(f"{_CHUNKS} cannot go with {_CHUNK_LAYERS}; remove one of them")
    flag, divisor = (_CHUNK_LAYERS, chunk_layers) if chunk_layers else (_CHUNKS, vpp or 1)
    if misfit := next((held for held in by_rank if held % divisor), None):
        raise _RefusedError(
            f"{flag} {divisor} does not divide the {misfit} layers of a stage at "
            f"pp {len(by_rank)}; change one of them"
        )
    return by_rank[0] // chunk_layers if chunk_layers else divisor
