"""The flag table, read backwards: each flag that stands for one key gives that key."""

from typing import Any

from placer.trainers.megatron.flags.flag import Flag
from placer.trainers.megatron.reading.given import TABLE, Given, switches

_READ_TOGETHER = (
    "sharp",
    "training.precision",
    "training.optimizer_dtype",
    "layout.dispatcher",
    "layout.cp_comm",
    "layout.recompute_modules",
    "model.vocab",
    "model.sliding_window.full_every",
)
"""Keys that take several flags to tell, or have values that we lack."""

_ALSO_SPELLED: dict[str, dict[str, Any]] = {
    "--position-embedding-type": {
        "yarn": "rope", "mrope": "rope", "rotary": "rope", "alibi": "none", "absolute": "learned",
    },
    "--attention-backend": {"flash": True, "fused": True, "local": False},
    "--cuda-graph-impl": {"none": False, "local": True, "full_iteration": True},
}  # fmt: skip


def keys_of(given: Given, section: str) -> dict[str, Any]:
    """The keys of a section such as `model.moe`. Numbers are left as text, for the type to read."""
    keys: dict[str, Any] = {}
    for name, flag in TABLE.items():
        path = flag.source
        if isinstance(path, str) and path not in _READ_TOGETHER:
            holder, _, key = path.rpartition(".")
            if holder != section:
                continue
            if name not in switches():
                if (value := _value(given, name, flag)) is not None:
                    keys[key] = value
            elif given.has(name):
                keys[key] = _meaning(flag, not flag.negated)
            else:
                keys.setdefault(key, _meaning(flag, flag.negated))
    return keys


def flag_for(path: str) -> str | None:
    return next((name for name, flag in TABLE.items() if flag.source == path), None)


def _meaning(flag: Flag, is_on: bool) -> Any:
    if flag.spelled is None:
        return is_on
    return next(ours for ours, theirs in flag.spelled.items() if theirs == is_on)


def _value(given: Given, name: str, flag: Flag) -> Any:
    if flag.spelled is None:
        return given.count(name) if str(flag.source).startswith("layout.") else given.text(name)
    meanings = {str(theirs): ours for ours, theirs in flag.spelled.items()}
    return given.one_of(name, meanings | _ALSO_SPELLED.get(name, {}))
