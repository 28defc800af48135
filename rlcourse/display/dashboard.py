"""Train, pause and compare runs from a panel of controls."""

import asyncio
import html
import sys
import time
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any

import ipywidgets

from rlcourse.bases import chosen_base
from rlcourse.data import Progress
from rlcourse.display import widgets
from rlcourse.display.controls import Controls, looks
from rlcourse.display.episodes import replay
from rlcourse.display.recipe import recipe
from rlcourse.envs.tasks import EnvSource
from rlcourse.figures.chart import Chart
from rlcourse.figures.labels import labels
from rlcourse.figures.live import Pacer
from rlcourse.figures.style import COLOURS
from rlcourse.runs.api import start
from rlcourse.runs.catalog import LessonSource, default_task, find_lesson
from rlcourse.runs.interrupts import deferred_interrupt
from rlcourse.runs.run import Run

_SLICE, _BREATH = 0.05, 0.005  # seconds of training, then of listening for clicks
_LATEST: dict[str, "Dashboard"] = {}  # by lesson, so that re-running a cell stops the old panel


@dataclass
class _Entry:
    run: Run
    colour: str
    score: float | None = None


class Dashboard:
    """`state` is "idle", "training" or "paused". `runs` lists the runs, oldest first."""

    def __init__(
        self,
        lesson: LessonSource,
        env: EnvSource | None,
        runs: Sequence[Run],
        featured: Sequence[str],
        settings: dict[str, Any],
    ) -> None:
        self._lesson = find_lesson(lesson)
        self._lesson_code = repr(lesson) if isinstance(lesson, str) else "(Config, Agent, train)"
        self._overrides = {name: value for name, value in settings.items() if name != "demos"}
        if env is None:
            env = runs[-1].env if runs else default_task(self._lesson.Config)
        like_latest: dict[str, Any] = {}  # so that changing one setting changes only one
        if runs and runs[-1].env == env and runs[-1].config.lesson == self._lesson.Config.lesson:
            known = self._lesson.Config.settings().keys() - runs[-1].config.idle_settings().keys()
            like_latest = {k: v for k, v in vars(runs[-1].config).items() if k in known}
            like_latest |= {"seed": runs[-1].seed, "demos": runs[-1].demos}
        self._blank = start(self._lesson, env, **like_latest | settings)
        self._first = self._blank
        self._entries: list[_Entry] = []
        for run in runs:
            self._add(run).score = run.evaluate().mean
        self.state = "idle"
        self._kernel = widgets.KernelLoop()
        self._task: asyncio.Task[None] | None = None
        self._updates: Generator[Progress, None, None] = self._blank.until(None)  # never advanced
        self._chart, self.pacer = Chart(), Pacer(self._blank)
        self._build(featured)
        self._show()

    def _build(self, featured: Sequence[str]) -> None:
        blank = self._blank
        self.controls = Controls(blank.config, featured, self._guarded(self._apply_settings))
        tasks = {blank.task: blank.env} | {name: name for name in blank.config.presets}
        self.task = ipywidgets.Dropdown(
            options=list(tasks.items()),
            value=blank.env,
            **looks("task", "Choosing a task loads its tuned settings"),
        )
        self.task.observe(self._guarded(self._change_task), "value")
        self.seed = ipywidgets.IntText(
            blank.seed, **looks("seed", "The same seed and settings give the same run")
        )
        actions = {
            "Train": (self.train, "play", "Start a new run, or go on with a paused one"),
            "Pause": (self.pause, "pause", "Halt the run, to go on later"),
            "Stop": (self.stop, "stop", "End the run and score it"),
            "Replay": (self.replay, "film", "Watch the latest agent play one episode"),
            "Clear": (self.clear, "eraser", "Forget the runs so far"),
        }
        self.buttons = {}
        for name, (action, icon, help) in actions.items():
            self.buttons[name] = ipywidgets.Button(
                description=name, icon=icon, tooltip=help, layout={"width": "92px"}
            )
            self.buttons[name].on_click(self._guarded(action))
        self.buttons["Train"].button_style = "primary"
        self.status, self.error, self.results, self.code = (ipywidgets.HTML() for _ in range(4))
        self.figure, self.film = widgets.picture(), widgets.picture()
        self.film.format, self.film.layout.display = "gif", "none"
        wrap = {"flex_flow": "row wrap"}
        self._box = ipywidgets.VBox(
            [
                ipywidgets.Box([self.task, self.seed], layout=wrap),
                self.controls.box,
                ipywidgets.Box([*self.buttons.values(), self.status], layout=wrap),
                self.error,
                self.figure,
                ipywidgets.Box([self.film, self.results], layout=wrap),
                self.code,
            ],
            layout={"max_width": "920px"},
        )

    @property
    def runs(self) -> list[Run]:
        return [entry.run for entry in self._entries]

    def train(self) -> None:
        if self.state == "training":
            return
        if self.state == "idle":
            chosen = {"seed": self.seed.value, "demos": self._blank.demos, **self.controls.values}
            run = start(self._lesson, self.task.value, **chosen)
            self._add(run)
            self.pacer = Pacer(run)
            self.film.layout.display = "none"
        self._updates = self.runs[-1].until(None)
        self.state = "training"
        self._show(draw=False)
        # Colab is reported not to show updates made after a callback, so there Train blocks.
        if self._kernel.loop is None or "google.colab" in sys.modules:
            with deferred_interrupt() as asked:
                while self.advance(_SLICE):
                    if asked.is_set():
                        self.pause()
        elif self._task is None or self._task.done():
            self._task = self._kernel.loop.create_task(self._train_in_background())

    async def _train_in_background(self) -> None:
        try:
            while self.advance(_SLICE):
                await asyncio.sleep(_BREATH)
        except Exception as error:
            self.error.value = widgets.error_html(error)

    def advance(self, seconds: float) -> bool:
        """Train for about that long, and say whether there is more to do."""
        if self.state != "training":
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
                self._draw()
            self._show_status()
        except BaseException:
            self._halt("idle")
            self._show()
            raise
        return True

    def pause(self) -> None:
        if self.state == "training":
            self._halt("paused")
            self._show()

    def stop(self) -> None:
        if self.state != "idle":
            self._halt("idle")
            self._show()
            entry = self._entries[-1]
            entry.score = entry.run.evaluate().mean
            self._show(draw=False)

    def replay(self) -> None:
        self.film.value = replay(self._shown()[-1].run).gif
        self.film.layout.display = None

    def clear(self) -> None:
        self._entries = [] if self.state == "idle" else self._entries[-1:]
        self.film.layout.display = "none"
        self._show()

    def _halt(self, state: str) -> None:
        self.state = state
        self._updates.close()  # which ends any workers

    def _add(self, run: Run) -> _Entry:
        """Take a free colour, or that of the oldest run, which then makes room."""
        if len(self._entries) == len(COLOURS):
            del self._entries[0]
        taken = {entry.colour for entry in self._entries}
        self._entries.append(_Entry(run, next(c for c in COLOURS if c not in taken)))
        return self._entries[-1]

    def _guarded(self, action: Callable[[], None]) -> Callable[..., None]:
        def run() -> None:
            self.error.value = ""
            try:
                action()
            except Exception as error:
                self.error.value = widgets.error_html(error)

        return lambda *_: self._kernel.call(run)

    def _apply_settings(self) -> None:
        if self.state != "idle":
            self.runs[-1].configure(**self.controls.values)
            self._show(draw=self.state == "paused")
        elif not chosen_base(self._blank.config).items() <= self.controls.values.items():
            self._change_base()

    def _change_base(self) -> None:
        """Take on the new base's defaults, apart from the settings that were moved from the old."""
        config, task = self._blank.config, self.task.value
        usual = vars(
            config.for_task(task if isinstance(task, str) else None, **chosen_base(config))
        )
        moved = {name: v for name, v in self.controls.values.items() if v != usual[name]}
        idle = config.changed(**moved).idle_settings()
        moved = {name: value for name, value in moved.items() if name not in idle}
        self._blank = start(self._lesson, task, demos=self._blank.demos, **moved)
        self.controls.show(self._blank.config)
        self._show()

    def _change_task(self) -> None:
        demos = self._first.demos if self.task.value == self._first.env else None
        self._blank = start(self._lesson, self.task.value, demos=demos, **self._overrides)
        self.controls.show(self._blank.config)
        self.film.layout.display = "none"
        self._show()

    def _shown(self) -> list[_Entry]:
        return [entry for entry in self._entries if entry.run.env == self.task.value]

    def _draw(self) -> None:
        shown = self._shown() or [_Entry(self._blank, COLOURS[0])]
        with self.pacer.drawing():
            self.figure.value = self._chart.png(
                [entry.run for entry in shown],
                goal=shown[-1].run.config.total_steps,
                final=self.state == "idle",
                colours=[entry.colour for entry in shown],
            )

    def _show(self, draw: bool = True) -> None:
        shown, busy = self._shown(), self.state != "idle"
        self.controls.lock(busy)
        self.task.disabled = self.seed.disabled = busy
        self.buttons["Train"].disabled = self.state == "training"
        self.buttons["Pause"].disabled = self.state != "training"
        self.buttons["Stop"].disabled = not busy
        self.buttons["Replay"].disabled = self.buttons["Clear"].disabled = not shown
        self._show_status()
        self.results.value = _results(shown)
        self.code.value = ""
        if shown:
            code = recipe(shown[-1].run, self._lesson_code, as_far_as_trained=not busy)
            self.code.value = widgets.preformatted(f"# To repeat the latest run:\n{code}")
        if draw:
            self._draw()

    def _show_status(self) -> None:
        run, text = self._blank, "Ready"
        if shown := self._shown():
            run = shown[-1].run
            word = "finished" if run.step >= run.config.total_steps else "stopped"
            word = word if self.state == "idle" else self.state
            text = f"{word.capitalize()}: {run.step:,} steps, {run.history.seconds:.1f} s"
            text += " on the CPU" if run.device.type == "cpu" else " on the GPU"
        self.status.value = f'&ensp;<span title="{html.escape(str(run.placement))}">{text}</span>'

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        return widgets.bundle(
            self._box, bytes(self.figure.value), "<run this cell for the dashboard>"
        )


def _results(entries: Sequence[_Entry]) -> str:
    if not entries:
        return ""
    cell = '<td style="padding:0 8px;line-height:1.5;text-align:{}">{}</td>'.format
    rows = [cell("left", "<b>run</b>") + cell("right", "<b>greedy score, 20 episodes</b>")]
    for entry, label in zip(entries, labels([entry.run for entry in entries]), strict=True):
        name = f'<span style="color:{entry.colour}">■</span> {html.escape(label)}'
        score = "" if entry.score is None else f"{entry.score:.1f}"
        rows.append(cell("left", name) + cell("right", score))
    return "<table>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>"


def dashboard(
    lesson: LessonSource,
    env: EnvSource | None = None,
    *,
    runs: Sequence[Run] = (),
    featured: Sequence[str] = (),
    **settings: Any,
) -> Dashboard:
    """A panel that trains `lesson`, with `runs` to compare with and `featured` settings in view."""
    runs = [runs] if isinstance(runs, Run) else runs
    featured = [featured] if isinstance(featured, str) else featured
    panel = Dashboard(lesson, env, runs, featured, settings)
    name = find_lesson(lesson).Config.lesson
    if name in _LATEST:
        _LATEST[name].pause()
    _LATEST[name] = panel
    return panel
