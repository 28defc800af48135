"""What runs inside a submission's kernel: its code for one exercise, then the package's check."""

import json
import linecache
import os
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import torch

from rlcourse import shapes
from rlcourse.checks.exercise import Exercise, Function
from rlcourse.course import Checker
from rlcourse.course._checker import exercises_of

_PACKAGE = str(Path(shapes.__file__).parent)


def mark(lesson: str, name: str, statements: list[str], out: str) -> None:
    """Write to `out` what is wrong with the exercise, as JSON: null if nothing is."""
    torch.set_num_threads(1)
    with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
        try:
            problem = problem_with(lesson, name, statements)
        except BaseException as error:
            problem = f"It raised {type(error).__name__}: {error}"
    Path(out).write_text(json.dumps(problem), encoding="utf-8")


def problem_with(lesson: str, name: str, statements: list[str]) -> str | None:
    exercise, reference = exercises_of(lesson)[name], Checker(lesson).reference(name)
    namespace: dict[str, Any] = {"__name__": "__main__"}
    failures = []
    for index, source in enumerate(statements):
        file = f"<{name} {index}>"
        linecache.cache[file] = (len(source), None, source.splitlines(True), file)  # for messages
        try:
            exec(compile(source, file, "exec"), namespace)
        except Exception as error:  # a notebook goes on after a cell that fails
            failures.append(f"{type(error).__name__}: {error}")
    if not callable(attempt := namespace.get(name)):
        return f"Its cell raised {failures[-1]}" if failures else "It is not a function."
    if problem := exercise.judge(attempt):
        return problem
    answers = _package_code(exercise, exercise.solution) - _package_code(exercise, reference)
    answers.add(reference.__code__)
    if answers & _package_code(exercise, attempt):
        return "It calls the course's own answer."
    return None


def _package_code(exercise: Exercise, function: Function) -> set[CodeType]:
    """The package's functions that run, apart from those that check shapes and make the calls."""
    seen: set[CodeType] = set()

    def note(frame: FrameType, event: str, _: Any) -> None:
        if event == "call":
            seen.add(frame.f_code)

    sys.setprofile(note)
    try:
        exercise.results(function)
    finally:
        sys.setprofile(None)
    return {
        code
        for code in seen
        if code.co_filename.startswith(_PACKAGE)
        and not code.co_filename.endswith(("shapes.py", "exercise.py"))
    }
