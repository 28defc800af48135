import csv
import json
import os
import re
import shutil
import subprocess
import sys
import zipfile

import nbformat
import psutil
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from rlcourse.classroom import grading, slicing
from rlcourse.commands.cli import main
from rlcourse.course import NOTEBOOKS, SPECS
from rlcourse.course._checker import exercises_of
from tests.tasks import verdicts
from tools.sync import ROOT

WITH_EXERCISES = [name for name in NOTEBOOKS if SPECS[name].exercises]
KL = "def approximate_kl(ratios):\n    return (ratios - 1 - ratios.log()).mean()"


def problems(lesson, cells):
    return {
        name: text for name, text in verdicts(lesson, cells).items() if text != "It is missing."
    }


@pytest.mark.parametrize("lesson", WITH_EXERCISES)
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


CHECK = "check(approximate_kl)"
SKIP = 'approximate_kl = check.reference("approximate_kl")'
WRONG = "def approximate_kl(ratios):\n    return ratios.mean()"
BLANK = "def approximate_kl(ratios):\n    raise NotImplementedError"
ONE, NOT_ONE = "def one():\n    return 1", "def one():\n    return 2"
HELPED, TABLED = KL.replace("- 1", "- one()"), KL.replace("- 1", "- table[0]")
START = "from rlcourse.course import Checker\ncheck = Checker('ppo')"
FILE, USE = "%%writefile aid.py\n", "from aid import one"
RELOAD = "import aid, importlib\nimportlib.reload(aid)"
NOTEBOOKS_AND_TICKS = [
    ([ONE, HELPED, CHECK, NOT_ONE], True),
    ([NOT_ONE, HELPED, CHECK, ONE], False),
    ([NOT_ONE, HELPED, ONE, CHECK], True),
    ([HELPED, CHECK, ONE], False),
    ([ONE, HELPED, "del one", CHECK], False),
    ([ONE, HELPED, CHECK, "from math import pi as one"], True),
    ([KL.replace("- 1", "- max(0, 1)"), CHECK, "from numpy import *"], True),
    (["from math import *", KL.replace("ratios.log()", "log(ratios)"), CHECK], False),
    ([KL, CHECK, WRONG], True),
    ([KL, CHECK, WRONG, CHECK], True),
    ([WRONG, CHECK, KL], False),
    ([WRONG, CHECK, KL, CHECK], True),
    ([KL, WRONG, CHECK], False),
    ([f"{KL}\n{CHECK}\n{WRONG}"], True),
    ([KL, "for f in [approximate_kl]:\n    check(f)", WRONG], True),
    ([KL, CHECK, SKIP, CHECK], True),
    ([BLANK, f"{SKIP}\n{CHECK}"], False),
    ([BLANK, f"{SKIP}\n{CHECK}", KL, CHECK], True),
    (["def approximate_kl(r):\n    return check.reference('approximate_kl')(r)", CHECK], False),
    ([WRONG, "approximate_kl = lambda r: (r - 1 - r.log()).mean()", CHECK], True),
    (
        [
            "k = 1",
            HELPED.replace("(ratios):", "(ratios, k=k):").replace("one()", "k"),
            "k = 2",
            CHECK,
        ],
        True,
    ),
    (["k = 2", "def one():\n    return k", HELPED, "k -= 1", CHECK, "k = 5"], True),
    (
        ["k = 2", "def mend():\n    global k\n    k = 1", "mend()", KL.replace("1", "k"), CHECK],
        True,
    ),
    (["table = []", "def fill(t):\n    t.append(1)", "fill(table)", TABLED, CHECK], True),
    (["table = [2, 1]", TABLED, "table.sort()", CHECK, "table.clear()"], True),
    (["%time table = [1]", TABLED, CHECK], True),
    ([FILE + ONE, USE, HELPED, CHECK, FILE + NOT_ONE], True),
    ([FILE + NOT_ONE, USE, HELPED, CHECK, FILE + ONE], False),
    ([FILE + NOT_ONE, "%%writefile -a aid.py\n" + ONE, USE, HELPED, CHECK], True),
    ([FILE + "one = None", RELOAD, FILE + ONE, RELOAD, USE, HELPED, CHECK], True),
    ([FILE + ONE, "%run aid.py", HELPED, CHECK], True),
    ([FILE + KL, "from aid import approximate_kl", CHECK], True),
]
TOP_TO_BOTTOM = """
import json, sys
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output

shell, ticks, sys.dont_write_bytecode = InteractiveShell.instance(), [], True
for cells in json.load(sys.stdin):
    shell.reset()
    sys.modules.pop("aid", None)
    with capture_output() as said:
        for cell in cells:
            shell.run_cell(cell)
    ticks.append("\\u2713 approximate_kl" in said.stdout)
print(ticks)
"""


