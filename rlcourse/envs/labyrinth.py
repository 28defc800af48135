"""A maze whose only reward is as far from the start as one likes."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from rlcourse.envs.maze import MOVES
from rlcourse.errors import UsageError

SIDE = 11
# One corridor, which winds from the top left to the bottom: each cell's row and column, in order.
CORRIDOR = tuple(
    (row, column)
    for row in range(SIDE)
    for column in [range(SIDE), [SIDE - 1], range(SIDE - 1, -1, -1), [0]][row % 4]
)
_DEPTHS = {cell: depth for depth, cell in enumerate(CORRIDOR)}
TELEVISION, _PIXELS = 4, 8  # its depth, and the numbers on its screen
_BLUE, _GREEN, _PINK = (0, 114, 178), (0, 158, 115), (204, 121, 167)


class Labyrinth(gymnasium.Env[Any, Any]):
    """The cell `depth` steps along the corridor pays 1 and ends the episode. No other pays.

    The observation is the number of the agent's cell, counted along the corridor. With `television`
    it is that and a screen, whose numbers are fresh noise in one cell near the start, and else 0.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(
        self, render_mode: str | None = None, depth: int = 40, television: bool = False
    ) -> None:
        if depth not in range(1, len(CORRIDOR)):
            raise UsageError(f"depth must be a whole number from 1 to {len(CORRIDOR) - 1}.")
        self.render_mode, self.depth, self.television = render_mode, int(depth), television
        cells, screen = spaces.Discrete(len(CORRIDOR)), spaces.Box(-1, 1, (_PIXELS,))
        self.observation_space = spaces.Tuple([cells, screen]) if television else cells
        self.action_space = spaces.Discrete(len(MOVES))
        self._reached = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._reached = 0
        return self._observation(), {}

    def step(self, action: int) -> Any:
        (row, column), (down, right) = CORRIDOR[self._reached], MOVES[action]
        self._reached = _DEPTHS.get((row + down, column + right), self._reached)
        found = self._reached == self.depth
        return self._observation(), float(found), found, False, {}

    def _observation(self) -> Any:
        if not self.television:
            return self._reached
        noise = self.np_random.uniform(-1, 1, _PIXELS) * (self._reached == TELEVISION)
        return self._reached, noise.astype(np.float32)

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        picture = np.full((SIDE + 2, SIDE + 2, 3), 85, np.uint8)
        inside = picture[1:-1, 1:-1]
        inside[tuple(zip(*CORRIDOR, strict=True))] = 255
        if self.television:
            inside[CORRIDOR[TELEVISION]] = _PINK
        inside[CORRIDOR[self.depth]], inside[CORRIDOR[self._reached]] = _GREEN, _BLUE
        return picture.repeat(18, 0).repeat(18, 1)
