"""Tiltyard: a fast actor-learner system on Ray. These names are the whole public API."""

import pkgutil
from typing import TYPE_CHECKING, Any

from tiltyard import cluster as cluster  # for `tiltyard.cluster.trainable`; it imports nothing
from tiltyard.core import machine as _machine
from tiltyard.envs import ids as _ids

if TYPE_CHECKING:
    from tiltyard.actors.evaluator import Evaluation as Evaluation
    from tiltyard.actors.text import TextEvaluation as TextEvaluation
    from tiltyard.core.errors import BadInput as BadInput
    from tiltyard.core.errors import RunFailed as RunFailed
    from tiltyard.core.payloads import Segment as Segment
    from tiltyard.core.payloads import Transitions as Transitions
    from tiltyard.core.schedules import NonNegative as NonNegative
    from tiltyard.core.schedules import Probability as Probability
    from tiltyard.core.spaces import Spaces as Spaces
    from tiltyard.loop.callbacks import Callback as Callback
    from tiltyard.loop.callbacks import Run as Run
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
    from tiltyard.policies.dpo import DPO as DPO
    from tiltyard.policies.lm.base import TextLearn as TextLearn
    from tiltyard.policies.lm.base import TextPolicy as TextPolicy
    from tiltyard.policies.lm.config import TextConfig as TextConfig
    from tiltyard.policies.lm.network import ReferenceModel as ReferenceModel
    from tiltyard.policies.lm.sampling_collect import SamplingCollect as SamplingCollect
    from tiltyard.policies.registry import register_policy as register_policy
    from tiltyard.policies.sft import SFT as SFT
    from tiltyard.runs.approval_gate import NotApproved as NotApproved
    from tiltyard.runs.approval_gate import approve as approve
    from tiltyard.training.compare import Comparison as Comparison
    from tiltyard.training.compare import compare as compare
    from tiltyard.training.stored import evaluate as evaluate
    from tiltyard.training.stored import export_model as export_model
    from tiltyard.training.stored import load as load
    from tiltyard.training.train import Result as Result
    from tiltyard.training.train import train as train
    from tiltyard.workloads.control.agent import Agent as Agent
    from tiltyard.workloads.text.agent import TextAgent as TextAgent

# Each is imported on first use, so that `import tiltyard` brings in neither torch nor Ray.
_PUBLIC = (
    "tiltyard.actors.evaluator:Evaluation",
    "tiltyard.actors.text:TextEvaluation",
    "tiltyard.core.errors:BadInput",
    "tiltyard.core.errors:RunFailed",
    "tiltyard.core.payloads:Segment",
    "tiltyard.core.payloads:Transitions",
    "tiltyard.core.schedules:NonNegative",
    "tiltyard.core.schedules:Probability",
    "tiltyard.core.spaces:Spaces",
    "tiltyard.loop.callbacks:Callback",
    "tiltyard.loop.callbacks:Run",
    "tiltyard.monsters.game.interface:Game",
    "tiltyard.monsters.game.interface:GameState",
    "tiltyard.monsters.pipeline.families:Families",
    "tiltyard.policies.base:CollectMode",
    "tiltyard.policies.base:EvalMode",
    "tiltyard.policies.base:LearnMode",
    "tiltyard.policies.base:Policy",
    "tiltyard.policies.base:PolicyConfig",
    "tiltyard.policies.base:Replay",
    "tiltyard.policies.base:ReplayConfig",
    "tiltyard.policies.command_modes:CommandMode",
    "tiltyard.policies.dpo:DPO",
    "tiltyard.policies.lm.base:TextLearn",
    "tiltyard.policies.lm.base:TextPolicy",
    "tiltyard.policies.lm.config:TextConfig",
    "tiltyard.policies.lm.network:ReferenceModel",
    "tiltyard.policies.lm.sampling_collect:SamplingCollect",
    "tiltyard.policies.registry:register_policy",
    "tiltyard.policies.sft:SFT",
    "tiltyard.runs.approval_gate:NotApproved",
    "tiltyard.runs.approval_gate:approve",
    "tiltyard.training.compare:Comparison",
    "tiltyard.training.compare:compare",
    "tiltyard.training.stored:evaluate",
    "tiltyard.training.stored:export_model",
    "tiltyard.training.stored:load",
    "tiltyard.training.train:Result",
    "tiltyard.training.train:train",
    "tiltyard.workloads.control.agent:Agent",
    "tiltyard.workloads.text.agent:TextAgent",
)
_REFERENCES = {reference.partition(":")[2]: reference for reference in _PUBLIC}
__all__ = sorted(_REFERENCES)

_machine.prefer_sleeping()
_ids.register()


def __getattr__(name: str) -> Any:
    if name not in _REFERENCES:
        raise AttributeError(f"module 'tiltyard' has no attribute {name!r}")
    return pkgutil.resolve_name(_REFERENCES[name])


def __dir__() -> list[str]:
    return __all__
