"""Finding out whether the instances of an environment drive one simulator behind the scenes."""

import warnings
from contextlib import closing
from copy import deepcopy
from itertools import islice

import gymnasium
import numpy as np

from rlcourse._util.seeding import Isolation
from rlcourse.envs.first_copy import FirstCopy
from rlcourse.envs.make import make_env
from rlcourse.envs.random_play import play
from rlcourse.envs.spaces import ObservationCodec
from rlcourse.envs.spec import EnvSource, split_kwargs
from rlcourse.envs.sync import checked_reset

_STEPS = 24
_ROUNDS = 16  # noise passes for an effect in all of them less than once in 4**16 times
_KNOWN = ("gymnasium.", "rlcourse.", "ale_py.", "minatar.")
SHARED = (
    "The instances of this environment share their state: playing one changes another, so their "
    "episodes would be mixed up. Give each its own simulator, and draw from self.np_random. Or set "
    "num_envs=1 (with inline workers, also workers=1), or as many env_processes as num_envs."
)


def instances_share_state(source: EnvSource) -> bool:
    """Whether playing one new instance changes what another returns.

    Ask before opening any to keep, since closing these may shut down what all rely on.
    """
    name, _ = split_kwargs(source)
    spec = gymnasium.registry.get(name) if isinstance(name, str) else None
    if spec and str(spec.entry_point).startswith(_KNOWN):
        return False
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Isolation(0).active(),
            closing(make_env(source)) as first,
        ):
            if isinstance(first, FirstCopy):  # one instance holds all the copies
                return False
            with closing(make_env(source)) as second:
                for name in ("observation_space", "action_space"):  # whose generators may be shared
                    setattr(second.unwrapped, name, deepcopy(getattr(second.unwrapped, name, None)))
                return _disturbs(first, second)
    except Exception:  # such as a licence for one instance. Training explains what matters
        return False


def opens_twice(source: EnvSource) -> bool:
    """Whether one process can hold two instances."""
    try:
        with Isolation(0).active(), make_env(source) as first, make_env(source) as second:
            checked_reset(first, 0)
            checked_reset(second, 1)
    except Exception:
        return False
    return True


def _disturbs(first: gymnasium.Env, second: gymnasium.Env) -> bool:
    """Whether some number is always the same in `first` alone, and never so beside `second`."""
    codec = ObservationCodec(first.observation_space)

    def played(beside: bool) -> np.ndarray:
        rows, other, apart = [], play(second, _STEPS, 1, 1), Isolation(1)
        with Isolation(0).active():  # to draw from the global generators mixes up nothing
            for one in islice(play(first, _STEPS), _STEPS):
                outcome = [one.reward, one.terminated, one.truncated]
                rows.append(np.append(codec.encode(one.observation), outcome))
                if beside:
                    with apart.active():
                        next(other)
        return np.concatenate(rows)

    alone = played(False)
    suspects = np.isfinite(alone)
    for _ in range(_ROUNDS):
        for beside in (True, False):
            suspects &= (played(beside) != alone) == beside
            if not suspects.any():
                return False
    return True
