"""Measuring a player: in matches, against a search with no network, and against every line."""

import math
import random
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from rlcourse.games.referee import Refereed
from rlcourse.games.rules import Board, Game

Player = Callable[[Sequence[Board]], Sequence[int]]  # a move for each of several boards


@dataclass
class _Tally:
    """Of one move, for the player who made it."""

    visits: int = 0
    total: float = 0.0
    replies: dict[int, "_Tally"] = field(default_factory=dict)

    def most_hopeful(self) -> int:
        doubt = 2 * math.log(self.visits)
        bounds = {
            m: r.total / r.visits + (doubt / r.visits) ** 0.5 for m, r in self.replies.items()
        }
        return max(bounds, key=bounds.__getitem__)


def playout_search(game: Refereed, simulations: int, seed: int) -> Player:
    """UCT (Kocsis and Szepesvari, 2006): each simulation adds one node, and plays on at random."""
    chance = random.Random(seed)

    def simulate(root: _Tally, board: Board) -> None:
        path, played = [root], 0
        while (outcome := game.outcome(board)) is None:
            game.refuse_if_endless(played, board)
            node, moves = path[-1], game.legal(board)
            if node.visits or len(path) == 1:
                fresh = [move for move in moves if move not in node.replies]
                move = chance.choice(fresh) if fresh else node.most_hopeful()
                path.append(node.replies.setdefault(move, _Tally()))
            else:
                move = chance.choice(moves)
            board, played = game.play(board, move), played + 1
        for depth, node in enumerate(path):
            node.visits += 1
            node.total -= outcome * (-1) ** (played - depth)

    def choose(board: Board) -> int:
        root = _Tally()
        for _ in range(simulations):
            simulate(root, board)
        return max(root.replies, key=lambda m: (root.replies[m].visits, root.replies[m].total))

    return lambda boards: [choose(board) for board in boards]


def match(game: Refereed, player: Player, rival: Player, games: int) -> list[tuple[float, int]]:
    """Each game's result for `player`, who begins every other one, and its length."""
    boards, played = {seat: game.start() for seat in range(games)}, 0
    results: dict[int, tuple[float, int]] = {}
    while boards:
        for sign, mover in ((1, player), (-1, rival)):
            seats = [seat for seat in boards if (-1) ** (seat + played) == sign]
            moves = mover([boards[seat] for seat in seats]) if seats else []
            for seat, move in zip(seats, moves, strict=True):
                boards[seat] = game.play(boards[seat], move)
                game.refuse_if_endless(played, boards[seat])
                if (outcome := game.outcome(boards[seat])) is not None:
                    results[seat] = 0.0 - sign * outcome, played + 1
                    del boards[seat]
        played += 1
    return [results[seat] for seat in range(games)]


def every_line(game: Game, act: Callable[[Board], int]) -> Counter[str]:
    """How all games end in which `act` plays one side, first or second. For small games only."""
    known: dict[tuple[bytes, bool], Counter[str]] = {}

    def endings(board: Board, ours: bool) -> Counter[str]:
        if (outcome := game.outcome(board)) is not None:
            return Counter(["drawn" if not outcome else "won" if (outcome > 0) == ours else "lost"])
        if (key := (board.tobytes(), ours)) not in known:
            moves = [act(board)] if ours else game.legal(board)
            known[key] = sum((endings(game.play(board, m), not ours) for m in moves), Counter())
        return known[key]

    return endings(game.start(), True) + endings(game.start(), False)
