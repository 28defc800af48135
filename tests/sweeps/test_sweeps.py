import os
import subprocess
import sys
import time
from functools import partial

import gymnasium
import numpy as np
import pandas
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import rlcourse
from rlcourse import UsageError
from rlcourse.commands.cli import main
from rlcourse.lessons import a2c
from rlcourse.runs.storage import saved_step
from rlcourse.sweeps import compare
from rlcourse.sweeps.statistics import (
    bootstrap_interval,
    interquartile_mean,
    probability_of_improvement,
)
from tests.tasks import SMALL, Counter, same_state

QUICK = SMALL | {"rollout_steps": 16, "progress": False}
scores = st.lists(st.integers(-5, 5), min_size=1, max_size=12)


@given(scores, scores)
def test_the_statistics_equal_their_literal_definitions(first, second):
    kept = sorted(first)
    for _ in range(len(first) // 4):
        kept = kept[1:-1]
    assert interquartile_mean(first) == pytest.approx(sum(kept) / len(kept))
    wins = [1 if x > y else 0.5 if x == y else 0 for x in first for y in second]
    assert probability_of_improvement(first, second) == pytest.approx(sum(wins) / len(wins))


def test_the_interval_of_a_large_normal_sample_is_the_textbooks():
    sample = np.random.default_rng(0).normal(size=400)
    expected = sample.mean() + np.array([-1.96, 1.96]) * sample.std() / 20
    assert bootstrap_interval(lambda x: x.mean(-1), sample) == pytest.approx(expected, abs=0.01)


def test_the_command_gives_a_table_a_csv_and_a_plot_and_skips_finished_runs(tmp_path, capsys):
    words = f"sweep a2c ppo --env CartPole-v1 --vary gamma=0.5,9e-1 --jobs 2 --out {tmp_path}"
    words += " --set total_steps=600 num_envs=4 hidden_size=8 rollout_steps=16 --seeds"
    assert main([*words.split(), "2"]) == 0
    checkpoints = {path: path.read_bytes() for path in tmp_path.rglob("checkpoint.npz")}
    assert main([*words.split(), "3", "--on", "inline"]) == 0
    printed = capsys.readouterr()
    assert "Runs to train: 4. Finished before: 8." in printed.err
    assert all(path.read_bytes() == content for path, content in checkpoints.items())
    assert "ppo gamma=0.9  3" in printed.out

    table = pandas.read_csv(tmp_path / "results.csv")
    assert table.groupby(["lesson", "gamma"])["seed"].sum().tolist() == [3] * 4
    row = table.iloc[-2]
    alone = rlcourse.train("ppo", "CartPole-v1", seed=1, gamma=0.9, **QUICK)
    assert same_state(alone, rlcourse.load(tmp_path / row["folder"]))
    assert row["score"] == pytest.approx(alone.evaluate().mean)
    metrics = pandas.read_csv(tmp_path / row["folder"] / "metrics.csv")
    np.testing.assert_allclose(metrics["return"], alone.history.metrics["return"])
    assert (metrics.dtypes != "object").all()
    with Image.open(tmp_path / "results.png") as picture:
        assert picture.width > 500


@pytest.mark.slow
def test_a_run_that_raises_or_dies_costs_only_itself_and_is_retried(tmp_path):
    (broken := tmp_path / "broken").touch()

    def train(agent, envs, config):
        if broken.exists() and config.gamma == 0.1:
            os._exit(3)
        if broken.exists() and config.gamma == 0.2:
            raise KeyError("=planted")
        yield from a2c.train(agent, envs, config)

    def sweep():
        lesson, vary = (a2c.Config, a2c.Agent, train), {"gamma": [0.1, 0.2, 0.3]}
        given = {"vary": vary, "seeds": [7], "jobs": 1, "out": tmp_path / "sweep"}
        return rlcourse.sweep(lesson, lambda: gymnasium.make("CartPole-v1"), **given, **QUICK)

    result = sweep()
    died, raised = result.failures
    assert "exited (3)" in result.failures[died]
    assert 'raise KeyError("=planted")' in (raised / "error.txt").read_text()
    assert list(result.scores) == ["a2c gamma=0.3"]
    assert repr(result).count("0 of 1") == 2
    assert result.best().config.gamma == 0.3
    broken.unlink()
    assert len(sweep().scores) == 3
    assert not list(tmp_path.rglob("error.txt"))


def test_another_budget_trains_afresh_and_every_run_keeps_its_row(tmp_path):
    given = {"lessons": "a2c", "seeds": 1, "on": "inline", "out": tmp_path} | QUICK
    short = rlcourse.sweep(**given)
    longer = rlcourse.sweep(**given | {"total_steps": 1200})
    assert same_state(longer.best(), rlcourse.train("a2c", **QUICK | {"total_steps": 1200}))
    assert rlcourse.sweep(**given).scores == short.scores
    with pytest.raises(UsageError, match=r"another run, with gamma=0\.99"):
        rlcourse.sweep(**given | {"seeds": [7]}, gamma=0.5)
    last = rlcourse.sweep(**given | {"lessons": "ppo"}, vary={"learning_rate": [0.01]})
    table = pandas.read_csv(tmp_path / "results.csv")
    assert table["lesson"].tolist() == ["ppo", "a2c", "a2c"]
    assert table["total_steps"].tolist() == [600, 600, 1200]
    assert table["score"].tolist() == [max(*x.scores.values()) for x in (last, short, longer)]


def backwards(rewards, *_, **__):
    return -rewards


@pytest.mark.parametrize("patch", [backwards, partial(backwards)])
def test_a_patch_is_what_a_sweep_trains(patch, tmp_path, monkeypatch, capsys):
    stock = rlcourse.train("a2c", **QUICK)
    monkeypatch.setattr(a2c, "gae", patch)
    swept = rlcourse.sweep("a2c", seeds=1, out=tmp_path, **QUICK).best()
    assert same_state(swept, rlcourse.train("a2c", **QUICK)) and not same_state(swept, stock)
    assert "rlcourse.lessons.a2c.gae is not as in its file" in capsys.readouterr().err
    with pytest.raises(UsageError, match=r"replaced rlcourse\.lessons\.a2c\.gae.*inline"):
        rlcourse.train("a3c", progress=False)


def test_a_subclass_is_swept_beside_its_parent_and_a_shared_setting_need_not_suit_both(tmp_path):
    class Mine(a2c.Config):
        target_critic = True

    given = {"seeds": 1, "on": "inline", "out": tmp_path, "tau": 0.5} | QUICK
    result = rlcourse.sweep(["a2c", (Mine, a2c.Agent, a2c.train)], **given)
    assert list(result.scores) == ["a2c", "a2c-own1"]
    with pytest.raises(UsageError, match="tau does nothing with target_critic=False"):
        rlcourse.sweep("a2c", **given)
    variants = {"with": {"target_critic": True}, "without": {}}
    assert len(compare("a2c", None, variants, seeds=[0], jobs=0, tau=0.5, **SMALL)) == 2
    with pytest.raises(UsageError, match="tau does nothing"):
        compare("a2c", None, variants | {"without": {"tau": 0.5}}, seeds=[0], jobs=0, **SMALL)


def test_a_sweep_ranks_by_the_reward_that_a_wrapper_defines(tmp_path):
    def make():
        return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda r: -r)

    result = rlcourse.sweep("a2c", make, seeds=3, on="inline", out=tmp_path, **QUICK)
    assert result.best().evaluate().mean == max(result.scores["a2c"]) < 0
    assert "a2c (in the rewards of TransformReward)" in repr(result)


