"""A notebook as a page of Markdown, with its stored outputs."""

import base64
import html
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import nbformat
from nbformat import NotebookNode

from rlcourse.course import LessonSpec
from tools import editions
from tools.pages import ROOT

_FILM = re.compile(r'src="data:image/(gif|avif);base64,([^"]+)"')


class Repository(NamedTuple):
    name: str  # OWNER/NAME on GitHub
    branch: str


def page(spec: LessonSpec, source: Path, repository: Repository | None) -> str:
    """It also writes the figures, beside where the page will be in `source`."""
    notebook = nbformat.read(ROOT / "notebooks" / spec.notebook, 4)
    path = source / "notebooks" / spec.notebook
    path.parent.mkdir(parents=True, exist_ok=True)
    blocks, section = [], spec.title
    for cell in notebook.cells:
        if cell.cell_type == "markdown" and cell.id != "next":
            offer = _offer(spec, repository)
            blocks.append(editions.FOR_ONE_EDITION.sub(offer, cell.source))
            section = [section, *re.findall(r"(?m)^#+ (?:\d+\. )?(.*)", cell.source)][-1]
        elif cell.cell_type == "code" and cell.source != editions.SET_UP:
            blocks.append(_code(cell))
            blocks += _outputs(cell, path, section)
    return "\n\n".join(blocks) + "\n"


def _offer(spec: LessonSpec, repository: Repository | None) -> str:
    downloads = "../" * (spec.notebook.count("/") + 1) + "downloads"
    links = [
        f'<a download href="{downloads}/exercises/{spec.notebook}">Exercise notebook</a>',
        f'<a download href="{downloads}/colab/{spec.notebook}">Self-contained copy for Colab</a>',
    ]
    note = "This page shows the outputs of one run. To write the code and move the sliders:"
    after = ""
    if repository:
        place = f"{repository.name}/blob/{repository.branch}/notebooks/exercises/{spec.notebook}"
        address = f"https://colab.research.google.com/github/{quote(place)}"
        links.append(f'<a href="{address}">Open in Colab</a>')
        course = html.escape(f"https://github.com/{repository.name}@{repository.branch}")
        after = f"<p>After Open in Colab, put <code>{course}</code> into the first cell's box.</p>"
    return f'<div class="offer"><p>{note}</p>{" ".join(links)}{after}</div>\n'


def _fenced(text: str, language: str) -> str:
    return f"````{language}\n{text.rstrip()}\n````"


def _folded(summary: str, text: str) -> str:
    return f"<details><summary>{summary}</summary>\n\n{text}\n\n</details>"


def _code(cell: NotebookNode) -> str:
    code = cell.source.removeprefix("# export\n")
    whole = _fenced(editions.solved(code), "python")
    if "solution" in cell.metadata.get("tags", ()):
        return _folded("Solution", whole)
    if (blank := editions.blanked(code)) != code:
        return f"{_fenced(blank, 'python')}\n\n{_folded('Solution', whole)}"
    return _folded("Imports", whole) if cell.metadata.get("jupyter") else whole


def _outputs(cell: NotebookNode, path: Path, section: str) -> Iterator[str]:
    for number, output in enumerate(cell.outputs):
        data = output.get("data", {"text/plain": output.get("text")})
        if "image/png" in data:
            film = _FILM.search(data.get("text/html", ""))
            name = f"{path.stem}-{cell.id}-{number}.{film[1] if film else 'png'}"
            path.with_name(name).write_bytes(
                base64.b64decode(film[2] if film else data["image/png"])
            )
            yield f"![{'An episode' if film else 'A figure'} of the section {section}]({name})"
        elif "text/markdown" in data:
            yield data["text/markdown"]
        elif not (text := data["text/plain"]).startswith("<run this cell"):
            yield f"````{{code-block}} text\n:class: output\n\n{text.rstrip()}\n````"
