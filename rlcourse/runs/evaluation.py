"""Measuring an agent on Gymnasium's own environment, leaving the agent as it was."""

import math
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from gymnasium import Space

from rlcourse._util import devices
from rlcourse._util.seeding import Isolation, Purpose, derive_seed
from rlcourse._util.tables import as_score
from rlcourse.agent import BaseAgent, acting
from rlcourse.distributions import mode_of
from rlcourse.envs import Envs
from rlcourse.envs.spec import SUCCESS_KEYS, EnvSource
from rlcourse.envs.vector import Elsewhere

_AT_ONCE = 20
STEPS_WITHOUT_LIMIT = 10_000


@dataclass(frozen=True)
class Evaluation:
    """Undiscounted returns and lengths, in the order of the episodes' starts."""

    returns: tuple[float, ...]
    lengths: tuple[int, ...]
    cut_off: int = 0  # episodes that were stopped before the environment ended them
    successes: int | None = None  # None: no episode's last info had is_success or success
    scored: str = ""  # which rewards were added up, if reward wrappers leave a choice

    @property
    def success_rate(self) -> float:
        return math.nan if self.successes is None else self.successes / len(self.returns)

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
        scored = self.scored and f", in the {self.scored}"
        won = "" if self.successes is None else f", {self.success_rate:.0%} of them successes"
        return (
            f"mean return {as_score(self.mean)} (standard deviation {as_score(self.std)}) "
            f"over {len(self.returns)} episodes{scored}{cut}{won}"
        )


@contextmanager
def scoring(agent: BaseAgent, seed: int, threads: int = 1) -> Iterator[int]:
    """Inside, the agent only acts, and draws from a stream of its own, whose seed is given."""
    device, seed = devices.of(agent), derive_seed(seed, Purpose.EVALUATION)
    alone = Isolation(seed, device, threads=threads)
    with alone.active(), torch.no_grad(), devices.default(device), acting(agent):
        yield seed


class _BatchRow(NamedTuple):
    """Gives one environment the rounding and the draws that it would have as a row of a batch."""

    row: int
    rows: int
    draws: Isolation


def play(
    agent: BaseAgent,
    envs: Envs,
    greedy: bool,
    max_steps: int | None,
    slot: _BatchRow | None = None,
) -> Iterator[None]:
    """Play out the episodes that `reset(once=True)` began, pausing before each step."""
    envs.to(device := devices.of(agent))
    with devices.default(device):
        memory = agent.blank_memory(slot.rows if slot else envs.num_envs)
    with acting(agent):
        for _ in range(max_steps or envs.time_limit or STEPS_WITHOUT_LIMIT):
            if not envs.running.any():
                break
            yield
            with torch.no_grad(), devices.default(device):
                seen = envs.observations
                seen = seen.repeat(slot.rows, 1) if slot else seen
                policy, memory = agent.policy_with_memory(seen, memory)
                with slot.draws.active() if slot and not greedy else nullcontext():
                    actions = mode_of(policy) if greedy else policy.sample()
                envs.step(actions[slot.row, None] if slot else actions)


def evaluate(
    agent: BaseAgent,
    env: EnvSource,
    episodes: int,
    seed: int,
    greedy: bool,
    max_steps: int | None,
    *,
    space: Space | None = None,
    singly: bool = False,
    elsewhere: Elsewhere | None = None,
) -> Evaluation:
    """`singly` opens one environment at a time, and gives the same result."""
    finished: list[tuple[float, int]] = []
    cut_off, outcomes = 0, []
    opening = partial(Envs, env, batched=False, once=True, space=space, elsewhere=elsewhere)
    while (first := seed + len(finished)) < seed + episodes:
        starts = range(first, min(first + _AT_ONCE, seed + episodes))
        isolation = partial(Isolation, derive_seed(first, Purpose.EVALUATION), devices.of(agent))
        with isolation().active():
            for some in [range(start, start + 1) for start in starts] if singly else [starts]:
                slot = _BatchRow(some[0] - first, len(starts), isolation()) if singly else None
                with closing(envs := opening(len(some), some)):
                    for _ in play(agent, envs, greedy, max_steps, slot):
                        pass
                    wanted = slice(len(some))  # a vector environment may have more, or fewer
                    finished += envs.totals[wanted]
                    cut_off += int(envs.running[wanted].sum())
                    found = map(_success, envs.infos[wanted])
                    outcomes += [won for won in found if won is not None]
    returns, lengths = zip(*finished, strict=True)
    return Evaluation(returns, lengths, cut_off, sum(outcomes) if outcomes else None, envs.scored)


def _success(info: object) -> bool | None:
    if not isinstance(info, Mapping):
        return None
    found = next((info[key] for key in SUCCESS_KEYS if key in info), None)
    return None if found is None else bool(found)
