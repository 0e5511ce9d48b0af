"""Tiltyard: a fast actor-learner system on Ray. These names are the whole public API."""

import importlib
from typing import TYPE_CHECKING, Any

from tiltyard import cluster as cluster  # for `tiltyard.cluster.trainable`; it imports nothing
from tiltyard.core import threads as _threads
from tiltyard.envs import ids as _ids

if TYPE_CHECKING:
    from tiltyard.actors.evaluator import Evaluation as Evaluation
    from tiltyard.actors.text_evaluator import TextEvaluation as TextEvaluation
    from tiltyard.api.exporting import export_model as export_model
    from tiltyard.api.families import Families as Families
    from tiltyard.api.stored import Agent as Agent
    from tiltyard.api.stored import evaluate as evaluate
    from tiltyard.api.stored import load as load
    from tiltyard.api.stored_text import TextAgent as TextAgent
    from tiltyard.api.training import Result as Result
    from tiltyard.api.training import train as train
    from tiltyard.core.errors import BadInput as BadInput
    from tiltyard.core.errors import RunFailed as RunFailed
    from tiltyard.core.payloads import Segment as Segment
    from tiltyard.core.payloads import Transitions as Transitions
    from tiltyard.core.runs.approving import NotApproved as NotApproved
    from tiltyard.core.runs.approving import approve as approve
    from tiltyard.core.schedules import NonNegative as NonNegative
    from tiltyard.core.schedules import Probability as Probability
    from tiltyard.core.spaces import Spaces as Spaces
    from tiltyard.envs.game.interface import Game as Game
    from tiltyard.envs.game.interface import GameState as GameState
    from tiltyard.policies.base import CollectMode as CollectMode
    from tiltyard.policies.base import CommandMode as CommandMode
    from tiltyard.policies.base import EvalMode as EvalMode
    from tiltyard.policies.base import LearnMode as LearnMode
    from tiltyard.policies.base import Policy as Policy
    from tiltyard.policies.base import PolicyConfig as PolicyConfig
    from tiltyard.policies.base import Replay as Replay
    from tiltyard.policies.base import ReplayConfig as ReplayConfig
    from tiltyard.policies.registry import register_policy as register_policy

# Each is imported on first use, so that `import tiltyard` brings in neither torch nor Ray.
_HOMES = {
    "actors.evaluator": "Evaluation",
    "actors.text_evaluator": "TextEvaluation",
    "api.exporting": "export_model",
    "api.families": "Families",
    "api.stored_text": "TextAgent",
    "api.stored": "Agent evaluate load",
    "api.training": "Result train",
    "core.errors": "BadInput RunFailed",
    "core.payloads": "Segment Transitions",
    "core.runs.approving": "NotApproved approve",
    "core.schedules": "NonNegative Probability",
    "core.spaces": "Spaces",
    "envs.game.interface": "Game GameState",
    "policies.base": (
        "CollectMode CommandMode EvalMode LearnMode Policy PolicyConfig Replay ReplayConfig"
    ),
    "policies.registry": "register_policy",
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names.split()}
__all__ = sorted(_MODULES)

_threads.prefer_sleeping()
_ids.register()


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'tiltyard' has no attribute {name!r}")
    return getattr(importlib.import_module(f"tiltyard.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
