"""The callbacks, fired as the browser would. Without an event loop, Train blocks."""

import asyncio
import html
import re
import signal
import sys

import ipywidgets
import pytest

import rlcourse
from rlcourse.course import LESSONS
from rlcourse.display import dashboard
from rlcourse.figures.labels import labels
from rlcourse.lessons import a2c
from tests.tasks import SMALL, Sabotaged, same_state

ENDLESS = SMALL | {"total_steps": 10**7}


def repeat(panel):
    """Run the code that the panel shows."""
    namespace = {"rlcourse": rlcourse}
    exec(html.unescape(re.sub("<.*?>", "", panel.code.value)), namespace)
    return namespace["run"]


async def until_it_advances(panel):
    step = panel.runs[-1].step
    while panel.runs[-1].step == step:
        assert panel.state == "training", panel.error.value
        await asyncio.sleep(0.01)


@pytest.mark.parametrize("lesson", LESSONS)
def test_every_setting_has_a_control_that_shows_its_value_and_help(lesson):
    panel = dashboard(lesson)
    config = rlcourse.start(lesson).config
    for name, setting in config.settings().items():
        control = panel.controls.widgets[name]
        assert (name in panel.controls.values) == (name not in config.idle_settings())
        assert control.value == pytest.approx(getattr(config, name))
        assert setting.help in control.get_state().values()
    assert isinstance(panel.controls.widgets["learning_rate"], ipywidgets.FloatLogSlider)


def test_two_runs_are_overlaid_labelled_scored_and_repeatable():
    panel = dashboard("a2c", **SMALL)
    panel.buttons["Train"].click()
    figure = panel.figure.value
    panel.controls.widgets["learning_rate"].value = 10**-2.45
    panel.buttons["Train"].click()
    assert labels(panel.runs) == ["learning_rate=0.004", "learning_rate=0.00355"]
    assert panel.figure.value != figure
    assert f"{panel.runs[1].evaluate().mean:.1f}" in panel.results.value
    assert same_state(repeat(panel), panel.runs[1])
    panel.buttons["Replay"].click()
    assert bytes(panel.film.value).startswith(b"GIF")
    panel.buttons["Clear"].click()
    assert (panel.runs, panel.error.value) == ([], "")


def test_a_task_brings_its_preset_and_its_own_runs():
    panel = dashboard("ppo", "CartPole-v1", **SMALL)
    panel.buttons["Train"].click()
    panel.task.value = "Pendulum-v1"
    assert (panel.controls.widgets["gamma"].value, panel.results.value) == (0.97, "")
    panel.buttons["Train"].click()
    assert (panel.runs[-1].env, panel.runs[-1].config.gamma) == ("Pendulum-v1", 0.97)


def test_pause_a_slider_in_mid_run_and_stop():
    async def session():
        panel = dashboard("a2c", **ENDLESS)
        panel.buttons["Train"].click()
        await until_it_advances(panel)
        assert panel.controls.widgets["hidden_size"].disabled
        panel.buttons["Pause"].click()
        (run,), step = panel.runs, panel.runs[0].step
        await asyncio.sleep(0.05)
        assert run.step == step
        panel.controls.widgets["gamma"].value = 0.9
        panel.buttons["Train"].click()
        await until_it_advances(panel)
        panel.buttons["Stop"].click()
        assert (panel.runs, labels(panel.runs)) == ([run], ["gamma=0.99→0.9"])
        assert not panel.controls.widgets["hidden_size"].disabled
        assert same_state(repeat(panel), run)

    asyncio.run(session())


def test_running_the_cell_again_halts_the_old_panel():
    async def session():
        old = dashboard("a2c", **ENDLESS)
        old.buttons["Train"].click()
        await until_it_advances(old)
        dashboard("a2c")
        step = old.runs[0].step
        await asyncio.sleep(0.05)
        assert old.runs[0].step == step

    asyncio.run(session())


def test_an_error_in_the_background_shows_as_text(monkeypatch):
    def broken(*_):
        raise RuntimeError("<b>my bug</b>")

    async def session():
        panel = dashboard("a2c", **SMALL)
        panel.buttons["Train"].click()
        while panel.state == "training":
            await asyncio.sleep(0.01)
        assert "RuntimeError: &lt;b&gt;my bug" in panel.error.value
        assert not panel.buttons["Train"].disabled

    monkeypatch.setattr(a2c, "actor_loss", broken)
    asyncio.run(session())


def test_a_bad_seed_shows_in_the_panel():
    panel = dashboard("a2c", **SMALL)
    panel.seed.value = -1
    panel.buttons["Train"].click()
    assert "seed must be from 0" in panel.error.value
    assert (panel.runs, panel.state) == ([], "idle")


def test_on_colab_train_blocks_and_an_interrupt_pauses(monkeypatch):
    pending = [signal.SIGINT]

    def spoil(*result):
        if pending:
            signal.raise_signal(pending.pop())
        return result

    async def session():
        panel = dashboard("a2c", lambda: Sabotaged(spoil), **SMALL | {"total_steps": 100_000})
        panel.buttons["Train"].click()
        assert panel.state == "paused"
        assert panel.runs[0].step >= 240

    monkeypatch.setitem(sys.modules, "google.colab", object())
    asyncio.run(session())


def test_the_oldest_run_makes_room():
    panel = dashboard("a2c", **SMALL | {"total_steps": 1})
    for seed in range(9):
        panel.seed.value = seed
        panel.buttons["Train"].click()
    assert [run.seed for run in panel.runs] == list(range(2, 9))


def test_the_controls_start_from_the_run_to_compare_with():
    run = rlcourse.train("a2c", "Acrobot-v1", seed=5, gamma=0.9, progress=False, **SMALL)
    panel = dashboard("a2c", runs=run, featured="gamma")
    panel.buttons["Train"].click()
    assert same_state(*panel.runs)