def test_those_are_the_ticks_that_a_learner_sees(tmp_path):
    given = json.dumps([[START, *cells] for cells, _ in NOTEBOOKS_AND_TICKS]).encode()
    variables = os.environ | {"IPYTHONDIR": str(tmp_path), "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-X", "utf8", "-c", TOP_TO_BOTTOM]
    said = subprocess.check_output(command, input=given, cwd=tmp_path, env=variables)
    assert said.decode().strip() == str([tick for _, tick in NOTEBOOKS_AND_TICKS])


@pytest.mark.parametrize(("cells", "tick"), NOTEBOOKS_AND_TICKS)
def test_the_grade_is_what_the_learners_check_said(cells, tick):
    assert (verdicts("ppo", [START, *cells])["approximate_kl"] is None) == tick


@pytest.mark.parametrize(
    "cells",
    [
        [KL, f"{SKIP}\n{CHECK}", WRONG],
        [f"{KL}\n{SKIP}", CHECK],
        [BLANK, f"{SKIP}\n{CHECK}", KL],
        [KL, "from rlcourse.lessons.ppo import approximate_kl", CHECK],
    ],
)
def test_a_right_answer_counts_with_the_skip_line_standing(cells):
    assert problems("ppo", [START, *cells]) == {"approximate_kl": None}


@pytest.mark.parametrize("lesson", WITH_EXERCISES)
def test_skipping_costs_only_the_exercises_that_were_skipped(lesson):
    solved = grading.code_cells(ROOT / "notebooks" / SPECS[lesson].notebook)
    blank = grading.code_cells(ROOT / "notebooks/exercises" / SPECS[lesson].notebook)
    blank = [re.sub(r"# (\w+ = check.reference)", r"\1", cell) for cell in blank]
    for name in exercises_of(lesson):
        cells = [a if f"def {name}(" in a else b for a, b in zip(solved, blank, strict=True)]
        assert [key for key, text in verdicts(lesson, cells).items() if not text] == [name]


def test_training_that_only_shares_a_name_is_not_run():
    cells = ["for k in (1, 2):\n    train(k)", "check.learned(train())", "k = 1"]
    statements, _ = slicing.parse([START, *cells, KL.replace("1", "check and k"), CHECK])
    assert "train" not in str(slicing.attempts(statements, "approximate_kl"))


def test_a_file_is_written_only_in_the_graders_folder(tmp_path):
    cells = [f"%%writefile {tmp_path}/aid.py\n{ONE}", USE, HELPED, CHECK]
    assert problems("ppo", cells) == {"approximate_kl": None}
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("lesson", ["a2c", "sac"])
def test_a_name_that_two_lessons_share_does_not_decide(lesson):
    vague = "def critic_loss(a, b): pass"
    assert grading.lesson_of([f"check = Checker('{lesson}')", vague]) == lesson
    arguments = ", ".join(exercises_of(lesson)["critic_loss"].cases[0])
    assert grading.lesson_of([f"def critic_loss({arguments}): pass"]) == lesson
    assert grading.lesson_of([vague]) is None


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
    assert "7 of 7" in printed.out
    assert "\x1b" not in printed.out
    with (tmp_path / "x.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [int(row["passed"]) for row in rows] == [7, 2, 0, 0, 0, 0, 1]
    causes = ["", "crashed", "readable", "readable", "none of", "Nothing is clipped", "time limit"]
    assert all(cause in row["mistakes"] for cause, row in zip(causes, rows, strict=True))
    assert "approximate_kl: Its cell has a SyntaxError" in rows[5]["mistakes"]
    assert not psutil.pid_exists(int(pid.read_text()))


def test_too_much_memory_costs_one_exercise_and_no_letter_breaks_a_narrow_encoding(tmp_path):
    """ASCII stands in for Windows' cp1252. The hoard ends by itself, should the limit fail."""
    hoard = "def clipped_loss(r, a, c):\n    kept = b'x' * 400_000_000\n    time.sleep(30)"
    ticking = KL.replace("return", "print('✓')\n    return")
    submit(notebook := tmp_path / "notebook", "import time", hoard, ticking)
    with zipfile.ZipFile(tmp_path / "class.zip", "w") as archive:
        archive.write(notebook, "Łukasz/ppo.ipynb")
    narrow = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-m", "rlcourse", "grade", "class.zip", "--memory", "0.2"]
    said = subprocess.check_output(command, cwd=tmp_path, env=os.environ | narrow).decode()
    (row,) = csv.DictReader(said.split("\n\n")[-1].splitlines())
    assert "ukasz" in row["notebook"]
    assert row["exercises_passed"] == "approximate_kl"
    assert "clipped_loss: It went over the memory limit of 0.2 GB." in row["mistakes"]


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
