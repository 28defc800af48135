"""Demonstrations: reading them, checking them against a task, and keeping them in an agent."""

from rlcourse.demos.mixing import MixedBatch, mix
from rlcourse.demos.sources import shipped
from rlcourse.demos.store import DemoConfig, Demonstrations, Log, LogConfig

__all__ = ["DemoConfig", "Demonstrations", "Log", "LogConfig", "MixedBatch", "mix", "shipped"]
