"""Tasks: finding them, translating their spaces and playing many copies at once."""

from rlcourse.envs.vector import Envs

__all__ = ["Envs"]
