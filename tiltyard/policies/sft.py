"""Supervised fine-tuning. The loss is the mean of -log p(token) over the completions' tokens."""

from collections.abc import Sequence
from typing import Literal

import torch

from tiltyard.core.payloads import Completion, Group, Metrics, Settings, TokenSequence
from tiltyard.core.schedules import NonNegative
from tiltyard.policies.lm.base import (
    DatasetCollect,
    TextEval,
    TextEvalResult,
    TextLearn,
    TextPolicy,
    encode_sequences,
)
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.lm.network import token_counts
from tiltyard.tasks.interface import DatasetType, Example, Problem, PromptCompletion, Task


class SFTConfig(TextConfig):
    """The `policy.*` keys of SFT."""

    lr: NonNegative = 1e-4
    by_step: bool | None = None  # Train in SRL's format. None follows `task.stepwise`.
    rank_by: Literal["loss", "reward"] = "loss"  # An evaluation's return is made of this.


class SFTLearn(TextLearn[SFTConfig]):
    """Takes one gradient step on the cross-entropy of the completions."""

    monitored = (*TextLearn.monitored, "entropy")

    def update(self, data: Sequence[Sequence[Group]], settings: Settings) -> Metrics:
        completions = [completion for rollout in data for (completion,) in rollout]
        units = [[sequence] for completion in completions for sequence in completion.sequences]
        tokens = sum(token_counts(units))
        sums = torch.zeros(2, device=self.network.device)
        for batch in self.network.micro_batches(units[self.team.share(len(units))]):
            output = self.network.forward(batch, temperature=1)
            loss = -output.log_probs.sum()
            (loss / tokens).backward()
            sums += torch.stack([loss, output.entropies.sum()]).detach()
        self.team.sum(sums)
        mean_loss, entropy = (sums / tokens).tolist()
        grad_norm = self.optimiser.apply(settings["lr"]).item()
        return {"loss": mean_loss, "entropy": entropy, "grad_norm": grad_norm, "tokens": tokens}


class SFTCollect(DatasetCollect[SFTConfig]):
    """Makes a group of one completion from each demonstration."""

    @staticmethod
    def training_texts(problem: Problem, task: Task) -> list[PromptCompletion]:
        return task.demonstration(problem)

    def group(self, sequences: list[TokenSequence]) -> Group:
        return [Completion.of(sequences)]


class SFTEval(TextEval[SFTConfig]):
    """Measures the held-out loss. The return is a completion's mean log-probability."""

    @classmethod
    def metric_names(cls, task: Task) -> list[str]:
        return ["loss"]

    def evaluate(self, examples: Sequence[Example]) -> TextEvalResult:
        generator, result = self.generator, TextEvalResult()
        problems = self.task.problems(examples, SFT.dataset_type(self.config, self.task))
        texts = [SFT.training_texts(problem, self.task) for problem in problems]
        sequences = [turn for turns in encode_sequences(generator.chat, texts) for turn in turns]
        sums = generator.network.log_likelihoods(sequences, generator.cancelled)
        lengths = [len(sequence.tokens) for sequence in sequences]
        result.tally.add({"loss": -sum(sums) / sum(lengths)})
        if self.config.rank_by == "loss" or not self.task.has_reward:
            result.returns = [total / length for total, length in zip(sums, lengths, strict=True)]
            result.lengths = lengths
        return result


class SFT(TextPolicy):
    """Imitation of the dataset's completions."""

    config_type = SFTConfig
    learn_mode = SFTLearn
    collect_mode = SFTCollect
    eval_mode = SFTEval

    @staticmethod
    def dataset_type(config: SFTConfig, task: Task) -> DatasetType:
        by_step = task.stepwise if config.by_step is None else config.by_step
        return "steps" if by_step else "completion"
