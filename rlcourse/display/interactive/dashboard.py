"""Train, pause and compare runs from a panel of controls."""

import asyncio
import html
import sys
import time
from collections.abc import Callable, Generator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from rlcourse.bases import chosen_base
from rlcourse.config import BaseConfig
from rlcourse.data import Progress
from rlcourse.display.chart import Chart
from rlcourse.display.episodes import has_film, replay
from rlcourse.display.interactive import widgets
from rlcourse.display.interactive.controls import Controls, in_use
from rlcourse.display.interactive.layout import Layout, is_visible
from rlcourse.display.interactive.run_list import Entry, RunList, drawn, table
from rlcourse.display.interactive.snippets import loading_code
from rlcourse.display.labels import sample_lines
from rlcourse.display.live import Pacer
from rlcourse.display.progress import in_notebook
from rlcourse.display.style import Picture
from rlcourse.envs.spec import id_of
from rlcourse.errors import UsageError
from rlcourse.runs.api import start
from rlcourse.runs.interrupts import deferred_interrupt
from rlcourse.runs.kinds import Task
from rlcourse.runs.registry import LessonSource, find_lesson
from rlcourse.runs.run import Run
from rlcourse.runs.unused_settings import task_facts

_SLICE, _BREATH = 0.05, 0.005  # seconds of training, then of listening for clicks
_OF_ONE_ENV = ("demos", "seed", "env_kwargs", "mask_actions", "pairs")  # not carried to another
_LATEST: dict[str, "Dashboard"] = {}  # by lesson, so that re-running a cell finds the old panel


