"""Workers as processes on this machine.

Each has pipes of its own. A shared queue would stay locked if one were killed while writing.
"""

import os
import pickle
import queue
import select
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import Any

from rlcourse._util.memory import total_memory
from rlcourse.workers import child
from rlcourse.workers.config import MOST_PER_CORE, too_many
from rlcourse.workers.shared_memory import Address

_BYTES_EACH = 200e6  # PyTorch, once imported
# A run that asks for more `threads` gets them, and they must not spin while they wait.
_SHARING_CORES = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "OMP_WAIT_POLICY": "passive"}


class Processes:
    """Each holds one `kind`, which has `work(bytes) -> bytes` and `close()`.

    In `lockstep`, each request is followed by a call of `answer`, and not of `receive`. No thread
    then passes messages on, which would take longer than a quick environment's step.
    """

    def __init__(
        self, kind: type, count: int, shared: Address | None = None, *, lockstep: bool = False
    ) -> None:
        cores = os.cpu_count() or 1
        most = min(max(MOST_PER_CORE * cores, 8), int(total_memory() / _BYTES_EACH))
        if count > most:
            hardware = f"{cores} cores and {total_memory() / 1e9:.0f} GB"
            raise too_many(count, hardware, most, "env_processes" if lockstep else "workers")
        self._kind, self._shared, self._lockstep = kind, shared, lockstep
        self._children: dict[int, Any] = {}
        self._results: queue.SimpleQueue[tuple[int, Any, bytes]] = queue.SimpleQueue()

    def start(self, index: int, *arguments: Any) -> None:
        if index in self._children:
            _close_input(self._children[index])
        inherited = [self._shared.descriptor] if self._shared and os.name == "posix" else []
        self._children[index] = process = subprocess.Popen(
            [sys.executable, "-P", "-u", child.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=inherited,
            start_new_session=True,  # out of reach of a Ctrl-C, even while Python starts
            env=os.environ | _SHARING_CORES,
        )
        if not self._lockstep:
            threading.Thread(target=self._listen, args=(index, process), daemon=True).start()
        self.request(index, pickle.dumps((os.getpid(), self._lockstep, sys.path)))
        self.request(index, pickle.dumps((self._kind, *arguments)))

    def request(self, index: int, message: bytes) -> None:
        with suppress(OSError):  # it has died, which `receive` will report
            child.send(self._children[index].stdin, message)

    def receive(self) -> tuple[int, bytes | str]:
        """The next result, or how a worker has died."""
        while True:
            for index, process in self._children.items():
                if process.poll() is not None:
                    return index, _death_of(process)
            with suppress(queue.Empty):
                index, process, result = self._results.get(timeout=0.1)
                if process is self._children[index]:
                    return index, result

    def answer(self, index: int, seconds: float) -> bytes | str:
        """That worker's result, or how it has died. Only POSIX can raise the TimeoutError."""
        process = self._children[index]
        if os.name == "posix":
            (pipe := select.poll()).register(process.stdout, select.POLLIN)
            while not pipe.poll(100):
                if process.poll() is not None:  # and a process that it has forked holds the pipe
                    return _death_of(process)
                if (seconds := seconds - 0.1) < 0:  # a clock would count a suspension too
                    raise TimeoutError
        return child.receive(process.stdout) or _death_of(process)

    def all_alive(self) -> bool:
        return all(process.poll() is None for process in self._children.values())

    def close(self) -> None:
        try:
            for process in self._children.values():
                _close_input(process)
            deadline = time.monotonic() + child.GRACE
            for process in self._children.values():
                with suppress(subprocess.TimeoutExpired):
                    process.wait(max(deadline - time.monotonic(), 0))
        finally:
            for process in self._children.values():
                if process.poll() is None and os.name == "posix":
                    with suppress(OSError):  # its group has any simulator that it has started
                        os.killpg(process.pid, signal.SIGKILL)
                process.kill()
                process.wait()
                if self._lockstep:
                    process.stdout.close()

    def _listen(self, index: int, process: Any) -> None:
        with process.stdout:
            while (result := child.receive(process.stdout)) is not None:
                self._results.put((index, process, result))


def _death_of(process: Any) -> str:
    status = process.wait()
    how = f"was killed by signal {-status}" if status < 0 else f"exited ({status})"
    return f"(process {process.pid}) {how}"


def _close_input(process: Any) -> None:
    with suppress(OSError):
        process.stdin.close()
