"""Roles as Ray actors, with rollouts and weights in the object store."""

import os
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import ray
from ray import cloudpickle
from ray.core.generated.gcs_pb2 import ActorTableData  # type: ignore[attr-defined]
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

from tiltyard.cluster.freezes import Inspectors, Process
from tiltyard.cluster.private_ray import usual_priority
from tiltyard.cluster.ray_health import RayHealth
from tiltyard.cluster.room import check_room
from tiltyard.cluster.stillness import LOOK_SECONDS
from tiltyard.cluster.worker import Worker
from tiltyard.core.errors import ActorLost, BadInput, RayDied, ResultLost, RunFailed
from tiltyard.loop.backend import Future, Role

CLOSE_SECONDS = 10  # for a role to finish its step and close its environments
BUILD_SECONDS = 2  # the same, for a role that is still opening them
SAVE_SECONDS = 20  # for the last checkpoint, once Ray has died
_FEW = 3


# No CPUs are reserved unless asked for, so that more collectors than cores still start. Task
# events would pile up in the head's memory for as long as the run lasts.
_RemoteWorker: Any = ray.remote(num_cpus=0, enable_task_events=False)(Worker)  # type: ignore[call-overload]


class RayActor:
    """One role. It has a process of its own, or is a guest in that of `host`."""

    def __init__(
        self,
        role: Role,
        home: str | None,
        inspectors: Inspectors,
        host: "RayActor | None",
        seat: int,
    ) -> None:
        self.role = role
        self._inspectors = inspectors
        self._seat = seat
        # The calls that may be cut short. An evaluator can have two; a collector, one.
        self._cancellable: deque[Any] = deque(maxlen=2 if role.cancellable else 0)
        pickled = _pickle(role)
        # A private Ray has the priority set already, and starts workers sooner without this.
        options = _placement(role) | ({} if home else {"runtime_env": usual_priority()})
        self.handle: Any = (
            host.handle if host else _RemoteWorker.options(**options).remote(role.name)
        )
        path = [os.path.abspath(folder) for folder in sys.path]  # noqa: PTH100 - "" is a folder here
        self._located = self.handle.locate.remote()
        self._process: Process | None = None
        self._prepared = self.handle.prepare.remote(seat, pickled, path, home)
        self.started: Future = self.handle.build.remote(seat, self._prepared)

    @property
    def process(self) -> Process | None:
        """None until it has been placed."""
        if self._process is None and _is_ready(self._located):
            with suppress(RayError):
                self._process = Process(*ray.get(self._located))
        return self._process

    @property
    def seconds_to_close(self) -> float:
        if _is_ready(self.started):
            return CLOSE_SECONDS
        return BUILD_SECONDS if self.role.cancellable and _is_ready(self._prepared) else 0

    def call(self, method: str, *arguments: Any) -> Future:
        answer = self.handle.call.remote(self._seat, method, *arguments)
        self._cancellable.append(answer)
        return Future(answer)

    def call_for_pair(self, method: str, *arguments: Any) -> tuple[Future, Future]:
        first, second = self.handle.call_for_pair.remote(self._seat, method, *arguments)
        self._cancellable.append(first)
        return first, second

    def loss(self) -> ActorLost | None:
        is_dead = self.handle._get_local_state() == ActorTableData.DEAD
        return self.death() if is_dead else None

    def death(self) -> ActorLost:
        if self._inspectors.have_ended(self._process):
            return ActorLost(f"The process of {self.role.title} froze: a signal had stopped it.")
        return _death(self.role.title)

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


def _is_ready(future: Any) -> bool:
    return bool(ray.wait([future], timeout=0, fetch_local=False)[0])


