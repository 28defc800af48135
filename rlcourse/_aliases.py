"""Released module paths that have moved. People's notebooks still import them."""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_DRAWN = "reinforce a2c ppo sil sac discrete_sac bc sqil dsac a3c impala your_own_task"

# Below `rlcourse`: each old path, and where its names are now. A dissolved package has no home.
MOVED: dict[str, tuple[str, ...]] = {
    "api": ("runs.api",),
    "catalog": ("runs.catalog", "course"),
    "checks.checker": ("course._checker",),
    "checks.debugging": ("course.debugging",),
    **{f"checks.{lesson}": (f"course.{lesson}",) for lesson in _DRAWN.split()},
    "cli": ("commands.cli",),
    "clinic": (),
    "clinic.answers": ("probes.answers",),
    "clinic.cases": ("course.debugging.cases",),
    "clinic.faults": ("course.debugging.faults",),
    "clinic.patient": ("course.debugging.patient",),
    "clinic.probing": ("probes.probing",),
    "clinic.wiring": ("course.debugging.wiring",),
    "devices": ("_util.devices", "runs.placement"),
    "display.chart": ("figures.chart",),
    "display.comparison": ("sweeps.figures",),
    "display.describe": ("figures.labels", "display.recipe"),
    "display.live": ("figures.live",),
    "display.pictures": (),
    **{f"display.pictures.{lesson}": (f"course.{lesson}",) for lesson in _DRAWN.split()},
    "display.style": ("figures.style",),
    "envs.probes": ("probes.tasks",),
    "experiments": ("sweeps.comparing", "sweeps.statistics"),
    "files": ("_util.files",),
    "memory": ("_util.memory",),
    "progress": ("figures.progress",),
    "statistics": ("sweeps.statistics",),
    "tables": ("_util.tables",),
    # Single names that have left a module which is still there.
    "checks:Checker": ("course",),
    "sweeps.trials:Trainer": ("sweeps.runner",),
    "sweeps.trials:explained": ("sweeps.runner",),
}


def _homes(old: str) -> list[ModuleType]:
    return [import_module(f"rlcourse.{new}") for new in MOVED[old.removeprefix("rlcourse.")]]


def _has_moved(old: str) -> bool:
    return old.startswith("rlcourse.") and old.removeprefix("rlcourse.") in MOVED


def old_attributes(package: str) -> Callable[[str], Any]:
    """A module's `__getattr__`, for what used to be reached with a dot."""

    def find(name: str) -> Any:
        if _has_moved(f"{package}.{name}"):
            return import_module(f"{package}.{name}")
        if _has_moved(f"{package}:{name}"):
            return getattr(_homes(f"{package}:{name}")[0], name)
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find


class _Importer:
    """An old path with one new home gives that very module, so that patching either is the same."""

    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader, is_package=True) if _has_moved(name) else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        homes = _homes(module.__name__)
        if len(homes) == 1:
            sys.modules[module.__name__] = homes[0]
        for home in homes:
            vars(module).update({k: v for k, v in vars(home).items() if not k.startswith("_")})
        vars(module)["__getattr__"] = old_attributes(module.__name__)


sys.meta_path.insert(0, _Importer())  # first, since an update can leave old folders behind
