"""A run's metrics as TensorBoard events, in the folder `tensorboard` beside its checkpoint."""

import math
from pathlib import Path

from rlcourse.errors import UsageError
from rlcourse.runs.history import History, Table


class Board:
    """Follows the checkpoint, so the events never hold a row that a kill could take back."""

    def __init__(self) -> None:
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError:
            raise UsageError("TensorBoard is missing: pip install tensorboard") from None
        self._open = SummaryWriter
        self._written: dict[Path, dict[str, int]] = {}  # each table's rows, by folder

    def write(self, folder: Path, history: History) -> None:
        folder = folder / "tensorboard"
        if folder not in self._written:  # begin again: earlier events may lack the last rows
            for events in folder.glob("events.out.tfevents.*"):
                events.unlink()
        written = self._written.setdefault(folder, {})
        for prefix, table in {"": history.metrics, "evaluation/": history.evaluations}.items():
            if new := table.rows - written.get(prefix, 0):
                self._add(folder, prefix, table, new)
            written[prefix] = table.rows

    def _add(self, folder: Path, prefix: str, table: Table, rows: int) -> None:
        with self._open(str(folder)) as writer:
            for name in table.keys() - {"step"}:
                for step, value in zip(
                    table.last("step", rows), table.last(name, rows), strict=True
                ):
                    if math.isfinite(value):
                        writer.add_scalar(prefix + name, value, int(step))
