"""How the roles hold the expert. Its weights travel, and are saved, beside the adapter's."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from tiltyard.actors.text import DataShard, TextCollector
from tiltyard.core.payloads import Broadcast, Envelope, Settings, Tally, Weights
from tiltyard.monsters.policy.expert import Expert, Practice
from tiltyard.monsters.policy.expert_iteration import (
    Experience,
    ExpertIterationCollect,
    ExpertIterationLearn,
)
from tiltyard.monsters.policy.prompts import GamePrompter
from tiltyard.policies.blueprint import read_weights, write_weights
from tiltyard.policies.lm.blueprint import TextBlueprint
from tiltyard.policies.lm.network import AUXILIARY, LanguageModel
from tiltyard.policies.team import Team

EXPERT_WINS = "expert_success_rate"


def expert_part(weights: Weights) -> Weights:
    """Return the expert's weights among a run's, under its own names."""
    return {
        key.removeprefix(AUXILIARY): weights[key] for key in weights if key.startswith(AUXILIARY)
    }


def first_expert_weights(prompter: GamePrompter, start: Weights, seed: int) -> Weights:
    """Return the expert that the run starts from, or a new one if none there fits this game."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        new, old = read_weights(Expert(prompter)), expert_part(start)
    fits = new.keys() == old.keys() and all(new[key].shape == old[key].shape for key in new)
    return {AUXILIARY + key: array for key, array in (old if fits else new).items()}


class _Networks(nn.Module):
    """The language model and the expert as one network. Only the model moves to a device."""

    def __init__(self, model: LanguageModel, expert: Expert) -> None:
        super().__init__()
        self.model, self.experts = model, [expert]

    def named_parameters(self, *_: Any, **__: Any) -> Iterator[tuple[str, nn.Parameter]]:
        return self.model.named_parameters()

    def state_dict(self, *_: Any, **__: Any) -> Any:
        return self.model.state_dict() | self.experts[0].state_dict(prefix=AUXILIARY)


@dataclass(frozen=True)
class ExpertBlueprint:
    """What the learner builds: the language model, and an expert for this game."""

    text: TextBlueprint
    prompter: GamePrompter

    def network(self) -> nn.Module:
        """Build both networks."""
        return _Networks(self.text.network(), Expert(self.prompter))

    def learn_mode(self, network: Any, rng: np.random.Generator, device: str, team: Team) -> Any:
        """Build the learn mode around both networks."""
        return ExpertIterationLearn(*network.experts, self.text.config, network.model, rng, team)


class ExpertCollector(TextCollector):
    """A collector that also plays its share of the expert's practice."""

    _mode: ExpertIterationCollect

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        (shard,) = (one for one in arguments if isinstance(one, DataShard))
        self._mode.inspected = max(self._mode.inspected, shard.saved)
        self._ticks = -(-self._mode.config.practice // shard.collectors)
        self._practice: Practice | None = None

    def collect(  # type: ignore[override]
        self, broadcast: Broadcast, settings: Settings, steps: int = 0
    ) -> tuple[Envelope, Experience]:
        mode = self._mode
        write_weights(mode.expert, expert_part(broadcast.weights))
        envelope, groups = super().collect(broadcast, settings, steps)
        began = time.perf_counter()
        self._practice = self._practice or Practice(mode.task.prompter, self._ticks, mode.rng)
        (played, wins), tally = self._practice.play(mode.expert), Tally()
        tally.add_sum(EXPERT_WINS, sum(wins), len(wins))
        playing = envelope.seconds["environment"] + time.perf_counter() - began
        envelope = replace(
            envelope,
            size_bytes=envelope.size_bytes + sum(array.nbytes for array in played),
            seconds={**envelope.seconds, "environment": playing},
            tally=Tally.merged([envelope.tally, tally]),
        )
        return envelope, Experience(groups, played)

    def close(self) -> None:
        """Close the games."""
        if self._practice:
            self._practice.close()
        super().close()
