"""Finds the processes of roles that a signal has stopped, and ends them so that Ray reports them.

A role cannot show that it is alive, since compiled code may hold the GIL for as long as it likes.
So the driver asks the kernel of the role's node. It counts its looks and not seconds, so the time
for which a whole run is paused or suspended does not count.
"""

import signal
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import psutil
import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tiltyard.cluster.stillness import Stillness

_NEWS_SECONDS = 0.1


class Process(NamedTuple):
    node: str  # Ray's id for it
    pid: int


class Inspector:
    """Looks at the workers of one node."""

    def __init__(self) -> None:
        self._stillness = Stillness()

    def look(self, pids: Collection[int], wake: bool) -> list[int]:
        """Kills those that are frozen, and returns them. With `wake`, it tries SIGCONT first."""
        frozen = []
        for pid in pids:
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                if self._stillness.is_frozen(process) and _is_a_worker(process):
                    process.kill()
                    frozen.append(pid)
                elif wake and process.status() == psutil.STATUS_STOPPED and _is_a_worker(process):
                    process.send_signal(signal.SIGCONT)
        return frozen


def _is_a_worker(process: psutil.Process) -> bool:
    """A driver in a container of its own sees other processes under the same numbers."""
    return " ".join(process.cmdline()).startswith("ray::")


_RemoteInspector: Any = ray.remote(num_cpus=0, enable_task_events=False)(Inspector)  # type: ignore[call-overload]


class Inspectors:
    """One for each node that has a role. That of the driver's node is in the driver."""

    def __init__(self) -> None:
        self._home = ray.get_runtime_context().get_node_id()
        self._local = Inspector()
        self._remote: dict[str, Any] = {}  # Ray ends an actor when its handle is dropped.
        self._asked: dict[Any, str] = {}
        self._ended: set[Process] = set()
        self._patience = 0.0

    def look(self, processes: Collection[Process], *, wake: bool) -> None:
        pids: dict[str, list[int]] = {}
        for node, pid in processes:
            pids.setdefault(node, []).append(pid)
        here = self._local.look(pids.pop(self._home, []), wake)
        self._ended |= {Process(self._home, pid) for pid in here}
        self._hear(0)
        self._ask(pids, wake)
        self._patience = _NEWS_SECONDS

    def have_ended(self, process: Process | None) -> bool:
        """Says whether a dead process was frozen. The news of its death may come first."""
        self._hear(self._patience)
        self._patience = 0  # A dead node never answers, and may have had many roles.
        return process in self._ended

    def _ask(self, pids: Mapping[str, list[int]], wake: bool) -> None:
        self._remote = {node: self._remote.get(node) or _start_on(node) for node in pids}
        for node in pids.keys() - self._asked.values():
            self._asked[self._remote[node].look.remote(pids[node], wake)] = node

    def _hear(self, seconds: float) -> None:
        asked = list(self._asked)
        for answer in ray.wait(asked, num_returns=len(asked), timeout=seconds)[0] if asked else ():
            node = self._asked.pop(answer)
            try:
                self._ended |= {Process(node, pid) for pid in ray.get(answer)}
            except RayError:
                self._remote.pop(node, None)


def _start_on(node: str) -> Any:
    there = NodeAffinitySchedulingStrategy(node, soft=False)
    return _RemoteInspector.options(scheduling_strategy=there).remote()
