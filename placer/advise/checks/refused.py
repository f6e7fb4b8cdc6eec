"""Megatron's refusals of a job's flags as findings, and edits that leave a job that it accepts."""

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import islice, takewhile
from pathlib import Path

from placer.advise.checks import launch
from placer.advise.checks.subject import Subject
from placer.errors import InputError
from placer.importers.shell import unknown
from placer.spec.finding import Finding, error, warning
from placer.spec.rules import Rule
from placer.trainers import rules_on
from placer.trainers.megatron.arguments.conditions import Edits, edited, spelled
from placer.trainers.megatron.arguments.parser import history
from placer.trainers.megatron.arguments.refusals import Refusal, refusals, unparsed
from placer.trainers.megatron.flags import megatron_env
from placer.trainers.megatron.program import GPT_SCRIPT, HYBRID_SCRIPTS
from placer.trainers.megatron.reading.given import Flags
from placer.trainers.megatron.reading.reading import Reading, read_flags
from placer.trainers.megatron.releases import Releases

_STRICTER_THAN_MEGATRON = (
    "chunks-within-depth",
    "fsdp-needs-default-order",
    "iteration-graph-fuses-experts",
    "recomputed-modules-exist",
)
"""Megatron-LM starts some jobs that break these. The table has those that it refuses."""
_LIFTED = {
    "cuda-graphs-limit-recompute": Releases("0.16"),
    "ep-overlap-lacks-recompute": Releases("0.21"),
    "ep-overlap-takes-one-mtp-layer": Releases("0.21"),
}
"""The same, in these releases only."""
_OF_ONE_TRAINER = (
    "fsdp-lacks-offload",
    "mtp-follows-its-kind",
    "mtp-follows-its-mixer",
    "old-hybrids-lack-full-recompute",
    "packed-lora-takes-one-sequence",
    "tp-divides-lora-rank",
    "tp-overlap-lacks-mla",
)
"""The job starts in spite of these, under another trainer or as another job than is priced."""
_DOUBTS = {
    "flag-missing": "the program sets it",
    "flag-needs-newer-engine": "Transformer Engine has a deterministic kernel for it",
}
_MOST_REFUSALS = 20
_MOST_TRIES = 30


def may_start(rule: Rule, flags: Flags, reading: Reading) -> bool:
    """Whether Megatron-LM may take a layout that breaks this rule of placer's plans."""
    layout, release = reading.layout, reading.job.megatron_release
    if rule.name == "pp-divides-microbatches":
        return "--microbatch-group-size-per-virtual-pipeline-stage" in flags
    if rule.name == "fsdp-initializes-every-block":
        return "--init-model-with-meta-device" not in flags
    if rule.name == "dispatcher-fits-group":
        return layout.etp * layout.ep == 1 and layout.dispatcher == "hybridep"
    if rule.name in _LIFTED:
        return release in _LIFTED[rule.name]
    return rule.name in (*_OF_ONE_TRAINER, *_STRICTER_THAN_MEGATRON)


def program_of(subject: Subject) -> str:
    words = subject.start.words if subject.start else []
    before_flags = list(takewhile(lambda word: not word.startswith("--"), words)) or [""]
    path = next((word for word in words if word.endswith(".py")), before_flags[-1])
    return "/".join(path.split("/")[-2 if path.endswith("/train.py") else -1 :])


