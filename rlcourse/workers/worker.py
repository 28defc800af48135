"""One worker, whichever backend carries it."""

import random
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import Space

from rlcourse.agent import BaseAgent
from rlcourse.envs import Envs
from rlcourse.envs.shared_state import SHARED, instances_share_state
from rlcourse.envs.single_instance import Loan
from rlcourse.envs.spec import EnvSource
from rlcourse.errors import NonFiniteError, UsageError, WorkerError
from rlcourse.workers.config import WorkerConfig
from rlcourse.workers.serialization import pack, unpack, unpack_with_env
from rlcourse.workers.shared_memory import Address, attach

Job = Callable[[Any, Envs, Any, Any], Any]  # (agent, envs, config, message) -> result


@dataclass(frozen=True)
class WorkerSpec:
    """What a worker is made from."""

    job: Job
    prepare: Callable[[Any], None] | None
    agent: BaseAgent
    env: EnvSource
    config: WorkerConfig
    space: Space | None = None  # of the observations, as the run sees them


class Result(NamedTuple):
    value: Any
    episodes: list[tuple[float, int]]


class Worker:
    def __init__(self, spec: WorkerSpec, seed: int) -> None:
        self._spec = spec
        config = spec.config
        self._envs = Envs(spec.env, config.num_envs, seed, stagger=True, space=spec.space)
        alone = config.workers == config.num_envs == 1
        self._loan = Loan(self._envs, partial(instances_share_state, spec.env)) if alone else None
        if spec.prepare:
            spec.prepare(spec.agent)

    def work(self, message: Any) -> Result:
        if self._loan and self._loan.released:
            self._loan.reopen(int(torch.randint(2**32, (), device="cpu")))
        value = self._spec.job(self._spec.agent, self._envs, self._spec.config, message)
        return Result(value, self._envs.take_episodes())

    def close(self) -> None:
        (self._loan.release if self._loan else self._envs.close)()


class Failure(NamedTuple):
    """An exception as text, since the exception itself may not survive the journey."""

    kind: type[Exception]
    text: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        for kind in (UsageError, NonFiniteError):
            if isinstance(error, kind):
                return cls(kind, str(error))
        return cls(WorkerError, "".join(traceback.format_exception(error)).rstrip())

    def error(self, who: str) -> Exception:
        preface = f"{who} raised an exception.\n\n" * (self.kind is WorkerError)
        return self.kind(preface + self.text)


def seed_process(seed: int) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    np.random.seed(seed)  # noqa: NPY002 - for environments that draw from it
    random.seed(seed)


class RemoteWorker:
    """A worker in a process of its own. Bytes come in and bytes go out, and it never raises."""

    def __init__(self, packed: bytes, seed: int, shared: Address | None) -> None:
        self._worker: Worker | Failure
        seed_process(seed)
        try:
            spec: WorkerSpec = unpack_with_env(packed)
            if spec.config.num_envs > 1 and instances_share_state(spec.env):
                raise UsageError(SHARED)
            if shared:
                attach(spec.agent, shared)
            self._worker = Worker(spec, seed)
        except (Exception, SystemExit) as error:
            self._worker = Failure.of(error)

    def work(self, message: bytes) -> bytes:
        if isinstance(self._worker, Failure):
            return pack(self._worker)
        try:
            return pack(self._worker.work(unpack(message)))
        except (Exception, SystemExit) as error:
            return pack(Failure.of(error))

    def close(self) -> None:
        if isinstance(self._worker, Worker):
            self._worker.close()
