"""Watches a sweep as the back end watches a run: for frozen processes, and for Ray's death."""

import time

import ray

from tiltyard.cluster.freezes import Inspectors, Process
from tiltyard.cluster.ray_health import RayHealth
from tiltyard.cluster.stillness import LOOK_SECONDS


class SweepWatch:
    """Tune starts a trial again from its checkpoint once its frozen process has been ended."""

    def __init__(self, health: RayHealth) -> None:
        self._health = health
        self._inspectors = Inspectors()
        self._job = ray.JobID.from_hex(ray.get_runtime_context().get_job_id())
        self._look_at = 0.0

    def must_stop(self, is_asked_to: bool) -> bool:
        """Takes a look, if one is due. Returns whether the sweep is to stop."""
        if time.monotonic() > self._look_at and not self._health.look_now():
            self._look_at = time.monotonic() + LOOK_SECONDS
            actors = ray._private.state.actors(job_id=self._job, actor_state_name="ALIVE").values()
            processes = {Process(one["Address"]["NodeID"], one["Pid"]) for one in actors}
            self._inspectors.look(processes, wake=is_asked_to)
        return is_asked_to or self._health.failure is not None
