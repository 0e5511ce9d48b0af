"""Connects to the user's Ray, or starts a private one that keeps to loopback and leaves nothing.

Left to its defaults, a new head listens on the LAN, asks the cloud metadata addresses where it is,
and writes a token into the user's home.
"""

import logging
import os
import secrets
import site
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import psutil

from tiltyard.cluster import ray_internals
from tiltyard.core.machine import is_set_by_job
from tiltyard.loop.stopping import defer_signals
from tiltyard.runs.disk import closed_in_forks

# It is added to the raylet's. With Ray's own 15, a role gives way to every other program.
_NICENESS = "RAY_worker_niceness"
_VARIABLES = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Every port is on 127.0.0.1, on Linux too.
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),  # A process has one, since Ray keeps the first.
    "PYTHONBREAKPOINT": "",  # Ray will change it. It is listed so that it is put back.
    "RAY_COLOR_PREFIX": "0",  # With this and the next, what a role prints stays plain text.
    "RAY_DEDUP_LOGS": "0",
    _NICENESS: "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",  # An environment may render on the GPU.
}


def has_user_cluster() -> bool:
    """Return whether the user has a Ray of their own, by `RAY_ADDRESS` or by `ray.init`."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        return True
    return os.environ.get("RAY_ADDRESS", "local") not in ("", "local")


def priority_runtime_env() -> dict[str, Any]:
    """Return the runtime environment that keeps workers on a user's cluster from being niced."""
    return {"env_vars": {_NICENESS: os.environ.get(_NICENESS, "0")}}


@contextmanager
def connected() -> Iterator[None]:
    """Join the user's cluster, changing nothing about it, or else start a private one."""
    with ExitStack() as stack:
        is_private = not has_user_cluster()
        if is_private:
            stack.enter_context(environment_variables(_VARIABLES))
        with ray_internals.without_widget_notices():
            import ray  # It reads those variables as it is imported.

        ray_internals.filter_unhandled_errors()
        if not ray.is_initialized():
            stack.enter_context(ray_internals.preserved_tune_registry())
            stack.enter_context(ray_internals.filtered_notices())
            if is_private:
                _start_head(stack)
            else:
                # Ray sets it for a job whose entry point reserves resources, and refuses it twice.
                runtime_env = None if is_set_by_job(_NICENESS) else priority_runtime_env()
                _init(stack, runtime_env=runtime_env)
        yield


@contextmanager
def head_node(address: str, variables: dict[str, str]) -> Iterator[None]:
    """Start a head that other machines can join, if `variables` take it off loopback."""
    with ExitStack() as stack:
        stack.enter_context(environment_variables(_VARIABLES | variables))
        stack.enter_context(ray_internals.filtered_notices())
        _start_head(stack, _node_ip_address=address)
        yield


@contextmanager
def worker_node(
    address: str, head: tuple[str, int], variables: dict[str, str]
) -> Iterator[Callable[[], bool]]:
    """Join a `head_node`, and yield a function that says whether this node is still alive."""
    with ExitStack() as stack:
        stack.enter_context(environment_variables(_VARIABLES | variables))
        with _isolated_start(stack) as home:
            raylet = ray_internals.start_worker_node(address, f"{head[0]}:{head[1]}", home)
        yield lambda: raylet.poll() is None


@contextmanager
def environment_variables(values: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables for the length of the block."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _start_head(stack: ExitStack, **options: Any) -> None:
    with _isolated_start(stack) as home:
        _init(stack, address="local", include_dashboard=False, _temp_dir=home, **options)


def _init(stack: ExitStack, **options: Any) -> None:
    import ray

    stack.callback(ray.shutdown)
    with ray_internals.without_signal_handlers():
        ray.init(logging_level=logging.ERROR, **options)


@contextmanager
def _isolated_start(stack: ExitStack) -> Iterator[str]:
    """Yield a folder for Ray. The processes that it starts meanwhile end when `stack` closes."""
    is_networked = os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "1"
    stack.enter_context(ray_internals.network_mode(is_networked))
    # The path is short, since Ray's sockets lie below it and a socket's path may have 107 bytes.
    home = Path(tempfile.mkdtemp(prefix="ty-", dir="/tmp"))
    # With this file in the home folder, Ray does not ask the cloud metadata addresses.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    reaper = stack.enter_context(_reaper(home))
    with (
        ray_internals.without_autoscaler_or_dashboard(),
        environment_variables({"HOME": str(home), "PYTHONUSERBASE": site.getuserbase()}),
        ray_internals.process_launcher(partial(_start_in_own_session, reaper)),
    ):
        yield str(home)


def _start_in_own_session(reaper: IO[str], *arguments: Any, **options: Any) -> Any:
    """Start a process out of reach of signals to our group, so that the learner can still save."""
    with defer_signals():  # Otherwise a process might start that the reaper is never told of.
        process = subprocess.Popen(*arguments, **options, start_new_session=True)
        print(process.pid, psutil.Process(process.pid).create_time(), file=reaper, flush=True)
    return process


@contextmanager
def _reaper(home: Path) -> Iterator[IO[str]]:
    command = [sys.executable, "-P", str(Path(__file__).with_name("reaper.py")), str(home)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, text=True, start_new_session=True
    ) as reaper:
        assert reaper.stdin
        with closed_in_forks(reaper.stdin.fileno()):  # It waits until every copy has closed.
            yield reaper.stdin