class Refused:
    """One job's refusals. How sure each is depends on how much of the command the file shows."""

    def __init__(self, subject: Subject, gpus: int | None = None) -> None:
        self.subject, self.release = subject, subject.reading.job.megatron_release
        self.is_translated = subject.translation is not None
        self.is_typed = not (subject.is_log or self.is_translated)
        self.unparsed = list(unparsed(subject.flags, self.release)) if self.is_typed else []
        self.foreign = {each.key: each.why for each in self.unparsed if each.code == "flag-unknown"}
        self.is_stock = not self.foreign and program_of(subject) in (GPT_SCRIPT, *HYBRID_SCRIPTS)
        self.is_whole = subject.start is not None and not _is_open(subject)
        self.gpus = gpus or subject.size.gpus

    @cached_property
    def passes_on(self) -> bool:
        """Whether the script takes "$@", by which its caller may give the data and the rest."""
        path = Path(self.subject.start.place[0] if self.subject.start else "").expanduser()
        return not path.is_file() or bool(re.search(rb"\$\{?[@*]", path.read_bytes()))

    def findings(self, of_layout: bool) -> Iterator[Finding]:
        """A refusal of the layout has a code of its own. The rest are of flags."""
        subject = self.subject
        found = [*self.unparsed, *refusals(subject.flags, subject.reading)]
        told = {each.key: each for each in reversed(found) if self._is_told(each)}
        wanted = (each for each in reversed(told.values()) if each.is_of_layout == of_layout)
        for each in islice(wanted, _MOST_REFUSALS):
            if each.code == "stray-word" and any(each.why in f.message for f in subject.findings):
                continue
            ways = [self.advice(fix) for fix in self.mends(each)][:2]
            ways = ["give it one", *ways] if "lacks a value" in each.why else ways
            advice = "; or ".join(ways) or "change one of them"
            message = f"{each.why}{' If so,' if each.why[-1] == '?' else ';'} {advice}"
            if doubt := self._doubt(each):
                yield warning(each.code, f"{message}, unless {doubt}")
            else:
                yield error(each.code, message)
        if self.foreign and not of_layout and program_of(subject) in (GPT_SCRIPT, *HYBRID_SCRIPTS):
            names = ", ".join(islice(self.foreign.values(), 5)) + ", ..." * (len(self.foreign) > 5)
            message = f"Megatron {self.release} has no {names}, and refuses a flag that it lacks"
            yield warning("flag-unknown", f"{message}; remove what no fork or ModelOpt adds")

    def _is_told(self, refusal: Refusal) -> bool:
        if self.subject.is_log:
            # A log has values that Megatron derived, and lacks most switches that turn things off.
            return refusal.is_of_layout
        if refusal.code in ("flag-required", "flag-missing"):
            return self.is_typed and self.is_whole and self.is_stock and not self.passes_on
        return refusal.code != "flag-unknown"

    def _doubt(self, refusal: Refusal) -> str | None:
        if refusal.code in _DOUBTS:
            return _DOUBTS[refusal.code]
        if isinstance(refusal.key, str) or refusal.code == "flag-removed":
            is_forked = self.foreign or (refusal.code == "flag-misspelt" and not self.is_stock)
            return "this is a fork that takes it" if is_forked else None
        if refusal.is_of_layout and not self.is_typed:
            return None
        if self.is_translated:
            return "the front end sees to it" if refusal.rests_on_absence else None
        if refusal.rests_on_absence and not self.is_whole:
            return "the rest of the command sees to it"
        return "this is a fork that takes it" if "--deepspeed" in self.foreign else None

    def mends(self, refusal: Refusal) -> Iterator[Edits]:
        """Each of a refusal's fixes that works, with what must come or go with it."""
        return filter(None, (self.completed(fix, mended=refusal.key) for fix in refusal.fixes))

    def completed(self, edits: Edits, mended: object = None) -> Edits | None:
        """These edits, and those that keep them from bringing a new refusal. None if none can."""
        flags = self.subject.flags
        standing = {each.key for each in self._faults(flags)} - {mended}
        return self._mended(flags, edits, standing)

    def advice_to(self, edits: Edits) -> str | None:
        """Advice to make these edits, unless another refusal or the numerics stand in the way."""
        flags = self.subject.flags
        edits = {flag: words for flag, words in edits.items() if flags.get(flag) != words}
        if (whole := self.completed(edits)) is None:
            return None
        before, after = (self._read(each).job for each in (flags, edited(flags, whole)))
        return self.advice(whole) if before == after else None

    def accepted(self, edits: Edits) -> Edits:
        """These edits, and a fix for each refusal that is left. One is undone only if need be."""
        flags = self.subject.flags
        left = {each.key for each in self._faults(flags) if not self._is_ours_to_mend(each)}
        for _ in range(_MOST_REFUSALS):
            flags = edited(flags, edits)
            faults = list(self._faults(flags))
            fault = next((each for each in faults if each.key not in left), None)
            if fault is None:
                break
            standing = {each.key for each in faults} - {fault.key}
            fixes = filter(None, (self._mended(flags, fix, standing) for fix in fault.fixes))
            edits = edits | min(fixes, key=lambda fix: not edits.keys().isdisjoint(fix), default={})
            left.add(fault.key)
        return edits

    def _is_ours_to_mend(self, refusal: Refusal) -> bool:
        """A fix with a word such as PATH in it is for the user to fill in."""
        words = {word for fix in refusal.fixes for each in fix.values() for word in each or ()}
        is_sure = (self.is_typed or refusal.is_of_layout) and not self._doubt(refusal)
        return is_sure and words.isdisjoint(("PATH", "N"))

    def _mended(self, flags: Flags, edits: Edits, standing: set[object]) -> Edits | None:
        """Depth first through the fixes. A flag is edited once, so none undoes another."""
        stack = [edits]
        for _ in range(_MOST_TRIES):
            if not stack:
                break
            edits = stack.pop()
            faults = self._faults(edited(flags, edits))
            new = next((each for each in faults if each.key not in standing), None)
            if new is None:
                return edits
            stack += [edits | fix for fix in reversed(new.fixes) if edits.keys().isdisjoint(fix)]
        return None

    def _faults(self, flags: Flags) -> Iterator[Refusal]:
        """Those with fixes come first, since one of these may mend the others."""
        try:
            reading = self._read(flags)
        except InputError as fault:
            yield Refusal(InputError, "unreadable", str(fault))
            return
        if self.is_typed:
            known = {flag: words for flag, words in flags.items() if flag not in self.foreign}
            yield from islice(unparsed(known, self.release), _MOST_REFUSALS)
        for each in refusals(flags, reading):
            if self._is_told(each) or each.code not in ("flag-required", "flag-missing"):
                yield each
        codes = [found.code for found in reading.findings if found.severity == "error"]
        cluster, (job, layout, stand_ins, _, _) = self.subject.cluster, reading
        for rule in rules_on(cluster.fabric):
            is_binding = not (rule.reads & stand_ins or may_start(rule, flags, reading))
            if is_binding and rule.broken(job, layout, cluster.profile):
                codes.append(rule.name)
        yield from (Refusal((code,), code, "") for code in codes)

    def _read(self, flags: Flags) -> Reading:
        return read_flags(flags, self.gpus, "", self.release)

    def advice(self, edits: Edits) -> str:
        """As in `add --a, and remove --b`, with the variable that must then change."""
        flags, parts = self.subject.flags, dict[str, list[str]]()
        for flag, words in edits.items():
            verb = "remove" if words is None else "set" if flag in flags else "add"
            alone = verb == "set" and not words
            parts.setdefault(verb, []).append(spelled(flag, words or ()) + " alone" * alone)
        clauses = [f"{verb} {' '.join(names)}" for verb, names in parts.items()]
        if start := self.subject.start:
            before, after = (
                megatron_env(job, layout, self.subject.cluster)[0]
                for job, layout, *_ in (self.subject.reading, self._read(edited(flags, edits)))
            )
            value = start.environment.get(after.name) or launch.value_when_unset(after.name)
            if before.accepts(value) and not after.accepts(value):
                clauses.append(f"export {after.name}={after.value}")
        return " and ".join(clauses)


def _is_open(subject: Subject) -> bool:
    """Whether the command has words, unknown here, that may be flags."""
    if any(found.code in ("unresolved", "broken-continuation") for found in subject.findings):
        return True
    for flag, words in subject.flags.items():
        count = history()[flag][-1].nargs if flag in history() else "1"
        spare = words[int(count) if count.isdecimal() else 1 :]
        if any(map(unknown.is_wholly_unknown, spare)):
            return True
    return False
