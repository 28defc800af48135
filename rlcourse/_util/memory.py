"""The computer's memory: how much there is, and keeping hold of what training frees."""

from pathlib import Path

import numpy as np
import psutil

from rlcourse.errors import UsageError

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def total_memory() -> int:
    """Bytes in the machine, or in the container if that has fewer."""
    limits = [Path(name).read_text().strip() for name in _CONTAINER_LIMITS if Path(name).exists()]
    return min([psutil.virtual_memory().total, *(int(text) for text in limits if text.isdigit())])


def keep_freed_blocks() -> None:
    """Spare each minibatch the page faults of asking the system for its memory anew.

    glibc hands blocks from 128 kB back at once, until it has seen a larger one freed.
    """
    np.empty(8_000_000, np.uint8)


def require_memory(size: int, what: str, remedy: str) -> None:
    """Refuse `size` bytes at once. The system might grant them, and end the process later."""
    if size > (memory := total_memory()):
        raise UsageError(
            f"{what} would need {size / 1e9:,.1f} GB, and there are {memory / 1e9:.1f} GB. {remedy}"
        )
