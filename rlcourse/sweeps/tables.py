"""A sweep's table for a report. Whatever a user wrote in it stays text."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from rlcourse._util.tables import printable
from rlcourse.errors import UsageError

Labels = Mapping[str, str] | Sequence[str] | None

_LATEX = {letter: f"\\{letter}" for letter in "&%$#_{}"}
_LATEX |= {letter: f"{{{letter}}}" for letter in "[*"}  # or the \\ of the row above would take it
_LATEX |= {
    letter: f"\\text{name}{{}}"
    for letter, name in zip(
        "\\~^<>|",
        ("backslash", "asciitilde", "asciicircum", "less", "greater", "bar"),
        strict=True,
    )
}


def renaming(labels: Labels, variants: Sequence[str], others: Sequence[str]) -> dict[str, str]:
    """What to show in place of each text. A list of labels is for the variants, in order."""
    if not isinstance(labels, Mapping | None):
        if not isinstance(labels, list | tuple) or len(labels) != len(variants):
            raise UsageError(f"labels must be a dict, or a list with one for each of {variants}.")
        labels = dict(zip(variants, labels, strict=True))
    shown = {text: text for text in (*variants, *others)}
    for text, label in (labels or {}).items():
        if text not in shown:
            raise UsageError(f"labels has {text!r}, which is not among {list(shown)}.")
        shown[text] = str(label)
    return shown


def as_markdown(rows: Sequence[Sequence[str]]) -> str:
    head, *body = (
        [re.sub(r"[][\\`*_<>|&~$]", r"\\\g<0>", printable(x)) for x in row] for row in rows
    )
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *body))


def as_latex(rows: Sequence[Sequence[str]]) -> str:
    head, *body = ([printable(x).translate(str.maketrans(_LATEX)) for x in row] for row in rows)
    return as_dataframe(body, head).to_latex(index=False, escape=False).strip()


def as_dataframe(rows: Sequence[Any], columns: Sequence[str] | None = None) -> Any:
    import pandas  # slow to import

    return pandas.DataFrame(rows, columns=columns)
