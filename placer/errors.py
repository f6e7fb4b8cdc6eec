"""The two ways in which placer says no, and the way in which it catches itself out."""


class InputError(ValueError):
    """An input is wrong. The message names the file, the place and the fix."""


class NoPlanError(Exception):
    """The inputs are sound, but the layout is illegal or nothing fits."""


class KeptFileWarning(UserWarning):
    """A file that placer did not write, or that was edited since, was renamed to make room."""


class DisprovedBoundError(RuntimeError):
    """A price is under what the search took for its lower bound. The fault is placer's: the bound
    may have cut off the best plan, so neither the plan nor its gap can be trusted."""
