"""From what a user passes as `env` to Gymnasium environments."""

import inspect
from collections.abc import Callable
from importlib import import_module
from typing import Any

import gymnasium

from rlcourse.envs.arcade import register_family
from rlcourse.errors import UsageError, unknown

EnvSource = str | Callable[..., gymnasium.Env]
_PACKAGES = dict.fromkeys(["mujoco", "imageio"], '"gymnasium[mujoco]"')
_PACKAGES |= {"box2d is not": "box2d", "pygame": "pygame-ce"}


def make_env(source: EnvSource, *, render: bool = False) -> gymnasium.Env:
    """One environment from an id or a callable. With `render`, it draws frames or is refused."""
    if isinstance(source, str):
        env = _from_id(source)
    elif callable(source):
        takes_mode = render and _takes_render_mode(source)
        env = _called(source, {"render_mode": "rgb_array"} if takes_mode else {})
    else:
        raise UsageError(
            "env must be a Gymnasium id such as 'CartPole-v1', or a function that makes a new "
            f"environment each time it is called, not {source!r}."
        )
    if not isinstance(env, gymnasium.Env):
        if hasattr(env, "step") and hasattr(env, "reset") and not hasattr(env, "num_envs"):
            raise UsageError(
                f"{type(env).__name__} is not a gymnasium.Env. If it is for the old gym: import "
                "gymnasium instead, for its spaces too; let reset(self, *, seed=None, "
                "options=None) return (observation, info); and let step return (observation, "
                "reward, terminated, truncated, info)."
            )
        raise UsageError(
            f"env() must return one gymnasium.Env, not a {type(env).__name__}. The course makes "
            "the copies itself: see num_envs."
        )
    for name in ("observation_space", "action_space"):
        if not isinstance(getattr(env, name, None), gymnasium.Space):
            raise UsageError(f"The task must set self.{name} to one of gymnasium.spaces.")
    if render and env.render_mode != "rgb_array":
        if "rgb_array" not in env.metadata.get("render_modes", ()):
            env.close()
            raise UsageError("This task cannot be drawn: it has no 'rgb_array' render mode.")
        if isinstance(source, str) and _takes_render_mode(type(env.unwrapped)):
            env.close()
            return _from_id(source, render_mode="rgb_array")
        env.unwrapped.render_mode = "rgb_array"
    return env


def bare_id(name: str) -> str:
    """A task's id without the module that registers it."""
    return name.rpartition(":")[2]


def _called(maker: Callable[..., Any], options: dict[str, Any]) -> Any:
    try:
        return maker(**options)
    except TypeError:
        try:
            inspect.signature(maker).bind(**options)
        except TypeError as error:
            raise UsageError(
                f"env must be callable without arguments ({error}). Write: lambda: MyTask(...)."
            ) from None
        raise


def _takes_render_mode(maker: Callable[..., Any]) -> bool:
    return "render_mode" in inspect.signature(maker).parameters


def _from_id(name: str, **options: Any) -> gymnasium.Env:
    module, _, bare = name.rpartition(":")
    if ":" in name and not all(part.isidentifier() for part in module.split(".")):
        raise UsageError(f"Cannot read the task {name!r}. Write Name-v0 or module:Name-v0.")
    try:
        if module:
            import_module(module)
        if bare not in gymnasium.registry:
            register_family(bare)
        # Gymnasium would guess a missing version, and the task's preset would then not apply.
        if bare not in gymnasium.registry:
            raise unknown("task", bare, gymnasium.registry)
        # Our own checks of spaces and steps say more than Gymnasium's assertions do.
        return gymnasium.make(bare, disable_env_checker=True, **options)
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        raise UsageError(
            f"The task {name!r} needs a module that is missing: {_missing(error)}"
        ) from None
    except (gymnasium.error.Error, TypeError) as error:
        raise UsageError(f"Gymnasium cannot make {name!r}: {error}") from None


def _missing(error: Exception) -> str:
    """Gymnasium's own advice would have Box2D compiled, and replace Colab's pygame."""
    for name, packages in _PACKAGES.items():
        if name in str(error).lower():
            return f"{name.split()[0]}. Install it with: pip install {packages}"
    return str(error)
