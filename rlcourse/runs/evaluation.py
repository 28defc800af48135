"""Measuring an agent on Gymnasium's own task, leaving the agent as it was."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import torch

from rlcourse._util import devices
from rlcourse.agent import BaseAgent
from rlcourse.envs import Envs
from rlcourse.envs.tasks import EnvSource
from rlcourse.runs.isolation import Isolation, Purpose, derive_seed

_AT_ONCE = 20
STEPS_WITHOUT_LIMIT = 10_000


@dataclass(frozen=True)
class Evaluation:
    """Undiscounted returns and lengths, in the order in which the episodes ended."""

    returns: tuple[float, ...]
    lengths: tuple[int, ...]
    cut_off: int = 0  # episodes that were still going at `max_steps`

    @property
    def mean(self) -> float:
        return float(np.mean(self.returns))

    @property
    def std(self) -> float:
        return float(np.std(self.returns))

    def __repr__(self) -> str:
        cut = f", {self.cut_off} of them cut off at {max(self.lengths):,} steps" * bool(
            self.cut_off
        )
        return (
            f"mean return {self.mean:.1f} (standard deviation {self.std:.1f}) "
            f"over {len(self.returns)} episodes{cut}"
        )


def play(agent: BaseAgent, envs: Envs, greedy: bool, max_steps: int | None) -> Iterator[None]:
    """Play out the episodes that `reset(once=True)` began, pausing before each step."""
    envs.to(device := devices.of(agent))
    for _ in range(max_steps or envs.time_limit or STEPS_WITHOUT_LIMIT):
        if not envs.running.any():
            break
        yield
        with torch.no_grad(), devices.default(device):
            policy = agent.policy(envs.observations)
            envs.step(policy.mode() if greedy else policy.sample())


def evaluate(
    agent: BaseAgent, env: EnvSource, episodes: int, seed: int, greedy: bool, max_steps: int | None
) -> Evaluation:
    finished, cut_off = [], 0
    for first in range(seed, seed + episodes, _AT_ONCE):
        starts = range(first, min(first + _AT_ONCE, seed + episodes))
        isolation = Isolation(derive_seed(first, Purpose.EVALUATION), devices.of(agent))
        with (
            isolation.active(),
            closing(Envs(env, len(starts), starts, batched=False, once=True)) as envs,
        ):
            for _ in play(agent, envs, greedy, max_steps):
                pass
            cut_off += int(envs.running.sum())
            envs.cut_off()
            finished += envs.take_episodes()
    returns, lengths = zip(*finished, strict=True)
    return Evaluation(returns, lengths, cut_off)
