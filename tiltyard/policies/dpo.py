"""Direct Preference Optimisation (Rafailov et al. 2023, arXiv:2305.18290).

The reference is the model as the stage began, and the loss is the mean over the update's pairs:

    log_ratio = log p(completion) - log p_reference(completion)
    margin    = beta (the chosen completion's log_ratio - the rejected one's)
    loss      = -log sigmoid(margin)
"""

from collections.abc import Mapping, Sequence

import torch
from pydantic import Field

from tiltyard.core.payloads import Completion, Group, Metrics, Settings, TokenSequence
from tiltyard.policies import objectives
from tiltyard.policies.base import Stateful
from tiltyard.policies.lm.base import (
    DatasetCollect,
    TextEval,
    TextEvalResult,
    TextLearn,
    TextPolicy,
    encode_sequences,
)
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.lm.network import ReferenceModel, sum_by_sequence, token_counts
from tiltyard.tasks.interface import (
    DatasetType,
    Example,
    Problem,
    PromptCompletion,
    Task,
    as_message,
)


class DPOConfig(TextConfig):
    """The `policy.*` keys of DPO."""

    beta: float = Field(0.1, gt=0)

    @property
    def steps_per_problem(self) -> int:
        return 2


class DPOLearn(TextLearn[DPOConfig]):
    """Takes one gradient step on the preference loss."""

    monitored = (*TextLearn.monitored, "margin", "accuracy")

    def setup(self) -> None:
        self.reference = ReferenceModel(self.network)

    def saved(self) -> Mapping[str, Stateful]:
        return {**super().saved(), "reference": self.reference}

    def update(self, data: Sequence[Sequence[Group]], settings: Settings) -> Metrics:
        pairs = [[side.sequences[0] for side in group] for rollout in data for group in rollout]
        own = self.team.share(len(pairs))
        batches = self.network.micro_batches(pairs[own])
        own_margins = [torch.zeros(0, device=self.network.device)]
        for batch, reference in zip(batches, self.reference.log_probs(batches, 1), strict=True):
            log_probs = self.network.forward(batch, temperature=1).log_probs
            log_ratios = sum_by_sequence(log_probs - reference, batch)
            margins = self.config.beta * (log_ratios[0::2] - log_ratios[1::2])
            (objectives.preference_loss(margins).sum() / len(pairs)).backward()
            own_margins.append(margins.detach())
        margins = self.team.gather(torch.cat(own_margins), own, len(pairs))
        return {
            "loss": objectives.preference_loss(margins).mean().item(),
            "margin": margins.mean().item(),
            "accuracy": (margins > 0).float().mean().item(),
            "grad_norm": self.optimiser.apply(settings["lr"]).item(),
            "tokens": sum(token_counts(pairs)),
        }


class DPOCollect(DatasetCollect[DPOConfig]):
    """Makes a group of two from each pair, with the chosen completion first."""

    @staticmethod
    def training_texts(problem: Problem, task: Task) -> list[PromptCompletion]:
        prompt, example = task.prompt(problem), problem.example
        turns = [example.chosen or "", example.rejected or ""]
        # If one side is a whole message, neither may continue the prompt's last message.
        if not all(isinstance(turn, str) for turn in turns):
            turns = list(map(as_message, turns))
        return [(prompt, turn) for turn in turns]

    def group(self, sequences: list[TokenSequence]) -> Group:
        return [Completion([sequence]) for sequence in sequences]


class DPOEval(TextEval[DPOConfig]):
    """Measures the share of held-out pairs that have gained on the reference.

    The return is log p(chosen) - log p(rejected). A reference would only shift its mean.
    """

    uses_reference = True

    @classmethod
    def metric_names(cls, task: Task) -> list[str]:
        return ["accuracy"]

    def score_reference(self, examples: Sequence[Example]) -> None:
        self._reference_gaps, _ = self._gaps_and_lengths(examples)

    def evaluate(self, examples: Sequence[Example]) -> TextEvalResult:
        gaps, lengths = self._gaps_and_lengths(examples)
        result = TextEvalResult(returns=gaps, lengths=lengths)
        names = ["accuracy"] if self.task.has_reward else ["accuracy", "success_rate"]
        for gap, before in zip(result.returns, self._reference_gaps, strict=True):
            result.tally.add(dict.fromkeys(names, 0.5 if gap == before else gap > before))
        return result

    def _gaps_and_lengths(self, examples: Sequence[Example]) -> tuple[list[float], list[int]]:
        texts = [DPO.training_texts(Problem(example), self.task) for example in examples]
        sequences = [side for pair in encode_sequences(self.generator.chat, texts) for side in pair]
        sums = self.generator.network.log_likelihoods(sequences, self.generator.cancelled)
        gaps = [chosen - rejected for chosen, rejected in zip(sums[0::2], sums[1::2], strict=True)]
        return gaps, [len(sequence.tokens) for sequence in sequences]


class DPO(TextPolicy):
    """Preference learning from chosen and rejected completions."""

    config_type = DPOConfig
    learn_mode = DPOLearn
    collect_mode = DPOCollect
    eval_mode = DPOEval

    @staticmethod
    def dataset_type(config: DPOConfig, task: Task) -> DatasetType:
        return "pair"
