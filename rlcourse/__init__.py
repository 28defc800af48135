"""A hands-on course in deep reinforcement learning. The algorithms live in the notebooks."""

from rlcourse import returns
from rlcourse.api import load, resume, start, train
from rlcourse.errors import NonFiniteError, UsageError, WorkerError
from rlcourse.runs.recording import record
from rlcourse.runs.run import Run
from rlcourse.sweeps import sweep

__all__ = [
    "NonFiniteError",
    "Run",
    "UsageError",
    "WorkerError",
    "load",
    "record",
    "resume",
    "returns",
    "start",
    "sweep",
    "train",
]
