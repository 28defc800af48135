"""Learning by self-play: the hyperparameters, and the games under way."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from rlcourse.config import FOR_IMAGES, BaseConfig, setting
from rlcourse.envs.vector import BaseEnvs
from rlcourse.games.checking import CheckedGame
from rlcourse.games.rules import Board


@dataclass(frozen=True, kw_only=True)
class GameConfig(BaseConfig):
    """Its agent is made by `Agent(game, config)`, and has `think(game, boards, config)`."""

    task_kind: ClassVar = "game"
    counts: ClassVar = "moves"
    no_encoder: ClassVar = "in a game, whose Agent has its own layers for the board"
    no_masks: ClassVar = "a game's own rules say what is legal"

    total_steps: int = setting(
        25_000, "Moves to train for", 1, 10**10 - 1, slider=(1e3, 1e6), log=True
    )
    num_envs: int = setting(
        64, "Games played at once", 1, 4096, slider=(1, 256), log=True, fixed=True
    )
    simulations: int = setting(32, "Simulations for each move", 1, 10**6, slider=(1, 512), log=True)
    random_moves: int = setting(
        6, "A game opens with up to this many random moves", 0, 1000, slider=(0, 12), fixed=True
    )

    def idle_settings(self) -> dict[str, str]:
        others = ("env_processes", "normalize_observations", "mask_actions", *FOR_IMAGES)
        return super().idle_settings() | dict.fromkeys(others, "in a game")


def as_rows(boards: Sequence[Board]) -> Tensor:
    """[B, cells], on the default device."""
    return torch.as_tensor(np.array(boards, np.float32).reshape(len(boards), -1))


class Table(BaseEnvs):
    """Parallel games, in place of `Envs`. An episode's return is its first player's result."""

    def __init__(self, game: CheckedGame, games: int, random_moves: int, seed: int) -> None:
        super().__init__(as_rows(game.sample_boards[:8]))
        self.game, self._random_moves, self._rng = game, random_moves, random.Random(seed)
        self.boards, self.played = [game.start()] * games, [0] * games
        self.reset()

    def reset(self) -> None:
        super().reset()
        for index in range(len(self.boards)):
            self._open(index)

    def step(self, moves: Sequence[int]) -> list[float | None]:
        """Each game's outcome for the player who has just moved. One that ends is begun anew."""
        results: list[float | None] = []
        for index, move in enumerate(moves):
            self._move(index, self.game.play(self.boards[index], move))
            outcome = self.game.outcome(self.boards[index])
            results.append(None if outcome is None else -outcome)
            if outcome is not None:
                self._episodes.append((outcome * (-1) ** self.played[index], self.played[index]))
                self._open(index)
        return results

    def _move(self, index: int, board: Board) -> None:
        self.boards[index] = board
        self.played[index] += 1
        self.game.refuse_if_endless(self.played[index], board)

    def _open(self, index: int) -> None:
        self.boards[index], self.played[index] = self.game.start(), 0
        for _ in range(self._rng.randint(0, self._random_moves)):
            board = self.boards[index]
            after = self.game.play(board, self._rng.choice(self.game.legal(board)))
            if self.game.outcome(after) is None:
                self._move(index, after)
