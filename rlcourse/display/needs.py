"""Which settings can do something, given the others and the task."""

import re
from collections.abc import Mapping
from typing import Any

from gymnasium.spaces import Box

from rlcourse.bases import BuiltOnBase, chosen_base
from rlcourse.config import BaseConfig
from rlcourse.envs import Envs
from rlcourse.envs.masks import offers_mask
from rlcourse.envs.spaces import ObservationCodec
from rlcourse.errors import unknown

# What a setting may need of a task. If the task is not known, it may offer anything.
ANY_TASK = dict.fromkeys(
    ("continuous_actions", "discrete_actions", "numeric_observations", "masks"), True
)


def task_facts(envs: object) -> dict[str, bool]:
    if not isinstance(envs, Envs):
        return dict.fromkeys(ANY_TASK, False)
    continuous = isinstance(envs.action_space, Box)
    return {
        "continuous_actions": continuous,
        "discrete_actions": not continuous,
        "numeric_observations": bool(ObservationCodec(envs.observation_space).numbers),
        "masks": offers_mask(envs),
    }


def unused(config: BaseConfig, facts: Mapping[str, bool], /, **changes: Any) -> set[str]:
    """The settings that do nothing in `config`, once it has had `changes`."""
    needs = {name: setting.needs for name, setting in config.settings().items()}
    if isinstance(config, BuiltOnBase):  # two bases may each have a setting of one name
        base = config.bases[chosen_base(config)["base"]].settings()
        others = (kind.settings() for kind in config.bases.values())
        needs |= {name: base[name].needs for name in set(base).intersection(*others)}
    found = {*config.idle_settings(), *["device"] * bool(config.cpu_only)}
    values = {**facts, **vars(config), **changes}
    while more := {n for n in needs.keys() - found if not holds(needs[n], values, found)}:
        found |= more
    return found


def holds(conditions: str, values: Mapping[str, Any], without: set[str]) -> bool:
    """Whether all conditions are met. One that names a setting in `without` is not."""
    for condition in filter(None, conditions.replace(" ", "").split(",")):
        name, *comparison = re.split("(!?=)", condition, maxsplit=1)
        if name not in values:
            raise unknown("condition", name, values)
        value = values[name]
        if comparison:
            sign, text = comparison
            value = (text in (str(value), str(value).removesuffix(".0"))) == (sign == "=")
        if name in without or not value:
            return False
    return True
