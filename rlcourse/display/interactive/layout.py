"""The dashboard's widgets and their places. It fits a window of 1280 x 720."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ipywidgets

from rlcourse.display.interactive import widgets
from rlcourse.display.interactive.controls import TOOLTIP, Controls, cell, looks

_BUTTONS = {
    "Train": ("play", "Start a new run, or go on with a paused one"),
    "Pause": ("pause", "Halt the run, to go on later"),
    "Stop": ("stop", "End the run and score it"),
    "Reset": ("undo", "Put the hyperparameters and the seed back"),
    "More": ("sliders", "Show or fold away the other hyperparameters"),
    "Replay": ("film", "Watch the chosen run's agent play one episode"),
    "Python": ("code", "Show the code that repeats the chosen run"),
    "Go on": ("forward", "Train the chosen run to its end"),
    "Save": ("save", "Copy the chosen run to the folder, or to a new one in it if it is in use"),
    "Clear": ("eraser", "Put this environment's runs away"),
    "Restore": ("history", "Bring back the runs that Clear put away"),
}
# Where the window is too low for the panel, the figure shrinks. A large film replaces it.
# A slider's readout takes the place of the box to type in only while the slider is dragged.
_STYLE = """<style>
.rl-panel { --jp-widgets-inline-height: 22px; max-width: 830px; }
.rl-panel:not(.rl-More) { max-height: max(590px, 100vh - 130px); }
.rl-panel > *, .rl-side > * { flex: none; }
.rl-panel > .rl-figures { flex: 0 1 auto; height: 314px; min-height: 200px; }
.rl-figures > img {
  height: 100%; margin: 0; overflow: hidden; object-fit: contain; object-position: left; }
.rl-panel .rl-side { display: none; flex: 1 1 0; overflow: auto; }
.rl-side > img { max-height: 100%; margin: 0; }
.rl-panel:is(.rl-Replay, .rl-Python) .rl-side { display: flex; }
:is(.rl-Replay, .rl-Python) .rl-figures > img { aspect-ratio: 45 / 34; object-fit: cover; }
.rl-Replay > .rl-figures:has(.rl-large) { height: 500px; }
.rl-Replay > .rl-figures:has(.rl-large) > img { display: none; }
.rl-panel .rl-runs { flex: 1 1 300px; max-height: 164px; overflow: auto; }
.rl-panel .jupyter-button { padding: 0 4px; }
.rl-field .widget-readout { display: none; }
.rl-field:has(.noUi-active, .ui-state-active) .rl-typed { display: none; }
.rl-field:has(.noUi-active, .ui-state-active) .widget-readout {
  display: block; flex: 0 0 88px; max-width: 88px; margin: 0; }
.rl-runs table { width: 100%; border-collapse: collapse; }
.rl-runs td, .rl-runs th { padding: 0 6px; line-height: 18px; text-align: left; }
.rl-runs td { vertical-align: top; overflow-wrap: anywhere; }
.rl-runs tr > :first-child { width: 1%; white-space: nowrap; }
.rl-runs tr > :last-child { white-space: nowrap; text-align: right; }
</style>"""


def _row(*children: ipywidgets.Widget, **layout: Any) -> ipywidgets.Box:
    return ipywidgets.Box(children, layout={"flex_flow": "row wrap", **layout})


def is_visible(widget: ipywidgets.Widget) -> bool:
    return widget.layout.display != "none"


class Layout:
    def __init__(self, controls: Controls) -> None:
        self.controls, self._listing = controls, False
        self.task = ipywidgets.Dropdown(**looks("env", "Each brings its tuned hyperparameters"))
        self.seed = ipywidgets.IntText(
            **looks("seed", "The same seed and hyperparameters give the same run")
        )
        self.chosen = ipywidgets.Dropdown(
            layout={"width": "80px"}, **{TOOLTIP: "The run that these buttons act on"}
        )
        self.folder = ipywidgets.Text(placeholder="a folder", layout={"width": "248px"})
        self.folder.add_class("rl-folder")
        self.buttons = buttons = {
            name: ipywidgets.Button(
                description=name, icon=icon, tooltip=help, layout={"width": "80px"}
            )
            for name, (icon, help) in _BUTTONS.items()
        }
        buttons["Train"].button_style = "primary"
        self.status, self.error, self.note = (ipywidgets.HTML() for _ in range(3))
        self.code, self.samples, self.results = (ipywidgets.HTML() for _ in range(3))
        self.figure, self.film = ipywidgets.Image(), widgets.picture()
        side = ipywidgets.VBox([self.code, self.film]).add_class("rl-side")
        actions = ipywidgets.VBox(
            [
                _row(self.chosen, buttons["Replay"], buttons["Python"], buttons["Go on"]),
                _row(self.folder, buttons["Save"]),
                _row(buttons["Clear"], buttons["Restore"]),
            ]
        )
        self._box = ipywidgets.VBox(
            [
                ipywidgets.HTML(_STYLE, layout={"display": "none"}),
                _row(cell(self.task), cell(self.seed)),
                controls.box,
                _row(*list(buttons.values())[:5], self.status),
                self.error,
                ipywidgets.HBox([self.figure, side]).add_class("rl-figures"),
                self.samples,
                _row(self.results.add_class("rl-runs"), actions),
                self.note,
            ]
        ).add_class("rl-panel")
        self._close_side()

    @contextmanager
    def _quietly(self) -> Iterator[None]:
        """Set a menu without acting on it."""
        self._listing = True
        try:
            yield
        finally:
            self._listing = False

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        """Jupyter hides the errors and warnings of a callback, so the panel has to show them."""
        with warnings.catch_warnings(record=True) as caught:
            try:
                yield
            except Exception as error:
                self.error.value = widgets.error_html(error)
        for text in dict.fromkeys(widgets.preformatted(str(one.message)) for one in caught):
            self.note.value += text * (text not in self.note.value)

    def _reveal(self, button: str, visible: bool) -> None:
        """The film and the code cover the diagnostics, so that the panel does not grow."""
        part = {"More": self.controls.rest, "Replay": self.film, "Python": self.code}[button]
        part.layout.display = None if visible else "none"
        self.buttons[button].button_style = "info" if visible else ""
        (self._box.add_class if visible else self._box.remove_class)(f"rl-{button}")

    def _close_side(self) -> None:
        self._reveal("Replay", False)
        self._reveal("Python", False)

    def _ipython_display_(self) -> None:
        widgets.show(self._box, bytes(self.figure.value), "<run this cell for the dashboard>")
