"""Board games for two players: the rules' interface, two games, and ways to measure a player."""

from rlcourse.games.in_a_row import ConnectFour, TicTacToe
from rlcourse.games.rules import Board, Game
from rlcourse.games.table import GameConfig, Table

__all__ = ["Board", "ConnectFour", "Game", "GameConfig", "Table", "TicTacToe"]
