"""Generation of whole episodes, turn by turn, which keeps the ids that were sampled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from tiltyard.core.payloads import Array, TokenSequence
from tiltyard.policies.lm.chat import ChatTokenizer
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.lm.forward import TokenSampler
from tiltyard.policies.lm.network import LanguageModel
from tiltyard.tasks.interface import Episode, Problem, PromptSource, Reply

_MAX_ROWS = 1024  # sampled at once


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


_Pending = tuple[SampledEpisode, Array]  # an episode, and the ids of its next prompt


@dataclass(frozen=True)
class TextGenerator:
    """Generates episodes for a task, in batches that fit the memory."""

    network: LanguageModel
    chat: ChatTokenizer
    config: TextConfig
    cancelled: Callable[[], bool] = lambda: False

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
        for batch in self._split_batches(waiting):
            self._generate_batch(batch, rng)
        return [sample for sample, _ in waiting]

    def _split_batches(self, waiting: list[_Pending]) -> list[list[_Pending]]:
        """Split the rows into batches that are as few and as even as the memory allows."""
        prompts = [prompt for _, prompt in waiting]
        fewest = -(-len(waiting) // min(_MAX_ROWS, self.network.logit_rows))
        for count in range(max(1, fewest), len(waiting) + 1):
            parts = np.array_split(np.arange(len(waiting)), count)
            spans = [slice(rows[0], rows[-1] + 1) for rows in parts]
            if count == len(waiting) or all(self._fits(prompts[span]) for span in spans):
                return [waiting[span] for span in spans]
        return []

    def _fits(self, prompts: list[Array]) -> bool:
        """A prompt that several rows share goes through the model once, on the fast path."""
        memory, longest = self.network.memory, max(map(len, prompts))
        shared = self.network.shares_prompts
        passes = len({prompt.tobytes() for prompt in prompts}) if shared else len(prompts)
        length = longest + min(self.config.max_new_tokens, self.chat.max_tokens)
        return memory.sampling.of(len(prompts), length, passes * longest) <= memory.sampling_bytes

    def _generate_batch(self, batch: list[_Pending], rng: np.random.Generator) -> None:
        config, chat = self.config, self.chat
        limits = [min(config.max_new_tokens, chat.max_tokens - len(prompt)) for _, prompt in batch]
        temperatures = [sample.temperature for sample, _ in batch]
        end_ids = () if config.ignore_end else chat.end_ids
        sampler = TokenSampler(temperatures, limits, end_ids, rng, self.cancelled)
        self.network.generate([prompt for _, prompt in batch], sampler)
        for row, (sample, prompt) in enumerate(batch):
            tokens, log_probs = sampler.result(row)
            ids = tokens.tolist()
            sample.turns.append(TokenSequence.of(prompt, tokens, log_probs))
            text = chat.decode(sample.episode.prompt, ids)
            sample.episode.replies.append(Reply(text, ids, ids[-1] not in end_ids))
