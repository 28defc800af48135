"""A learner's own copy of the lessons, and how JupyterLab opens a folder of them."""

import os
from pathlib import Path

import nbformat

from rlcourse.classroom import handouts
from rlcourse.classroom._inbox import UNREADABLE

_OWN_COPY = Path("rlcourse-lessons")
_FIRST_PAGES = ("exercises/start.ipynb", "start.ipynb", "00_reinforce.ipynb")
_LAYOUT = ".jupyterlab"  # which tabs were open. JupyterLab's own place is one for all folders


def usual_folder() -> Path:
    """The user's own notebooks, if there are any here, and otherwise their copy of the course."""
    here = Path("notebooks" if Path("notebooks").is_dir() else ".")
    is_source = (here.resolve().parent / "rlcourse" / "course").is_dir()
    if not is_source and (here.name or any(here.glob("*.ipynb"))):
        return here
    written, kept, _ = handouts.hand_out(_OWN_COPY, exercises=False, for_colab=False, repo=None)
    print(f"Your own copy of the lessons is in {_OWN_COPY}. Nothing in it is ever overwritten.")
    if written and kept:
        print(f"Added: {_listed(written)}.")
    if older := [path for path in kept if _is_older(path)]:
        print(f"The course has another edition of: {_listed(older)}.")
        print("To get one, rename your copy and start again.")
    return _OWN_COPY


def _listed(paths: list[Path]) -> str:
    return ", ".join(path.relative_to(_OWN_COPY).as_posix() for path in paths)


def _is_older(copy: Path) -> bool:
    """By the fingerprint that a notebook is published with, which editing it leaves alone."""
    source = handouts.notebooks() / copy.relative_to(_OWN_COPY)
    try:
        mine, theirs = (nbformat.read(p, 4).metadata.get("rlcourse") for p in (copy, source))
    except UNREADABLE:
        return False
    return mine not in (None, theirs)


def lab_options(folder: Path) -> list[str]:
    """The first visit opens the first page. Later ones open what was open last."""
    options = [f"--ServerApp.root_dir={folder.resolve()}"]
    if first := next((name for name in _FIRST_PAGES if (folder / name).exists()), None):
        options.append(f"--LabApp.workspaces_dir={(folder / _LAYOUT).resolve()}")
        if not any((folder / _LAYOUT).glob("*")):
            options.append(f"--LabApp.default_url=/lab/tree/{first}")
    return options


def explain_restarts() -> None:
    os.environ.setdefault("PYTHONSTARTUP", str(Path(__file__).with_name("_startup.py")))
