"""Copying the lessons out of the package. A file that exists is never touched."""

import posixpath
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

import nbformat
from nbformat import NotebookNode

from rlcourse._util.files import replacing
from rlcourse.classroom import colab
from rlcourse.course import SPECS
from rlcourse.errors import UsageError

_PACKAGE = Path(__file__).resolve().parent.parent
_LINK = re.compile(r"\[([^\]]*)\]\(([\w./-]+\.(?:ipynb|md))(?:#[\w-]*)?\)")
_SOLVED = re.compile(r" The \[solved edition\][^\n]*? all outputs\.")


class Handout(NamedTuple):
    written: list[Path]
    kept: list[Path]  # were there already
    notes: list[str]


def notebooks() -> Path:
    """A wheel has them inside the package, and a checkout beside it."""
    for folder in (_PACKAGE / "notebooks", _PACKAGE.parent / "notebooks"):
        if (folder / "exercises").is_dir():
            return folder
    raise UsageError("This copy of rlcourse has no notebooks. Install it from the course's folder.")


def hand_out(folder: Path, *, exercises: bool, for_colab: bool, repo: str | None) -> Handout:
    source = notebooks() / "exercises" if exercises else notebooks()
    with_subfolder = not (exercises or for_colab or repo)
    names = [spec.notebook for spec in SPECS.values()]
    names += [f"exercises/{name}" for name in names] * with_subfolder
    adapt: Callable[[NotebookNode, str], None] | None = None
    handout = Handout([], [], [])
    if repo is not None:
        fork = colab.Fork.of(repo, folder)
        adapt = fork.adapt
        handout.notes.append(fork.note)
    elif for_colab:
        adapt = colab.self_contained
    for name in names:
        notebook = nbformat.read(source / name, 4)
        _drop_dead_links(notebook, name, () if adapt else names)  # Colab follows none of them
        if adapt:
            adapt(notebook, name)
        is_new = _create(folder / name, nbformat.writes(notebook) + "\n")
        (handout.written if is_new else handout.kept).append(folder / name)
    return handout


def _drop_dead_links(notebook: NotebookNode, name: str, alive: Collection[str]) -> None:
    def mended(link: re.Match[str]) -> str:
        target = posixpath.normpath(posixpath.join(posixpath.dirname(name), link[2]))
        if target in alive:
            return link[0]
        page = target.lstrip("./")
        return f"{link[1]} (`{page}` in the course)" if page.endswith(".md") else link[1]

    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            text = cell.source if name.startswith("exercises/") else _SOLVED.sub("", cell.source)
            cell.source = _LINK.sub(mended, text)


def _create(path: Path, text: str) -> bool:
    if path.exists() or path.is_symlink():
        return False
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:  # or a full disk would leave a stump that we then keep
            file.write(text.encode())
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror or error}.") from None
    return True
