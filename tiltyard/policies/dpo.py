"""Direct Preference Optimisation (Rafailov et al. 2023, arXiv:2305.18290)."""

from collections.abc import Mapping, Sequence

import torch
from pydantic import Field

from tiltyard.core.groups import Completion, Group, TokenSequence
from tiltyard.core.payloads import Metrics, Settings, Tally
from tiltyard.policies import objectives
from tiltyard.policies.base import Stateful
from tiltyard.policies.lm.base import TextEval, TextEvalResult, TextLearn, TextPolicy
from tiltyard.policies.lm.batches import (
    Reference,
    log_likelihoods,
    micro_batches,
    sum_by_passage,
    trained_counts,
)
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.lm.given import DatasetCollect, encode_sequences
from tiltyard.tasks.interface import (
    DatasetType,
    Example,
    Problem,
    PromptCompletion,
    Task,
    as_message,
)


class DPOConfig(TextConfig):
    beta: float = Field(0.1, gt=0)

    @property
    def steps_per_problem(self) -> int:
        return 2


class DPOLearn(TextLearn[DPOConfig]):
    monitored = (*TextLearn.monitored, "margin", "accuracy")

    def setup(self) -> None:
        self.reference = Reference(self.network)

    def saved(self) -> Mapping[str, Stateful]:
        return {**super().saved(), "reference": self.reference}

    def update(self, data: Sequence[Sequence[Group]], settings: Settings) -> Metrics:
        pairs = [[one.passages[0] for one in group] for rollout in data for group in rollout]
        own = self.team.share(len(pairs))
        batches = micro_batches(self.network, pairs[own])
        found = [torch.zeros(0, device=self.network.memory.device)]
        for batch, reference in zip(batches, self.reference.log_probs(batches, 1), strict=True):
            log_ratios = sum_by_passage(self.network.read(batch, 1).log_probs - reference, batch)
            margins = self.config.beta * (log_ratios[0::2] - log_ratios[1::2])
            (objectives.preference_loss(margins).sum() / len(pairs)).backward()
            found.append(margins.detach())
        margins = self.team.gather(torch.cat(found), own, len(pairs))
        return {
            "loss": objectives.preference_loss(margins).mean().item(),
            "margin": margins.mean().item(),
            "accuracy": (margins > 0).float().mean().item(),
            "grad_norm": self.optimiser.apply(settings["lr"]).item(),
            "tokens": sum(trained_counts(pairs)),
        }


class DPOCollect(DatasetCollect[DPOConfig]):
    def training_texts(self, problem: Problem) -> list[PromptCompletion]:
        return DPO.training_texts(problem, self.task)

    def group(self, passages: list[TokenSequence]) -> Group:
        return [Completion([passage]) for passage in passages]


class DPOEval(TextEval[DPOConfig]):
    """The return is log p(chosen) - log p(rejected). A reference would only shift its mean."""

    uses_reference = True

    @classmethod
    def metric_names(cls, task: Task) -> list[str]:
        return ["accuracy"]

    def read_reference(self, examples: Sequence[Example]) -> None:
        self._reference_gaps, _ = self._gaps_and_lengths(examples)

    def evaluate(self, examples: Sequence[Example]) -> TextEvalResult:
        verdict = TextEvalResult(Tally(), *self._gaps_and_lengths(examples))
        names = ["accuracy"] if self.task.has_reward else ["accuracy", "success_rate"]
        for gap, before in zip(verdict.returns, self._reference_gaps, strict=True):
            verdict.tally.add(dict.fromkeys(names, 0.5 if gap == before else gap > before))
        return verdict

    def _gaps_and_lengths(self, examples: Sequence[Example]) -> tuple[list[float], list[int]]:
        exchanges = [DPO.training_texts(Problem(example), self.task) for example in examples]
        passages = [one for pair in encode_sequences(self.writer.chat, exchanges) for one in pair]
        sums = log_likelihoods(self.writer.network, passages, self.writer.cancelled)
        gaps = [chosen - rejected for chosen, rejected in zip(sums[0::2], sums[1::2], strict=True)]
        return gaps, [len(passage.tokens) for passage in passages]


class DPO(TextPolicy):
    config_type = DPOConfig
    learn_mode = DPOLearn
    collect_mode = DPOCollect
    eval_mode = DPOEval

    @staticmethod
    def dataset_type(config: DPOConfig, task: Task) -> DatasetType:
        return "pair"

    @staticmethod
    def training_texts(problem: Problem, task: Task) -> list[PromptCompletion]:
        prompt, example = task.prompt(problem), problem.example
        turns = [example.chosen or "", example.rejected or ""]
        if not all(isinstance(turn, str) for turn in turns):  # Then neither carries on a prompt.
            turns = list(map(as_message, turns))
        return [(prompt, turn) for turn in turns]
