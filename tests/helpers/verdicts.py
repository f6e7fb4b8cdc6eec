"""What `check` says of a command line, short of pricing and searching."""

import re

from placer.advise.checks import flags, launch
from placer.advise.checks.subject import Subject
from placer.errors import InputError
from placer.importers.shell.launch_tracer import Start
from placer.importers.shell.state import Place
from placer.spec.finding import error
from placer.trainers.megatron.reading.given import flags_of
from placer.trainers.megatron.reading.reading import read_flags
from placer.trainers.megatron.reading.script import Size
from tests.helpers.megatron_jobs import CLUSTER


def subject_for(words, env, release="0.21"):
    """A whole command on one node of 8."""
    given = flags_of(words)
    start = Start(Place(__file__, 1), ["pretrain_gpt.py", *words], env, {}, {})
    reading = read_flags(given, 8, "a.sh:1", release)
    return Subject(given, reading, Size(1, 8), CLUSTER, start, False, [])


def errors_of(words, env, release="0.21"):
    """Flags that cannot be read at all stop `check` with a message, which counts as an error."""
    try:
        subject = subject_for(words, env, release)
    except InputError as fault:
        return [error("unreadable", str(fault))]
    found = [*subject.reading.findings, *flags.broken_rules(subject), *flags.flag_findings(subject)]
    found += launch.environment_findings(subject, subject.start)
    return [each for each in found if each.severity == "error"]


def followed(advice, words, env):
    """The command and its variables, once a reader has done as in `add --a 1 and remove --b`."""
    given, env = flags_of(words), dict(env)
    for clause in advice.split(" and "):
        verb, *rest = clause.removesuffix(" alone").split()
        if verb == "export":
            env.update([rest[0].split("=")])
        elif verb == "remove":
            given = {flag: values for flag, values in given.items() if flag not in rest}
        else:
            assert verb in ("add", "set"), advice
            given |= flags_of(rest)
    return [word for flag, values in given.items() for word in (flag, *values)], env


def ways_in(message):
    """Each piece of advice in a finding that names the very flags to edit."""
    ways = re.split(r"; (?:or )?|\? If so, |, which saves ", message)
    return [way for way in ways if re.match(r"(add|set|remove) --\S", way)]
