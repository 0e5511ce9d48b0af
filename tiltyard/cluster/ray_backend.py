"""Roles as Ray actors, and the check that the cluster has the resources that they reserve."""

import os
import sys
import time
import warnings
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
import yaml
from ray import cloudpickle
from ray.exceptions import (
    GetTimeoutError,
    NodeDiedError,
    ObjectLostError,
    OutOfMemoryError,
    RayActorError,
    RayError,
    RayTaskError,
)
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tiltyard.cluster import ray_internals
from tiltyard.cluster.health import POLL_SECONDS, RayMonitor, WorkerMonitor, WorkerProcess
from tiltyard.cluster.private_ray import priority_runtime_env
from tiltyard.cluster.worker import Worker
from tiltyard.core.errors import ActorLost, BadInput, RayDied, ResultLost, RunFailed
from tiltyard.core.options import option
from tiltyard.loop.backend import Actor, Backend, Future, Role, describe_resources
from tiltyard.policies.gpu import GPU, release_memory

CLOSE_SECONDS = 10  # for a role to finish its step and close its environments
BUILD_SECONDS = 2  # the same, for a role that is still opening them
SAVE_SECONDS = 20  # for the last checkpoint, once Ray has died
_MIN_TO_BATCH = 3


# No CPUs are reserved unless asked for, so that more collectors than cores still start. Task
# events would pile up in the head's memory for as long as the run lasts.
_RemoteWorker: Any = ray.remote(num_cpus=0, enable_task_events=False)(Worker)  # type: ignore[call-overload]
_Resources = Mapping[str, float]

_NODE_TYPE = "ray.io/node-group"  # Only a launcher or KubeRay gives this label.
_MAX_NODES = 10_000
_ROUNDING = 1e-6
_WARN_AFTER_SECONDS = 60


class RayActor(Actor):
    """A handle on one role, which has a process of its own or shares that of `host`."""

    def __init__(
        self,
        role: Role,
        home: str | None,
        workers: WorkerMonitor,
        host: "RayActor | None",
        slot: int,
    ) -> None:
        self.role = role
        self._workers = workers
        self._slot = slot
        # The calls that may be cut short. An evaluator can have two; a collector, one.
        self._cancellable: deque[Any] = deque(maxlen=2 if role.cancellable else 0)
        pickled = _pickle(role)
        # A private Ray has the priority set already, and starts workers sooner without this.
        options = _actor_options(role) | ({} if home else {"runtime_env": priority_runtime_env()})
        self.handle: Any = (
            host.handle if host else _RemoteWorker.options(**options).remote(role.name)
        )
        path = [os.path.abspath(folder) for folder in sys.path]  # noqa: PTH100 - "" is a folder here
        self._located = self.handle.locate.remote()
        self._process: WorkerProcess | None = None
        self._prepared = self.handle.prepare.remote(slot, pickled, path, home)
        self.started: Future = self.handle.build.remote(slot, self._prepared)

    @property
    def process(self) -> WorkerProcess | None:
        """The role's process, or None until Ray has scheduled it."""
        if self._process is None and _is_ready(self._located):
            with suppress(RayError):
                self._process = WorkerProcess(*ray.get(self._located))
        return self._process

    @property
    def seconds_to_close(self) -> float:
        """How long to wait for the role to close, given how far it has come."""
        if _is_ready(self.started):
            return CLOSE_SECONDS
        return BUILD_SECONDS if self.role.cancellable and _is_ready(self._prepared) else 0

    def call(self, method: str, *arguments: Any) -> Future:
        answer = self.handle.call.remote(self._slot, method, *arguments)
        self._cancellable.append(answer)
        return Future(answer)

    def call_for_pair(self, method: str, *arguments: Any) -> tuple[Future, Future]:
        first, second = self.handle.call_for_pair.remote(self._slot, method, *arguments)
        self._cancellable.append(first)
        return first, second

    def loss(self) -> ActorLost | None:
        is_dead = ray_internals.actor_state(self.handle) == "DEAD"
        return self.loss_error() if is_dead else None

    def loss_error(self) -> ActorLost:
        """Return the error that says how this role's process ended."""
        if self._workers.was_frozen(self._process):
            return ActorLost(f"The process of {self.role.title} froze: a signal had stopped it.")
        return _death_error(self.role.title)

    def awaits_room(self) -> bool:
        return bool(self.role.resources) and ray_internals.actor_state(self.handle) != "ALIVE"

    def interrupt(self) -> None:
        """Cancel the role's calls that no checkpoint needs."""
        while self._cancellable:
            ray.cancel(self._cancellable.pop())

    def begin_closing(self) -> Any:
        """Ask the role to close, and return the object ref to wait for."""
        return self.handle.close.remote(self._slot)


