"""A lesson that runs on another starts from that one's defaults, and hides idle settings."""

import warnings
from dataclasses import dataclass

import pytest

import rlcourse
from rlcourse.commands.cli import main
from rlcourse.display import dashboard
from rlcourse.display.interactive.snippets import training_code
from rlcourse.lessons import sil
from rlcourse.runs.registry import find_lesson

# A lesson, a base, and a setting that only its other base reads.
CASES = [
    ("sil", "ppo", "huber"),
    ("sil", "a2c", "epochs"),
    ("a3c", "sac", "lam"),
    ("a3c", "a2c", "batch_size"),
]
each = pytest.mark.parametrize(("lesson", "base", "idle"), CASES)


@each
def test_it_starts_from_the_defaults_of_its_base(lesson, base, idle):
    with warnings.catch_warnings(action="error"):
        config = rlcourse.start(lesson, "Pendulum-v1", base=base).config
    assert vars(find_lesson(base).Config()).items() <= vars(config).items()
    assert config == find_lesson(lesson).Config(base=base)


def test_a_subclass_keeps_the_defaults_that_it_states():
    @dataclass(frozen=True, kw_only=True)
    class Mine(sil.Config):
        learning_rate: float = 0.5

    assert (Mine(base="ppo").learning_rate, Mine(base="ppo").rollout_steps) == (0.5, 128)


@each
def test_an_idle_setting_is_refused_and_never_shown(lesson, base, idle, capsys):
    with pytest.raises(rlcourse.UsageError, match=f"{idle} does nothing with base={base}"):
        rlcourse.start(lesson, "Pendulum-v1", base=base, **{idle: 1})
    run = rlcourse.start(lesson, "Pendulum-v1", base=base)
    assert idle not in training_code(run, as_far_as_trained=False)
    assert main(["settings", lesson, "--set", f"base={base}"]) == 0
    listed = capsys.readouterr().out
    assert f" {idle}=" not in listed
    hidden = {name for name in find_lesson(base).Config.settings() if f" {name}=" not in listed}
    assert hidden == {"compile", *["env_processes"] * (lesson == "a3c")}


@pytest.mark.filterwarnings("error:.*does nothing")
def test_the_dashboard_follows_the_base_and_keeps_what_was_moved():
    panel = dashboard("sil", "CartPole-v1", total_steps=200, num_envs=1)
    assert "epochs" not in panel.controls.values
    panel.controls.widgets["gamma"].value = 0.9
    panel.controls.widgets["base"].value = "ppo"
    assert "huber" not in panel.controls.values
    panel.buttons["Train"].click()
    assert panel.runs[0].config == sil.Config(base="ppo", gamma=0.9, total_steps=200, num_envs=1)
    exec(training_code(panel.runs[0], as_far_as_trained=False), found := {"rlcourse": rlcourse})
    assert found["run"].config == panel.runs[0].config
