"""Grading submitted notebooks. This runs the students' code, and is no sandbox."""

import json
import queue
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager

from rlcourse._util.files import as_csv
from rlcourse._util.tables import as_table, printable
from rlcourse.classroom import slicing
from rlcourse.course import NOTEBOOKS
from rlcourse.course._checker import exercises_of
from rlcourse.errors import UsageError

_SECONDS_TO_START = 300  # the kernel and its imports, which are not the student's time


@dataclass
class Grade:
    file: Path
    lesson: str = ""
    problems: dict[str, str | None] = field(default_factory=dict)  # by exercise; None: passed
    error: str = ""  # why it could not be graded at all

    @property
    def passed(self) -> list[str]:
        return [name for name, problem in self.problems.items() if problem is None]

    @property
    def mistakes(self) -> list[str]:
        named = [f"{name}: {text}" for name, text in self.problems.items() if text is not None]
        return [self.error] if self.error else named


def submissions(places: Sequence[str]) -> list[Path]:
    """The files named, and the notebooks in and below the folders named."""
    found = []
    for place in map(Path, places):
        if not place.exists():
            raise UsageError(f"There is no file or folder {place}.")
        inside = sorted(place.rglob("*.[iI][pP][yY][nN][bB]")) if place.is_dir() else [place]
        inside = [path for path in inside if not path.name.startswith("._")]  # macOS's metadata
        found += [path for path in inside if ".ipynb_checkpoints" not in path.parts]
    if not found:
        raise UsageError(f"There is no .ipynb file in {', '.join(places)}.")
    return list(dict.fromkeys(found))


def grade(file: Path, seconds: float, lesson: str | None = None) -> Grade:
    """`seconds` limits the whole notebook. Exercises passed before a hang count."""
    try:
        cells = code_cells(file)
    except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        return Grade(file, error=f"Not a readable notebook ({type(error).__name__}: {error}).")
    statements, broken = slicing.parse(cells)
    lesson = lesson or lesson_of(cells)
    if lesson is None:
        return Grade(file, error="It has none of the course's exercises.")
    result = Grade(file, lesson)
    plan = {name: slicing.needed(statements, name) for name in exercises_in(lesson, cells)}
    marked = _mark(lesson, {name: code for name, code in plan.items() if code}, seconds)
    for name in plan:
        errors = [error for source, error in broken if name in _functions(source)]
        problem = marked.get(name, "It is missing.")
        if errors and problem:
            problem = f"Its cell has a {errors[-1]}"
        result.problems[name] = problem and _short(problem)
    return result


def code_cells(file: Path) -> list[str]:
    cells = json.loads(file.read_bytes())["cells"]  # as bytes, so a byte-order mark is understood
    return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]


def _functions(source: str) -> list[str]:
    return re.findall(r"^def (\w+)", source, re.MULTILINE)


def exercises_in(lesson: str, cells: list[str]) -> list[str]:
    """Those of the notebook's edition: the latest from which it checks any.

    Its functions would not tell: code that one edition supplies may be a later one's exercise.
    """
    exercises = exercises_of(lesson)
    checked = re.findall(r"\bcheck\(\s*(\w+)", "\n".join(cells))
    edition = max((exercises[name].edition for name in checked if name in exercises), default=1)
    return [name for name, exercise in exercises.items() if exercise.edition <= edition]


def lesson_of(cells: list[str]) -> str | None:
    """By its exercises, since files get renamed and metadata gets lost."""
    names = {name for source in cells for name in _functions(source)}
    counts = {lesson: len(names & {*exercises_in(lesson, cells)}) for lesson in NOTEBOOKS}
    return max(counts, key=counts.__getitem__) if any(counts.values()) else None


def _short(problem: str) -> str:
    lines = problem.partition("\nGiven\n")[0].splitlines()
    return " / ".join(" ".join(line.split()) for line in lines if line.strip())[:300]


def _mark(lesson: str, plan: dict[str, list[str]], seconds: float) -> dict[str, str | None]:
    """After a crash, the remaining exercises get a new kernel and the time that is left."""
    marked: dict[str, str | None] = dict.fromkeys(plan, "Not reached within the time limit.")
    waiting = list(plan)
    while waiting and seconds > 0:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home, _kernel(home) as run:
            fate = None
            while waiting and seconds > 0 and not fate:
                name, out, began = (
                    waiting.pop(0),
                    Path(home, f"{len(waiting)}.json"),
                    time.monotonic(),
                )
                fate = run(f"mark({lesson!r}, {name!r}, {plan[name]!r}, {str(out)!r})", seconds)
                marked[name] = fate or _verdict(out)
                seconds -= time.monotonic() - began
    return marked


def _verdict(path: Path) -> str | None:
    try:
        verdict = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return "It kept the check from running."
    return None if verdict is None else str(verdict)


@contextmanager
def _kernel(folder: str) -> Iterator[Callable[[str, float], str | None]]:
    """A function that runs code in a fresh kernel of this very Python, and says what stopped it."""
    native = KernelSpecManager(kernel_dirs=[])
    manager = KernelManager(kernel_name="python3", kernel_spec_manager=native)
    if sys.platform == "linux":  # so that it opens no port
        manager.transport, manager.ip = "ipc", str(Path(folder, "kernel"))
    quiet: Any = subprocess.DEVNULL
    manager.start_kernel(cwd=folder, stdin=quiet, stdout=quiet, stderr=quiet)
    client = manager.client()
    client.start_channels(iopub=False, stdin=False, hb=False)

    def run(code: str, seconds: float) -> str | None:
        client.execute(code, silent=True, allow_stdin=False)
        deadline = time.monotonic() + seconds
        while manager.is_alive():
            try:
                reply = client.get_shell_msg(timeout=0.1)["content"]
                return None if reply["status"] == "ok" else f"{reply['ename']}: {reply['evalue']}"
            except queue.Empty:
                if time.monotonic() > deadline:
                    return "It was still running at the time limit."
        return "It crashed the kernel."

    try:
        prelude = f"import sys; sys.path[:0] = {[place for place in sys.path if place]!r}\n"
        if fate := run(prelude + "from rlcourse.classroom.marking import mark", _SECONDS_TO_START):
            raise UsageError(f"The kernel for grading does not start. {fate}")
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def table(grades: Sequence[Grade]) -> str:
    """A row per notebook, with its mistakes under it."""
    rows = [[one.file, one.lesson, f"{len(one.passed)} of {len(one.problems)}"] for one in grades]
    header, *lines = as_table([["notebook", "lesson", "passed"], *rows]).split("\n")
    text = [header]
    for line, one in zip(lines, grades, strict=True):
        text += [line, *(f"    {printable(mistake)}" for mistake in one.mistakes)]
    return "\n".join(text)


def spreadsheet(grades: Sequence[Grade]) -> str:
    header = ["notebook", "lesson", "passed", "exercises", "exercises_passed", "mistakes"]
    rows = [
        [
            printable(str(one.file)),
            one.lesson,
            len(one.passed),
            len(one.problems),
            " ".join(one.passed),
            printable(" | ".join(one.mistakes)),
        ]
        for one in grades
    ]
    return as_csv([header, *rows])
