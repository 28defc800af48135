"""Rows as aligned text."""

from collections.abc import Sequence
from typing import Any


def as_table(rows: Sequence[Sequence[Any]]) -> str:
    """Columns flush left. Characters that would steer a terminal are shown as escapes."""
    cells = [[printable(str(value)) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def as_score(number: float) -> str:
    """One decimal, or three significant digits if that is more."""
    return f"{number:.1f}" if abs(number) >= 1 or not number else f"{number:.3g}"


def quoted(text: str, most: int = 80) -> str:
    """A user's text on one line, and cut short."""
    return repr(text if len(text) <= most else f"{text[: most - 3]}...")