def _death(title: str) -> ActorLost:
    return ActorLost(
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
    """Needs a connected Ray. `home` is the user's real one, where a private Ray has hidden it.

    Whenever it waits, it also watches for frozen roles and for the death of Ray itself. It passes
    the cause of that death to `tell` at once, since Ray may end the process at any moment after it.
    """

    def __init__(
        self, home: str | None = None, tell: Callable[[str], None] = lambda _: None
    ) -> None:
        self._home = home
        self._actors: list[RayActor] = []
        self._inspectors = Inspectors()
        self._health = RayHealth(tell)
        self._watching = ExitStack()
        self._look_at = 0.0
        self._is_ending = False
        self._give_up_at: float | None = None

    def check_room(self, roles: Sequence[Role]) -> str | None:
        return None if _is_in_trial() else check_room(roles, is_private=self._home is not None)

    def start(self, role: Role) -> RayActor:
        if not self._actors:
            self._watching.close()
            self._watching.enter_context(self._health.watching())
        self._refuse_without_ray()
        host = next((actor for actor in self._actors if actor.role.title == role.beside), None)
        seat = len(self._actors) if host else 0
        self._actors.append(RayActor(role, self._home, self._inspectors, host, seat))
        return self._actors[-1]

    def dismiss(self, actor: RayActor) -> None:
        self._refuse_without_ray()
        self._actors.remove(actor)
        ray.kill(actor.handle)

    def _refuse_without_ray(self) -> None:
        """Ray would end this process for starting or killing an actor."""
        if failure := self._health.look_now():
            raise RayDied(failure)

    def _watch(self) -> None:
        if (now := time.monotonic()) < self._look_at:
            return
        self._look_at = now + LOOK_SECONDS
        if failure := self._health.failure:
            # The roles outlive Ray for a while, in which a run that is ending may still save.
            self._give_up_at = self._give_up_at or now + SAVE_SECONDS
            if not self._is_ending or now > self._give_up_at:
                raise RayDied(failure)
        else:
            processes = {actor.process for actor in self._actors if actor.process}
            self._inspectors.look(processes, wake=self._is_ending)

    def wait(self, futures: Sequence[Any], seconds: float) -> list[Future]:
        self._watch()
        if not futures:
            time.sleep(seconds)
            return []
        ready, rest = ray.wait(list(futures), timeout=seconds, fetch_local=False)
        if ready and len(rest) > _FEW:  # one at a time, the work would grow with the square
            ready += ray.wait(rest, num_returns=len(rest), timeout=0, fetch_local=False)[0]
        return list(map(Future, ready))

    def get(self, future: Any) -> Any:
        try:
            with suppress(GetTimeoutError):
                return ray.get(future, timeout=LOOK_SECONDS)
            while not self.wait([future], LOOK_SECONDS):
                pass
            return ray.get(future)  # A timeout would cancel a long transfer from another node.
        except RayTaskError as error:
            cause = error.cause
            raise self._lost(cause) if isinstance(cause, RayError) else cause from None
        except RayError as error:
            raise self._lost(error) from None

    def _lost(self, error: RayError) -> RunFailed:
        if failure := self._health.look_now():
            return RayDied(failure)
        if isinstance(error, ObjectLostError):
            return ResultLost("A node was lost, with data that the learners needed.")
        if isinstance(error, OutOfMemoryError):
            return ActorLost("Ray ended a process, because its node had run out of memory.")
        if isinstance(error, NodeDiedError):
            return ActorLost("A node was lost.")
        if not isinstance(error, RayActorError) or error.actor_init_failed:
            return RunFailed(f"Ray failed: {error}")
        ours = (one for one in self._actors if one.handle._actor_id.hex() == error.actor_id)
        return next((one.death() for one in ours), _death("a role"))

    def interrupt(self) -> None:
        self._is_ending = True
        for actor in self._actors:
            actor.interrupt()

    def close(self) -> None:
        with self._watching:
            with suppress(RayError, RayDied):
                self.interrupt()
                self._let_roles_close()
            actors, self._actors = self._actors, []
            for actor in () if self._health.look_now() else actors:
                ray.kill(actor.handle)
        self._inspectors, self._is_ending = Inspectors(), False

    def _let_roles_close(self) -> None:
        began = time.monotonic()
        closing = {actor.begin_closing(): actor.seconds_to_close for actor in self._actors}
        self._look_at = 0.0
        self._watch()  # so that a frozen one is woken at once
        while closing and (left := began + max(closing.values()) - time.monotonic()) > 0:
            for closed in self.wait(list(closing), min(left, LOOK_SECONDS)):
                del closing[closed]
