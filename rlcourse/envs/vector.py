"""The environments as a lesson sees them: tensors in, tensors out, resets taken care of."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from functools import partial
from typing import Any, Protocol

import gymnasium
import numpy as np
import torch
from torch import Tensor

from rlcourse._util.devices import CPU
from rlcourse.data import Step
from rlcourse.envs.first_copy import FirstCopy
from rlcourse.envs.make import make_another, make_env
from rlcourse.envs.spaces import ActionCodec, ObservationCodec
from rlcourse.envs.spec import EnvSource
from rlcourse.envs.vector_backend import VectorBackend
from rlcourse.envs.wrappers import scored_rewards, time_limit
from rlcourse.errors import NonFiniteError, UsageError

LARGEST_REWARD = 1e18  # a loss squares it, in float32
_DIVERGED = "The policy's action is not finite: its weights have diverged. Lower learning_rate."


class Backend(Protocol):
    """Steps the environments in NumPy, and resets none by itself. Observations are rows [N, D]."""

    @property
    def infos(self) -> Sequence[Any]:
        """What each environment last returned as its info, if it returns any."""

    def observe_as(self, space: gymnasium.Space) -> None:
        """Lay observations out by this space, and not by the environment's own."""

    def reset(self, rows: np.ndarray) -> np.ndarray:
        """The first observations of those environments."""

    def step(self, actions: np.ndarray, running: np.ndarray | None) -> tuple[np.ndarray, ...]:
        """Successors, rewards, terminated, truncated, and what the step adds to each score.

        Actions are in the space's units. Only those `running` move, earn or end (None: all).
        """

    def close(self) -> None: ...


Elsewhere = Callable[[EnvSource, Sequence[int]], Backend]  # opens a copy for each seed


class BaseEnvs:
    """What a run asks of its source of experience, also where that is prompts or games."""

    def __init__(self, observations: Tensor) -> None:
        self.observations = observations
        self._episodes: list[tuple[float, int]] = []

    def take_episodes(self) -> list[tuple[float, int]]:
        """The return and length of each episode that has ended since the last call."""
        taken, self._episodes = self._episodes, []
        return taken

    def reset(self) -> None:
        self._episodes = []

    def to(self, device: torch.device) -> None:
        """Name the device that gets its tensors."""

    def close(self) -> None:
        """Release what it holds."""


