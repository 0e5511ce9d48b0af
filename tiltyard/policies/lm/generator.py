"""Plays problems through the model, turn by turn, and keeps the ids that were sampled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from tiltyard.core.groups import TokenSequence
from tiltyard.core.payloads import Array
from tiltyard.policies.lm.chat import ChatTokenizer
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.lm.network import LanguageModel
from tiltyard.policies.lm.sampler import TokenSampler
from tiltyard.tasks.interface import Episode, Messages, Problem, PromptSource, Reply

MOST_ROWS = 1024  # sampled at once


@dataclass
class SampledEpisode:
    episode: Episode
    temperature: float
    turns: list[TokenSequence] = field(default_factory=list)
    out_of_room: bool = False  # its next prompt was longer than the model takes

    @property
    def cut_off(self) -> bool:
        return self.out_of_room or any(reply.cut_off for reply in self.episode.replies)

    @property
    def length(self) -> int:
        return sum(len(turn.tokens) for turn in self.turns)


@dataclass(frozen=True)
class TextGenerator:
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
        """For each problem, one attempt at each temperature."""
        groups = [
            [SampledEpisode(Episode(problem, prompt), temperature) for temperature in temperatures]
            for problem, prompt in zip(problems, map(task.prompt, problems), strict=True)
        ]
        going = [played for group in groups for played in group]
        while going := self._take_turn(going, rng):
            prompts = task.next_prompts([played.episode for played in going])
            going = [_asked(*pair) for pair in zip(going, prompts, strict=True) if pair[1]]
        return groups

    def _take_turn(
        self, going: list[SampledEpisode], rng: np.random.Generator
    ) -> list[SampledEpisode]:
        prompts = self.chat.encode_prompts([played.episode.prompt for played in going])
        for played, prompt in zip(going, prompts, strict=True):
            played.out_of_room = len(prompt) >= self.chat.max_tokens
        waiting = [pair for pair in zip(going, prompts, strict=True) if not pair[0].out_of_room]
        for batch in self._batches(waiting):
            self._write(batch, rng)
        return [played for played, _ in waiting]

    def _batches(
        self, waiting: list[tuple[SampledEpisode, Array]]
    ) -> list[list[tuple[SampledEpisode, Array]]]:
        """Split the rows into batches that are as few and as even as the memory allows."""
        prompts = [prompt for _, prompt in waiting]
        fewest = -(-len(waiting) // min(MOST_ROWS, self.network.logit_rows))
        for count in range(max(1, fewest), len(waiting) + 1):
            parts = np.array_split(np.arange(len(waiting)), count)
            spans = [slice(places[0], places[-1] + 1) for places in parts]
            if count == len(waiting) or all(self._fits(prompts[span]) for span in spans):
                return [waiting[span] for span in spans]
        return []

    def _fits(self, prompts: list[Array]) -> bool:
        """A prompt that several rows share goes through the model once, on the fast path."""
        fit, longest = self.network.memory, max(map(len, prompts))
        shared = self.network.shares_prompts
        passes = len({prompt.tobytes() for prompt in prompts}) if shared else len(prompts)
        length = longest + min(self.config.max_new_tokens, self.chat.max_tokens)
        return fit.sampling.of(len(prompts), length, passes * longest) <= fit.sampling_bytes

    def _write(self, batch: list[tuple[SampledEpisode, Array]], rng: np.random.Generator) -> None:
        config, chat = self.config, self.chat
        limits = [min(config.max_new_tokens, chat.max_tokens - len(prompt)) for _, prompt in batch]
        temperatures = [played.temperature for played, _ in batch]
        end_ids = () if config.ignore_end else chat.end_ids
        picker = TokenSampler(temperatures, limits, end_ids, rng, self.cancelled)
        self.network.write([prompt for _, prompt in batch], picker)
        for row, (played, prompt) in enumerate(batch):
            tokens, log_probs = picker.result(row)
            ids = tokens.tolist()
            played.turns.append(TokenSequence.of(prompt, tokens, log_probs))
            text = chat.decode(played.episode.prompt, ids)
            played.episode.replies.append(Reply(text, ids, ids[-1] not in end_ids))


def _asked(played: SampledEpisode, prompt: Messages | None) -> SampledEpisode:
    played.episode.prompt = prompt or []
    return played