def _actor_options(role: Role) -> dict[str, Any]:
    """Spread collectors out. Keep the rest on the driver's node, whose loss ends the run anyway."""
    custom = dict(role.resources)
    options: dict[str, Any] = {"num_cpus": custom.pop("CPU", 0), "num_gpus": custom.pop("GPU", 0)}
    options |= {"memory": custom.pop("memory", None), "resources": custom}
    if _is_in_trial():
        return options
    # Ray puts an actor that reserves nothing on a node at random, unless it is pinned hard.
    if role.name == "collector" or role.resources:
        return options | {"scheduling_strategy": "SPREAD", "memory": options["memory"] or 1}
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    return options | {"scheduling_strategy": here}


def _is_in_trial() -> bool:
    # Tune holds a trial's actors to the placement group that it has made for them.
    return ray.util.get_current_placement_group() is not None


def _is_ready(future: Any) -> bool:
    return bool(ray.wait([future], timeout=0, fetch_local=False)[0])


def _death_error(title: str) -> ActorLost:
    return ActorLost(
        f"The process of {title} died: it crashed, hung, was killed, ran out of memory or lost "
        "its node."
    )


def _pickle(role: Role) -> bytes:
    try:
        return bytes(cloudpickle.dumps(replace(role, feed=None)))
    except Exception as error:
        raise BadInput(
            f"The environment, model or policy holds something that cannot be sent to a worker: "
            f"{error}. Create that inside its constructor, or train with {option(local=True)}."
        ) from None


class RayBackend(Backend):
    """The back end that runs roles as actors of a connected Ray.

    `home` is the user's home folder, if a private Ray has hidden it. While the back end waits, it
    watches for frozen roles and for the death of Ray itself. It passes the cause of that death to
    `on_failure` at once, since Ray may end the process at any moment after it.
    """

    def __init__(
        self, home: str | None = None, on_failure: Callable[[str], None] = lambda _: None
    ) -> None:
        self._home = home
        self._actors: list[RayActor] = []
        self._workers = WorkerMonitor()
        self._monitor = RayMonitor(on_failure)
        self._monitoring = ExitStack()
        self._next_poll = 0.0
        self._is_ending = False
        self._save_deadline: float | None = None

    def check_room(self, roles: Sequence[Role]) -> str | None:
        return None if _is_in_trial() else check_resources(roles, is_private=self._home is not None)

    def start(self, role: Role) -> RayActor:
        if not self._actors:
            self._monitoring.close()
            self._monitoring.enter_context(self._monitor.running())
        self._require_ray()
        host = next((actor for actor in self._actors if actor.role.title == role.beside), None)
        slot = len(self._actors) if host else 0
        self._actors.append(RayActor(role, self._home, self._workers, host, slot))
        return self._actors[-1]

    def dismiss(self, actor: RayActor) -> None:
        self._require_ray()
        self._actors.remove(actor)
        ray.kill(actor.handle)

    def _require_ray(self) -> None:
        # Once it has died, Ray would end this process for starting or killing an actor.
        if failure := self._monitor.check():
            raise RayDied(failure)

    def _poll(self) -> None:
        if (now := time.monotonic()) < self._next_poll:
            return
        self._next_poll = now + POLL_SECONDS
        if failure := self._monitor.failure:
            # The roles outlive Ray for a while, in which a run that is ending may still save.
            self._save_deadline = self._save_deadline or now + SAVE_SECONDS
            if not self._is_ending or now > self._save_deadline:
                raise RayDied(failure)
        else:
            processes = {actor.process for actor in self._actors if actor.process}
            self._workers.poll(processes, wake=self._is_ending)

    def wait(self, futures: Sequence[Any], seconds: float) -> list[Future]:
        self._poll()
        if not futures:
            time.sleep(seconds)
            return []
        ready, rest = ray.wait(list(futures), timeout=seconds, fetch_local=False)
        if ready and len(rest) > _MIN_TO_BATCH:  # Taken one at a time, the work is quadratic.
            ready += ray.wait(rest, num_returns=len(rest), timeout=0, fetch_local=False)[0]
        return list(map(Future, ready))

    def get(self, future: Any) -> Any:
        try:
            with suppress(GetTimeoutError):
                return ray.get(future, timeout=POLL_SECONDS)
            while not self.wait([future], POLL_SECONDS):
                pass
            return ray.get(future)  # A timeout would cancel a long transfer from another node.
        except RayTaskError as error:
            cause = error.cause
            raise self._translate_error(cause) if isinstance(cause, RayError) else cause from None
        except RayError as error:
            raise self._translate_error(error) from None

    def _translate_error(self, error: RayError) -> RunFailed:
        if failure := self._monitor.check():
            return RayDied(failure)
        if isinstance(error, ObjectLostError):
            return ResultLost("A node was lost, with data that the learners needed.")
        if isinstance(error, OutOfMemoryError):
            return ActorLost("Ray ended a process, because its node had run out of memory.")
        if isinstance(error, NodeDiedError):
            return ActorLost("A node was lost.")
        if not isinstance(error, RayActorError) or error.actor_init_failed:
            return RunFailed(f"Ray failed: {error}")
        for actor in self._actors:
            if ray_internals.actor_id(actor.handle) == error.actor_id:
                return actor.loss_error()
        return _death_error("a role")

    def interrupt(self) -> None:
        self._is_ending = True
        for actor in self._actors:
            actor.interrupt()

    def close(self) -> None:
        with self._monitoring:
            with suppress(RayError, RayDied):
                self.interrupt()
                self._close_roles()
            actors, self._actors = self._actors, []
            for actor in () if self._monitor.check() else actors:
                ray.kill(actor.handle)
        self._workers, self._is_ending = WorkerMonitor(), False

    def _close_roles(self) -> None:
        began = time.monotonic()
        closing = {actor.begin_closing(): actor.seconds_to_close for actor in self._actors}
        self._next_poll = 0.0
        self._poll()  # This wakes a frozen role at once.
        while closing and (left := began + max(closing.values()) - time.monotonic()) > 0:
            for closed in self.wait(list(closing), min(left, POLL_SECONDS)):
                del closing[closed]


