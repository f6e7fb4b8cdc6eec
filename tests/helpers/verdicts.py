"""What `check` says of a command line, short of pricing and searching."""

from placer.advise.checks import flags, launch
from placer.advise.checks.subject import Subject
from placer.errors import InputError
from placer.importers.shell.launch_tracer import Start
from placer.spec.finding import error
from placer.trainers.megatron.reading.given import flags_of
from placer.trainers.megatron.reading.reading import read_flags
from placer.trainers.megatron.reading.script import Size
from tests.helpers.megatron_jobs import CLUSTER


def subject_for(words, env, release="0.21"):
    """A whole command on one node of 8."""
    given, start = flags_of(words), Start("a.sh:1", ["pretrain_gpt.py", *words], env, {}, {})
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
