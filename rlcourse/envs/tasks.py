"""From what a user passes as `env` to Gymnasium environments."""

import inspect
from collections.abc import Callable

import gymnasium

from rlcourse.errors import UsageError, unknown

EnvSource = str | Callable[..., gymnasium.Env]


def make_env(source: EnvSource, *, render: bool = False) -> gymnasium.Env:
    """One environment from an id or a callable. With `render`, it draws frames or is refused."""
    if isinstance(source, str):
        env = _from_id(source)
    elif callable(source):
        takes_mode = render and "render_mode" in inspect.signature(source).parameters
        env = source(render_mode="rgb_array") if takes_mode else source()
    else:
        raise UsageError(
            "env must be a Gymnasium id such as 'CartPole-v1', or a function that makes a new "
            f"environment each time it is called, not {source!r}."
        )
    if not isinstance(env, gymnasium.Env):
        raise UsageError(
            f"env() must return one gymnasium.Env, not a {type(env).__name__}. The course makes "
            "the copies itself: see num_envs."
        )
    for name in ("observation_space", "action_space"):
        if not isinstance(getattr(env, name, None), gymnasium.Space):
            raise UsageError(f"The task must set self.{name} to one of gymnasium.spaces.")
    if render and env.render_mode != "rgb_array":
        drawable = "rgb_array" in env.metadata.get("render_modes", ())
        if not drawable or isinstance(source, str):
            env.close()
        if not drawable:
            raise UsageError("This task cannot be drawn: it has no 'rgb_array' render mode.")
        if isinstance(source, str):
            return _from_id(source, render_mode="rgb_array")
        env.unwrapped.render_mode = "rgb_array"
    return env


def _from_id(name: str, render_mode: str | None = None) -> gymnasium.Env:
    if name.count(":") > 1 or name.startswith((":", ".")):
        raise UsageError(f"Cannot read the task {name!r}. Write Name-v0 or module:Name-v0.")
    try:
        return (
            gymnasium.make(name, render_mode=render_mode) if render_mode else gymnasium.make(name)
        )
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        raise UsageError(f"The task {name!r} needs a module that is missing: {error}") from None
    except gymnasium.error.Error as error:
        bare = name.rpartition(":")[2]
        if bare in gymnasium.registry:
            raise UsageError(f"Gymnasium cannot make {name!r}: {error}") from None
        raise unknown("task", bare, gymnasium.registry) from None
