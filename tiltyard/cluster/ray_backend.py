"""Roles as Ray actors, with rollouts and weights in the object store."""

import os
import sys
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import ray
from ray import cloudpickle
from ray.core.generated.gcs_pb2 import ActorTableData  # type: ignore[attr-defined]
from ray.exceptions import (
    NodeDiedError,
    ObjectLostError,
    OutOfMemoryError,
    RayActorError,
    RayError,
    RayTaskError,
)
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tiltyard.cluster.room import check_room
from tiltyard.cluster.worker import Worker
from tiltyard.core.errors import BadInput, Lost, ResultLost, RunFailed
from tiltyard.loop.backend import Future, Role

CLOSE_SECONDS = 10  # for a role to finish its step and close its environments
_FEW = 3


# No CPUs are reserved unless asked for, so that more collectors than cores still start. Task
# events would pile up in the head's memory for as long as the run lasts.
_RemoteWorker: Any = ray.remote(num_cpus=0, enable_task_events=False)(Worker)  # type: ignore[call-overload]


class RayActor:
    """One role. It has a process of its own, or is a guest in that of `host`."""

    def __init__(self, role: Role, home: str | None, host: "RayActor | None", seat: int) -> None:
        self.role = role
        self._seat = seat
        # The calls that may be cut short. An evaluator can have two; a collector, one.
        self._cancellable: deque[Any] = deque(maxlen=2 if role.cancellable else 0)
        pickled = _pickle(role)
        self.handle: Any = (
            host.handle if host else _RemoteWorker.options(**_placement(role)).remote(role.name)
        )
        path = [os.path.abspath(folder) for folder in sys.path]  # noqa: PTH100 - "" is a folder here
        self.started: Future = self.handle.build.remote(seat, pickled, path, home)

    def call(self, method: str, *arguments: Any) -> Future:
        answer = self.handle.call.remote(self._seat, method, *arguments)
        self._cancellable.append(answer)
        return Future(answer)

    def call_for_pair(self, method: str, *arguments: Any) -> tuple[Future, Future]:
        first, second = self.handle.call_for_pair.remote(self._seat, method, *arguments)
        self._cancellable.append(first)
        return first, second

    def loss(self) -> Lost | None:
        is_dead = self.handle._get_local_state() == ActorTableData.DEAD
        return _death(self.role.title) if is_dead else None

    def awaits_room(self) -> bool:
        return bool(self.role.resources) and self.handle._get_local_state() != ActorTableData.ALIVE

    def interrupt(self) -> None:
        while self._cancellable:
            ray.cancel(self._cancellable.pop())

    def begin_closing(self) -> Any:
        return self.handle.close.remote(self._seat)


def _placement(role: Role) -> dict[str, Any]:
    """Collectors spread out. The rest keep to the driver's node, whose loss ends the run anyway."""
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
    """Tune holds a trial's actors to the placement group that it has made for them."""
    return ray.util.get_current_placement_group() is not None


def _death(title: str) -> Lost:
    return Lost(
        f"The process of {title} died: it crashed, hung, was killed, ran out of memory or lost "
        "its node."
    )


def _pickle(role: Role) -> bytes:
    try:
        return bytes(cloudpickle.dumps(role))
    except Exception as error:
        raise BadInput(
            f"The environment, model or policy holds something that cannot be sent to a worker: "
            f"{error}. Create that inside its constructor, or train locally (--local)."
        ) from None


class RayBackend:
    """Needs a connected Ray. `home` is the user's real one, where a private Ray has hidden it."""

    def __init__(self, home: str | None = None) -> None:
        self._home = home
        self._actors: list[RayActor] = []

    def check_room(self, roles: Sequence[Role]) -> str | None:
        return None if _is_in_trial() else check_room(roles, is_private=self._home is not None)

    def start(self, role: Role) -> RayActor:
        host = next((actor for actor in self._actors if actor.role.title == role.beside), None)
        self._actors.append(RayActor(role, self._home, host, seat=len(self._actors) if host else 0))
        return self._actors[-1]

    def dismiss(self, actor: RayActor) -> None:
        self._actors.remove(actor)
        ray.kill(actor.handle)

    def wait(self, futures: Sequence[Any], seconds: float) -> list[Future]:
        if not futures:
            time.sleep(seconds)
            return []
        ready, rest = ray.wait(list(futures), timeout=seconds, fetch_local=False)
        if ready and len(rest) > _FEW:  # one at a time, the work would grow with the square
            ready += ray.wait(rest, num_returns=len(rest), timeout=0, fetch_local=False)[0]
        return list(map(Future, ready))

    def get(self, future: Any) -> Any:
        try:
            return ray.get(future)
        except RayTaskError as error:
            cause = error.cause
            raise self._lost(cause) if isinstance(cause, RayError) else cause from None
        except RayError as error:
            raise self._lost(error) from None

    def _lost(self, error: RayError) -> RunFailed:
        if isinstance(error, ObjectLostError):
            return ResultLost("A node was lost, with data that the learners needed.")
        if isinstance(error, OutOfMemoryError):
            return Lost("Ray ended a process, because its node had run out of memory.")
        if isinstance(error, NodeDiedError):
            return Lost("A node was lost.")
        if not isinstance(error, RayActorError) or error.actor_init_failed:
            return RunFailed(f"Ray failed: {error}")
        ours = (one for one in self._actors if one.handle._actor_id.hex() == error.actor_id)
        return _death(next((one.role.title for one in ours), "a role"))

    def interrupt(self) -> None:
        for actor in self._actors:
            actor.interrupt()

    def close(self) -> None:
        with suppress(RayError):
            self.interrupt()
            closing = [actor.begin_closing() for actor in self._actors]
            ray.wait(closing, num_returns=len(closing), timeout=CLOSE_SECONDS)
        while self._actors:
            ray.kill(self._actors.pop().handle)
