"""Every flag of Megatron-LM's parser, by release, from flags.csv.

The conformance tests hold that file to the real parsers. Its rows of releases before 0.15 say only
which release last had a flag.
"""

import csv
from functools import cache
from importlib import resources
from typing import NamedTuple

from placer.trainers.megatron.releases import Releases


class Argument(NamedTuple):
    """One flag, over the releases in which it is the same."""

    releases: Releases
    effect: str
    """On a training step's time and memory: `priced`, `harmless`, or `named` as left out."""
    nargs: str
    """How many values it takes, as argparse says it."""
    values: str
    """`int`, `float`, choices apart by `|`, or empty for any text."""
    default: str

    def takes(self, word: str) -> bool:
        if self.values not in ("int", "float"):
            return not self.values or word in self.values.split("|")
        try:
            (int if self.values == "int" else float)(word)
        except ValueError:
            return False
        return True

    def takes_count(self, count: int) -> bool:
        return {"*": True, "+": count > 0, "?": count < 2}.get(self.nargs, self.nargs == str(count))


@cache
def history() -> dict[str, list[Argument]]:
    """Each flag's forms, oldest first."""
    forms: dict[str, list[Argument]] = {}
    text = (resources.files(__package__) / "flags.csv").read_text(encoding="utf-8")
    for name, since, until, *rest in csv.reader(text.splitlines()[1:]):
        releases = Releases(since or Releases().since, until or None)
        forms.setdefault(f"--{name}", []).append(Argument(releases, *rest))
    return forms


@cache
def parser(release: str) -> dict[str, Argument]:
    return {
        flag: form
        for flag, forms in history().items()
        for form in forms
        if release in form.releases
    }


def effect_of(flag: str) -> str:
    """A flag that no release has may do anything, so it is named."""
    return history()[flag][-1].effect if flag in history() else "named"
