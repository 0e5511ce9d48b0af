"""What runs in an actor's process. It is built by a call, so that an error reaches the driver."""

import gc
import os
import signal
import socket
from typing import TYPE_CHECKING, Any

import ray
from ray import cloudpickle

from tiltyard.cluster.printed import bound_printed_output
from tiltyard.core.errors import wrap_user_errors
from tiltyard.core.references import extend_import_path
from tiltyard.envs.watchdog import watchdog

if TYPE_CHECKING:
    from tiltyard.loop.backend import Role, RoleHost


class Worker:
    def __init__(self, name: str) -> None:
        self._name = name
        self._hosts: dict[int, RoleHost] = {}  # by seat: several roles may share the process
        self._roles: dict[int, Role] = {}  # that are prepared and not yet built

    def __repr__(self) -> str:
        return self._name  # Ray puts this before each line that the role prints

    def locate(self) -> tuple[str, int]:
        """Returns its node's id and its pid, so that it can be watched while it is built."""
        return ray.get_runtime_context().get_node_id(), os.getpid()

    def prepare(self, seat: int, role: bytes, path: list[str], home: str | None) -> None:
        """Makes the slow imports. Until they are done, the role has nothing to close."""
        if home is not None:  # on a private Ray
            os.environ["HOME"] = home
            # Slurm and systemd signal every process. The driver ends this one, once it has saved.
            signal.signal(signal.SIGTERM, lambda *_: None)
        watchdog.may_end_process = True
        bound_printed_output()
        extend_import_path(path)  # before the role is unpickled, which imports the user's modules
        # Importing torch makes a great many lasting objects, which no collection need ever scan.
        gc.disable()
        with wrap_user_errors(self._name):
            self._roles[seat] = cloudpickle.loads(role)

    def build(self, seat: int, _prepared: None) -> dict[str, Any]:
        from tiltyard.loop.backend import RoleHost

        with wrap_user_errors(self._name):
            cancelled = ray.get_runtime_context().is_canceled
            self._hosts[seat] = RoleHost(self._roles.pop(seat), cancelled)
        gc.freeze()
        gc.enable()
        if lost := self._hosts[seat].failure:
            raise lost
        address = ray.util.get_node_ip_address()
        return {"pid": os.getpid(), "node": socket.gethostname(), "address": address}

    def call(self, seat: int, method: str, *arguments: Any) -> Any:
        return self._hosts[seat].call(method, *arguments)

    @ray.method(num_returns=2)
    def call_for_pair(self, seat: int, method: str, *arguments: Any) -> Any:
        return self._hosts[seat].call(method, *arguments)

    def close(self, seat: int) -> None:
        if seat in self._hosts:
            self._hosts[seat].close()
