"""MinAtar and Atari, which are registered when first named, since their packages are optional."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation, TimeLimit

from rlcourse.errors import UsageError

_AGENT_STEPS = 27_000  # half an hour of play, at four frames a step
_STACK = 4
# The keywords of ALE's single environment that its vector environment has too.
_IN_BOTH = {"frameskip", "repeat_action_probability", "full_action_space"}


def register_family(name: str) -> None:
    """Make the ids known that start like `name`, if it is one of MinAtar's or Atari's."""
    family, _, game = name.partition("/")
    if family == "ALE":
        raise UsageError(
            f"For the standard preprocessing, use Atari/{game}. For raw frames, use ale_py:{name}."
        )
    if family == "MinAtar" and not _ids("MinAtar"):
        try:
            from minatar.gym import register_envs
        except ImportError:
            raise UsageError(f"{name} needs a missing package: pip install minatar") from None
        register_envs()
    if family == "Atari":
        _import_ale()
        for raw in _ids("ALE"):
            if (ours := raw.replace("ALE/", "Atari/")) not in gymnasium.registry:
                gymnasium.register(
                    ours,
                    f"{__name__}:make_atari",
                    vector_entry_point=f"{__name__}:make_vector_atari",
                    max_episode_steps=_AGENT_STEPS,
                    kwargs={"game": raw},
                )


def _ids(family: str) -> list[str]:
    return [name for name in gymnasium.registry if name.startswith(f"{family}/")]


def _import_ale() -> None:
    try:
        import ale_py
        import cv2  # noqa: F401 - the preprocessing shrinks frames with it
    except ImportError:
        raise UsageError(
            "Atari needs missing packages: pip install ale-py opencv-python-headless"
        ) from None
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


def make_atari(game: str, frameskip: int = 4, **options: Any) -> gymnasium.Env[Any, Any]:
    """The last four frames, grey and 84 x 84. `options` go to ALE's v5, whose actions are sticky.

    Rewards are the game's own, and a lost life ends nothing.
    """
    _import_ale()
    env: Any = gymnasium.make(game, frameskip=1, disable_env_checker=True, **options)
    no_ops = 30 if "NOOP" in env.unwrapped.get_action_meanings() else 0
    return FrameStackObservation(AtariPreprocessing(env, no_ops, frameskip), _STACK)


def make_vector_atari(
    game: str, num_envs: int, max_episode_steps: int, **options: Any
) -> VectorEnv:
    """Many of `make_atari`'s, emulated and preprocessed in C++ threads."""

    def single() -> gymnasium.Env[Any, Any]:
        return TimeLimit(make_atari(game, **options), max_episode_steps)

    if not options.keys() <= _IN_BOTH:  # such as a game's mode
        return SyncVectorEnv([single] * num_envs, autoreset_mode=AutoresetMode.SAME_STEP)
    _import_ale()
    from ale_py.vector_env import AtariVectorEnv

    as_in_v5: dict[str, Any] = {"repeat_action_probability": 0.25, "frameskip": 4} | options
    games = AtariVectorEnv(
        gymnasium.spec(game).kwargs["game"],
        num_envs,
        autoreset_mode=AutoresetMode.SAME_STEP,
        max_num_frames_per_episode=max_episode_steps * as_in_v5["frameskip"],
        reward_clipping=False,
        use_fire_reset=False,
        **as_in_v5,
    )
    return _RepeatFirstFrame(games)


class _RepeatFirstFrame(VectorWrapper):
    """ale-py begins a stack with black frames, where `make_atari` repeats the first."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        stacks, info = self.env.reset(seed=seed, options=options)
        self._black = np.full(self.num_envs, _STACK - 1)
        return self._filled(stacks), info

    def step(self, actions: Any) -> Any:
        stacks, rewards, terminated, truncated, info = self.env.step(actions)
        self._black = np.where(terminated | truncated, _STACK - 1, self._black - 1)
        return self._filled(stacks), rewards, terminated, truncated, info

    def _filled(self, stacks: np.ndarray) -> np.ndarray:
        for row in np.flatnonzero(self._black > 0):
            stacks[row, : self._black[row]] = stacks[row, self._black[row]]
        return stacks
