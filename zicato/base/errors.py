"""The errors that reach users, each with its exit code."""

from collections.abc import Iterable


class ZicatoError(Exception):
    """The job failed. The message names the cause and, where there is one, the fix."""

    exit_code = 1


class InvalidInput(ZicatoError):
    """Bad usage or invalid files. Holds every problem found, one to a line."""

    exit_code = 2

    def __init__(self, *problems: str) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems


class TryLater(ZicatoError):
    """A lasting outage or a busy workspace."""

    exit_code = 75


class Refused(ZicatoError):
    """A provider turned down the key, the model or more spending: waiting will not help."""


class Unavailable(Exception):
    """Raise this in a harness when something it needs is down: the run is not scored."""


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    """A suggestion to append to a message, or nothing."""
    import difflib

    close = difflib.get_close_matches(word, list(choices), n=1, cutoff=cutoff)
    return f"; did you mean {close[0]!r}?" if close else ""


def missing_extra(extra: str, purpose: str) -> InvalidInput:
    return InvalidInput(f"{purpose} needs the `{extra}` extra: pip install 'zicato[{extra}]'")
