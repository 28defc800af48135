"""Stepping a Gymnasium `VectorEnv` so that every row is a real transition, in any autoreset mode.

All is done with whole tensors, on the device where the environment keeps its own.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from torch import Tensor

from rlcourse._util.devices import CPU
from rlcourse.data import Step
from rlcourse.envs.first_copy import FirstCopy, final_observations, on_host
from rlcourse.envs.spaces import ActionCodec, ObservationCodec, name_of, part_at
from rlcourse.envs.spec import SUCCESS_KEYS
from rlcourse.envs.wrappers import meter_of, wrappers_of
from rlcourse.errors import UsageError


class VectorBackend:
    """Unlike a `Backend`, it starts new episodes itself. `observations` are to be acted on next.

    In next-step mode, a copy that has ended spends a step on its reset. For that step its column
    borrows a running copy's transition: see "Environments" in docs/architecture.md.
    """

    def __init__(self, env: FirstCopy, seed: int) -> None:
        self._env, self._count = env, env.vector.num_envs
        self._seed: int | None = seed % (2**31 - self._count)  # copy i usually takes seed + i
        self._actions = ActionCodec(env.action_space)
        self._meter: Any = meter_of(env)
        self._resets_by_mask = env.mode is AutoresetMode.DISABLED or _takes_reset_mask(env)
        self._log: list[tuple[Tensor, Tensor]] = []

    def observe_as(self, space: gymnasium.Space) -> None:
        self._codec = ObservationCodec(space)

    def reset(self) -> None:
        seen, _ = self._env.reset_all(self._seed)
        self._seed, self.device = None, self._env.device or CPU
        self._decode = self._actions.tensor_decoder(self.device)
        self.observations = self._rows(seen)
        self.starting = torch.ones(self._count, dtype=torch.bool, device=self.device)
        self.infos: list[Any] = [{}] * self._count
        self._spent: Tensor | None = None  # [N] bool: the copies that the next step only resets

    def step(self, actions: Tensor, running: np.ndarray | None) -> Step:
        """Only those `running` earn or end (None: all). A borrowed row's action is overwritten."""
        spent, self._spent = self._spent, None
        if spent is not None:
            actions.copy_(actions[self._lenders.to(actions.device)].detach())
        drawn = actions.detach().to(self.device)
        seen, rewards, terminated, truncated, info = self._step_all(drawn)
        scores = self._vector(self._meter.paid if self._meter else rewards, torch.float32)
        rewards = self._vector(rewards, torch.float32)
        terminated, truncated = (self._vector(x, torch.bool) for x in (terminated, truncated))
        ended = terminated | truncated
        successors = observations = self._rows(seen)
        if self._env.mode is AutoresetMode.SAME_STEP:
            successors = self._successors(observations, ended, info)
        elif self._resets_by_mask and ended.any():
            seen, _ = self._env.vector.reset(options={"reset_mask": on_host(ended).copy()})
            observations = torch.where(ended[:, None], self._rows(seen), successors)

        moved = torch.ones_like(ended) if spent is None else ~spent
        if running is not None:
            moved = torch.as_tensor(running, device=self.device)
            successors = torch.where(moved[:, None], successors, self.observations)
            observations, rewards = successors, rewards.where(moved, 0)
        if running is not None or spent is not None:
            scores, terminated, ended = scores.where(moved, 0), terminated & moved, ended & moved
        if running is not None and ended.any():
            self._note_successes(info, on_host(ended))
        sizes = self._sizes(drawn, successors, observations, rewards)
        self._log.append((torch.stack([scores, moved, ended]), sizes))

        if spent is not None:
            parts = successors, rewards, terminated
            successors, rewards, terminated = (part[self._lenders] for part in parts)
        self.observations = observations
        self.starting = ended if spent is None else ended | spent
        step = Step(successors, rewards, terminated, self.starting & ~terminated)
        if running is not None:
            self.starting = torch.zeros_like(ended)
        elif self._env.mode is AutoresetMode.NEXT_STEP and not self._resets_by_mask:
            self._prepare_to_spend(ended, drawn)
        return step

    def take_log(self) -> Iterator[tuple[np.ndarray, ...]]:
        """For each step since the last call, two arrays that have come to the CPU.

        [3, N]: what it added to each copy's score, and whether that moved and ended.
        [4]: the largest size of an action, a successor, an observation to act on, and a reward.
        """
        log, self._log = self._log, []
        return zip(*(on_host(torch.stack(part)) for part in zip(*log, strict=True)), strict=True)

    def close(self) -> None:
        self._env.close()

    def _step_all(self, actions: Tensor) -> tuple[Any, ...]:
        if self._env.device:
            result = self._env.vector.step(self._decode(actions))
        else:
            result = self._env.vector.step(self._actions.decode(actions.numpy()))
        if not isinstance(result, tuple) or len(result) != 5:
            raise UsageError(
                "The environment's step() must return (observations, rewards, terminated, "
                "truncated, infos)."
            )
        return result

    def _prepare_to_spend(self, ended: Tensor, any_actions: Tensor) -> None:
        """Lend each copy that has ended a running one. If none runs, spend the step at once."""
        (lenders,) = (~ended).nonzero(as_tuple=True)
        if not len(lenders):
            self.observations = self._rows(self._step_all(any_actions)[0])
        elif len(lenders) < self._count:
            columns = torch.arange(self._count, device=self.device)
            self._lenders = torch.where(ended, lenders[columns % len(lenders)], columns)
            self._spent, self.observations = ended, self.observations[self._lenders]

    def _successors(self, observations: Tensor, ended: Tensor, info: Any) -> Tensor:
        """`final_obs` is a whole batch, or as in Gymnasium an array of objects."""
        if ("final_obs" not in info or self.device == CPU) and not ended.any():
            return observations
        finals = final_observations(info)
        if isinstance(finals, list) or getattr(finals, "dtype", None) == np.dtype(object):
            rows = [self._codec.encode(finals[row]) for row in np.flatnonzero(on_host(ended))]
            finals = torch.as_tensor(np.array(rows), device=self.device)
            return observations.masked_scatter(ended[:, None], finals)
        return torch.where(ended[:, None], self._rows(finals), observations)

    def _rows(self, seen: Any) -> Tensor:
        """A batch of observations as new rows [N, D]."""
        parts = {place: part_at(seen, place) for place, _ in self._codec.leaves}
        for (place, part), (_, leaf) in zip(parts.items(), self._codec.leaves, strict=True):
            if tuple(np.shape(part)) != (shape := (self._count, *(leaf.shape or ()))):
                raise UsageError(
                    f"The batch of each {name_of(place)} has shape {tuple(np.shape(part))}, but "
                    f"num_envs and single_observation_space promise {shape}."
                )
        if self.device != CPU:
            return self._codec.encode_tensors([*parts.values()]).to(self._codec.tensor_type)
        named = {place: (name_of(place), on_host(part)) for place, part in parts.items()}
        return torch.from_numpy(self._codec.encode_all(named))

    def _vector(self, values: Any, dtype: torch.dtype) -> Tensor:
        """A new tensor [N], since the environment may write into its own again."""
        if not isinstance(values, Tensor):
            values = torch.from_numpy(np.array(values))
        if values.numel() != self._count:
            raise UsageError(
                f"Rewards and flags must have an entry for each of the {self._count} copies, not "
                f"the shape {tuple(values.shape)}."
            )
        return values.detach().to(self.device, dtype, copy=True).view(-1)

    def _sizes(self, *batches: Tensor) -> Tensor:
        zero = torch.zeros((), device=self.device)
        return torch.stack([x.abs().max() if x.is_floating_point() else zero for x in batches])

    def _note_successes(self, info: Any, ended: np.ndarray) -> None:
        """Of all that an episode's last info holds, an evaluation reads only this."""
        info = info.get("final_info", info) if isinstance(info, Mapping) else {}
        for key in set(SUCCESS_KEYS).intersection(info):
            flags = on_host(info[key])
            for row in np.flatnonzero(ended):
                self.infos[row] = {key: flags[row]}


def _takes_reset_mask(env: FirstCopy) -> bool:
    """There is no way to ask, and an environment that ignored the mask would reset every copy."""
    layers = [one for one in wrappers_of(env) if isinstance(one, gymnasium.vector.VectorWrapper)]
    known = all(type(one).__module__.startswith(("gymnasium.", "rlcourse.")) for one in layers)
    return known and type(env.unwrapped) in (SyncVectorEnv, AsyncVectorEnv)
