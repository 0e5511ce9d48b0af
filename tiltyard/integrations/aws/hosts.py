"""A training job's hosts as one Ray cluster. The first is the head, and the rest are workers."""

import hashlib
import ipaddress
import os
import signal
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TypeVar

from tiltyard.cluster import private_ray
from tiltyard.core.errors import RunFailed

_PORT_VARIABLE, _DEFAULT_PORT = "RAY_GCS_SERVER_PORT", 6379
JOIN_SECONDS = 1800  # Hosts finish their downloads at different times.
_POLL_SECONDS = 0.5

_T = TypeVar("_T")


@contextmanager
def cluster_head(hosts: Sequence[str]) -> Iterator[None]:
    """Start the head, and enter the block once every host has joined it."""
    address = _address_of(hosts[0])
    with private_ray.head_node(address, _variables(hosts, address)):
        import ray

        def all_have_joined() -> bool:
            return sum(node["Alive"] for node in ray.nodes()) >= len(hosts)

        _retry(all_have_joined, f"Not all {len(hosts)} hosts joined {hosts[0]}")
        print(f"{len(hosts)} hosts have formed one Ray cluster.", flush=True)
        yield


def run_worker(hosts: Sequence[str]) -> None:
    """Join the head as a worker node, and return once it has gone. Its exit code is the job's."""
    head = _address_of(hosts[0]), _port()
    own = _retry(lambda: _local_address(head), f"The head, {hosts[0]}, did not answer")
    # Every host is signalled at once, and the head needs this one until it has saved.
    signal.signal(signal.SIGTERM, lambda *_: None)
    with private_ray.worker_node(own, head, _variables(hosts, own)) as is_alive:
        print(f"Joined {hosts[0]}, which has the run's log.", flush=True)
        while is_alive() and not _has_gone(head):
            time.sleep(_POLL_SECONDS)


def _variables(hosts: Sequence[str], address: str) -> dict[str, str]:
    # The job's own network keeps strangers out. The token only keeps jobs apart.
    job = " ".join([os.environ.get("TRAINING_JOB_ARN", ""), *hosts])
    token = os.environ.get("RAY_AUTH_TOKEN") or hashlib.sha256(job.encode()).hexdigest()
    is_networked = not ipaddress.ip_address(address).is_loopback
    return {
        "RAY_AUTH_TOKEN": token,
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": str(int(is_networked)),
        _PORT_VARIABLE: str(_port()),
    }


def _port() -> int:
    return int(os.environ.get(_PORT_VARIABLE) or _DEFAULT_PORT)


def _address_of(host: str) -> str:
    return _retry(lambda: socket.gethostbyname(host), f"The name {host} was not found")


def _local_address(head: tuple[str, int]) -> str:
    """Return this host's address, as the head sees it."""
    with socket.create_connection(head, timeout=10) as connection:
        return str(connection.getsockname()[0])


def _has_gone(head: tuple[str, int]) -> bool:
    # Silence may be a busy network, and Ray ends the node itself if that lasts.
    try:
        _local_address(head)
    except OSError as error:
        return isinstance(error, ConnectionRefusedError)
    return False


def _retry(attempt: Callable[[], _T], failure: str) -> _T:
    deadline = time.monotonic() + JOIN_SECONDS
    while time.monotonic() < deadline:
        with suppress(OSError):
            if found := attempt():
                return found
        time.sleep(_POLL_SECONDS)
    raise RunFailed(f"{failure} in {JOIN_SECONDS:g} s.")