def check_resources(roles: Sequence[Role], *, is_private: bool = False) -> str | None:
    """Refuse requests that can never be met. Return a note if they must wait for the autoscaler."""
    wanted = [role for role in roles if role.resources]
    nodes = [node for node in ray.nodes() if node["Alive"]] if wanted else []
    present = [node["Resources"] for node in nodes]
    if _fits(wanted, present):
        return None
    asked = f"The run asks for {_describe_roles(wanted)}"
    shortage = f"{asked}, and the cluster has {_describe_nodes(present, wanted)}"
    if is_private:
        raise _shortage_error(shortage)
    if possible := _launchable_nodes(Path.home() / "ray_bootstrap_config.yaml"):
        if not _fits(wanted, possible):
            raise _shortage_error(
                f"{asked}, and the cluster can grow to {_describe_nodes(possible, wanted)}"
            )
    elif not any(_NODE_TYPE in node["Labels"] for node in nodes):
        raise _shortage_error(shortage)
    return f"{shortage}. Waiting for the autoscaler."


def _fits(roles: Sequence[Role], nodes: Sequence[_Resources]) -> bool:
    """Place each role on the first node that can hold it, starting with those that need a GPU."""
    free = [Counter(node) for node in nodes]
    for role in sorted(roles, key=lambda role: -role.resources.get("GPU", 0)):
        needs = role.resources.items()
        candidates = (
            node for node in free if all(node[name] + _ROUNDING >= n for name, n in needs)
        )
        if (node := next(candidates, None)) is None:
            return False
        node.subtract(role.resources)
    return True


def _launchable_nodes(config_path: Path) -> list[_Resources]:
    """Return the nodes that `ray up`'s config allows. Its copy on the head has their sizes."""
    config: Any = yaml.safe_load(config_path.read_bytes()) if config_path.is_file() else {}
    return [
        kind.get("resources", {})
        for name, kind in config.get("available_node_types", {}).items()
        for _ in range(
            min(_MAX_NODES, kind.get("max_workers", config.get("max_workers", _MAX_NODES)))
            + (name == config.get("head_node_type"))
        )
    ]


def _describe_roles(roles: Sequence[Role]) -> str:
    kinds = Counter((role.name, role.needs) for role in roles)
    return " and ".join(
        f"{count} {name}s with {needs} each" if count > 1 else f"a {name} with {needs}"
        for (name, needs), count in kinds.items()
    )


def _describe_nodes(nodes: Sequence[_Resources], roles: Sequence[Role]) -> str:
    names = dict.fromkeys(name for role in roles for name in role.resources)
    sizes = Counter(describe_resources({key: node.get(key, 0) for key in names}) for node in nodes)
    return " and ".join(f"{n} node{'s' * (n > 1)} with {size}" for size, n in sizes.items())


def _shortage_error(shortage: str) -> BadInput:
    return BadInput(
        f"{shortage}. Add nodes, or change what asks: collect.actors, collect.cpus, collect.gpus, "
        "collect.resources, learner.count and learner.device."
    )


def measure_gpu(share: float) -> GPU:
    """Measure a GPU that Ray hands out, in a process that ends and so keeps nothing on it."""
    roles = [Role("language model", object, 0, resources={"GPU": share})]
    if trial := ray.util.get_current_placement_group():
        if not _fits(roles, trial.bundle_specs):
            raise BadInput("This trial has reserved no GPU.")
    elif wait := check_resources(roles):
        warnings.warn(wait, stacklevel=1)
    release_memory()  # The driver may have run a model on that GPU itself.
    measured = ray.remote(num_cpus=0, num_gpus=share, max_calls=1)(_measure).remote()
    if not ray.wait([measured], timeout=_WARN_AFTER_SECONDS)[0]:
        warnings.warn("Waiting for a free GPU. `ray status` shows what is in use.", stacklevel=1)
    try:
        gpu: GPU = ray.get(measured)
    except RayError as error:
        raise RunFailed(f"torch cannot use the cluster's GPU: {error}") from None
    return gpu


def _measure() -> GPU:
    return GPU.measure()
