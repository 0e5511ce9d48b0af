"""Where a run's roles are: in this process, on a private Ray, or on the user's cluster."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import torch

from tiltyard.cluster.private_ray import connected, has_user_cluster
from tiltyard.loop.backend import Backend
from tiltyard.loop.local import LocalBackend
from tiltyard.loop.plan import Plan
from tiltyard.loop.stopping import StopSignals
from tiltyard.policies.gpu import GPU
from tiltyard.runs.checkpoints import Checkpoint
from tiltyard.training.post_mortem import leave_cause
from tiltyard.workloads.base import Workload, make_plan
from tiltyard.workloads.planning import Machine


class Site:
    """Places a run's roles. Given `lasting`, Ray stays up for later stages until that closes."""

    is_trial = False

    def __init__(self, *, local: bool, lasting: ExitStack | None = None) -> None:
        self.local = local
        self.signal: int | None = None  # that came too late to stop the last run
        self.has_collectors_here = not local and not has_user_cluster()
        self._lasting = lasting

    def signals(self, acknowledge: Callable[[], None]) -> StopSignals:
        """Return what tells the run to stop."""
        return StopSignals(acknowledge)

    def draft(self, workload: Workload[Any], resumed: Checkpoint | None = None) -> Plan:
        """Plan a run for this site, without asking whether its roles have room."""
        may_have_gpus = not self.has_collectors_here or torch.cuda.is_available()
        probe_gpu = self._measure_gpu if may_have_gpus and not self.local else None
        return make_plan(workload, resumed, Machine(self.has_collectors_here, probe_gpu))

    def plan(self, workload: Workload[Any], resumed: Checkpoint | None) -> Plan:
        """Plan a run, and refuse now what there is no room for, so that no run is left behind."""
        plan, config = self.draft(workload, resumed), workload.config
        lacks_gpus = plan.device == "cuda" and config.learner.count > torch.cuda.device_count()
        if config.collect.reserved or lacks_gpus:
            with self.backend(StopSignals()) as backend:
                backend.check_room(plan.roles())
        return plan

    def _measure_gpu(self, share: float) -> GPU:
        with self.backend(StopSignals()):
            from tiltyard.cluster.resources import measure_gpu

            return measure_gpu(share)

    @contextmanager
    def backend(self, signals: StopSignals) -> Iterator[Backend]:
        """Open the local back end or the Ray one, starting a private Ray if need be."""
        with ExitStack() as stack:
            if self.local:
                yield stack.enter_context(closing(LocalBackend(signals)))
                return
            with signals.at_once():
                (self._lasting or stack).enter_context(connected())
            from tiltyard.cluster.ray_backend import RayBackend  # `connected` has imported Ray

            home = str(Path.home()) if self.has_collectors_here else None
            yield stack.enter_context(closing(RayBackend(home, leave_cause)))
