"""The plan for any kind of run."""

from collections.abc import Iterator
from dataclasses import replace

from tiltyard.core.references import import_folder
from tiltyard.core.schedules import Counters, Schedule
from tiltyard.loop.config import ControlRun, GameTextRun, RunConfig, TextRun
from tiltyard.loop.local import Globals
from tiltyard.loop.plan import FarGPU, Plan
from tiltyard.monsters.pipeline.distil_plan import DistilPlan, with_teachers_lore
from tiltyard.monsters.pipeline.game_plan import GamePlan
from tiltyard.monsters.policy.distil import DistilConfig
from tiltyard.runs.checkpoints import Checkpoint
from tiltyard.workloads.control.bridge import NO_BRIDGE, Bridge
from tiltyard.workloads.control.memory import check_memory
from tiltyard.workloads.control.plan import ControlPlan
from tiltyard.workloads.text.plan import TextPlan


def make_plan(
    config: RunConfig,
    resumed: Checkpoint | None = None,
    *,
    collectors_here: bool = False,
    bridge: Bridge = NO_BRIDGE,
    far_gpu: FarGPU = None,
) -> Plan:
    with Globals().in_use():  # the caller's generators stay as they were
        if isinstance(config, GameTextRun):
            return _completed(GamePlan.make_for_game(config, resumed, far_gpu))
        if isinstance(config, TextRun):
            return _completed(TextPlan.make(config, resumed, far_gpu))
        assert isinstance(config, ControlRun)
        is_distil = isinstance(config.policy, DistilConfig)
        config = with_teachers_lore(config) if is_distil else config
        plan = ControlPlan.make(config, resumed, bridge, far_gpu)
        plan = DistilPlan.around(plan, far_gpu) if is_distil else plan
    check_memory(plan, collectors_here=collectors_here)
    return _completed(plan)


def _completed(plan: Plan) -> Plan:
    return _with_origins_of_code(replace(plan, notes=(*plan.notes, *_early_end(plan.config))))


def _early_end(config: RunConfig) -> Iterator[str]:
    """Tell of a learning rate that will end the run before the limit in the same unit does."""
    rate, stop = getattr(config.policy, "lr", None), config.stop
    if not (isinstance(rate, Schedule) and rate.stops_at_zero):
        return
    if rate.share_done(Counters(stop.updates or 0, stop.steps or 0)) > 1:
        yield (
            f"policy.lr falls to 0 after {rate.length}, and the run will end there. "
            "Leave out the schedule's length to let it span the whole run."
        )


def _with_origins_of_code(plan: Plan) -> Plan:
    """Notes where the user's code was found, so that the run opens from any folder or program."""
    config = plan.config
    folders = [*config.python_path, *filter(None, map(import_folder, config.references))]
    python_path = tuple(dict.fromkeys(folders))
    return replace(plan, config=config.model_copy(update={"python_path": python_path}))
