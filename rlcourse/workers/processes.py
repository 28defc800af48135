"""Workers as processes on this machine.

Each has pipes of its own. A shared queue would stay locked if one were killed while writing.
"""

import math
import os
import pickle
import queue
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
_POLL = 0.1  # seconds


class Processes:
    """Each holds one `kind`, which has `work(bytes) -> bytes` and `close()`."""

    def __init__(
        self, kind: type, count: int, shared: Address | None = None, name: str = "workers"
    ) -> None:
        cores = os.cpu_count() or 1
        most = min(max(MOST_PER_CORE * cores, 8), int(total_memory() / _BYTES_EACH))
        if count > most:
            raise too_many(count, f"{cores} cores and {total_memory() / 1e9:.0f} GB", most, name)
        self._kind, self._shared = kind, shared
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
            env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        )
        threading.Thread(target=self._listen, args=(index, process), daemon=True).start()
        self.request(index, pickle.dumps((os.getpid(), sys.path)))
        self.request(index, pickle.dumps((self._kind, *arguments)))

    def request(self, index: int, message: bytes) -> None:
        with suppress(OSError):  # it has died, which `receive` will report
            child.send(self._children[index].stdin, message)

    def receive(self, seconds: float = math.inf) -> tuple[int, bytes | str]:
        """The next result, or how a worker has died. Raises TimeoutError after those seconds."""
        waits = 0  # counted, since the clock goes on while the learner is suspended
        while True:
            for index, process in self._children.items():
                if (status := process.poll()) is not None:
                    how = f"was killed by signal {-status}" if status < 0 else f"exited ({status})"
                    return index, f"(process {process.pid}) {how}"
            with suppress(queue.Empty):
                index, process, result = self._results.get(timeout=_POLL)
                if process is self._children[index]:
                    return index, result
            if (waits := waits + 1) * _POLL > seconds:
                raise TimeoutError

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

    def _listen(self, index: int, process: Any) -> None:
        with process.stdout:
            while (result := child.receive(process.stdout)) is not None:
                self._results.put((index, process, result))


def _close_input(process: Any) -> None:
    with suppress(OSError):
        process.stdin.close()
