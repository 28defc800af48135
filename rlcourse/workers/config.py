"""The hyperparameters of a lesson that has workers."""

from dataclasses import dataclass
from typing import ClassVar

from rlcourse.config import BaseConfig, setting
from rlcourse.errors import UsageError

MOST_PER_CORE = 4  # more workers than this are refused


def too_many(count: int, hardware: str, most: int, name: str = "workers") -> UsageError:
    return UsageError(
        f"{name}={count} is too many for {hardware}: {most} is the most. For more parallel "
        "environments, raise num_envs."
    )


@dataclass(frozen=True, kw_only=True)
class WorkerConfig(BaseConfig):
    cpu_only: ClassVar[str] = "its workers write to weights in the computer's shared memory"

    num_envs: int = setting(
        16, "Parallel environments in each worker", 1, 4096, slider=(1, 256), log=True, fixed=True
    )
    workers: int = setting(2, "Workers that play at once", 1, 4096, slider=(1, 64), log=True)
    backend: str = setting(
        "processes", "Where they run. inline: here, in turns", choices=("processes", "inline")
    )
    queue_size: int = setting(1, "Results that each may have waiting", 1, 64, slider=(1, 16))

    def idle_settings(self) -> dict[str, str]:
        return super().idle_settings() | {"env_processes": "in a lesson that has workers"}

    def copies_in_run(self) -> int:
        return 1  # each worker makes its own

    def holds_processes(self) -> bool:
        return self.backend != "inline"
