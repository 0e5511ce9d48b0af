"""Tiltyard: a fast actor-learner system on Ray. These names are the whole public API."""

import importlib
from typing import TYPE_CHECKING, Any

from tiltyard import cluster as cluster  # for `tiltyard.cluster.trainable`; it imports nothing
from tiltyard.core import threads as _threads
from tiltyard.envs import ids as _ids

if TYPE_CHECKING:
    from tiltyard.actors.evaluator import Evaluation as Evaluation
    from tiltyard.actors.text_evaluator import TextEvaluation as TextEvaluation
    from tiltyard.core.errors import BadInput as BadInput
    from tiltyard.core.errors import RunFailed as RunFailed
    from tiltyard.core.payloads import Segment as Segment
    from tiltyard.core.payloads import Transitions as Transitions
    from tiltyard.core.schedules import NonNegative as NonNegative
    from tiltyard.core.schedules import Probability as Probability
    from tiltyard.core.spaces import Spaces as Spaces
    from tiltyard.monsters.game.interface import Game as Game
    from tiltyard.monsters.game.interface import GameState as GameState
    from tiltyard.monsters.pipeline.families import Families as Families
    from tiltyard.policies.base import CollectMode as CollectMode
    from tiltyard.policies.base import EvalMode as EvalMode
    from tiltyard.policies.base import LearnMode as LearnMode
    from tiltyard.policies.base import Policy as Policy
    from tiltyard.policies.base import PolicyConfig as PolicyConfig
    from tiltyard.policies.base import Replay as Replay
    from tiltyard.policies.base import ReplayConfig as ReplayConfig
    from tiltyard.policies.command_modes import CommandMode as CommandMode
    from tiltyard.policies.registry import register_policy as register_policy
    from tiltyard.runs.approval_gate import NotApproved as NotApproved
    from tiltyard.runs.approval_gate import approve as approve
    from tiltyard.training.stored import evaluate as evaluate
    from tiltyard.training.stored import export_model as export_model
    from tiltyard.training.stored import load as load
    from tiltyard.training.train import Result as Result
    from tiltyard.training.train import train as train
    from tiltyard.workloads.control.agent import Agent as Agent
    from tiltyard.workloads.text.agent import TextAgent as TextAgent

# Each is imported on first use, so that `import tiltyard` brings in neither torch nor Ray.
_HOMES = {
    "Agent": "tiltyard.training.stored",
    "BadInput": "tiltyard.core.errors",
    "CollectMode": "tiltyard.policies.base",
    "CommandMode": "tiltyard.policies.command_modes",
    "EvalMode": "tiltyard.policies.base",
    "Evaluation": "tiltyard.actors.evaluator",
    "Families": "tiltyard.monsters.pipeline.families",
    "Game": "tiltyard.monsters.game.interface",
    "GameState": "tiltyard.monsters.game.interface",
    "LearnMode": "tiltyard.policies.base",
    "NonNegative": "tiltyard.core.schedules",
    "NotApproved": "tiltyard.runs.approval_gate",
    "Policy": "tiltyard.policies.base",
    "PolicyConfig": "tiltyard.policies.base",
    "Probability": "tiltyard.core.schedules",
    "Replay": "tiltyard.policies.base",
    "ReplayConfig": "tiltyard.policies.base",
    "Result": "tiltyard.training.train",
    "RunFailed": "tiltyard.core.errors",
    "Segment": "tiltyard.core.payloads",
    "Spaces": "tiltyard.core.spaces",
    "TextAgent": "tiltyard.workloads.text.workload",
    "TextEvaluation": "tiltyard.actors.text_evaluator",
    "Transitions": "tiltyard.core.payloads",
    "approve": "tiltyard.runs.approval_gate",
    "evaluate": "tiltyard.training.stored",
    "export_model": "tiltyard.training.exporting",
    "load": "tiltyard.training.stored",
    "register_policy": "tiltyard.policies.registry",
    "train": "tiltyard.training.train",
}
__all__ = sorted(_HOMES)

_threads.prefer_sleeping()
_ids.register()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tiltyard' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
