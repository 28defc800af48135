"""The errors that the course raises on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches


class CourseError(Exception):
    """An error whose message says all there is to say, so no traceback is shown for it."""

    def _render_traceback_(self) -> list[str]:  # IPython's hook
        return [f"{type(self).__name__}: {self}"]


class UsageError(CourseError, ValueError):
    """Bad input. The message names the cause and the fix."""


class NonFiniteError(CourseError, ArithmeticError):
    """A NaN or an infinity came from the task or the loss. The message says which."""


def unknown(kind: str, name: object, known: Iterable[str]) -> UsageError:
    """The error for a name that is not among the `known`, suggesting the nearest."""
    names = {candidate.lower(): candidate for candidate in known}
    typed = str(name).lower()
    nearest = get_close_matches(typed, names, n=1) or [key for key in names if typed in key][:1]
    message = f"Unknown {kind} {name!r}."
    if nearest:
        message += f" Did you mean {names[nearest[0]]!r}?"
    if len(names) <= 40 and (not nearest or len(names) <= 12):
        message += f" Choose from: {', '.join(names.values())}."
    return UsageError(message)
