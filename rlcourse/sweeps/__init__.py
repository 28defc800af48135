"""Seeds x settings, each as a saved run, trained side by side and summarised."""

from rlcourse.sweeps.driver import sweep
from rlcourse.sweeps.results import Sweep

__all__ = ["Sweep", "sweep"]
