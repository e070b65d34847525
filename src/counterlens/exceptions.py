"""What counterlens raises and warns."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input. The message names the cause, and the command line prints nothing else."""


class ShortfallWarning(UserWarning):
    """A model does not perform its task, so its probes say little about that task."""


def suggest(given: object, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest names, or all of a few."""
    names = list(known)
    if close := difflib.get_close_matches(str(given), names, n=1 if len(names) < 20 else 3):
        return f"did you mean {' or '.join(map(repr, close))}?"
    return f"choose from {', '.join(map(repr, names[:12]))}{', ...' if len(names) > 12 else ''}"
