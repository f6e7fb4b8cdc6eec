"""Why a release of Megatron-LM would not start with a job's flags, and what would mend each."""

import difflib
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from placer.importers.shell import unknown
from placer.spec.units import shown
from placer.trainers.megatron.arguments.conditions import Arguments, Edits, spelled
from placer.trainers.megatron.arguments.parser import Argument, history, parser
from placer.trainers.megatron.arguments.table import REFUSED
from placer.trainers.megatron.reading.given import Flags
from placer.trainers.megatron.reading.modes import SETTABLE
from placer.trainers.megatron.reading.reading import Reading
from placer.trainers.megatron.releases import Releases

_MOST_FLAGS_SPELLED = 40
_MOST_CHOICES_SHOWN = 12


class Refusal(NamedTuple):
    key: object
    """The same for one fault, whatever else is edited."""
    code: str
    why: str
    fixes: tuple[Edits, ...] = ()
    """The best first. Each may break another rule."""
    rests_on_absence: bool = False

    @property
    def is_of_layout(self) -> bool:
        return not self.code.startswith(("flag", "stray"))


def refusals(flags: Flags, reading: Reading) -> Iterator[Refusal]:
    """The rows of the table that hold."""
    release = reading.job.megatron_release
    arguments = Arguments(flags, release, _facts(flags, reading))
    for row in arguments.holding(REFUSED):
        lacks = any(term.negated == "!" for term in row.terms)
        kind = "flags-clash" if len(row.terms) > 1 else "flag-out-of-range"
        code = row.code or ("flag-needs-another" if lacks else kind)
        why = f"Megatron {release} refuses {arguments.described(row)}"
        # Rows with one culprit and a code of their own are one fault.
        key = row.code or row, arguments.culprit(row)
        yield Refusal(key, code, why, tuple(arguments.fixes(row)), arguments.rests_on_absence(row))


def _facts(flags: Flags, reading: Reading) -> dict[str, int]:
    """`edp` is the experts' data parallelism, and `last-group` the microbatches that are left over
    from an interleaved schedule's groups."""
    layout = reading.layout
    facts = {} if "vpp" in reading.stand_ins else {"vpp": layout.vpp}
    if "dp" in reading.stand_ins:
        return facts
    facts |= {
        "dp": layout.dp,
        "microbatches": layout.microbatches(reading.job.training.global_batch),
    }
    etp = layout.etp if reading.job.model.moe else layout.tp
    facts["edp"] = layout.dp * layout.cp * layout.tp // (etp * layout.ep)
    group = "".join(flags.get("--microbatch-group-size-per-virtual-pipeline-stage", ()))
    if group.isdecimal() and len(group) < 10 and int(group):
        facts["last-group"] = facts["microbatches"] % int(group)
    return facts


def unparsed(flags: Flags, release: str) -> Iterator[Refusal]:
    """What the release's parser refuses. `flag-unknown` is a flag that a fork may have."""
    known, spelt = parser(release), 0
    for flag, words in flags.items():
        if flag in known:
            yield from _bad_values(flag, words, known[flag], release)
        elif flag in history():
            first, last = history()[flag][0].releases, history()[flag][-1].releases
            is_new = release not in Releases(first.since)
            when = f"came in {first.since}" if is_new else f"was last in {last.until}"
            why = f"Megatron {release} has no {flag}, which {when} (see --megatron-release)"
            yield Refusal(flag, "flag-not-in-release", why, ({flag: None},))
        elif unknown.is_known(flag) and flag not in SETTABLE:
            spelt += 1
            if spelt <= _MOST_FLAGS_SPELLED and (meant := _meant(flag, release)):
                why = f"Megatron {release} has no {flag}; is it {meant}?"
                yield Refusal(
                    flag, "flag-misspelt", why, ({flag: None, meant: words}, {flag: None})
                )
            else:
                yield Refusal(flag, "flag-unknown", flag[:80], ({flag: None},))


@lru_cache(maxsize=256)
def _meant(flag: str, release: str) -> str | None:
    """Only the nearest misses, since a fork names its flags after Megatron's."""
    known, written = parser(release), flag[:80].lower().replace("_", "-")
    # Unlike most programs, Megatron takes no flag that is cut short.
    near = [written + end for end in ("", "-size", "-length") if written + end in known]
    near = near or difflib.get_close_matches(written, known, n=1, cutoff=0.94)
    is_variant = near and written != near[0] and written.rstrip("-v0123456789") == near[0]
    negates = near and written.startswith("--no-") != near[0].startswith("--no-")
    return near[0] if near and not (is_variant or negates) else None


def _bad_values(
    flag: str, words: tuple[str, ...], form: Argument, release: str
) -> Iterator[Refusal]:
    # An open word may be a value, several, or none.
    known = tuple(word for word in words if unknown.is_known(word) and not word.isspace())
    is_open = not all(map(unknown.is_known, words))
    most = int(form.nargs) if form.nargs.isdecimal() else len(known)
    if len(known) > most:
        why = f"{shown(known[most])} after {flag} is not its value, and Megatron refuses it"
        yield Refusal(flag, "stray-word", why, ({flag: known[:most]},))
    elif not is_open and not form.takes_count(len(known)):
        why = f"Megatron {release} refuses {spelled(flag, known)}, which lacks a value"
        yield Refusal(flag, "flag-bad-value", why, ({flag: None},))
    elif (bad := next((word for word in known if not form.takes(word)), None)) is not None:
        choices = form.values.split("|")
        listed = ", ".join(choices[:_MOST_CHOICES_SHOWN])
        takes = {"int": "a whole number in digits", "float": "a number"}.get(form.values, listed)
        why = f"Megatron {release} refuses {flag} {shown(bad)}, and takes {takes}"
        better = [tuple(meant if w == bad else w for w in words) for meant in _nearest(bad, form)]
        yield Refusal(flag, "flag-bad-value", why, tuple({flag: w} for w in (*better, None)))


def _nearest(word: str, form: Argument) -> list[str]:
    if form.values in ("int", "float"):
        is_number = form._replace(values="float").takes(word) and float(word).is_integer()
        return [f"{float(word):.0f}"] if is_number else []
    choices = {choice.lower(): choice for choice in form.values.split("|")}
    return [choices[near] for near in difflib.get_close_matches(word[:80].lower(), choices, n=1)]
