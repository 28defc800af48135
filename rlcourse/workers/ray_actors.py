"""Workers as Ray actors, on this machine or across a cluster."""

import os
import socket
import sys
import time
from typing import Any

from rlcourse.errors import UsageError, WorkerError
from rlcourse.workers.config import MOST_PER_CORE, too_many

_SECONDS_TO_START = 300


def _import_ray(local: bool) -> Any:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if local and "ray" not in sys.modules:  # or Ray would open its ports to the whole network
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    try:
        import ray
    except ImportError:
        raise UsageError("backend=ray needs Ray. Install it with: pip install ray") from None
    return ray


def _require_listener(address: str) -> None:
    """Ray itself would go on trying a mistyped address for many minutes."""
    host, _, port = address.rpartition("://")[2].rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise UsageError(f"ray_address must be HOST:PORT or auto, not {address!r}.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except OSError as error:
        raise UsageError(
            f"No Ray cluster answers at {address}: {error.strerror or error}. Start one with: "
            "ray start --head"
        ) from None


def _connect(ray: Any, address: str) -> None:
    if not address:
        ray.init(
            "local", include_dashboard=False, _node_ip_address="127.0.0.1", logging_level="warning"
        )
        return
    if address != "auto":
        _require_listener(address)
    try:
        ray.init(address, logging_level="warning")
    except ConnectionError as error:
        raise UsageError(f"Cannot join a Ray cluster at {address}: {error}") from None


class RayActors:
    """Uses the connection to Ray that the program has, or else makes one and ends it.

    Each actor is one `kind`, as in `Processes`.
    """

    def __init__(self, kind: type, count: int, address: str) -> None:
        address = address or os.environ.get("RAY_ADDRESS", "")
        self._ray = ray = _import_ray(local=not address)
        self._actors: dict[int, Any] = {}
        self._pending: dict[Any, int] = {}  # oldest first
        self._deadline = time.monotonic() + _SECONDS_TO_START
        self._connected_here = not ray.is_initialized()
        if self._connected_here:
            _connect(ray, address)
        cores = int(ray.cluster_resources().get("CPU", 0))
        if count > MOST_PER_CORE * cores:
            self.close()
            raise too_many(count, f"a Ray cluster with {cores} cores", MOST_PER_CORE * cores)
        share = next(part for part in (1, 0.5, 0.25) if part * count <= cores)
        self._kind = ray.remote(num_cpus=share, scheduling_strategy="SPREAD")(kind)

    def start(self, index: int, *arguments: Any) -> None:
        self._pending = {result: i for result, i in self._pending.items() if i != index}
        self._actors[index] = self._kind.remote(*arguments)

    def request(self, index: int, message: bytes) -> None:
        self._pending[self._actors[index].work.remote(message)] = index

    def receive(self) -> tuple[int, bytes | str]:
        """The next result, or how a worker has died."""
        while not (ready := self._ray.wait(list(self._pending), timeout=0.5)[0]):
            if time.monotonic() > self._deadline:
                raise WorkerError(
                    f"Ray has started no worker in {_SECONDS_TO_START} s. Are its cores taken? "
                    "See: ray status"
                )
        self._deadline = float("inf")
        index = self._pending.pop(ready[0])
        try:
            return index, self._ray.get(ready[0])
        except self._ray.exceptions.RayError as error:
            return index, f"was lost ({str(error).strip()})"

    def close(self) -> None:
        try:
            if closing := [actor.close.remote() for actor in self._actors.values()]:
                self._ray.wait(closing, num_returns=len(closing), timeout=2)
            for actor in self._actors.values():
                self._ray.kill(actor)
        finally:
            if self._connected_here:
                self._ray.shutdown()
