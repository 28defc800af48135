"""Feedback on the exercises."""

from rlcourse.checks.checker import Checker, CheckFailed

__all__ = ["CheckFailed", "Checker"]
