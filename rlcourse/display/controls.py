"""Widgets generated from a Config's fields."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import ipywidgets

from rlcourse.config import BaseConfig, Setting
from rlcourse.errors import unknown

_TOOLTIP = (
    "tooltip" if ipywidgets.DOMWidget.class_traits().get("tooltip") else "description_tooltip"
)


def looks(name: str, help: str) -> dict[str, Any]:
    """The label, hover text and size that every control has."""
    return {
        "description": name,
        _TOOLTIP: help,
        "style": {"description_width": "165px"},
        "layout": {"width": "430px"},
    }


def _rungs(low: float, high: float) -> list[int]:
    """Round whole numbers on a log scale: powers of two for sizes, 1-2-5 for long counts."""
    if high <= 2**16:
        rungs = [2**power for power in range(17)]
    else:
        rungs = [
            lead * 10**power // 10 for power in range(1, 11) for lead in (10, 15, 20, 30, 50, 70)
        ]
    return [rung for rung in (0, *rungs) if low <= rung <= high]


def _control(name: str, setting: Setting, value: Any) -> ipywidgets.Widget:
    common = {"value": value, **looks(name, setting.help)}
    if setting.kind is bool:
        return ipywidgets.Checkbox(**common)
    if setting.choices:
        return ipywidgets.Dropdown(options=setting.choices, **common)
    common["continuous_update"] = False
    if setting.kind is str:
        return ipywidgets.Text(**common)
    low, high = setting.slider or (setting.low, setting.high)
    low, high = min(low, value), max(high, value)
    if not math.isfinite(high - low):
        return (ipywidgets.IntText if setting.kind is int else ipywidgets.FloatText)(**common)
    if setting.kind is int and setting.log:
        rungs = sorted({*_rungs(low, high), value})
        return ipywidgets.SelectionSlider(options=[(f"{n:,}", n) for n in rungs], **common)
    if setting.kind is int:
        return ipywidgets.IntSlider(min=low, max=high, **common)
    common["readout_format"] = ".3g"
    if setting.log and low > 0:
        return ipywidgets.FloatLogSlider(
            min=math.log10(low), max=math.log10(high), step=0.05, **common
        )
    step = 10.0 ** math.floor(math.log10((high - low) / 50 or 1))
    return ipywidgets.FloatSlider(min=low, max=high, step=step, **common)


class Controls:
    """A control per field: the `featured` in view, the rest folded. `values` is what they say."""

    def __init__(
        self, config: BaseConfig, featured: Sequence[str], on_change: Callable[[], None]
    ) -> None:
        self._settings = {
            name: setting
            for name, setting in config.settings().items()
            if setting.kind is not object
        }
        for name in featured:
            if name not in self._settings:
                raise unknown("setting", name, self._settings)
        own = [name for name in self._settings if name not in BaseConfig.settings()]
        self._featured = list(featured) or ["total_steps", *own[:5]]
        self._on_change = on_change
        self._front, self._rest = (ipywidgets.Box(layout={"flex_flow": "row wrap"}) for _ in "12")
        folded = ipywidgets.Accordion([self._rest], selected_index=None)
        folded.set_title(0, "All other settings")
        self.box = ipywidgets.VBox([self._front, folded])
        self.widgets: dict[str, ipywidgets.Widget] = {}
        self.show(config)

    def show(self, config: BaseConfig) -> None:
        """Take on `config`'s values, with ranges wide enough to hold them."""
        idle = config.idle_settings()
        self.values = {name: value for name, value in vars(config).items() if name not in idle}
        replaced, self.widgets = self.widgets, {}
        for name, setting in self._settings.items():
            self.widgets[name] = _control(name, setting, getattr(config, name))
            self.widgets[name].observe(partial(self._moved, name), "value")
        live = {k: w for k, w in self.widgets.items() if k not in idle}
        self._front.children = [live[name] for name in self._featured if name in live]
        self._rest.children = [w for name, w in live.items() if name not in self._featured]
        for widget in replaced.values():
            widget.close()

    def lock(self, locked: bool) -> None:
        """Disable, or enable again, the settings that cannot change during a run."""
        for name, widget in self.widgets.items():
            widget.disabled = locked and self._settings[name].fixed

    def _moved(self, name: str, change: dict[str, Any]) -> None:
        value = change["new"]
        if isinstance(change["owner"], ipywidgets.FloatSlider | ipywidgets.FloatLogSlider):
            value = float(f"{value:.3g}")  # as the readout shows it
        self.values[name] = value
        self._on_change()
