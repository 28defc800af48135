"""Whether the runs in a sweep's folder may stand for those that the call describes."""

from pathlib import Path
from typing import Any

from rlcourse.config import BaseConfig
from rlcourse.envs import Envs
from rlcourse.errors import UsageError
from rlcourse.runs import storage
from rlcourse.runs.identity import (
    FREE_TO_CHANGE,
    Origin,
    demos_change,
    refuse_another_run,
    refuse_changes,
)
from rlcourse.runs.run import COUNT
from rlcourse.sweeps.trials import Trial

_WAY_ON = "Its score would mislead. Give the sweep another folder, or move this one away."


def saved_settings(variant: Path, config: BaseConfig, named: dict[str, Any]) -> dict[str, Any]:
    """Where the call is silent and the variant's runs have other values than `config`: those.

    So new seeds match the old ones, and a retuned preset strands nothing.
    """
    begun = (folder for folder in sorted(variant.glob("seed=*")) if storage.saved_step(folder))
    if (folder := next(begun, None)) is None:
        return {}
    saved = storage.read_settings(folder)["settings"]
    passed_over = {*named, *config.idle_settings(), "device", "ray_address"}
    return {
        name: saved[name]
        for name, value in vars(config).items()
        if name not in passed_over and saved.get(name, value) != value
    }


def refuse_stale(trial: Trial, origin: Origin, envs: Envs) -> None:
    folder, config = trial.folder, trial.config
    if not storage.saved_step(folder):
        return
    refuse_another_run(
        folder, trial.env, trial.seed, config, vars(config).keys() - config.idle_settings().keys()
    )
    saved = storage.read_settings(folder)
    budget = saved["settings"].get("total_steps", config.total_steps)
    if COUNT.parse("total_steps", budget) > config.total_steps:  # its score would be too good
        raise UsageError(
            f"{folder} holds a longer run, with total_steps={budget}. Choose another folder."
        )
    made_by, held = storage.read_origin(folder)
    changes = origin.changes(made_by) + made_by.get("swaps", [])
    changes += demos_change(held, config, envs, trial.arguments.get("demos"), trial.seed)
    changes += [
        f"{name} was changed to {value} at step {change['step']:,}"
        for change in saved["changes"]
        for name, value in change["to"].items()
        if name not in FREE_TO_CHANGE
    ]
    refuse_changes(folder, changes, _WAY_ON)