class Dashboard(Layout):
    """`state` is "idle", "training" or "paused". `runs` lists the runs, oldest first."""

    def __init__(
        self,
        lesson: LessonSource,
        env: Task | None,
        runs: Sequence[Run],
        featured: Sequence[str],
        settings: dict[str, Any],
        kept: RunList | None = None,
    ) -> None:
        self._lesson = find_lesson(lesson)
        self._overrides = {k: v for k, v in settings.items() if k not in _OF_ONE_ENV}
        self._lesson.Config.refuse_unknown(self._overrides)
        if runs and (env is None or env == id_of(runs[-1].env)):
            env, settings = runs[-1].env, {"env_kwargs": runs[-1].env_kwargs} | settings
        like_latest: dict[str, Any] = {}  # so that changing one setting changes only one
        if runs and runs[-1].env == env and runs[-1].config.lesson == self._lesson.Config.lesson:
            known = self._lesson.Config.settings().keys() - runs[-1].config.idle_settings().keys()
            like_latest = {k: v for k, v in vars(runs[-1].config).items() if k in known}
            config = self._lesson.Config.for_task(id_of(env), **like_latest | self._overrides)
            like_latest = in_use(like_latest, config, task_facts(runs[-1].envs))
            like_latest |= {"seed": runs[-1].seed, "demos": runs[-1].demos}
        self._first = self._blank = start(self._lesson, env, **like_latest | settings)
        self._kernel = widgets.KernelLoop()
        # Colab is reported not to show updates made after a callback, so there Train blocks.
        self._blocks = self._kernel.loop is None or "google.colab" in sys.modules
        super().__init__(
            Controls(self._blank.config, featured, self._guarded(self._apply_settings))
        )
        self._kept = kept or RunList()
        for run in runs:
            self._kept.add(run).score = run.evaluate()
        self._kept.compare_with(self._lesson)
        self.state = "idle"
        self._active: Entry | None = None  # the run that is training or paused
        self._picked: Entry | None = None
        self._refusal = self._suggested = ""
        self._background: asyncio.Task[None] | None = None
        self._updates: Generator[Progress, None, None] = self._blank.until(None)  # never advanced
        self._chart, self.pacer = Chart(), Pacer(self._blank)
        self.task.options = self._kept.environments(self._first)
        self.task.value, self.seed.value = self._blank.env, self._blank.seed
        self._open(self._blank, self._blank.config)
        self._connect()

    def _connect(self) -> None:
        actions: dict[str, Callable[[], None]] = {
            "Pause": self.pause,
            "Stop": self.stop,
            "Reset": self._reset,
            "More": lambda: self._reveal("More", not is_visible(self.controls.rest)),
            "Replay": lambda: self._show_film(not is_visible(self.film)),
            "Python": self._toggle_code,
            "Go on": self._go_on,
            "Save": self._save,
            "Clear": self._clear,
            "Restore": self._restore,
        }
        for name, action in actions.items():
            self.buttons[name].on_click(self._guarded(action))
        # A click on Train is often what ends the typing, and must not wipe out the answer to it.
        self.buttons["Train"].on_click(self._guarded(self.train, keep_refusal=True))
        change_env, pick = self._guarded(self._change_env), self._guarded(self._pick)
        self.task.observe(lambda _: self._listing or change_env(), "value")
        self.chosen.observe(lambda _: self._listing or pick(), "value")
        self.seed.observe(self._guarded(self._enable), "value")

    def _guarded(
        self, action: Callable[[], None], keep_refusal: bool = False
    ) -> Callable[..., None]:
        def run() -> None:
            self.error.value, self._refusal = self._refusal * keep_refusal, ""
            self.note.value = ""
            with self._reporting():
                action()

        return lambda *_: self._kernel.call(run)

    @property
    def runs(self) -> list[Run]:
        return [entry.run for entry in self._kept.entries if not entry.cleared]

    # Training.

    def train(self) -> None:
        if self.state == "training":
            return
        if self._active is None:
            chosen = in_use(self.controls.values, self.controls.config, self.controls.facts)
            chosen |= {"seed": self.seed.value, "demos": self._blank.demos}
            self._active = self._kept.add(start(self._lesson, self._blank.origin.env, **chosen))
            self._kept.compare_with(self._lesson)
            self._picked = None
        self._close_side()
        self._updates, self.pacer = self._active.run.until(None), Pacer(self._active.run)
        self.state = "training"
        self._show(draw=False)
        if self._blocks:
            with deferred_interrupt() as asked:
                while self.advance(_SLICE):
                    if asked.is_set():
                        self.pause()
        elif self._kernel.loop and (self._background is None or self._background.done()):
            self._background = self._kernel.loop.create_task(self._train_in_background())

    async def _train_in_background(self) -> None:
        while self.state == "training":
            with self._reporting():
                self.advance(_SLICE)
            await asyncio.sleep(_BREATH)

    def advance(self, seconds: float) -> bool:
        """Train for about that long, and say whether there is more to do."""
        if self.state != "training" or (entry := self._active) is None:
            return False
        deadline = time.perf_counter() + seconds
        try:
            for _ in self._updates:
                if time.perf_counter() >= deadline:
                    break
            else:
                self.stop()
                return False
            if self.pacer.due():
                with self.pacer.drawing():
                    self._draw()
            self._show_status()
        except BaseException as error:
            entry.failed = self._active is entry and isinstance(error, Exception)
            self._halt("idle")
            self._show()
            raise
        return True

    def pause(self) -> None:
        if self.state == "training":
            self._halt("paused")
            self._show()

    def stop(self) -> None:
        if entry := self._active:
            self._halt("idle")
            self._show()
            entry.score = entry.run.evaluate()
            self._show(draw=False)

    def _halt(self, state: str) -> None:
        self.state = state
        if state == "idle":
            self._active = None
        self._updates.close()  # which ends any workers

    def _go_on(self) -> None:
        """Take up a stopped run. One that failed waits, so that its cause can be undone."""
        entry = self._chosen()
        failed, entry.score, entry.failed = entry.failed, None, False
        self._active, self.state = entry, "paused"
        self.seed.value = entry.run.seed
        self.controls.show(entry.run.config)
        if failed:
            self._show()
        else:
            self.train()

    # The chosen run.

    def _chosen(self) -> Entry:
        if not (shown := self._shown()):
            raise UsageError("There is no run here yet. Press Train.")
        return self._picked if self._picked in shown and self._picked else shown[-1]

    def _pick(self) -> None:
        self._picked = self.chosen.value
        self._show()
        if is_visible(self.film):
            self._show_film(True)

    def _show_film(self, visible: bool) -> None:
        self._reveal("Replay", False)  # so that an error leaves no other run's film in view
        if visible:
            film = replay(self._chosen().run)
            self.film.format, self.film.value = film.format, film.animation
            (self.film.add_class if film.format == "avif" else self.film.remove_class)("rl-large")
            self._reveal("Replay", True)

    def _toggle_code(self) -> None:
        self._show(draw=False)  # the notebook's names may hold other things by now
        self._reveal("Python", not is_visible(self.code))

    def _save(self) -> None:
        entry, typed = self._chosen(), self.folder.value.strip()
        if not typed:
            raise UsageError("Name a folder to save the run in.")
        try:
            folder = entry.save(Path(typed).expanduser())
        except OSError as error:
            raise UsageError(f"Cannot save in {typed}: {error.strerror or error}.") from None
        self._suggest_folder()
        said = f"# Saved run {entry.number} in {folder}. To open it:"
        self.note.value = widgets.preformatted(f"{said}\n{loading_code(entry.run, folder)}")

    def _suggest_folder(self) -> None:
        """A name that is free, unless the user has typed their own."""
        if self._shown() and self.folder.value in ("", self._suggested):
            self.folder.value = self._suggested = str(self._chosen().free_folder(Path("runs")))

    def _clear(self) -> None:
        for entry in self._shown():
            entry.cleared = entry is not self._active
        self._close_side()
        self._show()

    def _restore(self) -> None:
        for entry in self._kept.of(self._blank.env, cleared=True):
            entry.cleared = False
        self._show()

    # Hyperparameters. One that is refused leaves the panel as it was.

    def _apply_settings(self) -> None:
        before = self.controls.config
        try:
            config = self.controls.wanted()
            if self._active:
                changes = config.differences(self._active.run.config)
                self._active.run.configure(**in_use(changes, config, self.controls.facts))
            elif chosen_base(config) != chosen_base(before):
                config = self._on_other_base(before, config)
        except Exception as error:
            self.controls.show(before)
            unchanged = widgets.preformatted("The hyperparameters are as they were.")
            self.error.value = self._refusal = widgets.error_html(error) + unchanged
        else:
            self.controls.show(config)
        self._show(draw=self.state == "paused")

    def _on_other_base(self, before: BaseConfig, config: BaseConfig) -> BaseConfig:
        """The new base's defaults, apart from values that were moved from the old one's."""
        task = id_of(self._blank.env)
        moved = config.differences(config.for_task(task, **chosen_base(before)))
        moved = {name: v for name, v in moved.items() if name not in config.idle_settings()}
        return config.for_task(task, **moved)

    def _change_env(self) -> None:
        env = self.task.value
        try:
            if env == self._first.env:
                self._open(self._first, self._first.config)
            else:
                last = next((run for run in self.runs[::-1] if run.env == env), None)
                demos, kwargs = (last.demos, last.env_kwargs) if last else (None, None)
                config = self._lesson.Config.for_task(id_of(env), **self._overrides)
                on_any_task = in_use(self._overrides, config, task_facts(None))
                blank = start(self._lesson, env, demos=demos, env_kwargs=kwargs, **on_any_task)
                self._open(blank, blank.config.changed(**self._overrides))
        except Exception:
            with self._quietly():
                self.task.value = self._blank.env
            raise

    def _open(self, blank: Run, config: BaseConfig) -> None:
        self.controls.facts, self._blank, self._opened_with = task_facts(blank.envs), blank, config
        self.controls.show(config)
        self._close_side()
        self._show()

    def _reset(self) -> None:
        self.seed.value = self._first.seed
        self.controls.show(self._opened_with)
        self._show(draw=False)

    # Showing.

    def _shown(self) -> list[Entry]:
        return self._kept.of(self._blank.env)

    def _in_figure(self) -> list[Entry]:
        shown = self._shown()
        return drawn(shown, self._chosen(), self._active) if shown else []

    def _drawn_on(self, chart: Chart, legend: bool) -> Picture:
        entries = self._in_figure() or [Entry(self._blank, 1)]
        runs, colours = [one.run for one in entries], [one.colour for one in entries]
        return chart.draw(runs, goal=runs[-1].config.total_steps, colours=colours, legend=legend)

    def save(self, path: str | PathLike[str]) -> None:
        """The figure of the runs in view, with a legend."""
        self._drawn_on(Chart(), legend=True).save(path)

    def _draw(self) -> None:
        picture = self._drawn_on(self._chart, legend=False)
        self.figure.value = picture.png(compression=6 if self.state == "idle" else 1)
        lines = "".join(sample_lines(entry.run) for entry in self._in_figure()[-1:])
        self.samples.value = lines and widgets.preformatted(lines)

    def _show(self, draw: bool = True) -> None:
        shown = self._shown()
        self._enable()
        self._show_status()
        with self._quietly():
            self.chosen.options = tuple((f"run {entry.number}", entry) for entry in shown)
            self.chosen.value = self._chosen() if shown else None
        self.results.value = table(shown, self._in_figure(), self._active, self.state)
        code = self._chosen().python(ended=self._chosen() is not self._active) if shown else ""
        self.code.value = code and widgets.preformatted(code)
        self._suggest_folder()
        if draw:
            self._draw()

    def _enable(self) -> None:
        shown, busy, controls = self._shown(), self.state != "idle", self.controls
        resumable = bool(shown) and self._chosen().unfinished
        resumable = resumable and type(self._chosen().run.config) is self._lesson.Config
        moved = (controls.config, self.seed.value) != (self._opened_with, self._first.seed)
        enabled = dict.fromkeys(("Python", "Save"), bool(shown)) | {
            "Replay": bool(shown) and has_film(self._blank),
            "Train": self.state != "training",
            "Pause": self.state == "training" and not self._blocks,
            "Stop": self.state == "paused" or (busy and not self._blocks),
            "Reset": moved and not busy,
            "More": bool(controls.rest.children),
            "Go on": resumable and not busy,
            "Clear": any(entry is not self._active for entry in shown),
            "Restore": bool(self._kept.of(self._blank.env, cleared=True)),
        }
        for name, button in self.buttons.items():
            button.disabled = not enabled[name]
        controls.lock(busy)
        self.seed.disabled, self.task.disabled = busy, busy or len(self.task.options) < 2
        self.folder.disabled, self.chosen.disabled = not shown, len(shown) < 2

    def _show_status(self) -> None:
        run, text = self._blank, "Ready"
        if self._shown():
            entry = self._active or self._chosen()
            run, word = entry.run, self.state if self._active else entry.ending
            text = f"{word.capitalize()}: {run.step:,} steps, {run.history.seconds:.1f} s"
            text += " on the CPU" if run.device.type == "cpu" else " on the GPU"
            text += ". Interrupt to pause" * (self._blocks and self.state == "training")
        self.status.value = f'&ensp;<span title="{html.escape(str(run.placement))}">{text}</span>'


def dashboard(
    lesson: LessonSource,
    env: Task | None = None,
    *,
    runs: Sequence[Run] = (),
    featured: Sequence[str] = (),
    **settings: Any,
) -> Dashboard:
    """A panel that trains `lesson`, with `runs` to compare with and `featured` sliders in view.

    In a notebook it also has the runs of the lesson's earlier panels.
    """
    runs = [runs] if isinstance(runs, Run) else runs
    featured = [featured] if isinstance(featured, str) else featured
    name = find_lesson(lesson).Config.lesson
    kept = None
    if old := _LATEST.get(name):
        old.pause()
        if in_notebook():
            old._guarded(old.stop)()
            kept = old._kept
    _LATEST[name] = Dashboard(lesson, env, runs, featured, settings, kept)
    return _LATEST[name]
