"""The first visit: the map, a learner's own copy, and coming back to it."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace

import nbformat
import pytest
from jupyter_client.manager import start_new_kernel

from rlcourse.classroom import workplace
from rlcourse.course import SPECS, start
from tools.pages import ROOT

TOY = replace(SPECS["a2c"], title="A toy", notebook="electives/toy.ipynb", prerequisites=("dsac",))


def test_a_path_holds_just_what_its_goal_needs():
    assert start.path_to(SPECS, "ppo") == ["start", "mdp", "reinforce", "a2c", "ppo"]


@pytest.mark.parametrize("weeks", [1, 5, 12, 40])
def test_a_term_has_every_lesson_once_and_after_its_prerequisites(weeks):
    specs = {"toy": TOY, **SPECS}
    plan = start.weeks_of(specs, weeks)
    order = [name for week in plan for name in week]
    assert len(plan) <= weeks and sorted(order) == sorted(specs)
    assert all(
        order.index(p) < order.index(name) for name in specs for p in specs[name].prerequisites
    )


def test_a_project_follows_its_lesson_in_a_term():
    order = [name for week in start.weeks_of(SPECS, 12) for name in week]
    assert order[order.index("ppo") + 1] == "ppo_project"


def test_a_new_lesson_joins_the_map_and_the_plans():
    specs = SPECS | {"toy": TOY}
    assert "[A toy](electives/toy.ipynb)" in start.study_plans(specs, "ppo", 12).data
    assert any("A toy" in text.get_text() for text in start.course_map(specs, "toy").axes[0].texts)


@pytest.fixture
def clone(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "notebooks", tmp_path / "notebooks")
    (tmp_path / "rlcourse/course").mkdir(parents=True)
    monkeypatch.setattr(workplace.handouts, "notebooks", lambda: tmp_path / "notebooks")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_own_copy_is_ignored_by_git_completed_and_never_overwritten(clone, capsys):
    folder = workplace.usual_folder()
    assert f"/{folder}/" in (ROOT / ".gitignore").read_text().split()
    mine = folder / "exercises/02_ppo.ipynb"
    mine.write_text(work := mine.read_text("utf-8").replace("raise NotImpl", "my "), "utf-8")
    (folder / "01_a2c.ipynb").unlink()
    (folder / "03_sil.ipynb").write_text("not a notebook")
    assert workplace.usual_folder() == folder
    said = capsys.readouterr().out
    assert "Added: 01_a2c.ipynb." in said and "another edition" not in said
    newer = nbformat.read(source := clone / "notebooks/exercises/02_ppo.ipynb", 4)
    newer.metadata["rlcourse"]["generated"] = "another"
    nbformat.write(newer, source)
    workplace.usual_folder()
    assert "another edition of: exercises/02_ppo.ipynb." in capsys.readouterr().out
    assert mine.read_text("utf-8") == work


def test_someone_elses_notebooks_folder_is_opened_as_it_is(clone):
    shutil.rmtree(clone / "rlcourse")
    assert str(workplace.usual_folder()) == "notebooks"


def test_only_the_first_visit_opens_the_start(clone):
    folder = workplace.usual_folder()
    assert "--LabApp.default_url=/lab/tree/exercises/start.ipynb" in workplace.lab_options(folder)
    (folder / ".jupyterlab").mkdir()
    (folder / ".jupyterlab/default.jupyterlab-workspace").touch()
    assert not any("default_url" in option for option in workplace.lab_options(folder))


def test_a_fresh_kernel_says_how_to_go_on(monkeypatch, tmp_path):
    monkeypatch.setattr(
        os, "environ", {k: v for k, v in os.environ.items() if k != "PYTHONSTARTUP"}
    )
    workplace.explain_restarts()
    variables = os.environ | {"IPYTHONDIR": str(tmp_path)}
    plain = subprocess.run([sys.executable, "-i"], input=b"", env=variables, capture_output=True)
    assert b"Error" not in plain.stderr
    manager, client = start_new_kernel(env=variables)
    said = []
    try:
        for code in ("1 / 0", "check(gae)"):
            client.execute_interactive(
                code, output_hook=lambda m: said.append(m["content"].get("text"))
            )
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    text = "".join(filter(None, said))
    assert text.count("Run All Above") == 1 and "defines check" in text