def test_a_score_that_was_cut_off_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr("rlcourse.runs.evaluation.STEPS_WITHOUT_LIMIT", 5)
    given = {"seeds": 1, "on": "inline", "out": tmp_path} | QUICK
    result = rlcourse.sweep("a2c", lambda: Counter(False, False), **given)
    assert "cut off before their end: 20" in repr(result)
    assert pandas.read_csv(tmp_path / "results.csv")["cut_off"].tolist() == [20]


@pytest.mark.slow
def test_a_killed_sweep_leaves_no_workers_and_goes_on(tmp_path):
    words = f"sweep a2c --seeds 1 --out {tmp_path} --set hidden_size=8".split()
    with subprocess.Popen([sys.executable, "-m", "rlcourse", *words, "total_steps=1e9"]) as parent:
        while saved_step(tmp_path / "a2c/seed=0") is None:
            assert parent.poll() is None
            time.sleep(0.05)
        assert main([*words, "total_steps=600"]) == 2  # the folder is in use
        workers = psutil.Process(parent.pid).children()
        parent.kill()
    while any(one.is_running() and one.status() != "zombie" for one in workers):
        time.sleep(0.1)
    assert len(workers) == 1
    assert main([*words, "total_steps=600", "--on", "inline"]) == 0


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("ppo --vary gamma=0,99", "comma"),
        ("ppo --vary learning_rate=0,001", "comma"),
        ("ppo --vary total_steps=100,000", "comma"),
        ("ppo --vary gamma=0.9,2", "from 0 to 1"),
        ("ppo --vary gamma=0.9,0.90", "twice"),
        ("ppo --vary gamma=0.9 gamma=0.8", "each key once"),
        ("ppo --vary gamma=0.9, 0.8", "--vary takes"),
        ("ppo --vary gamma=0.9 --set gamma=0.8", "do not set it too"),
        ("ppo a2c --vary clip=0.1,0.2", "Unknown a2c setting"),
        ("ppo sac --env CartPole-v1", "Use discrete_sac"),
        ("ppo --seeds 0", "--seeds must be"),
        ("ppo --jobs 4000 --seeds 4000", "jobs=4000 is too many"),
        ("ppo --vary seed=1,2", "--first-seed"),
        ("ppo --set seed=1", "--first-seed"),
        ("ppo --seeds 0,1,2", "how many"),
        ("ppo --vary env=CartPole-v1,Acrobat-v1", "Acrobot-v1"),
        ("ppo --vary env=CartPole-v1,CartPole-v1", "one name"),
        ("ppo --vary env=CartPole-v1,Acrobot-v1 --env CartPole-v1", "do not set it too"),
        ("dqn --vary env=CartPole-v1,Pendulum-v1", "dqn"),
        ("ppo --vary env_kwargs.gravity=5,10", "gravity"),
        ("ppo --vary env_kwargs.g=0,25", "comma"),
        ("ppo --vary env_kwargs.g=5,5", "twice"),
        ("ppo --vary env_kwargs.g=5,10 --env-kwargs g=2", "Either set it or vary it"),
        ("ppo --vary env_kwargs.g=[1,2],[3,4]", "one list"),
        ("ppo --vary env_kwargs=g", "env_kwargs.NAME"),
        ("ppo --on rey", "Did you mean 'ray'"),
        ("ppo --ray-address 127.0.0.1:1", "needs a sweep on Ray"),
    ],
)
@pytest.mark.filterwarnings("ignore:The preset")
def test_a_mistake_is_refused_before_any_training(words, cause, tmp_path, capsys):
    assert main(["sweep", *words.split(), "--out", str(tmp_path)]) == 2
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.rglob("*.npz"))
