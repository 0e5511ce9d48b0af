"""Supervised fine-tuning: the likelihood of the expert's own tokens, and of no others."""

from collections.abc import Sequence
from typing import Literal

import torch

from tiltyard.core.groups import Completion, Group, TokenSequence
from tiltyard.core.payloads import Metrics, Settings, Tally
from tiltyard.core.schedules import NonNegative
from tiltyard.policies.lm.base import TextEval, TextEvalResult, TextLearn, TextPolicy
from tiltyard.policies.lm.batches import log_likelihoods, micro_batches, trained_counts
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.lm.given import DatasetCollect, encode_sequences
from tiltyard.tasks.interface import DatasetType, Example, Problem, PromptCompletion, Task


class SFTConfig(TextConfig):
    lr: NonNegative = 1e-4
    by_step: bool | None = None  # in SRL's format; by default where the task is stepwise
    rank_by: Literal["loss", "reward"] = "loss"  # what an evaluation's return is made of


class SFTLearn(TextLearn[SFTConfig]):
    monitored = (*TextLearn.monitored, "entropy")

    def update(self, data: Sequence[Sequence[Group]], settings: Settings) -> Metrics:
        passages = [[one] for rollout in data for (shown,) in rollout for one in shown.passages]
        batches = micro_batches(self.network, passages[self.team.share(len(passages))])
        tokens = sum(trained_counts(passages))
        sums = torch.zeros(2, device=self.network.memory.device)
        for batch in batches:
            reading = self.network.read(batch, temperature=1)
            (-reading.log_probs.sum() / tokens).backward()
            sums += torch.stack([-reading.log_probs.sum(), reading.entropies.sum()]).detach()
        self.team.sum(sums)
        loss, entropy = (sums / tokens).tolist()
        grad_norm = self.optimiser.apply(settings["lr"]).item()
        return {"loss": loss, "entropy": entropy, "grad_norm": grad_norm, "tokens": tokens}


class SFTCollect(DatasetCollect[SFTConfig]):
    def training_texts(self, problem: Problem) -> list[PromptCompletion]:
        return SFT.training_texts(problem, self.task)

    def group(self, passages: list[TokenSequence]) -> Group:
        return [Completion.of(passages)]


class SFTEval(TextEval[SFTConfig]):
    @classmethod
    def metric_names(cls, task: Task) -> list[str]:
        return ["loss"]

    def evaluate(self, examples: Sequence[Example]) -> TextEvalResult:
        problems = self.task.problems(examples, SFT.dataset_type(self.config, self.task))
        exchanges = [SFT.training_texts(problem, self.task) for problem in problems]
        passages = [one for group in encode_sequences(self.writer.chat, exchanges) for one in group]
        sums = log_likelihoods(self.writer.network, passages, self.writer.cancelled)
        lengths = [len(passage.tokens) for passage in passages]
        tally = Tally()
        tally.add({"loss": -sum(sums) / sum(lengths)})
        if self.config.rank_by == "reward" and self.task.has_reward:
            return TextEvalResult(tally)
        return TextEvalResult(
            tally, [total / n for total, n in zip(sums, lengths, strict=True)], lengths
        )


class SFT(TextPolicy):
    config_type = SFTConfig
    learn_mode = SFTLearn
    collect_mode = SFTCollect
    eval_mode = SFTEval

    @staticmethod
    def dataset_type(config: SFTConfig, task: Task) -> DatasetType:
        by_step = task.stepwise if config.by_step is None else config.by_step
        return "steps" if by_step else "completion"

    @staticmethod
    def training_texts(problem: Problem, task: Task) -> list[PromptCompletion]:
        return task.demonstration(problem)
