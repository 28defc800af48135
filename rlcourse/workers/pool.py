"""What a lesson sees of its workers: it hands over a message and takes a result."""

import sys
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import replace
from itertools import cycle
from typing import Any, Self

import torch

from rlcourse._util import devices
from rlcourse.agent import BaseAgent
from rlcourse.envs import Envs
from rlcourse.errors import UsageError, WorkerError
from rlcourse.workers.config import WorkerConfig
from rlcourse.workers.processes import Processes
from rlcourse.workers.serialization import pack, pack_with_env, unpack
from rlcourse.workers.shared_memory import share, tensors, unshare
from rlcourse.workers.worker import Failure, Job, RemoteWorker, Result, Worker, WorkerSpec

_MAX_FAILED_STARTS = 3  # of one worker in a row, after which it is not replaced again


def _new_seed() -> int:
    return int(torch.randint(2**32, (), device="cpu"))


class Workers:
    """`config.workers` workers, for as long as the `with` block lasts.

    Each has a copy of the agent and its own `Envs`. It calls `prepare(agent)` once, and then
    `job(agent, envs, config, message)` again and again, with the newest message that has reached
    it. It starts at the first `take`, and waits while `config.queue_size` of its results have not
    been taken. Workers are on the CPU, wherever `agent` is.

    With `shared`, all copies use the very parameters and buffers of `agent`, and the death of a
    worker is an error, since it may have left them half written. Otherwise it is replaced.
    Inline workers take turns, one job in each `take`, and get the message of `lag` takes ago.
    """

    def __init__(
        self,
        job: Job,
        agent: BaseAgent,
        envs: Envs,
        config: WorkerConfig,
        *,
        prepare: Callable[[Any], None] | None = None,
        shared: bool = False,
        lag: int = 0,
        ray_address: str = "",
    ) -> None:
        if shared and config.backend == "ray":
            raise UsageError("Workers on Ray cannot share memory. Use backend='processes'.")
        self._envs, self._device = envs, devices.of(agent)
        if self._device != devices.CPU:
            if shared:
                raise UsageError("Workers cannot share weights that are on a GPU. Set device=cpu.")
            devices.move(agent := deepcopy(agent), devices.CPU)
        spec = WorkerSpec(job, prepare, agent, envs.source, config, envs.observation_space)
        self._source: _Inline | _Remote
        with ExitStack() as cleanup, devices.default(devices.CPU):
            if config.backend == "inline":
                self._source = _Inline(spec, shared, lag, cleanup)
            else:
                self._source = _Remote(spec, shared, ray_address, cleanup)
            self._cleanup = cleanup.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def take(self, message: Any = None) -> Any:
        """The oldest result that is ready. Its worker gets `message`, and may do one more job."""
        if self._device == devices.CPU or isinstance(self._source, _Remote):
            value, episodes = self._source.take(message)
        else:  # between the devices, as between processes
            with devices.CPU:
                result = pack(self._source.take(unpack(pack(message))))
            value, episodes = unpack(result)
        self._envs.add_episodes(episodes)
        return value


class _Inline:
    def __init__(self, spec: WorkerSpec, shared: bool, lag: int, cleanup: ExitStack) -> None:
        if spec.config.workers > 256:
            raise UsageError("More than 256 workers are too many for one process. Raise num_envs.")
        workers = []
        for _ in range(spec.config.workers):
            agent = deepcopy(spec.agent)
            if shared:
                for own, original in zip(tensors(agent), tensors(spec.agent), strict=True):
                    own.data = original.data
            workers.append(Worker(replace(spec, agent=agent), _new_seed()))
            cleanup.callback(workers[-1].close)
        self._turns = cycle(workers)
        self._messages: deque[Any] = deque(maxlen=lag + 1)

    def take(self, message: Any) -> Result:
        self._messages.append(message)
        return next(self._turns).work(self._messages[0])


class _Remote:
    def __init__(self, spec: WorkerSpec, shared: bool, address: str, cleanup: ExitStack) -> None:
        self._config, self._packed = spec.config, pack_with_env(spec, spec.env)
        self._memory = share(spec.agent) if shared else None
        if self._memory:
            cleanup.callback(unshare, spec.agent, self._memory)
        if spec.config.backend == "ray":
            from rlcourse.workers.ray_actors import RayActors

            self._backend: Any = RayActors(RemoteWorker, spec.config.workers, address)
        else:
            self._backend = Processes(RemoteWorker, spec.config.workers, self._memory)
        cleanup.callback(self._backend.close)
        self._starts: dict[int, int] = {}  # by worker: since its last result

    def take(self, message: Any) -> Result:
        request = pack(message)
        if not self._starts:
            for index in range(self._config.workers):
                self._start(index, request)
        while True:
            index, answer = self._backend.receive()
            if isinstance(answer, bytes):
                break
            self._replace(index, answer, request)
        result = unpack(answer)
        if isinstance(result, Failure):
            raise result.error("A worker")
        self._starts[index] = 0
        self._backend.request(index, request)
        return result

    def _start(self, index: int, request: bytes) -> None:
        self._starts[index] = self._starts.get(index, 0) + 1
        self._backend.start(index, self._packed, _new_seed(), self._memory)
        for _ in range(self._config.queue_size):
            self._backend.request(index, request)

    def _replace(self, index: int, cause: str, request: bytes) -> None:
        news = f"Worker {index} {cause}"
        if self._memory:
            raise WorkerError(
                f"{news}. It may have been writing to the shared weights, so training has stopped. "
                "The usual causes are a full memory and a crash inside the environment."
            )
        if self._starts[index] >= _MAX_FAILED_STARTS:
            raise WorkerError(
                f"{news}. That is {_MAX_FAILED_STARTS} starts in a row without a result, so "
                "training has stopped. To look for the cause here, set backend='inline'."
            )
        print(f"{news}. Starting another.", file=sys.stderr)
        self._start(index, request)
