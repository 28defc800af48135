"""Drawing slots in proportion to their weights, in time logarithmic in their number."""

import numpy as np


class SumTree:
    """A binary tree in an array: node k has children 2k and 2k + 1, and holds their sum."""

    def __init__(self, capacity: int) -> None:
        self._depth = (capacity - 1).bit_length()
        self._first_leaf = 1 << self._depth
        self._nodes = np.zeros(2 * self._first_leaf)
        self._changed: list[np.ndarray] = []  # leaves that the sums above do not yet include

    @property
    def total(self) -> float:
        self._add_up()
        return float(self._nodes[1])

    def __getitem__(self, slots: np.ndarray) -> np.ndarray:
        return self._nodes[self._first_leaf + slots]

    def __setitem__(self, slots: np.ndarray, weights: np.ndarray | float) -> None:
        self._changed.append(nodes := self._first_leaf + slots)
        self._nodes[nodes] = weights
        if len(self._changed) >= 64:
            self._add_up()

    def _add_up(self) -> None:
        if not self._changed:
            return
        nodes, children = np.concatenate(self._changed), self._nodes.reshape(-1, 2)
        self._changed = []
        for _ in range(self._depth):
            # Sums are rebuilt from the children. Adding differences would let rounding pile up.
            nodes >>= 1
            pairs = children.take(nodes, axis=0)
            self._nodes[nodes] = pairs[:, 0] + pairs[:, 1]

    def find(self, fractions: np.ndarray) -> np.ndarray:
        """The slots at these fractions of the total. A slot of weight 0 is never among them."""
        nodes, remaining = np.ones(len(fractions), np.int64), fractions * self.total
        children = self._nodes.reshape(-1, 2)
        for _ in range(self._depth):
            left, right = children.take(nodes, axis=0).T
            turn = (remaining >= left) & (right > 0)
            remaining -= left * turn
            nodes = 2 * nodes + turn
        return nodes - self._first_leaf
