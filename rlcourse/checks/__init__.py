"""The engine that judges an answer. Each lesson's exercises are in `rlcourse.course`."""

from rlcourse._aliases import old_attributes
from rlcourse.checks.exercise import CheckFailed

__all__ = ["CheckFailed"]
__getattr__ = old_attributes(__name__)
