"""What a collector tells the driver of the groups that it sampled: measures, and a few as text."""

from collections.abc import Sequence
from itertools import chain, zip_longest

from tiltyard.core.payloads import Tally
from tiltyard.core.samples import Sample, SampleGroup
from tiltyard.policies.lm.base import ScoredGroup
from tiltyard.policies.lm.chat import ChatTokenizer
from tiltyard.policies.lm.generator import SampledEpisode
from tiltyard.policies.lm.thoughts import EchoDetector, ThoughtCounter
from tiltyard.tasks.interface import Messages, Problem, Task, shorten, split_arguments, turn_text
from tiltyard.tasks.solutions import CLOSE, OPEN

THOUGHT_METRICS = ("thought_length", "echoed_thoughts")
GROUP_METRICS = ("tied_groups", *THOUGHT_METRICS)
MAX_COMPLETIONS = 16  # of one group
MAX_CHARACTERS = 8000  # of one text


class GroupInspector:
    """Measures a rollout's groups, and picks some to save. It draws no random numbers."""

    def __init__(self, task: Task, chat: ChatTokenizer, score_names: Sequence[str]) -> None:
        self._task, self._thoughts = task, ThoughtCounter(chat)
        self._score_names = score_names  # Each is saved, so that a run's columns are stable.

    def measure(self, groups: Sequence[ScoredGroup]) -> Tally:
        """Return the `GROUP_METRICS` of all the groups. Those that have no scores cannot tie."""
        tally = Tally(GROUP_METRICS if self._score_names else THOUGHT_METRICS)
        everyone = {score.reward for group in groups for score in group.scores}
        for group in groups:
            # A completion that is alone in its group is compared with the rest of the rollout.
            rewards = {score.reward for score in group.scores} if group.scores[1:] else everyone
            if self._score_names:
                tally.add({"tied_groups": group.dropped or len(rewards - {None}) < 2})
            episode = group.samples[0].episode
            question = episode.problem.example.question
            detector = EchoDetector(_prompt_text(episode.first_prompt), question)
            for sample in group.samples:
                echoes = any(detector.is_echo(reply.text) for reply in sample.episode.replies[:1])
                tally.add({"thought_length": self._thought(sample), "echoed_thoughts": echoes})
        return tally

    def pick(self, groups: Sequence[ScoredGroup], count: int) -> list[SampleGroup]:
        """Return up to `count` groups as text, taking kept and dropped ones in turn.

        Both matter: once every completion uses the same loophole, its group is dropped.
        """
        kept = [group for group in groups if not group.dropped]
        dropped = [group for group in groups if group.dropped]
        in_turn = [group for group in chain(*zip_longest(kept, dropped)) if group]
        return list(map(self._as_text, in_turn[:count]))

    def _as_text(self, group: ScoredGroup) -> SampleGroup:
        first = group.samples[0]
        problem = first.episode.problem
        expected = self._expected(problem)
        return SampleGroup(
            prompt=_bounded(_prompt_text(first.episode.first_prompt)),
            expected=expected and _bounded(expected),
            dropped=group.dropped,
            prompt_tokens=len(first.turns[0].prompt) if first.turns else 0,
            samples=[self._sample(group, index) for index in _saved_indices(group)],
            step=None if problem.step is None else problem.step + 1,
        )

    def _sample(self, group: ScoredGroup, index: int) -> Sample:
        sample, score = group.samples[index], group.scores[index]
        texts = {name: value for name, value in score.columns.items() if isinstance(value, str)}
        names = [*self._score_names, *(name for name in score.columns if name not in texts)]
        return Sample(
            completion=_bounded(sample.episode.transcript),
            reward=_plain(score.reward),
            advantage=group.advantages[index],
            cut_off=sample.cut_off,
            tokens=sample.length,
            thought_tokens=self._thought(sample),
            turns=len(sample.turns),
            scores={name: _plain(score.metrics.get(name)) for name in names},
            extras={name: _bounded(text) for name, text in texts.items()},
        )

    def _expected(self, problem: Problem) -> str | None:
        if problem.step is None:
            return problem.example.answer
        return turn_text(self._task.demonstration(problem)[0][1]).partition(CLOSE)[2]

    def _thought(self, sample: SampledEpisode) -> int | None:
        turns = zip(sample.episode.replies, sample.turns, strict=True)
        counts = (self._thoughts.count(reply.text, turn.tokens.tolist()) for reply, turn in turns)
        known = [count for count in counts if count is not None]
        return sum(known) if known else None


def _saved_indices(group: ScoredGroup) -> list[int]:
    """Of a large group, keep the best, the worst and the first of the others."""
    rewards = {n: score.reward for n, score in enumerate(group.scores) if score.reward is not None}
    ranked = sorted(rewards, key=rewards.__getitem__)
    wanted = dict.fromkeys([*ranked[:1], *ranked[-1:], *range(len(group.scores))])
    return sorted(list(wanted)[:MAX_COMPLETIONS])


def _prompt_text(prompt: Messages) -> str:
    """Leave out the thought's tags that the prompt wrote, as the completion's text has them."""
    messages, _ = split_arguments(prompt)
    if messages[-1]["role"] == "assistant" and messages[-1]["content"] in (OPEN, OPEN + CLOSE):
        messages = messages[:-1]
    if len(messages) == 1:
        return str(messages[0]["content"])
    return "\n\n".join(f"{message['role']}: {message['content']}" for message in messages)


def _bounded(text: str) -> str:
    return shorten(text, MAX_CHARACTERS)


def _plain(value: float | None) -> float | None:
    return None if value is None else float(value)
