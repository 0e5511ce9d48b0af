"""What runs in the process of a role's Ray actor."""

import gc
import os
import signal
import socket
import threading
import time
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

import ray
from ray import cloudpickle

from tiltyard.cluster import ray_internals
from tiltyard.core.errors import wrap_user_errors
from tiltyard.core.references import extend_import_path
from tiltyard.envs.watchdog import watchdog

if TYPE_CHECKING:
    from tiltyard.loop.backend import Role, RoleHost
MAX_LOG_BYTES = 8 * 2**20  # of standard output, and of standard error
_LOG_POLL_SECONDS = 0.25


class Worker:
    """The Ray actor that hosts one role, or several that share a process.

    A role is built by a call and not by the constructor, so that its error reaches the driver.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._hosts: dict[int, RoleHost] = {}  # by slot
        self._roles: dict[int, Role] = {}  # These are prepared, and not yet built.

    def __repr__(self) -> str:
        return self._name  # Ray puts this before each line that the role prints.

    def locate(self) -> tuple[str, int]:
        """Return its node's id and its pid, so that it can be watched while it is built."""
        return ray.get_runtime_context().get_node_id(), os.getpid()

    def prepare(self, slot: int, role: bytes, path: list[str], home: str | None) -> None:
        """Unpickle a role, which makes the slow imports. Until then it has nothing to close."""
        if home is not None:  # This is a private Ray.
            os.environ["HOME"] = home
            # Slurm and systemd signal every process. The driver ends this one, once it has saved.
            signal.signal(signal.SIGTERM, lambda *_: None)
        watchdog.may_end_process = True
        limit_log_files()
        extend_import_path(path)  # Unpickling the role imports the user's modules.
        # Importing torch makes a great many lasting objects, which no collection need ever scan.
        gc.disable()
        with wrap_user_errors(self._name):
            self._roles[slot] = cloudpickle.loads(role)

    def build(self, slot: int, _prepared: None) -> dict[str, Any]:
        """Construct a prepared role, and return where it runs."""
        from tiltyard.loop.backend import RoleHost

        with wrap_user_errors(self._name):
            cancelled = watchdog.is_cancelled = ray.get_runtime_context().is_canceled
            self._hosts[slot] = RoleHost(self._roles.pop(slot), cancelled)
        gc.freeze()
        gc.enable()
        if lost := self._hosts[slot].failure:
            raise lost
        address = ray.util.get_node_ip_address()
        return {"pid": os.getpid(), "node": socket.gethostname(), "address": address}

    def call(self, slot: int, method: str, *arguments: Any) -> Any:
        """Call a method of the role in `slot`."""
        return self._hosts[slot].call(method, *arguments)

    @ray.method(num_returns=2)
    def call_for_pair(self, slot: int, method: str, *arguments: Any) -> Any:
        """Call a method that returns two values, which Ray stores as two objects."""
        return self._hosts[slot].call(method, *arguments)

    def close(self, slot: int) -> None:
        """Close the role in `slot`, if it has been built."""
        if slot in self._hosts:
            self._hosts[slot].close()


@cache
def limit_log_files() -> None:
    """Empty this worker's log files whenever they grow large. The driver has read them by then."""
    if paths := ray_internals.worker_log_files():
        threading.Thread(target=_truncate_logs, args=[paths], name="logs", daemon=True).start()


def _truncate_logs(paths: list[str]) -> None:
    while True:
        time.sleep(_LOG_POLL_SECONDS)
        for path in paths:
            with suppress(OSError):
                if os.stat(path).st_size > MAX_LOG_BYTES:  # noqa: PTH116
                    os.truncate(path, 0)
