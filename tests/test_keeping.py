"""Nothing is lost: snapshots, a learner's own state, failed saves, and budgets that cannot work."""

import threading
import time
from collections import Counter, defaultdict, deque
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import rlcourse
from rlcourse import UsageError
from rlcourse._util import drive
from rlcourse.commands.cli import main
from rlcourse.lessons import a2c
from rlcourse.runs.storage import saved_step
from rlcourse.sweeps import compare
from tests.tasks import SMALL, same_state

QUICK = SMALL | {"progress": False}


@pytest.mark.filterwarnings("error")
def test_a_snapshot_stays_as_it_is_and_the_run_keeps_its_folder(tmp_path):
    run = rlcourse.train("a2c", out=tmp_path / "run", **QUICK)
    run.snapshot(tmp_path / "best")
    copy = rlcourse.load(tmp_path / "best")
    assert same_state(run, copy)
    rlcourse.resume(run, until=900, progress=False)
    assert (run.folder.name, saved_step(run.folder)) == ("run", run.step)
    assert same_state(copy, rlcourse.load(tmp_path / "best"))
    run.snapshot(tmp_path / "best")
    assert saved_step(tmp_path / "best") == run.step

    rlcourse.resume(tmp_path / "best", until=1200, progress=False)  # now another run's work
    for taken in ("best", "run"):
        with pytest.raises(UsageError, match=r"not be overwritten|own folder"):
            run.snapshot(tmp_path / taken)
    with pytest.warns(UserWarning, match=r"has moved.*run\.snapshot"):
        run.save(tmp_path / "elsewhere")
    assert run.folder.name == "elsewhere"


class Part(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0


class Hoarder(a2c.Agent):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.table, self.best, self.part = np.zeros(3), None, Part()
        self._visits = defaultdict(lambda: np.zeros(2))


STATE = {
    "table": np.arange(3.0),
    "best": 2.5,
    "late": 7,
    "tensor": torch.ones(2),
    "counts": Counter({(0, 1): 2}),
    "mixed": {"a": [1, {2, 3}, None], 4: ("five", np.float32(6), float("inf"))},
    "recent": deque([1.0], maxlen=3),
}


@pytest.mark.filterwarnings("error")
def test_a_learners_own_state_comes_back_and_the_rest_is_warned_of(tmp_path):
    run = rlcourse.start(lesson := (a2c.Config, Hoarder, a2c.train))
    vars(run.agent).update(STATE)
    run.agent.part.calls, run.agent._visits["start"][1] = 3, 4
    run.save(tmp_path)
    agent = rlcourse.load(tmp_path, lesson=lesson).agent
    assert repr({name: getattr(agent, name) for name in STATE}) == repr(STATE)
    assert (agent.part.calls, agent._visits["start"][1], agent._visits["new"][1]) == (3, 4, 0)
    run.agent.guard = threading.Lock()
    with pytest.warns(UserWarning, match=r"agent\.guard \(a lock\) cannot be saved"):
        run.save()


def test_a_failed_save_hands_over_the_run(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    run = rlcourse.start("a2c", out=tmp_path, **SMALL)
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(UsageError, match="No space left") as failure:
        rlcourse.resume(run, progress=False)
    assert failure.value.run is run


def test_a_table_that_a_spreadsheet_holds_open_stops_nothing(tmp_path, monkeypatch):
    given = {"seeds": 1, "on": "inline", "out": tmp_path} | QUICK
    rlcourse.sweep("a2c", **given)
    replace = Path.replace

    def as_on_windows(path, target):
        if target.suffix == ".csv":
            raise PermissionError(13, "Access is denied")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    with pytest.warns(UserWarning, match="is out of date") as caught:
        assert rlcourse.sweep("a2c", **given | {"total_steps": 900}).best().step >= 900
    assert all(name in str([*map(str, caught)]) for name in ("metrics.csv", "results.csv"))


def test_a_drive_must_be_mounted_and_is_written_less_often(tmp_path, monkeypatch):
    monkeypatch.setattr(drive, "MOUNTS", [tmp_path / "drive"])
    out = tmp_path / "drive/MyDrive/runs/a"
    for call in (rlcourse.train, rlcourse.sweep):
        with pytest.raises(UsageError, match="Mount your Drive"):
            call("a2c", out=out, **QUICK)
    assert not list(tmp_path.iterdir())
    (tmp_path / "drive/MyDrive").mkdir(parents=True)
    run, began = rlcourse.start("a2c", out=out, **SMALL), time.monotonic()
    monkeypatch.setattr(time, "monotonic", lambda: began + 50 * run.history.metrics.rows)
    assert len({saved_step(out) for _ in run}) == 2


@pytest.mark.parametrize("lesson", ["sac", "sqil"])
@pytest.mark.parametrize("steps", [500, 1001])
def test_a_budget_that_ends_in_the_warm_up_says_so(lesson, steps):
    with pytest.warns(UserWarning, match=r"learned nothing.*warmup_steps=1,000"):
        rlcourse.train(lesson, total_steps=steps, warmup_steps=1000, progress=False)


@pytest.mark.parametrize(
    ("lesson", "settings", "cause"),
    [
        ("ppo", {"num_envs": 4096, "rollout_steps": 8192}, "rollout_steps"),
        ("sac", {"batch_size": 2**20, "buffer_size": 2**20, "hidden_size": 4096}, "batch_size"),
        ("bc", {"batch_size": 2**20, "hidden_size": 4096}, "batch_size"),
    ],
)
def test_settings_that_cannot_fit_are_refused_at_once(lesson, settings, cause, monkeypatch):
    monkeypatch.setattr("rlcourse.runs.budget.total_memory", lambda: 24e9)
    with pytest.raises(UsageError, match=rf"GB of memory.*{cause}"):
        rlcourse.start(lesson, device="cpu", **settings)


def test_an_allocation_that_fails_anyway_is_explained(monkeypatch):
    monkeypatch.setattr(a2c, "update", lambda *_: torch.empty(2**58))
    with pytest.raises(UsageError, match="ran out of memory"):
        rlcourse.train("a2c", **QUICK)


def test_a_comparison_with_a_folder_gives_the_same_scores_and_reuses_them(tmp_path):
    given = {"variants": {"near": {"gamma": 0.5}, "far": {}}, "seeds": [1, 2]} | SMALL
    plain = compare("a2c", "CartPole-v1", **given)
    for _ in range(2):
        kept = compare("a2c", "CartPole-v1", out=tmp_path, **given)
        assert [one.scores for one in kept.values()] == [one.scores for one in plain.values()]
    assert len(list(tmp_path.rglob("checkpoint.npz"))) == 4


def test_a_large_sweep_states_its_size_first(tmp_path, capsys):
    with pytest.raises(UsageError):
        rlcourse.sweep("ppo", out=tmp_path, seeds=500, vary={"gamma": [2, 0.9], "lam": [0, 1]})
    assert "2,000 runs" in capsys.readouterr().err


def test_a_sweep_whose_runs_all_failed_claims_no_figure(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(a2c, "update", lambda *_: 1 / 0)
    assert main(["sweep", "a2c", "--seeds", "1", "--on", "inline", "--out", str(tmp_path)]) == 1
    assert "results.png" not in capsys.readouterr().out
