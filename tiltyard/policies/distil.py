"""On-policy distillation of a language model: GKD (Agarwal et al. 2023, arXiv:2306.13649).

The student samples a completion for each prompt. At each of its tokens, it moves its distribution
over the next token towards the teacher's:

    loss = KL(student || teacher), summed over the vocabulary, as a mean over the update's tokens

`beta` below 1 gives the paper's other divergences. The sum over the vocabulary is exact, so it has
none of the noise of a policy gradient on the sampled token. The samples only choose where the two
models are compared, so those of older weights or of a server need no importance weight.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from tiltyard.core.errors import Cancelled
from tiltyard.core.payloads import Completion, Metrics, Settings
from tiltyard.core.schedules import NonNegative
from tiltyard.policies import objectives
from tiltyard.policies.lm.base import TextEval, TextEvalResult, TextLearn, TextPolicy
from tiltyard.policies.lm.chat import ChatTokenizer
from tiltyard.policies.lm.generator import SampledEpisode
from tiltyard.policies.lm.memory import FrozenModel
from tiltyard.policies.lm.minibatches import MicroBatch, split_update
from tiltyard.policies.lm.network import LanguageModel
from tiltyard.policies.lm.nucleus import log_nucleus_mass
from tiltyard.policies.lm.sampling_collect import SamplingCollect
from tiltyard.policies.lm.teacher import (
    TaughtCompletion,
    Teacher,
    TeacherConfig,
    TeacherSpec,
    frozen_teacher,
)
from tiltyard.policies.team import ALONE, Team
from tiltyard.tasks.interface import Example, Problem, Score, Task

_MEASURES = ("loss", "teacher_kl", "agreement", "entropy", "log_prob_gap")


class DistilConfig(TeacherConfig):
    """The `policy.*` keys of distillation."""

    lr: NonNegative = 3e-4
    beta: float = Field(1.0, ge=0, le=1)
    group_size: int = Field(1, ge=1, le=4096)

    @model_validator(mode="before")
    @classmethod
    def _lower_rate_for_all_weights(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {"lr": 1e-5} | values if values.get("lora_rank", 1) is None else values

    @property
    def steps_per_problem(self) -> int:
        return self.group_size


def compare(
    student: LanguageModel,
    teacher: Teacher,
    completions: Sequence[TaughtCompletion],
    config: DistilConfig,
    team: Team = ALONE,
) -> Iterator[tuple[MicroBatch, Tensor]]:
    """Yield this learner's micro-batches, each with the `_MEASURES` of its tokens [5, tokens]."""
    shown = {
        id(own): theirs
        for one in completions
        for own, theirs in zip(one.sequences, one.for_teacher or one.sequences, strict=True)
    }
    rows, measure = max(1, student.logit_rows // 2), partial(_measure, config)
    for batch in chain(*split_update(completions, 1, student, team)):
        sequences = batch.sequences
        wanted = teacher.logits([shown[id(own)] for own in sequences], completions[0].alignment)
        logits = student.logits(sequences)
        chosen = np.concatenate([one.tokens[one.loss_mask] for one in sequences])
        sampled = np.concatenate([one.log_probs[one.loss_mask] for one in sequences])
        columns = [torch.as_tensor(array, device=logits.device) for array in (chosen, sampled)]
        is_large = len(logits) > rows and logits.requires_grad
        run = partial(checkpoint, measure, use_reentrant=False) if is_large else measure
        parts = map(run, *(tensor.split(rows) for tensor in (logits, wanted, *columns)))
        yield batch, torch.cat(list(parts), 1)


def _measure(
    config: DistilConfig, logits: Tensor, wanted: Tensor, chosen: Tensor, sampled: Tensor
) -> Tensor:
    width, scaled = min(logits.shape[1], wanted.shape[1]), logits.float() / config.temperature
    student = scaled[:, :width].log_softmax(1)
    teacher = (wanted[:, :width].float() / config.temperature).log_softmax(1)
    loss = objectives.generalised_jsd(student, teacher, config.beta)
    with torch.no_grad():
        kl = loss if config.beta == 1 else objectives.generalised_jsd(student, teacher, 1)
        agreement = (student.argmax(1) == teacher.argmax(1)).float()
        entropy = -torch.linalg.vecdot(student.exp(), student)
        whole = student if width == logits.shape[1] else scaled.log_softmax(1)
        mass = log_nucleus_mass(whole, chosen, config.top_p)
        gap = (whole.gather(1, chosen[:, None])[:, 0] - mass - sampled).abs()
    return torch.stack([loss, kl.detach(), agreement, entropy, gap])


class DistilLearn(TextLearn[DistilConfig]):
    """Takes one gradient step on the divergence from the teacher."""

    monitored = (*TextLearn.monitored, *_MEASURES[1:])

    def setup(self) -> None:
        self._teacher = Teacher(self.config, self.network.memory)

    def update(self, data: Sequence[Sequence[Any]], settings: Settings) -> Metrics:
        completions = [completion for group in chain(*data) for completion in group]
        if not (tokens := sum(completion.length for completion in completions)):
            return {"tokens": 0}
        means = torch.zeros(len(_MEASURES), device=self.network.device)
        for _, measures in compare(
            self.network, self._teacher, completions, self.config, self.team
        ):
            shares = measures.sum(1) / tokens
            shares[0].backward()
            means += shares.detach()
        self.team.sum(means)
        metrics = dict(zip(_MEASURES, means.tolist(), strict=True))
        grad_norm = self.optimiser.apply(settings["lr"]).item()
        return {**metrics, "grad_norm": grad_norm, "tokens": tokens}


class DistilCollect(SamplingCollect[DistilConfig]):
    """Samples the student's completions. It calls no reward, and loads no teacher's weights."""

    uses_rewards = False

    @cached_property
    def _teacher(self) -> TeacherSpec:
        return TeacherSpec(self.config, self.chat)

    def _completion(self, sample: SampledEpisode, score: Score) -> Completion:
        return self._teacher.completion(sample)


class DistilEval(TextEval[DistilConfig]):
    """Samples a completion of each held-out prompt. Its return is minus its KL per token."""

    @classmethod
    def metric_names(cls, task: Task) -> list[str]:
        return ["teacher_kl", "agreement"]

    @cached_property
    def _teacher(self) -> tuple[TeacherSpec, Teacher]:
        generator = self.generator
        return TeacherSpec(self.config, generator.chat), Teacher(
            self.config, generator.network.memory
        )

    @torch.no_grad()
    def evaluate(self, examples: Sequence[Example]) -> TextEvalResult:
        generator, (spec, teacher), result = self.generator, self._teacher, TextEvalResult()
        problems, rng = list(map(Problem, examples)), np.random.default_rng(0)
        groups = generator.generate(self.task, problems, [self.config.temperature], rng)
        taught = ((sample, spec.completion(sample)) for (sample,) in groups)
        pairs = [(sample, completion) for sample, completion in taught if completion.length]
        if not pairs:
            return result
        completions, sums = [completion for _, completion in pairs], np.zeros(len(pairs))
        for batch, measures in compare(generator.network, teacher, completions, self.config):
            if generator.cancelled():
                raise Cancelled
            by_name = dict(zip(_MEASURES, measures.cpu().numpy(), strict=True))
            sums += np.bincount(batch.owners, by_name["teacher_kl"], len(sums))
            for name in self.metric_names(self.task):
                result.tally.add_sum(name, float(by_name[name].sum()), len(batch.owners))
        for (sample, completion), total in zip(pairs, sums.tolist(), strict=True):
            result.add([sample], [Score(-total / completion.length, {})], None)
        return result


class Distil(TextPolicy):
    """A student learns its teacher's distribution on its own completions."""

    config_type = DistilConfig
    learn_mode = DistilLearn
    collect_mode = DistilCollect
    eval_mode = DistilEval

    @staticmethod
    def prepare(config: DistilConfig, chat: ChatTokenizer) -> TeacherConfig:
        return TeacherSpec(config, chat).pinned()

    @staticmethod
    def frozen_models(config: DistilConfig) -> list[FrozenModel]:
        return [frozen_teacher(config)]
