"""A Ray for one run, which listens on loopback alone, contacts nothing, and leaves nothing.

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
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

from tiltyard.cluster.hushing import hush_unread_errors, hushing_notices
from tiltyard.core.threads import is_set_by_job
from tiltyard.integrations.rllib.registry import keeping_registrations
from tiltyard.loop.stopping import defer_signals
from tiltyard.runs.disk import closed_in_forks

# It is added to the raylet's. With Ray's own 15, a role gives way to every other program.
_NICENESS = "RAY_worker_niceness"
_VARIABLES = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # every port on 127.0.0.1, on Linux too
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),  # one for this process, since Ray keeps the first
    "PYTHONBREAKPOINT": "",  # Ray will change it; listed here so that it is put back
    "RAY_COLOR_PREFIX": "0",  # with the next, what a role prints stays plain text
    "RAY_DEDUP_LOGS": "0",
    _NICENESS: "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",  # an environment may render on the GPU
}


def names_a_cluster() -> bool:
    """Whether the user has a Ray of their own: by RAY_ADDRESS, as in a job, or by `ray.init`."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        return True
    return os.environ.get("RAY_ADDRESS", "local") not in ("", "local")


def usual_priority() -> dict[str, Any]:
    """Returns the runtime environment that keeps workers on a user's cluster from being niced."""
    return {"env_vars": {_NICENESS: os.environ.get(_NICENESS, "0")}}


@contextmanager
def connected() -> Iterator[None]:
    """Joins the user's cluster, changing nothing about it, or else starts a private one."""
    with ExitStack() as stack:
        private = not names_a_cluster()
        if private:
            stack.enter_context(_variables(_VARIABLES))
        import ray  # only now: it reads those variables as it is imported

        hush_unread_errors()
        if not ray.is_initialized():
            stack.enter_context(keeping_registrations())
            stack.enter_context(hushing_notices())
        if private:
            _start_head(stack)
        elif not ray.is_initialized():
            stack.callback(ray.shutdown)
            # Ray sets it for a job whose entry point reserves resources, and refuses it twice.
            _init(runtime_env=None if is_set_by_job(_NICENESS) else usual_priority())
        yield


@contextmanager
def head(address: str, variables: dict[str, str]) -> Iterator[None]:
    """For other machines to join, where `variables` take it off loopback."""
    with ExitStack() as stack:
        stack.enter_context(_variables(_VARIABLES | variables))
        stack.enter_context(hushing_notices())
        _start_head(stack, _node_ip_address=address)
        yield


@contextmanager
def node(
    address: str, head: tuple[str, int], variables: dict[str, str]
) -> Iterator[Callable[[], bool]]:
    """Joins a `head`. What it yields says whether the node is still alive."""
    with ExitStack() as stack:
        stack.enter_context(_variables(_VARIABLES | variables))
        from ray._private.node import Node
        from ray._private.parameter import RayParams

        # `ray start --address` does the same, but refuses a head on loopback.
        with _starting(stack) as home:
            parameters = RayParams(
                gcs_address=f"{head[0]}:{head[1]}",
                node_ip_address=address,
                temp_dir=home,
                min_worker_port=0,  # with the next three, any that are free
                max_worker_port=0,
                node_manager_port=0,
                dashboard_agent_listen_port=0,
            )
            started = Node(parameters, head=False, shutdown_at_exit=False, spawn_reaper=False)
        raylet = started.all_processes["raylet"][0].process
        yield lambda: raylet.poll() is None


def _start_head(stack: ExitStack, **options: Any) -> None:
    import ray

    with _starting(stack) as home:
        stack.callback(ray.shutdown)
        _init(address="local", include_dashboard=False, _temp_dir=home, **options)


@contextmanager
def _starting(stack: ExitStack) -> Iterator[str]:
    """Yields a folder for Ray. What is started meanwhile ends when `stack` closes."""
    from ray._private import node, ray_constants, services

    # Short, since Ray's sockets lie below it and a socket's path may have 107 bytes.
    home = Path(tempfile.mkdtemp(prefix="ty-", dir="/tmp"))
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    reaper = stack.enter_context(_reaper(home))
    # The user's program may have imported Ray before the variables were set.
    is_networked = os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "1"
    stack.enter_context(mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", is_networked))
    with (
        # A fixed set of machines needs no autoscaler or dashboard, which are slow to start.
        mock.patch.object(node.Node, "start_monitor"),
        mock.patch.object(node.Node, "start_api_server"),
        # That file in the home folder is what Ray takes in place of the metadata look-up.
        _variables({"HOME": str(home), "PYTHONUSERBASE": site.getuserbase()}),
        mock.patch.object(services, "ConsolePopen", _in_own_session(services.ConsolePopen, reaper)),
    ):
        yield str(home)


def _init(**options: Any) -> None:
    """`ray.init`, without the SIGTERM handlers that would exit before a checkpoint is saved."""
    import ray
    from ray._private import ray_constants, utils

    with (
        mock.patch.object(utils, "set_sigterm_handler"),
        mock.patch.object(ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
    ):
        ray.init(logging_level=logging.ERROR, **options)


def _in_own_session(popen: Any, reaper: Any) -> Any:
    """A signal to the driver's process group must not take the learner before it has saved."""

    def start(*arguments: Any, **options: Any) -> Any:
        with defer_signals():  # or a process might be started that the reaper never hears of
            process = popen(*arguments, **options, start_new_session=True)
            print(process.pid, psutil.Process(process.pid).create_time(), file=reaper, flush=True)
        return process

    return start


@contextmanager
def _reaper(home: Path) -> Iterator[Any]:
    command = [sys.executable, "-P", str(Path(__file__).with_name("reaper.py")), str(home)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, text=True, start_new_session=True
    ) as reaper:
        assert reaper.stdin
        with closed_in_forks(reaper.stdin.fileno()):  # It waits until every copy has closed.
            yield reaper.stdin


@contextmanager
def _variables(values: dict[str, str]) -> Iterator[None]:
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
