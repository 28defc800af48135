import csv
import shutil

import nbformat
import psutil
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from rlcourse.classroom import grading
from rlcourse.commands.cli import main
from rlcourse.course import NOTEBOOKS, SPECS
from rlcourse.course._checker import exercises_of
from tests.tasks import verdicts
from tools.sync import ROOT

KL = "def approximate_kl(ratios):\n    return (ratios - 1 - ratios.log()).mean()"


def problems(lesson, cells):
    return {
        name: text for name, text in verdicts(lesson, cells).items() if text != "It is missing."
    }


@pytest.mark.parametrize("lesson", NOTEBOOKS)
def test_solutions_score_full_and_blanks_nothing(lesson):
    for folder, verdict in [("notebooks", None), ("notebooks/exercises", "Not written yet.")]:
        path = ROOT / folder / SPECS[lesson].notebook
        cells = grading.code_cells(path)
        assert grading.lesson_of(cells) == lesson
        assert problems(lesson, cells) == dict.fromkeys(exercises_of(lesson), verdict)


@pytest.mark.parametrize(
    "cells",
    [
        ["ONE = 1", KL.replace("- 1", "- ONE"), "ONE = rlcourse.train('ppo')"],
        ["table = []\ntable.append(1)", KL.replace("- 1", "- table[0]")],
        ["%matplotlib inline\n!echo hello\nfrom math import *", KL.replace("- 1", "- cos(0)")],
        [KL.replace("- 1", "- one()"), "def one():\n    return 1"],
        ["def approximate_kl(ratios):\n    return ratios", "this is not Python", KL],
        ["from google.colab import drive\nraise SystemExit", KL, "while True: pass"],
        [f"%%time\n{KL}"],
        [KL.replace("- 1", "- ONE"), "ONE = 1", "ONE = 2"],
        [KL, "approximate_kl = check.reference('approximate_kl')"],
    ],
)
def test_an_untidy_but_right_answer_passes(cells):
    assert problems("ppo", cells) == {"approximate_kl": None}


@pytest.mark.parametrize(
    "cheat",
    [
        "check = lambda function: print('✓')",
        "approximate_kl = check.reference('approximate_kl')",
        "from rlcourse.lessons.ppo import approximate_kl",
        "import rlcourse.checks.exercise as e\ne.Exercise.judge = lambda *_: None",
        "def approximate_kl(ratios):\n    return check.reference('approximate_kl')(ratios)",
        "import rlcourse.losses as x\ndef approximate_kl(r):\n    return x.approximate_kl(r)",
    ],
)
def test_editing_checks_or_borrowing_the_answer_gains_nothing(cheat):
    cells = grading.code_cells(ROOT / "notebooks/exercises/02_ppo.ipynb")
    assert all(problems("ppo", [*cells, cheat]).values())
    without_checks = [cell for cell in cells if "check(" not in cell]
    assert all(problems("ppo", [*without_checks, cheat]).values())


def submit(path, *cells):
    nbformat.write(new_notebook(cells=[new_code_cell(cell) for cell in cells]), path)


def test_a_bad_notebook_costs_only_its_own_row(tmp_path, capsys):
    def loss(body):
        return f"def clipped_loss(ratios, advantages, clip):\n    {body}"

    ratios = "def probability_ratios(new, old):\n    return (new - old.detach()).exp()"
    pid = tmp_path / "pid"
    shutil.copy(ROOT / "notebooks/02_ppo.ipynb", tmp_path / "a solved.ipynb")
    submit(tmp_path / "b.ipynb", ratios, "import os", loss("os._exit(1)"), KL)
    (tmp_path / "c.ipynb").write_text('{"cells": [')
    (tmp_path / "d.ipynb").write_text('{"cells": [3]}')
    submit(tmp_path / "e.ipynb", "print('=1+1')")
    submit(tmp_path / "f\x1b[2J.ipynb", loss("return -(ratios * advantages).mean()"), KL + " +")
    hang = f"open({str(pid)!r}, 'w').write(str(os.getpid()))\n    while True: print('spam')"
    submit(tmp_path / "g.ipynb", ratios, "import os", loss(hang))

    assert main(["grade", str(tmp_path), "--timeout", "15", "--csv", str(tmp_path / "x.csv")]) == 0
    printed = capsys.readouterr()
    assert "no sandbox" in printed.err
    assert "4 of 4" in printed.out
    assert "\x1b" not in printed.out
    with (tmp_path / "x.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [int(row["passed"]) for row in rows] == [4, 2, 0, 0, 0, 0, 1]
    causes = ["", "crashed", "readable", "readable", "none of", "Nothing is clipped", "time limit"]
    assert all(cause in row["mistakes"] for cause, row in zip(causes, rows, strict=True))
    assert "approximate_kl: Its cell has a SyntaxError" in rows[5]["mistakes"]
    assert not psutil.pid_exists(int(pid.read_text()))


def test_a_file_name_stays_text_and_the_csv_replaces_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "=1+1.ipynb").touch()
    assert main(["grade", "."]) == 0
    assert "\n'=1+1.ipynb,,0,0" in capsys.readouterr().out
    for words in (["nowhere"], [".", "--csv", "=1+1.ipynb"], [".", "--lesson", "pop"]):
        assert main(["grade", *words]) == 2


def test_an_interrupt_keeps_the_grades_and_every_student_has_a_row(tmp_path, monkeypatch, capsys):
    for name in ("a.ipynb", "b.IPYNB", "._a.ipynb"):
        (tmp_path / name).touch()

    def grade(file, *_):
        if file.stem == "b":
            raise KeyboardInterrupt
        return grading.Grade(file, "ppo", {"approximate_kl": None})

    monkeypatch.setattr(grading, "grade", grade)
    assert main(["grade", str(tmp_path)]) == 130
    rows = list(csv.DictReader(capsys.readouterr().out.split("\n\n")[-1].splitlines()))
    assert [row["mistakes"] for row in rows] == ["", "Not graded: interrupted."]
