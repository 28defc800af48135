"""Opening a run's copies of its task, and refusing a task that would mislead."""

import warnings
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from rlcourse.envs import Envs
from rlcourse.envs.tasks import EnvSource
from rlcourse.envs.vetting import cautions, faults
from rlcourse.envs.views import view_for_codes, view_of, viewed
from rlcourse.errors import UsageError
from rlcourse.runs.isolation import Isolation

_STEPS_TO_LOOK = 100  # at images that are dark at first


def open_task(env: EnvSource, copies: int, seed: int, saved: Mapping[str, Any] | None) -> Envs:
    """`saved` is a saved run's `spaces`. Such a run opens with a warning where a new one cannot."""
    view = view_of if saved is None else saved.get("view", partial(view_of, stacks=False))
    envs = Envs(env, copies, seed, stagger=True, view=view)
    try:
        with Isolation(seed).active():
            found = list(faults(envs.first))
            if saved is None:
                if found:
                    raise UsageError(found[0])
                _settle_view(envs)
        for doubt in [*found, *cautions(envs.first)]:
            warnings.warn(doubt, stacklevel=4)
    except BaseException:
        envs.close()
        raise
    envs.lend()
    return envs


def _settle_view(envs: Envs) -> None:
    played = False

    def batches() -> Iterator[np.ndarray]:
        nonlocal played
        yield envs.observations.numpy()
        played = True
        for _ in range(_STEPS_TO_LOOK):
            yield envs.step(envs.random_actions()).next_observations.numpy()

    space = envs.observation_space
    envs.observation_space = viewed(space, view_for_codes(space, batches()))
    if played:
        envs.reset()
        envs.take_episodes()
