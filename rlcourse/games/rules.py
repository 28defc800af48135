"""What a game must say about itself."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from typing import Self

import numpy as np

Board = np.ndarray


class Game(ABC):
    """Two players take turns, with nothing hidden and no dice. One's gain is the other's loss.

    A board is an array of numbers, always of one shape, and always as the player to move sees it.
    If a player can have no move while the game goes on, give the game a move for passing.
    """

    moves: int  # they are numbered from 0
    task_id: str | None = None  # the name under which it was found

    @abstractmethod
    def start(self) -> Board:
        """The board before the first move."""

    @abstractmethod
    def legal(self, board: Board) -> Sequence[int]:
        """The moves that may be played on an unfinished board."""

    @abstractmethod
    def play(self, board: Board, move: int) -> Board:
        """A new board, after the move, as the other player sees it."""

    @abstractmethod
    def outcome(self, board: Board) -> float | None:
        """For the player to move: 1 won, -1 lost, 0 drawn. None: the game goes on."""

    def symmetries(self, board: Board, shares: np.ndarray) -> list[tuple[Board, np.ndarray]]:
        """Optional: every equivalent board, each with the numbers [moves] rearranged to match."""
        return [(board, shares)]

    def fault(self, board: Board) -> str:
        """Optional: why a user's board of the right shape cannot arise. Empty: it can."""
        return ""

    def named(self, name: str) -> Self:
        twin = copy(self)
        twin.task_id = name
        return twin

    def __eq__(self, other: object) -> bool:
        """Games that were found under one name are the same."""
        name = other.task_id if isinstance(other, Game) else None
        return self is other or (name is not None and name == self.task_id)

    def __hash__(self) -> int:
        return hash(self.task_id)