class Envs(BaseEnvs):
    """`num_envs` parallel environments.

    `observations` [N, D] is what to act on next. An environment whose episode ends starts another
    at once, so every step is real experience. With `batched=False`, they are Gymnasium's own even
    where the course has a faster twin. With `render`, the one called `first` draws frames.
    A range as `seed` gives each its seed directly. `once` goes to the first `reset`.
    `elsewhere` opens them in other processes.

    Environments that start together reach their time limit together, so a short rollout would show
    only one phase of the episode. With `stagger`, each one's first episode is truncated at a
    different step. Those shortened episodes are left out of `take_episodes`.

    A vector environment may have a `num_envs` of its own, which then holds. It gets one seed, and
    is not staggered. `space` replaces the observation space. `take_episodes` adds up the rewards
    that `scored` names, which leave out any clipping or scaling of those that `step` returns.
    """

    memory: Tensor | None = None  # the agent's, of the episodes under way. `collect` keeps it here

    def __init__(
        self,
        env: EnvSource,
        num_envs: int = 1,
        seed: int | range = 0,
        *,
        batched: bool = True,
        render: bool = False,
        stagger: bool = False,
        once: bool = False,
        space: gymnasium.Space | None = None,
        elsewhere: Elsewhere | None = None,
    ) -> None:
        super().__init__(torch.empty(0))
        self.source, self.num_envs, self.elsewhere = env, num_envs, elsewhere
        self._batched, self._render, self._space = batched and not render, render, space
        self._stagger, self._device = stagger, CPU
        self._tensor: Callable[[np.ndarray], Tensor] = torch.from_numpy
        self._on_host: AbstractContextManager[Any] = nullcontext()
        self.open(seed, once=once)

    def open(self, seed: int | range, *, once: bool = False) -> None:
        """Make the environments, and start their episodes."""
        seeds = _seeds(seed, self.num_envs)
        with ExitStack() as opened, self._on_host:
            copies = 0 if self._render else len(seeds)
            first = make_env(self.source, render=self._render, copies=copies)
            opened.callback(first.close)
            self.action_space, self._actions = first.action_space, ActionCodec(first.action_space)
            self.time_limit, self.scored = time_limit(first), scored_rewards(first)
            self.frames_per_second: float = first.metadata.get("render_fps") or 30
            self._stagger_over = self._stagger and first.spec and first.spec.max_episode_steps
            self.backend: Backend | VectorBackend = self._backend_for(first, seeds, opened)
            self.first, self.has_finished_one = first, False
            self.observe_as(first.observation_space if self._space is None else self._space)
            self.reset(once=once)
            opened.pop_all()  # only a failure closes them

    def _backend_for(
        self, first: gymnasium.Env, seeds: list[int], opened: ExitStack
    ) -> Backend | VectorBackend:
        from rlcourse.envs.batched import batched_env  # which importing a lesson need not load
        from rlcourse.envs.sync import SyncEnvs

        if isinstance(first, FirstCopy) and not self._render:
            if self.elsewhere:
                raise UsageError("A vector environment steps itself. Leave env_processes out.")
            self.num_envs = first.vector.num_envs
            return VectorBackend(first, seeds[0])
        if self.elsewhere:
            opened.close()  # `first` was only to be looked at
            return opened.enter_context(closing(self.elsewhere(self.source, seeds)))
        twin = batched_env(self.source, len(seeds), seeds[0]) if self._batched else None
        others = (opened.enter_context(closing(make_another(self.source))) for _ in seeds[1:])
        return twin or SyncEnvs([first, *others], seeds)

    def observe_as(self, space: gymnasium.Space) -> None:
        """Holds from the next `reset` on."""
        self.observation_space = self._space = space
        self.mask_columns = ObservationCodec(space).mask
        self.backend.observe_as(space)

    def to(self, device: torch.device) -> None:
        if device.type != "cpu":
            self._device, self._tensor = device, partial(torch.as_tensor, device=device)
            self._on_host = torch.device("cpu")  # an environment may use PyTorch too
            self.observations = self.observations.to(device)

    def reset(self, *, once: bool = False) -> None:
        """Start a new episode in every environment.

        With `once`, each plays one episode and then waits: its rewards are 0, its actions
        are ignored, and its entry in `running` is False.
        """
        self.catch_up()
        self._once = once
        self._running = np.ones(self.num_envs, bool)
        self._returns = np.zeros(self.num_envs)
        self._lengths = np.zeros(self.num_envs, np.int64)
        rows = np.arange(self.num_envs)
        self._cut_at = None  # the length at which each episode is cut short; 0: never
        if self._stagger_over and not once:
            self._cut_at = rows * self._stagger_over // self.num_envs
        if isinstance(self.backend, VectorBackend):
            with self._on_host:
                self.backend.reset()
            _require_finite(self.backend.observations.numpy(force=True), "a first observation")
            self.observations = self.backend.observations.to(self._device)
        else:
            self.observations = self._tensor(self._start(rows))

    @property
    def running(self) -> Tensor:
        """[N] bool: the environments that the next step will move."""
        return self._tensor(self._running.copy())

    @property
    def starting(self) -> Tensor:
        """[N] bool: the environments whose observation is the first of an episode."""
        if isinstance(self.backend, VectorBackend):
            return self.backend.starting.to(self._device)
        return self._tensor(self._lengths == 0)

    def step(self, actions: Tensor) -> Step:
        """Apply the policy's actions. Continuous ones are clipped to -1 to 1 and then scaled.

        Afterwards `actions` holds those that were taken, which differ only where a vector
        environment spends the step on a reset.
        """
        running = self._running if self._once else None
        if isinstance(self.backend, VectorBackend):
            return self._step_vector(self.backend, actions, running)
        drawn = actions.numpy(force=True)
        if self._actions.continuous and not _finite(drawn):
            raise NonFiniteError(_DIVERGED)
        with self._on_host:
            successors, rewards, terminated, truncated, scores = self.backend.step(
                self._actions.decode(drawn), running
            )
        _require_finite(successors, "an observation")
        _require_modest(np.abs(rewards).max())
        self._returns += scores
        self._lengths += self._running
        whole = terminated | truncated
        if self._cut_at is not None:
            truncated = truncated | (self._lengths == self._cut_at)
            self._cut_at[terminated | truncated] = 0
            self._cut_at = self._cut_at if self._cut_at.any() else None
        ended = (terminated | truncated).nonzero()[0]
        self.observations = next_observations = self._tensor(successors)
        if len(ended):
            self._finish(ended, logged=ended[whole[ended]])
            if not self._once:
                observations = successors.copy()
                observations[ended] = self._start(ended)
                self.observations = self._tensor(observations)
        return Step(
            next_observations,
            self._tensor(rewards.astype(np.float32)),
            self._tensor(terminated),
            self._tensor(truncated & ~terminated),
        )

    def _step_vector(
        self, backend: VectorBackend, actions: Tensor, running: np.ndarray | None
    ) -> Step:
        with self._on_host:
            step = backend.step(actions, running)
        self.observations = backend.observations.to(self._device)
        if self._once or backend.device == CPU:
            self.catch_up()
        return Step(*(part.to(self._device) for part in step))

    def catch_up(self) -> None:
        """Check and count the steps of an environment on a GPU, for which `step` does not wait."""
        if not isinstance(self.backend, VectorBackend):
            return
        for (scores, moved, ended), sizes in self.backend.take_log():
            if not np.isfinite(sizes[0]):
                raise NonFiniteError(_DIVERGED)
            _require_finite(sizes[1:3], "an observation")
            _require_modest(sizes[3])
            self._returns += scores
            self._lengths += moved > 0
            if len(rows := ended.nonzero()[0]):
                self._finish(rows, logged=rows)

    def take_episodes(self) -> list[tuple[float, int]]:
        self.catch_up()
        return super().take_episodes()

    def random_actions(self) -> Tensor:
        """Uniform legal actions for every environment, in the policy's units."""
        if self._actions.continuous:
            return 2 * torch.rand(self.num_envs, self._actions.outputs) - 1
        if self.mask_columns:
            masks = self.observations[:, self.mask_columns].split(self._actions.choices, -1)
            parts = [((1 + torch.rand_like(mask)) * mask).argmax(-1) for mask in masks]
        else:
            parts = [torch.randint(count, (self.num_envs,)) for count in self._actions.choices]
        return parts[0] if self._actions.single else torch.stack(parts, -1)

    def kept_legal(self, actions: Tensor) -> Tensor:
        """Discrete actions [N], with a random one in place of any that the mask forbids."""
        if not self.mask_columns:
            return actions.clone()  # which `step` may write into
        legal = self.observations[:, self.mask_columns].gather(1, actions[:, None])[:, 0] > 0
        return torch.where(legal, actions, self.random_actions())

    @property
    def infos(self) -> Sequence[Any]:
        return self.backend.infos

    @property
    def totals(self) -> list[tuple[float, int]]:
        """After `reset(once=True)`: each environment's return and length so far."""
        return list(zip(self._returns.tolist(), self._lengths.tolist(), strict=True))

    def cut_off(self) -> None:
        """After `reset(once=True)`: end the episodes still running, and count them as they are."""
        rows = np.flatnonzero(self._running)
        self._finish(rows, logged=rows)

    def add_episodes(self, episodes: list[tuple[float, int]]) -> None:
        """Count episodes that workers have played, as if they had ended here."""
        self._episodes += episodes

    def close(self) -> None:
        self.backend.close()

    def _start(self, rows: np.ndarray) -> np.ndarray:
        assert not isinstance(self.backend, VectorBackend)
        with self._on_host:
            observations = self.backend.reset(rows)
        _require_finite(observations, "a first observation")
        return observations

    def _finish(self, rows: np.ndarray, logged: np.ndarray) -> None:
        returns, lengths = self._returns[logged].tolist(), self._lengths[logged].tolist()
        self._episodes += zip(returns, lengths, strict=True)
        if self._once:
            self._running[rows] = False
        else:
            self._returns[rows] = self._lengths[rows] = 0
        self.has_finished_one = True


def _seeds(seed: int | range, count: int) -> list[int]:
    if isinstance(seed, range):
        return list(seed)
    # seed + i would make neighbouring runs share all but one of their streams.
    return np.random.SeedSequence(seed).generate_state(count).tolist()


def _finite(values: np.ndarray) -> bool:
    return np.count_nonzero(np.isfinite(values)) == values.size  # half the time of `all`


def _require_finite(values: np.ndarray, what: str) -> None:
    if values.dtype.kind == "f" and not _finite(values):
        raise _refusal(what, np.abs(values).max())


def _require_modest(largest_reward: float) -> None:
    if not largest_reward <= LARGEST_REWARD:
        raise _refusal("a reward", largest_reward)


def _refusal(what: str, size: float) -> NonFiniteError:
    found = "NaN" if np.isnan(size) else f"too large for a loss in float32 ({size:g})"
    return NonFiniteError(
        f"The environment returned {what} that is {found}, so the run stopped before learning "
        "from it. The fault is in the environment, not in the loss."
    )
