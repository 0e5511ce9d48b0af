"""Health checks from the driver: for frozen workers, and for the death of Ray itself.

A role cannot show that it is alive, since compiled code may hold the GIL for as long as it likes.
So the driver asks the kernel of the role's node whether a signal has stopped it. It counts polls
and not seconds, so the time for which a whole run is paused or suspended does not count.
"""

import os
import signal
import socket
import threading
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, suppress
from typing import Any, NamedTuple

import psutil
import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tiltyard.cluster import ray_internals
from tiltyard.core.machine import in_background

POLL_SECONDS = 0.5
FROZEN_POLLS = 10
_REPLY_SECONDS = 0.1
_CONNECT_SECONDS = 2.0


class FreezeDetector:
    """Tells a frozen process from one that is slow, at a breakpoint, or stopped for a moment."""

    def __init__(self) -> None:
        self._stopped: dict[int, tuple[float, int]] = {}  # pid: CPU time, polls in a row

    def is_frozen(self, process: psutil.Process) -> bool:
        """Poll the process once. A debugger's stop has another status, and never counts."""
        before, polls = self._stopped.pop(process.pid, (None, 0))
        if process.status() != psutil.STATUS_STOPPED:
            return False
        # A throttle such as `cpulimit` stops a process most of the time, but lets it work between.
        used = sum(process.cpu_times()[:2])
        polls = polls + 1 if used == before else 0
        self._stopped[process.pid] = used, polls
        return polls >= FROZEN_POLLS


class WorkerProcess(NamedTuple):
    """The process of a Ray actor, on some node."""

    node_id: str
    pid: int


class WorkerMonitor:
    """Kills frozen workers on any node, so that Ray reports them as dead."""

    def __init__(self) -> None:
        self._node_id = ray.get_runtime_context().get_node_id()
        self._local = _NodeMonitor()
        self._remote: dict[str, Any] = {}  # Ray ends an actor when its handle is dropped.
        self._pending: dict[Any, str] = {}  # object ref: node id
        self._killed: set[WorkerProcess] = set()
        self._timeout = 0.0

    def poll(self, processes: Collection[WorkerProcess], *, wake: bool) -> None:
        """Check each process once. With `wake`, try SIGCONT on those that are stopped."""
        pids: dict[str, list[int]] = {}
        for node, pid in processes:
            pids.setdefault(node, []).append(pid)
        killed = self._local.poll(pids.pop(self._node_id, []), wake)
        self._killed |= {WorkerProcess(self._node_id, pid) for pid in killed}
        self._collect_replies(0)
        self._poll_other_nodes(pids, wake)
        self._timeout = _REPLY_SECONDS

    def was_frozen(self, process: WorkerProcess | None) -> bool:
        """Return whether a dead process was killed as frozen. Ray may report the death first."""
        self._collect_replies(self._timeout)
        self._timeout = 0  # A dead node never answers, and may have had many roles.
        return process in self._killed

    def _poll_other_nodes(self, pids: Mapping[str, list[int]], wake: bool) -> None:
        self._remote = {node: self._remote.get(node) or _start_monitor(node) for node in pids}
        for node in pids.keys() - self._pending.values():
            self._pending[self._remote[node].poll.remote(pids[node], wake)] = node

    def _collect_replies(self, timeout: float) -> None:
        refs = list(self._pending)
        for reply in ray.wait(refs, num_returns=len(refs), timeout=timeout)[0] if refs else ():
            node = self._pending.pop(reply)
            try:
                self._killed |= {WorkerProcess(node, pid) for pid in ray.get(reply)}
            except RayError:
                self._remote.pop(node, None)


class _NodeMonitor:
    def __init__(self) -> None:
        self._detector = FreezeDetector()

    def poll(self, pids: Collection[int], wake: bool) -> list[int]:
        """Kill the frozen workers of this node, and return their pids."""
        frozen = []
        for pid in pids:
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                if self._detector.is_frozen(process) and _is_worker(process):
                    process.kill()
                    frozen.append(pid)
                elif wake and process.status() == psutil.STATUS_STOPPED and _is_worker(process):
                    process.send_signal(signal.SIGCONT)
        return frozen


_RemoteNodeMonitor: Any = ray.remote(num_cpus=0, enable_task_events=False)(_NodeMonitor)  # type: ignore[call-overload]


def _start_monitor(node_id: str) -> Any:
    strategy = NodeAffinitySchedulingStrategy(node_id, soft=False)
    return _RemoteNodeMonitor.options(scheduling_strategy=strategy).remote()


def _is_worker(process: psutil.Process) -> bool:
    # A driver in a container of its own sees other processes under the same numbers.
    return " ".join(process.cmdline()).startswith("ray::")


class RayMonitor:
    """Notices that the raylet or the GCS has died, before Ray ends this process for it.

    It then sets `failure` to a message for the user, and passes that to `on_failure`.
    """

    def __init__(self, on_failure: Callable[[str], None]) -> None:
        self._on_failure = on_failure
        host, _, port = ray.get_runtime_context().gcs_address.rpartition(":")
        self._gcs = host.strip("[]"), int(port)
        self._raylet = ray_internals.raylet_address()
        self._head_pids = ray_internals.head_pids()
        # A cluster's GCS may be restarted. Ray waits so long for that, and then ends the driver.
        limit = float(os.environ.get("RAY_gcs_rpc_server_reconnect_timeout_s", 60))  # noqa: SIM112
        self._gcs_timeout = 0 if self._head_pids else limit / 3
        self._gcs_downtime = 0.0
        self._detector = FreezeDetector()
        self.failure: str | None = None

    def running(self) -> AbstractContextManager[None]:
        """Try both ports from a thread, for the length of the block."""
        return in_background(self._run, "ray-health")

    def check(self) -> str | None:
        """Try the ports now, and return the failure if there is one."""
        if not self._gcs_timeout and _refuses_connection(self._gcs):
            self._fail("Ray's GCS (gcs_server) died")
        elif _refuses_connection(self._raylet):
            self._fail("Ray's raylet on the driver's node died")
        return self.failure

    def _run(self, done: threading.Event) -> None:
        while not (done.wait(POLL_SECONDS) or self.failure):
            self._kill_frozen()
            if self._gcs_timeout:
                self._check_gcs_downtime()
            self.check()

    def _kill_frozen(self) -> None:
        # A call to a frozen raylet never returns, and one to a dead raylet does.
        for pid in self._head_pids:
            with suppress(psutil.Error):
                if self._detector.is_frozen(process := psutil.Process(pid)):
                    self._fail(f"Ray's {process.name()} was frozen by a signal")
                    process.kill()

    def _check_gcs_downtime(self) -> None:
        try:
            socket.create_connection(self._gcs, _CONNECT_SECONDS).close()
            self._gcs_downtime = 0
        except OSError as error:
            self._gcs_downtime += POLL_SECONDS + _CONNECT_SECONDS * isinstance(error, TimeoutError)
            if self._gcs_downtime > self._gcs_timeout:
                self._fail(f"Ray's GCS has not answered for {self._gcs_timeout:.0f} s")

    def _fail(self, cause: str) -> None:
        if not self.failure:
            self.failure = f"{cause}, so the run cannot go on."
            self._on_failure(self.failure)


def _refuses_connection(address: tuple[str, int]) -> bool:
    # Only a refusal proves that a process has gone. A busy one may be slow to accept.
    try:
        socket.create_connection(address, _CONNECT_SECONDS).close()
    except OSError as error:
        return isinstance(error, ConnectionRefusedError)
    return False
