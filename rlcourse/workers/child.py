"""The program of a worker process: requests come in on standard input, results go to the output.

It is run as a script, and starts with the standard library alone. So it watches its parent before
the slow imports begin, and the user's own script is never imported a second time.
"""

import gc
import os
import pickle
import signal
import sys
import threading
import time
from functools import partial
from typing import IO

GRACE = 2.0  # seconds to finish the job in hand and close the environment


def send(pipe: IO[bytes], data: bytes) -> None:
    pipe.write(len(data).to_bytes(8))
    pipe.write(data)
    pipe.flush()


def receive(pipe: IO[bytes]) -> bytes | None:
    """None once the other side has gone, even in the middle of a message."""
    header = pipe.read(8)
    data = pipe.read(size := int.from_bytes(header))
    return data if len(header) == 8 and len(data) == size else None


class _Requests:
    """Counts the requests, and keeps only the newest message."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self._newest, self._waiting = b"", threading.Semaphore(0)
        self._closed = False
        threading.Thread(target=self._listen, args=(pipe,), daemon=True).start()

    def next(self) -> bytes | None:
        self._waiting.acquire()
        return None if self._closed else self._newest

    def _listen(self, pipe: IO[bytes]) -> None:
        while (message := receive(pipe)) is not None:
            self._newest = message
            self._waiting.release()
        self._closed = True
        self._waiting.release()
        _end()


def _watch(parent: int) -> None:
    """The pipe stays open after the parent's death if it has forked in the meantime."""
    while os.name != "posix" or os.getppid() == parent:
        time.sleep(0.5)
    _end()


def _end() -> None:
    time.sleep(GRACE)
    if os.name == "posix":  # it leads a group, with any simulator that it has started
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(0)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C means
    requests, results = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # an environment that prints must not write into the results
    if (greeting := receive(requests)) is None or (arguments := receive(requests)) is None:
        return
    parent, lockstep, sys.path[:] = pickle.loads(greeting)
    threading.Thread(target=_watch, args=(parent,), daemon=True).start()
    next_request = partial(receive, requests) if lockstep else _Requests(requests).next

    gc.disable()  # what importing PyTorch makes is there to stay, and slow to search for garbage
    kind, *given = pickle.loads(arguments)
    gc.freeze()
    gc.enable()
    worker = kind(*given)
    try:
        while (message := next_request()) is not None:
            send(results, worker.work(message))
    except BrokenPipeError:
        pass
    worker.close()
    os._exit(0)  # unloading PyTorch would only keep the parent waiting


if __name__ == "__main__":
    main()
