"""A benchmark's memory. Whatever a measured process imports counts, so this imports little."""

import sys
from pathlib import Path


def peak_megabytes() -> float:
    if sys.platform == "win32":
        return float("nan")
    if sys.platform == "linux":  # there, getrusage would count the parent's peak too
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 976.6
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
