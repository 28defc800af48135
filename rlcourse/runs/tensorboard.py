"""A run's metrics as TensorBoard events, in the folder `tensorboard` beside its checkpoint."""

import math
from pathlib import Path

from rlcourse.errors import UsageError
from rlcourse.runs.history import History


class Board:
    """Follows the checkpoint, so the events never hold a row that a kill could take back."""

    def __init__(self) -> None:
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError:
            raise UsageError("TensorBoard is missing: pip install tensorboard") from None
        self._open = SummaryWriter
        self._written: dict[Path, int] = {}  # rows, by folder

    def write(self, folder: Path, history: History) -> None:
        folder, rows = folder / "tensorboard", history.metrics.rows
        if folder not in self._written:  # begin again: earlier events may lack the last rows
            for events in folder.glob("events.out.tfevents.*"):
                events.unlink()
        if new := rows - self._written.setdefault(folder, 0):
            with self._open(str(folder)) as writer:
                steps = history.metrics.last("step", new)
                for name in history.metrics.keys() - {"step"}:
                    for step, value in zip(steps, history.metrics.last(name, new), strict=True):
                        if math.isfinite(value):
                            writer.add_scalar(name, value, int(step))
        self._written[folder] = rows
