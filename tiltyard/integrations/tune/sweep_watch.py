"""Watches a sweep as the back end watches a run: for frozen processes, and for Ray's death."""

import time

from tiltyard.cluster.health import POLL_SECONDS, RayMonitor, WorkerMonitor, WorkerProcess
from tiltyard.cluster.ray_internals import job_actors


class SweepWatch:
    """Tune starts a trial again from its checkpoint once its frozen process has been ended."""

    def __init__(self, health: RayMonitor) -> None:
        self._health = health
        self._inspectors = WorkerMonitor()
        self._look_at = 0.0

    def must_stop(self, is_asked_to: bool) -> bool:
        """Takes a look, if one is due. Returns whether the sweep is to stop."""
        if time.monotonic() > self._look_at and not self._health.check():
            self._look_at = time.monotonic() + POLL_SECONDS
            processes = {WorkerProcess(*actor) for actor in job_actors()}
            self._inspectors.poll(processes, wake=is_asked_to)
        return is_asked_to or self._health.failure is not None
