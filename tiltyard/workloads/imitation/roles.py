"""The roles of a run that learns from demonstrations, beside the learner."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from tiltyard.actors.evaluator import Evaluation
from tiltyard.core.payloads import Broadcast, Envelope, Settings
from tiltyard.policies.bc import SCORES, Examples, Imitation, minibatches
from tiltyard.policies.blueprint import Blueprint, write_weights


class ExampleCollector:
    """The collector, whose rollouts are the examples that the driver sends with each call."""

    def collect(
        self, broadcast: Broadcast, settings: Settings, examples: Examples
    ) -> tuple[Envelope, Examples]:
        """Return the examples with their envelope."""
        size = sum(part.nbytes for part in examples if part is not None)
        envelope = Envelope(broadcast.version, len(examples.actions), size, settings, [], [], {})
        return envelope, examples


class ValidatingEvaluator:
    """An evaluator that also scores the weights on examples that are held out."""

    def __init__(
        self, build: Callable[..., Any], blueprint: Blueprint, held_out: Examples, **options: Any
    ) -> None:
        self._policy, self._held_out = blueprint.policy, held_out
        self._network: Any = blueprint.network()
        self._evaluator = build(**options)

    @torch.no_grad()
    def evaluate(self, broadcast: Broadcast, *arguments: Any) -> Evaluation:
        """Play the evaluation's episodes, and add the scores on the examples."""
        evaluation: Evaluation = self._evaluator.evaluate(broadcast, *arguments)
        write_weights(self._network, broadcast.weights)
        imitation = Imitation(self._network, self._policy.config, self._policy.spaces)
        parts = minibatches(self._held_out, self._policy.config.minibatch)
        for rows in parts:
            imitation.loss(self._held_out, rows)
        scores = imitation.scores() if parts else dict.fromkeys(SCORES)
        return replace(evaluation, details=evaluation.details | scores)

    def close(self) -> None:
        """Close the environments."""
        self._evaluator.close()
