"""The judge of the projects. `python -m tools.projects` puts the same bugs through all trials."""

import threading
from dataclasses import replace

import gymnasium as gym
import nbformat
import numpy as np
import pytest
import torch
from nbformat.v4 import new_code_cell, new_notebook

import rlcourse
from rlcourse.classroom import grading
from rlcourse.judge.projects import PROJECTS
from tools.pages import ROOT
from tools.projects.edits import BUGS, STYLES, solution


def failures(project, train, **options):
    return rlcourse.check_project(project, train, progress=False, **options).failures


@pytest.mark.parametrize(("project", "name"), [(p, name) for p in BUGS for name in BUGS[p]])
def test_a_planted_bug_fails_with_its_pointer(project, name, monkeypatch):
    """In one attempt, with more steps than the first and fewer than the second."""
    bug = BUGS[project][name]
    once = [replace(trial, budgets=(2 * trial.budgets[0],)) for trial in PROJECTS[project]]
    monkeypatch.setitem(PROJECTS, project, once)
    assert bug.words in failures(project, solution(project, bug.edits), only=bug.trial)[bug.trial]


@pytest.mark.parametrize("style", STYLES["reinforce"])
def test_another_style_passes_a_probe(style):
    assert not failures(
        "reinforce", solution("reinforce", STYLES["reinforce"][style]), only="waiting"
    )


def test_an_edit_that_no_longer_fits_is_an_error():
    with pytest.raises(ValueError, match="0 times"):
        solution("ppo", {"no such text": ""})


def playing(act=lambda _: 0, value=None, steps=100, action=None):
    """It learns nothing, and returns the functions that it is given."""

    def train(make_env, total_steps, seed, gamma):
        env = make_env()
        env.reset(seed=seed)
        for _ in range(steps):
            ends = env.step(env.action_space.sample() if action is None else action)[2:4]
            if any(ends):
                env.reset()
        return act, value

    return train


def right_values(observation):
    return [1.0, 3.0][observation.argmax()]


def spins(*_):
    while True:
        pass


def spins_and_catches(*_):
    while True:
        try:
            sum(range(100))
        except Exception:
            continue


def divides(*_):
    return 1 / 0


def unwritten(*_):
    raise NotImplementedError


@pytest.mark.parametrize(
    ("train", "words"),
    [
        (divides, "ZeroDivisionError in the line\n    return 1 / 0"),
        (playing(value=divides), "It got there by divides (line"),
        (lambda make_env, *_: torch.tensor(make_env().reset()), "two things"),
        (unwritten, "not written yet"),
        (lambda *_: exit(3), "SystemExit"),
        (lambda: None, "takes 0 positional arguments"),
        (lambda *_: None, "return act, value"),
        (lambda *_: (print, print), "took no step"),
        (lambda make_env, *_: make_env().step(0), "before its first reset"),
        (playing(steps=10**9), "loop that does not end"),
        (playing(), "needs `value` too"),
        (playing(value=lambda _: [1.0, 2.0]), "one finite number"),
        (playing(value=lambda _: float("nan")), "one finite number"),
        (playing(value=lambda _: 0.0), "only 100 of its 40,000 steps"),
        (playing(action=2), "outside Discrete(2)"),
        (playing(action=0.5), "not one action of Discrete(2)"),
        (playing(action=np.zeros(8, int)), "not one action of Discrete(2)"),
    ],
)
def test_broken_code_gets_a_short_report(train, words):
    (message,) = failures("ppo", train).values()
    assert words in message and len(message) < 600 and message.count("\n") < 5


@pytest.mark.parametrize("train", [spins, spins_and_catches, playing(value=spins)])
def test_an_endless_loop_is_stopped_also_off_the_main_thread(train):
    found = []
    thread = threading.Thread(
        target=lambda: found.append(failures("ppo", train, patience=2)), daemon=True
    )
    thread.start()
    thread.join(120)
    assert "stopped in spins" in found[0]["one step"]


def test_an_interrupt_is_the_learners_own():
    def interrupted(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        failures("ppo", interrupted)


@pytest.mark.parametrize("wrap", [float, np.float64, torch.tensor, lambda x: np.array([[x]])])
def test_a_value_may_come_in_any_usual_form(wrap):
    assert not failures(
        "ppo", playing(value=lambda seen: wrap(right_values(seen))), only="one step"
    )


def test_gymnasiums_vector_environment_can_be_used():
    def train(make_env, total_steps, seed, gamma):
        envs = gym.vector.SyncVectorEnv([make_env] * 4)
        envs.reset(seed=seed)
        for _ in range(50):
            envs.step(envs.action_space.sample())
        return lambda _: 0, right_values

    assert not failures("ppo", train, only="one step")


def test_it_shows_progress_and_stops_at_the_first_failure(capsys):
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    seeds = playing(value=lambda seen: right_values(seen[:2]), steps=10_000)
    report = rlcourse.check_project("ppo", seeds)
    assert not report.passed and report.cleared == ["one step"]
    assert list(report.failures) == ["discount"]
    said = capsys.readouterr().out
    assert "10,000 steps .......... ✓" in said and report.failures["discount"] in said
    assert report.plot().png()
    assert torch.get_rng_state().equal(state) and torch.get_num_threads() == threads


def test_a_real_environment_is_scored_by_act():
    (message,) = failures("ppo", playing(steps=50_000), only="CartPole-v1").values()
    assert "and needs 400" in message and "too slow" in message

    def balance(seen):
        return int(seen @ [0.1, 0.5, 10, 2] > 0)

    assert not failures("ppo", playing(balance), only="CartPole-v1")


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        (("PPO2", spins), {}, "Did you mean 'ppo'"),
        ((spins, "ppo"), {}, "a name, then the function"),
        (("ppo", spins), {"only": ["choice"]}, "Unknown ppo trial"),
        (("ppo", None), {}, "the function itself"),
        (("ppo", spins), {"only": "time"}, "Did you mean 'time limit'"),
        (("ppo", spins), {"seed": -1}, "seed"),
        (("ppo", spins), {"patience": 0}, "patience"),
    ],
)
def test_bad_arguments_are_refused(arguments, options, words):
    with pytest.raises(rlcourse.UsageError, match=words):
        rlcourse.check_project(*arguments, **options)


def handed_in(folder, *cells):
    notebook = new_notebook(cells=[new_code_cell(cell) for cell in cells])
    nbformat.write(notebook, folder / "mine.ipynb")
    return grading.grade(folder / "mine.ipynb", None)


def test_the_grader_counts_the_trials_up_to_the_first_failure(tmp_path):
    cells = grading.code_cells(ROOT / "notebooks/projects/ppo.ipynb")
    cells = [cell.replace("gamma * next_values", "0.99 * next_values") for cell in cells]
    grade = handed_in(tmp_path, *cells)
    assert (grade.lesson, grade.passed) == ("ppo_project", ["one step"])
    assert "the discount" in grade.problems["discount"]
    assert grade.problems["CartPole-v1"] == "An earlier trial failed."


def test_the_grader_gives_nothing_for_a_blank_page_or_a_borrowed_answer(tmp_path):
    blank = grading.code_cells(ROOT / "notebooks/exercises/projects/sac.ipynb")
    grade = handed_in(tmp_path, *blank)
    assert (grade.lesson, set(grade.problems.values())) == ("sac_project", {"It is missing."})
    borrowed = (
        "from rlcourse.lessons import sac_project as s\ndef train(*a):\n    return s.train(*a)"
    )
    grade = handed_in(tmp_path, borrowed, *blank)
    assert not grade.passed and "It uses rlcourse" in grade.mistakes[0]
