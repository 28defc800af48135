"""Keep everything that is generated from the notebooks up to date.

Writes rlcourse/lessons/ and notebooks/exercises/, and tidies the notebooks' metadata.
"""

import argparse
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from tools import editions, outputs

ROOT = Path(__file__).resolve().parent.parent
_LARGEST = 1_200_000  # bytes in a notebook
_ALL_CELLS = ("code", "markdown")


def _read(path: Path) -> NotebookNode:
    return nbformat.reads(path.read_text(encoding="utf-8"), as_version=4)


def _text(notebook: NotebookNode) -> str:
    return nbformat.writes(notebook) + "\n"


def _wanted(root: Path, path: Path, notebook: NotebookNode) -> dict[Path, str]:
    """The right contents of a lesson's three files."""
    outputs.tidy(notebook)
    edition = editions.exercises(notebook, path.name)
    edition.metadata["rlcourse"] = {"generated": outputs.fingerprint(edition, _ALL_CELLS)}
    return {
        path: _text(notebook),
        root / "rlcourse" / "lessons" / f"{path.stem[3:]}.py": editions.module(notebook, path.name),
        root / "notebooks" / "exercises" / path.name: _text(edition),
    }


def _holds_work(path: Path) -> bool:
    """Whether someone has typed into this exercise edition since it was generated."""
    if path.parent.name != "exercises" or not path.exists():
        return False
    notebook = _read(path)
    generated = notebook.metadata.get("rlcourse", {}).get("generated")
    return generated != outputs.fingerprint(notebook, _ALL_CELLS)


def _write(wanted: dict[Path, str], check: bool) -> list[str]:
    problems = []
    for path, text in wanted.items():
        if path.exists() and path.read_text(encoding="utf-8") == text:
            continue
        if _holds_work(path):
            problems.append(f"exercises/{path.name} has been edited: move it away, then sync")
        elif check:
            problems.append(f"{path.parent.name}/{path.name} is stale: run python -m tools.sync")
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8", newline="\n")
            print(f"wrote {path.parent.name}/{path.name}")
    return problems


def sync(root: Path, *, check: bool = False, refresh: Sequence[str] = ()) -> list[str]:
    """Bring the files under `root` up to date, or only `check` them. Returns what is wrong."""
    notebooks = {path: _read(path) for path in sorted(root.glob("notebooks/[0-9][0-9]_*.ipynb"))}
    names = {path.stem[3:]: path for path in notebooks}
    if missing := set(refresh) - {*names, "all"}:
        return [f"no lesson {', '.join(sorted(missing))}: choose from all, {', '.join(names)}"]
    problems, expected = [], {root / "rlcourse" / "lessons" / "__init__.py"}
    for name, path in names.items():  # in order, since a lesson imports earlier ones
        notebook = notebooks[path]
        if name in refresh or "all" in refresh:
            _write(_wanted(root, path, notebook), check)
            began = time.perf_counter()
            outputs.refresh(notebook)
            print(f"ran {path.name} in {time.perf_counter() - began:.0f} s")
        wanted = _wanted(root, path, notebook)
        problems += _write(wanted, check)
        expected |= set(wanted)
        if check:
            problems += [f"{path.name}: {problem}" for problem in outputs.problems(notebook)]
            problems += [f"{path.name} is over 1.2 MB"] * (path.stat().st_size > _LARGEST)
    found = {*root.glob("rlcourse/lessons/*.py"), *root.glob("notebooks/exercises/*.ipynb")}
    return problems + [f"{p.parent.name}/{p.name} has no lesson" for p in sorted(found - expected)]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.sync", description=__doc__)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--check", action="store_true", help="change nothing; fail if a file is stale"
    )
    mode.add_argument(
        "--refresh", nargs="+", default=[], metavar="LESSON", help="rerun these lessons, or all"
    )
    options = parser.parse_args()
    problems = sync(ROOT, check=options.check, refresh=options.refresh)
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    raise SystemExit(main())
