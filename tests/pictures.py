"""One-step tasks that show which half of a picture is lit."""

import numpy as np
from gymnasium import spaces

from tests.tasks import Guess


def halves(shape, value):
    left = np.zeros(shape, np.uint8)
    left[..., : shape[-2] // 2, :] = value
    return [left, left[..., ::-1, :].copy()]


def picture_task(shape, value):
    space, push = spaces.Box(0, 255, shape, np.uint8), spaces.Box(-1, 1, (1,))
    return Guess(space, halves(shape, value), push, [[-0.5], [0.5]])


def codes():
    return picture_task((7, 7, 3), 5)


def stack_and_more():
    """The stack's place in a row depends on whether it is an image."""
    task = picture_task((2, 6, 6, 3), 200)
    task.observation_space = spaces.Dict(frames=task.observation_space, gear=spaces.Discrete(2))
    task.observations = [{"frames": frames, "gear": 1} for frames in task.observations]
    return task
