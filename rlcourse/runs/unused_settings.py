"""Which hyperparameters have an effect, given the others and the environment."""

import re
from collections.abc import Container, Mapping
from typing import Any

from gymnasium.spaces import Box

from rlcourse.bases import BuiltOnBase, chosen_base
from rlcourse.config import BaseConfig
from rlcourse.envs import Envs
from rlcourse.envs.images import as_image
from rlcourse.envs.masks import offers_mask
from rlcourse.envs.spaces import ObservationCodec
from rlcourse.errors import UsageError, unknown

_OF_OBSERVATIONS = ("numeric_observations", "images", "image_observations", "large_images")
# What a hyperparameter may need of an environment. If that is not known, it may offer anything.
ANY_TASK = dict.fromkeys(
    ("continuous_actions", "discrete_actions", *_OF_OBSERVATIONS, "masks"), True
)


def task_facts(envs: object) -> dict[str, bool]:
    if not isinstance(envs, Envs):
        return dict.fromkeys(ANY_TASK, False)
    continuous = isinstance(envs.action_space, Box)
    codec = ObservationCodec(envs.observation_space)
    return {
        "continuous_actions": continuous,
        "discrete_actions": not continuous,
        "numeric_observations": bool(codec.numbers),
        "images": bool(codec.images),
        "image_observations": bool(as_image(envs.observation_space)),
        "large_images": any(image.is_screen for image in codec.images),
        "masks": offers_mask(envs),
    }


def unused(config: BaseConfig, facts: Mapping[str, bool], /, **changes: Any) -> set[str]:
    """The hyperparameters that do nothing in `config`, once it has had `changes`."""
    return {*reasons(config, facts, **changes), *["device"] * bool(config.cpu_only)}


def reasons(config: BaseConfig, facts: Mapping[str, bool], /, **changes: Any) -> dict[str, str]:
    """Why each unused hyperparameter does nothing: "with learn_alpha=False"."""
    needs = {name: setting.needs for name, setting in config.settings().items()}
    if isinstance(config, BuiltOnBase):  # two bases may each have a hyperparameter of one name
        base = config.bases[chosen_base(config)["base"]].settings()
        others = (kind.settings() for kind in config.bases.values())
        needs |= {name: base[name].needs for name in set(base).intersection(*others)}
    found, values = config.idle_settings(), {**facts, **vars(config), **changes}

    def unmet(condition: str) -> str:
        name = re.split("!?=", condition)[0].strip()
        lacking = f"on an environment without {name.replace('_', ' ')}"
        return found.get(name) or (lacking if name in facts else f"with {name}={values[name]}")

    while more := {
        name: unmet(condition)
        for name in needs.keys() - found.keys()
        for condition in needs[name].split(",")
        if not holds(condition, values, found)
    }:
        found |= more
    return found


def overrides(config: BaseConfig, task: str | None, named: Mapping[str, Any]) -> dict[str, Any]:
    """The `named` hyperparameters whose values are not those that they would have had anyway."""
    preset, kinds = config.preset_for(task), config.settings()
    values = {name: kinds[name].parse(name, named[name]) for name in named}  # a config drops some
    usual = {name: preset.get(name, getattr(type(config), name, None)) for name in named}
    return {name: values[name] for name in usual if values[name] != usual[name]}


def ineffective(
    given: Mapping[str, Any], config: BaseConfig, facts: Mapping[str, bool]
) -> dict[str, str]:
    """The `given` values that cannot take effect in `config`. To switch a thing off always does."""
    idle = reasons(config, facts)
    return {name: idle[name] for name in given if name in idle and given[name] is not False}


def refuse(idle: Mapping[str, str]) -> None:
    if idle:
        causes = " ".join(f"{name} does nothing {reason}." for name, reason in idle.items())
        raise UsageError(f"{causes} Leave {'it' if len(idle) == 1 else 'them'} out.")


def refuse_on_any_task(config: BaseConfig, task: str | None, named: Mapping[str, Any]) -> None:
    """The `named` hyperparameters that could do nothing, whatever the environment offers."""
    refuse(ineffective(overrides(config, task, named), config, ANY_TASK))


def refuse_change(old: BaseConfig, named: Mapping[str, Any], envs: object) -> None:
    """The `named` hyperparameters that could do nothing in the middle of a run."""
    new = old.changed(**named)
    for name in new.differences(old):
        if (setting := new.settings()[name]).fixed:
            raise UsageError(f"{name} cannot change during a run. Start a new run with it.")
        if setting.fixed_by and holds(setting.fixed_by, vars(new), ()):
            raise UsageError(
                f"With {setting.fixed_by}, {name} is only where a run starts, so it cannot "
                "change during one. Start a new run with it."
            )
    values = overrides(new, None, named)  # so going back to a default is always allowed
    values = {name: value for name, value in values.items() if value != getattr(old, name)}
    refuse(ineffective(values, new, task_facts(envs)))


def holds(conditions: str, values: Mapping[str, Any], without: Container[str]) -> bool:
    """Whether all conditions are met. One that names a hyperparameter in `without` is not."""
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
