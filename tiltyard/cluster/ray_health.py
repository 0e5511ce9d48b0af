"""Notices that the raylet or the GCS has died, before Ray ends this process for it."""

import os
import socket
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any

import psutil
import ray

from tiltyard.cluster.stillness import LOOK_SECONDS, Stillness
from tiltyard.core.threads import in_background

_CONNECT_SECONDS = 2.0


class RayHealth:
    """Tries their ports from a thread. Once either has gone, it sets `failure` and calls `tell`."""

    def __init__(self, tell: Callable[[str], None]) -> None:
        self._tell = tell
        node: Any = ray._private.worker.global_worker.node
        host, _, port = node.gcs_address.rpartition(":")
        self._gcs = host.strip("[]"), int(port)
        self._raylet = node.node_ip_address, node.node_manager_port
        started = (node.all_processes.get(name, ()) for name in ("raylet", "gcs_server"))
        self._own_pids = [one.process.pid for found in started for one in found]
        # A cluster's GCS may be restarted. Ray waits so long for that, and then ends the driver.
        limit = float(os.environ.get("RAY_gcs_rpc_server_reconnect_timeout_s", 60))  # noqa: SIM112
        self._gcs_patience = 0 if self._own_pids else limit / 3
        self._gcs_silence = 0.0
        self._stillness = Stillness()
        self.failure: str | None = None

    def watching(self) -> AbstractContextManager[None]:
        return in_background(self._watch, "ray-health")

    def _watch(self, done: threading.Event) -> None:
        while not (done.wait(LOOK_SECONDS) or self.failure):
            self._kill_frozen()
            if self._gcs_patience:
                self._time_gcs_silence()
            self.look_now()

    def _kill_frozen(self) -> None:
        """A call to a frozen raylet never returns, and one to a dead raylet does."""
        for pid in self._own_pids:
            with suppress(psutil.Error):
                if self._stillness.is_frozen(process := psutil.Process(pid)):
                    self._note(f"Ray's {process.name()} was frozen by a signal")
                    process.kill()

    def _time_gcs_silence(self) -> None:
        try:
            socket.create_connection(self._gcs, _CONNECT_SECONDS).close()
            self._gcs_silence = 0
        except OSError as error:
            self._gcs_silence += LOOK_SECONDS + _CONNECT_SECONDS * isinstance(error, TimeoutError)
            if self._gcs_silence > self._gcs_patience:
                self._note(f"Ray's GCS has not answered for {self._gcs_patience:.0f} s")

    def look_now(self) -> str | None:
        """Returns the failure, which may have come since the thread last looked."""
        if not self._gcs_patience and _refuses(self._gcs):
            self._note("Ray's GCS (gcs_server) died")
        elif _refuses(self._raylet):
            self._note("Ray's raylet on the driver's node died")
        return self.failure

    def _note(self, cause: str) -> None:
        if not self.failure:
            self.failure = f"{cause}, so the run cannot go on."
            self._tell(self.failure)


def _refuses(address: tuple[str, int]) -> bool:
    """Only a refusal proves that a process has gone. A busy one may be slow to accept."""
    try:
        socket.create_connection(address, _CONNECT_SECONDS).close()
    except OSError as error:
        return isinstance(error, ConnectionRefusedError)
    return False
