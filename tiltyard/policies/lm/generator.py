"""Generation of whole episodes, turn by turn, which keeps the ids that were sampled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import TokenSequence
from tiltyard.policies.lm.chat import ChatTokenizer
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.lm.network import LanguageModel
from tiltyard.policies.lm.sampler import LocalSampler, Sampler, TurnRequest
from tiltyard.tasks.interface import Episode, Problem, PromptSource, Reply


@dataclass
class SampledEpisode:
    """An episode's text, with the ids and log-probabilities of each turn."""

    episode: Episode
    temperature: float
    turns: list[TokenSequence] = field(default_factory=list)
    out_of_room: bool = False  # Its next prompt was longer than the model takes.

    @property
    def cut_off(self) -> bool:
        """Whether a token limit ended the episode."""
        return self.out_of_room or any(reply.cut_off for reply in self.episode.replies)

    @property
    def length(self) -> int:
        """The number of tokens sampled over all turns."""
        return sum(len(turn.tokens) for turn in self.turns)


@dataclass(frozen=True)
class TextGenerator:
    """Generates episodes for a task."""

    local_network: LanguageModel | None  # None if a server samples
    chat: ChatTokenizer
    config: TextConfig
    cancelled: Callable[[], bool] = lambda: False
    sampler: Sampler | None = None  # By default, the network itself samples.

    @property
    def network(self) -> LanguageModel:
        """The model in this process. A collector that samples from a server has none."""
        if self.local_network is None:
            raise BadInput(
                f"policy.name={self.config.name} runs the model in its collectors, so it cannot "
                "sample from a server. Leave out collect.sampler.url."
            )
        return self.local_network

    def checksum(self) -> int | None:
        """Return the checksum of the weights that sample, or None if a server holds them."""
        return None if self.local_network is None else self.local_network.checksum()

    def generate(
        self,
        task: PromptSource,
        problems: Sequence[Problem],
        temperatures: Sequence[float],
        rng: np.random.Generator,
    ) -> list[list[SampledEpisode]]:
        """Return a group for each problem, with one episode at each temperature."""
        groups = [
            [SampledEpisode(Episode(problem, prompt), temperature) for temperature in temperatures]
            for problem, prompt in zip(problems, map(task.prompt, problems), strict=True)
        ]
        active = [sample for group in groups for sample in group]
        while active := self._generate_turn(active, rng):
            prompts = task.next_prompts([sample.episode for sample in active])
            for sample, prompt in zip(active, prompts, strict=True):
                sample.episode.prompt = prompt or sample.episode.prompt
            active = list(compress(active, prompts))
        return groups

    def _generate_turn(
        self, active: list[SampledEpisode], rng: np.random.Generator
    ) -> list[SampledEpisode]:
        prompts = self.chat.encode_prompts([sample.episode.prompt for sample in active])
        for sample, prompt in zip(active, prompts, strict=True):
            sample.out_of_room = len(prompt) >= self.chat.max_tokens
        waiting = [pair for pair in zip(active, prompts, strict=True) if not pair[0].out_of_room]
        config, chat = self.config, self.chat
        requests = [
            TurnRequest(
                prompt,
                min(config.max_new_tokens, chat.max_tokens - len(prompt)),
                sample.temperature,
                rng,
            )
            for sample, prompt in waiting
        ]
        end_ids = () if config.ignore_end else chat.end_ids
        sampler = self.sampler or LocalSampler(self.network, config, self.cancelled)
        for (sample, _), turn in zip(waiting, sampler.complete(requests, end_ids), strict=True):
            ids = turn.tokens.tolist()
            sample.turns.append(turn)
            text = chat.decode(sample.episode.prompt, ids)
            sample.episode.replies.append(Reply(text, ids, ids[-1] not in end_ids))
        return [sample for sample, _ in waiting]
