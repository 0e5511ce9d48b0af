"""Generation of whole episodes, turn by turn, which keeps the ids that were sampled."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array, TokenSequence
from tiltyard.policies.lm.chat import ChatTokenizer
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.lm.network import LanguageModel
from tiltyard.policies.lm.sampler import LocalSampler, Sampler, TurnRequest
from tiltyard.tasks.interface import (
    ConversationSource,
    Episode,
    Messages,
    Problem,
    PromptSource,
    Reply,
    Turns,
)

_LEAST_PATIENCE = 0.2  # seconds, for calls to come back and join the next batch


@dataclass
class SampledEpisode:
    """An episode's text, with the ids and log-probabilities of each turn."""

    episode: Episode
    temperature: float
    turns: list[TokenSequence] = field(default_factory=list)
    prompts: list[Messages] = field(default_factory=list)  # of each turn
    out_of_room: bool = False  # Its next prompt was longer than the model takes.
    waited: float = 0.0  # its share of the seconds that the model waited for tools or environments

    @property
    def cut_off(self) -> bool:
        """Whether a token limit ended the episode."""
        return self.out_of_room or any(reply.cut_off for reply in self.episode.replies)

    @property
    def length(self) -> int:
        """The number of tokens sampled over all turns."""
        return sum(len(turn.tokens) for turn in self.turns)

    @property
    def ids(self) -> Array:
        """The ids of the latest turn's prompt and reply."""
        return np.concatenate([self.turns[-1].prompt, self.turns[-1].tokens])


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
        samples = [sample for group in groups for sample in group]
        if not (isinstance(task, ConversationSource) and any(map(task.converses, problems))):
            self._generate_in_step(task, samples, rng)
            return groups
        for group, seed in zip(groups, rng.integers(2**63, size=len(groups)).tolist(), strict=True):
            for sample in group:
                sample.episode.seed = seed
        with closing(task.converse([sample.episode for sample in samples])) as conversations:
            self._converse(conversations, samples)
        return groups

    def _generate_in_step(
        self, task: PromptSource, active: list[SampledEpisode], rng: np.random.Generator
    ) -> None:
        """Give all episodes their turns together. The task makes each prompt afresh."""
        while active:
            prompts = self.chat.encode_prompts([sample.episode.prompt for sample in active])
            self._sample_turns(active, prompts, [rng] * len(active))
            if not (active := [sample for sample in active if not sample.out_of_room]):
                return
            following = task.next_prompts([sample.episode for sample in active])
            for sample, prompt in zip(active, following, strict=True):
                sample.episode.prompt = prompt or sample.episode.prompt
            active = list(compress(active, following))

    def _converse(self, conversations: Turns, samples: list[SampledEpisode]) -> None:
        """Give a turn to whichever episodes are ready, while the others are being answered.

        Each turn has random numbers of its own, so its text does not depend on who else was ready.
        Waiting for a fuller batch is worth a part of what the last batch cost.
        """
        patience, waited, clock = _LEAST_PATIENCE, 0.0, time.perf_counter()
        while indices := conversations.ready(patience):
            began = time.perf_counter()
            waited += began - clock
            ready = [samples[index] for index in indices]
            rngs = [
                np.random.default_rng([sample.episode.seed, index, len(sample.turns)])
                for index, sample in zip(indices, ready, strict=True)
            ]
            self._sample_turns(ready, self._encode(ready), rngs)
            answered = [index for index in indices if not samples[index].out_of_room]
            for index in answered if conversations.reads_calls else ():
                episode = samples[index].episode
                earlier = sum(message["role"] == "tool" for message in episode.prompt)
                episode.replies[-1] = self.chat.call_reader.with_calls(episode.replies[-1], earlier)
            clock = time.perf_counter()
            patience = max(_LEAST_PATIENCE, (clock - began) / 2)
            conversations.end([index for index in indices if samples[index].out_of_room])
            conversations.answer(answered)
        for sample in samples:
            sample.waited = (waited + time.perf_counter() - clock) / len(samples)

    def _encode(self, ready: list[SampledEpisode]) -> list[Array]:
        """Keep the ids of the earlier turns wherever the template allows."""
        continued = [
            self.chat.encode_continuation(sample.prompts[-1], sample.ids, sample.episode.prompt)
            if sample.turns
            else None
            for sample in ready
        ]
        afresh = [sample for sample, ids in zip(ready, continued, strict=True) if ids is None]
        encoded = iter(self.chat.encode_prompts([sample.episode.prompt for sample in afresh]))
        return [next(encoded) if ids is None else ids for ids in continued]

    def _sample_turns(
        self, samples: list[SampledEpisode], prompts: list[Array], rngs: list[np.random.Generator]
    ) -> None:
        """Add a turn to each episode whose prompt leaves room for one."""
        config, chat = self.config, self.chat
        requests, fitting = [], []
        for sample, prompt, rng in zip(samples, prompts, rngs, strict=True):
            limit = min(config.max_new_tokens, chat.max_tokens - len(prompt))
            sample.out_of_room = limit <= 0
            if not sample.out_of_room:
                requests.append(TurnRequest(prompt, limit, sample.temperature, rng))
                fitting.append(sample)
        end_ids = () if config.ignore_end else chat.end_ids
        sampler = self.sampler or LocalSampler(self.network, config, self.cancelled)
        for sample, turn in zip(fitting, sampler.complete(requests, end_ids), strict=True):
            ids = turn.tokens.tolist()
            sample.turns.append(turn)
            sample.prompts.append(sample.episode.prompt)
            text = chat.decode(sample.episode.prompt, ids)
            sample.episode.replies.append(Reply(text, ids, ids[-1] not in end_ids))
