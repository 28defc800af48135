import sys
from itertools import count

import pytest

from rlcourse._util import devices
from tests.fake_gpu import fake_gpu
from tools.gpu import rates, report

TINY = rates.Row("ppo", "CartPole-v1", {"hidden_size": 8, "num_envs": 2, "rollout_steps": 8})


def test_the_stopwatch_leaves_out_the_warm_up_and_the_first_updates():
    watch = rates.Stopwatch(4, warmup_steps=1000, clock=count().__next__)
    steps = [500, 1000, 1001, 9000, 9100, 9110, 9120, 9130, 9140]
    assert [watch.finished(step) for step in steps] == [False] * 8 + [True]
    assert watch.rate == 10


def test_the_larger_runs_are_read_from_the_notebooks_and_saved_nowhere():
    found = {row.task: row for row in rates.larger_runs()}
    assert found["HalfCheetah-v5"].lesson == "sac"
    assert found["HalfCheetah-v5"].settings["hidden_size"] == 256
    assert found["Atari/Pong-v5"].settings == {}


def test_a_gpu_gets_columns_and_a_row_that_cannot_run_says_why(monkeypatch):
    monkeypatch.setattr(report, "_PEERS", ())
    with fake_gpu():
        text = report.table([TINY, TINY._replace(task="Absent-v0")], "cuda", seconds=0.01)
    header, _, timed, refused = (line.split("|")[1:-1] for line in text.splitlines())
    assert [name.strip() for name in header[2:4]] == ["CPU", "GPU"]
    assert all(float(cell.replace(",", "")) > 0 for cell in timed[2:4])
    assert "Absent" in refused[2] and len(refused) == len(timed) == len(header)


@pytest.mark.parametrize("gpu", [False, True])
def test_the_report_says_what_was_not_run_and_fails_with_the_tests(gpu, monkeypatch, tmp_path):
    monkeypatch.setattr(devices, "find", lambda name: gpu and name == "mps")
    monkeypatch.setattr(report, "device_tests", lambda _: (False, "1 failed"))
    monkeypatch.setattr(report, "table", lambda rows, gpu: f"timed on {gpu}")
    monkeypatch.setattr(sys, "argv", ["gpu", "--out", str(tmp_path / "report.md")])
    with pytest.raises(SystemExit) as ending:
        report.main()
    text = (tmp_path / "report.md").read_text()
    assert ending.value.code == gpu
    expected = ("1 failed", "timed on mps") if gpu else ("No GPU", "not run", "timed on None")
    assert all(words in text for words in expected)
