"""Tasks: finding them, translating their spaces and playing many copies at once."""

import gymnasium

from rlcourse.envs.vector import Envs

for _name, _options in {"KeyDoor-v0": {}, "KeyDoorLottery-v0": {"lottery": True}}.items():
    if _name not in gymnasium.registry:
        gymnasium.register(
            _name, "rlcourse.envs.maze:KeyDoor", max_episode_steps=50, kwargs=_options
        )

__all__ = ["Envs"]
