"""A module per lesson, with its exercises, known mistakes, pictures and `SPEC`."""

from rlcourse.course._checker import Checker
from rlcourse.course._discovery import LESSONS, NOTEBOOKS, SPECS
from rlcourse.course._spec import LessonSpec

__all__ = ["LESSONS", "NOTEBOOKS", "SPECS", "Checker", "LessonSpec"]
