"""Making many calls: here, in worker processes, or on Ray."""

import atexit
import os
import re
import sys
import traceback
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from typing import Any, TypeVar

from rlcourse._util.memory import total_memory
from rlcourse.config import Setting
from rlcourse.display.progress import in_notebook
from rlcourse.errors import CourseError, UsageError, WorkerError
from rlcourse.runs.run import COUNT
from rlcourse.sweeps.same_code import Modules
from rlcourse.workers.processes import Processes
from rlcourse.workers.ray_actors import RayActors
from rlcourse.workers.serialization import pack, pack_with_env, unpack, unpack_with_env

T = TypeVar("T")
_BYTES_EACH = 400e6
_PLACES = Setting(choices=("processes", "inline", "ray"))


@dataclass(frozen=True)
class Failure:
    text: str  # a line that says what went wrong, then any traceback
    died: bool = False  # whether the call took its worker with it


class Executor:
    """It makes `jobs` calls at a time (None: one per core). A worker that dies costs one call.

    Workers start when they are first needed. They last until `close`, or until something changes
    that they would not notice.
    """

    def __init__(self, on: str, jobs: int | None = None, ray_address: str = "") -> None:
        self._on, self._address = _PLACES.parse("on", on), ray_address
        self.jobs: int = _cores() if jobs is None else COUNT.parse("jobs", jobs)
        if ray_address and on != "ray":
            raise UsageError("ray_address needs a sweep on Ray: on='ray', or --on ray.")
        self._pool: Processes | RayActors | None = None
        self._inherited: tuple[Any, ...] = ()
        self.close()

    def close(self) -> None:
        pool, self._pool, self._started = self._pool, None, 0
        self._idle: list[int] = []
        self._files: dict[str, int | None] = {}  # those that workers have read, and their times
        if pool:
            pool.close()

    def watch(self, modules: Modules) -> None:
        """The workers are replaced once the file of one of these is edited."""
        for file, _ in modules.values():
            self._files.setdefault(file, _edited_at(file))

    def outcomes(
        self, calls: Sequence[Callable[[], T]], envs: Sequence[object] = ()
    ) -> Generator[tuple[int, T | Failure], None, None]:
        """Each call's place and result, as they finish. Each gets the registration of its env."""
        if self._on == "inline" or not calls:
            yield from enumerate(map(_attempt, calls))
            return
        try:
            pool = self._workers(min(self.jobs, len(calls)))
            waiting = deque(enumerate(calls))
            working: dict[int, int] = {}  # by worker: the place of its call
            while waiting or working:
                while waiting and self._idle:
                    place, call = waiting.popleft()
                    working[worker := self._idle.pop()] = place
                    pool.request(worker, pack_with_env(call, envs[place] if envs else None))
                worker, answer = pool.receive()
                if isinstance(answer, bytes):
                    self._idle.append(worker)
                    if worker in working:
                        yield working.pop(worker), unpack(answer)
                elif worker in working:
                    _start(pool, worker)
                    yield working.pop(worker), Failure(f"Its worker {answer}.", died=True)
                else:
                    raise WorkerError(f"A worker {answer} before it had a run. Try on='inline'.")
        except BaseException:
            self.close()  # or the next calls would get these ones' answers
            raise

    def _workers(self, count: int) -> Processes | RayActors:
        inherited = Path.cwd(), list(sys.path), dict(os.environ)
        edited = any(_edited_at(file) != time for file, time in self._files.items())
        stale = edited or inherited != self._inherited
        if isinstance(self._pool, Processes) and (stale or not self._pool.all_alive()):
            self.close()
        try:
            if self._pool is None and self._on == "ray":
                self._pool = RayActors(Worker, count, self._address)
            self._pool = self._pool or Processes(Worker, count)
        except UsageError as error:  # which is worded for a lesson's workers
            found = re.fullmatch(r"workers=\d+ (is too many .* most\.).*", str(error))
            raise (UsageError(f"jobs={self.jobs} {found[1]}") if found else error) from None
        for worker in range(self._started, count):
            _start(self._pool, worker)
        self._started, self._inherited = max(self._started, count), inherited
        return self._pool


class Worker:
    """What a process or a Ray actor holds. An empty request asks only if it has started."""

    def work(self, request: bytes) -> bytes:
        outcome = _attempt(lambda: pack(unpack_with_env(request)() if request else None))
        return pack(outcome) if isinstance(outcome, Failure) else outcome

    def close(self) -> None:
        pass


def _start(pool: Processes | RayActors, worker: int) -> None:
    pool.start(worker)
    pool.request(worker, b"")


def _attempt(call: Callable[[], T]) -> T | Failure:
    try:
        return call()
    except (Exception, SystemExit) as error:
        line = " ".join(f"{type(error).__name__}: {error}".split())
        says_all = isinstance(error, CourseError) and "\n" not in str(error)
        return Failure(line if says_all else f"{line}\n\n{traceback.format_exc()}")


def _edited_at(file: str) -> int | None:
    return Path(file).stat().st_mtime_ns if Path(file).exists() else None


def _cores() -> int:
    """Or fewer, if that many workers would fill more than half of the memory."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(min(cores or 1, int(total_memory() / 2 / _BYTES_EACH)), 1)


_SHARED, _IN_USE = Executor("processes"), Lock()
atexit.register(_SHARED.close)


@contextmanager
def executor_for(on: str, jobs: int | None, ray_address: str = "") -> Iterator[Executor]:
    """A notebook's experiments share one by default, so that its workers start only once."""
    own = Executor(on, jobs, ray_address)
    if on == "processes" and jobs is None and in_notebook() and _IN_USE.acquire(blocking=False):
        try:
            yield _SHARED
        except BaseException:
            _SHARED.close()
            raise
        finally:
            _IN_USE.release()
    else:
        with closing(own):
            yield own
