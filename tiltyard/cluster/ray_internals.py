"""Every private name of Ray's that Tiltyard patches or reads, each with the reason.

Check this file before allowing a new release of Ray. `tests/cluster/test_ray_internals.py` fails
when one of its names has moved. Importing it does not import Ray, which reads its environment
variables at that moment. An RLModule's `_forward` methods are RLlib's documented interface, and so
are not here.
"""

import logging
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

_REDUNDANT_NOTICES = (
    "A worker died or was killed",  # The run names the role, and says what it does about it.
    "worker processes have been started on node",  # Ray repeats this for every two actors.
    "Raylet is terminated",  # Twenty lines of statistics follow.
)


@contextmanager
def _patch(owner: object, name: str, value: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def _do_nothing(*_: object, **__: object) -> None:
    pass


# Starting Ray


def network_mode(is_networked: bool) -> AbstractContextManager[None]:
    """Choose between loopback and the LAN, even in a program that has imported Ray already.

    Ray reads `RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER` only on import. Without it, `ray.init` replaces
    a loopback `_node_ip_address` by the LAN's.
    """
    from ray._private import ray_constants

    return _patch(ray_constants, "ENABLE_RAY_CLUSTER", is_networked)


@contextmanager
def without_autoscaler_or_dashboard() -> Iterator[None]:
    """Keep `ray.init` from starting two slow processes that a fixed set of machines never uses.

    It has no argument for the first. With `include_dashboard=False` it still starts the second,
    for the usage reports, and that is the process that asks the cloud metadata addresses.
    """
    from ray._private.node import Node

    with _patch(Node, "start_monitor", _do_nothing), _patch(Node, "start_api_server", _do_nothing):
        yield


def process_launcher(popen: Callable[..., subprocess.Popen[bytes]]) -> AbstractContextManager[None]:
    """Make Ray start its processes through `popen`. No option takes them out of our group."""
    from ray._private import services

    return _patch(services, "ConsolePopen", popen)


@contextmanager
def without_signal_handlers() -> Iterator[None]:
    """Keep `ray.init` from installing SIGTERM handlers, which exit before a checkpoint is saved.

    Putting ours back afterwards would miss a signal during the start. The variable that turns off
    the C++ handler is read only on import, and would take the workers' crash traces with it.
    """
    from ray._private import ray_constants, utils

    with (
        _patch(utils, "set_sigterm_handler", _do_nothing),
        _patch(ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
    ):
        yield


def start_worker_node(address: str, gcs_address: str, temp_dir: str) -> subprocess.Popen[bytes]:
    """Join a head and return the new raylet. `ray start --address` refuses a head on loopback."""
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    parameters = RayParams(
        gcs_address=gcs_address,
        node_ip_address=address,
        temp_dir=temp_dir,
        min_worker_port=0,  # This and the next three take any free port.
        max_worker_port=0,
        node_manager_port=0,
        dashboard_agent_listen_port=0,
    )
    node = Node(parameters, head=False, shutdown_at_exit=False, spawn_reaper=False)
    raylet: subprocess.Popen[bytes] = node.all_processes["raylet"][0].process
    return raylet


# What Ray prints


@contextmanager
def without_widget_notices() -> Iterator[None]:
    """Keep the import of Ray from asking a notebook's user for ipywidgets, which no run uses."""
    with _patch(logging.getLogger("ray.widgets.util"), "disabled", True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "IProgress not found")
        yield


def filter_unhandled_errors() -> None:
    """Drop Ray's reports of our roles' unread errors, such as that of a cancelled call.

    `RAY_IGNORE_UNHANDLED_ERRORS` would hide those of the user's own tasks too.
    """
    logging.getLogger("ray._private.worker").addFilter(_is_from_user)


def _is_from_user(record: logging.LogRecord) -> bool:
    message = record.getMessage()
    return not (message.startswith("Unhandled error") and "tiltyard/cluster/worker.py" in message)


def filtered_notices() -> AbstractContextManager[None]:
    """Drop the raylet's notices that a run reports itself. Use it only where every actor is ours.

    They bypass `logging`, and `RAY_DEDUP_LOGS_SKIP_REGEX` is read only on import.
    """
    from ray._private import worker

    original = worker.print_to_stdstream

    def print_others(data: Any, ignore_prefix: bool) -> None:
        if not any(notice in line for line in data["lines"] for notice in _REDUNDANT_NOTICES):
            original(data, ignore_prefix)

    return _patch(worker, "print_to_stdstream", print_others)


def worker_log_files() -> list[str]:
    """Return the files that hold what this worker prints. Ray does not rotate them."""
    worker = _global_worker()
    return list(filter(None, (worker.get_out_file_path(), worker.get_err_file_path())))


# Processes and actors. The public state API needs the dashboard.


def raylet_address() -> tuple[str, int]:
    """Return the address of this node's raylet. `ray.nodes()` would hang on a dead GCS."""
    node = _global_worker().node
    return node.node_ip_address, node.node_manager_port


def head_pids() -> list[int]:
    """Return the pids of the raylet and the GCS, if this process has started them."""
    started = _global_worker().node.all_processes
    return [info.process.pid for name in ("raylet", "gcs_server") for info in started.get(name, ())]


def job_actors() -> list[tuple[str, int]]:
    """Return the node id and the pid of each live actor of this job."""
    import ray
    from ray._private import state

    job = ray.JobID.from_hex(ray.get_runtime_context().get_job_id())
    actors = state.actors(job_id=job, actor_state_name="ALIVE").values()
    return [(actor["Address"]["NodeID"], actor["Pid"]) for actor in actors]


def actor_state(handle: Any) -> str | None:
    """Return an actor's last known state, such as `ALIVE` or `DEAD`, without calling it."""
    from ray.core.generated.gcs_pb2 import ActorTableData  # type: ignore[attr-defined]

    state = handle._get_local_state()
    return None if state is None else str(ActorTableData.ActorState.Name(state))


def actor_id(handle: Any) -> str:
    """Return the id by which a `RayActorError` names an actor."""
    return str(handle._actor_id.hex())


def _global_worker() -> Any:
    from ray._private.worker import global_worker

    return global_worker


# Tune


def registered_env_creator(name: str) -> Any:
    """Return what `ray.tune.register_env` was given for `name`, or None. Tune has no getter."""
    tune = sys.modules.get("ray.tune.registry")  # Nothing is registered until it is imported.
    if tune and name.isascii() and tune._global_registry.contains(tune.ENV_CREATOR, name):
        return tune._global_registry.get(tune.ENV_CREATOR, name)
    return None


@contextmanager
def preserved_tune_registry() -> Iterator[None]:
    """Keep the user's registrations, which Tune moves into a Ray and loses when that Ray ends."""
    tune = sys.modules.get("ray.tune.registry")
    registered = dict(tune._global_registry._to_flush) if tune else {}
    try:
        yield
    finally:
        if tune:
            tune._global_registry._to_flush = registered | tune._global_registry._to_flush
            tune._global_registry._prefix = None  # It is the id of the job that has ended.


def trial_storage_path(trainable: Any) -> str | None:
    """Return a trial's folder under `storage_path`, if that is on a disk. `logdir` is temporary."""
    storage = trainable._storage
    is_local = storage is not None and storage.storage_filesystem.type_name == "local"
    return storage.trial_fs_path if is_local else None


# Serve


def bind_replica_port(host: str) -> None:
    """Make this replica open its gRPC port on `host`. Serve opens it on every interface."""
    from ray.serve._private import replica

    module: Any = replica
    add_port = module.add_port_to_grpc_server
    address = f"[{host}]:0" if ":" in host else f"{host}:0"
    module.add_port_to_grpc_server = lambda server, _: add_port(server, address)
