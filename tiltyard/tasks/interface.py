"""What a text task and a language-model policy know of each other."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

Message = dict[str, Any]  # It has a role, a content that is text, and perhaps other fields.
Messages = list[Message]
AssistantTurn = str | Message  # The assistant's text, or a whole message where there is more to it.
PromptCompletion = tuple[Messages, AssistantTurn]  # a prompt, and what is to be written after it
DatasetType = Literal["steps", "outcome", "completion", "pair"]  # what a policy asks of each row

# A prompt may open with an entry of this role. It is no message: its `values` are the chat
# template's other arguments, such as `tools`.
_ARGUMENTS = "template arguments"
PARTS = "content_parts"  # A message's content as it was given, where that was in several parts.


def attach_arguments(messages: Messages, arguments: Mapping[str, Any]) -> Messages:
    """Return a prompt that takes the chat template's arguments wherever its messages go."""
    entry = {"role": _ARGUMENTS, "content": "", "values": dict(arguments)}
    return [entry, *messages] if arguments else messages


def split_arguments(prompt: Messages) -> tuple[Messages, dict[str, Any]]:
    """Return a prompt's messages, and its arguments for the chat template."""
    if prompt[0]["role"] != _ARGUMENTS:
        return prompt, {}
    return prompt[1:], prompt[0].get("values", {})


def as_message(turn: AssistantTurn) -> Message:
    return {"role": "assistant", "content": turn} if isinstance(turn, str) else turn


def turn_text(turn: AssistantTurn | None) -> str:
    return str(as_message(turn or "")["content"])


@dataclass(frozen=True, slots=True)
class SolutionStep:
    text: str
    thought: str = ""  # the expert's, which only `sft` imitates


@dataclass(frozen=True, slots=True)
class Example:
    """One row of a user's data, as understood."""

    prompt: str | Messages
    completion: AssistantTurn | None = None
    steps: tuple[SolutionStep, ...] = ()
    answer: str | None = None
    chosen: AssistantTurn | None = None
    rejected: AssistantTurn | None = None
    whole_conversation: bool = False  # the assistant's turns in the prompt are to be learned too
    columns: Mapping[str, Any] = field(default_factory=dict)  # as in the file, for rewards
    place: str = ""
    template_arguments: Mapping[str, Any] = field(default_factory=dict)  # such as `tools`


@dataclass(frozen=True, slots=True)
class Problem:
    example: Example
    step: int | None = None  # which of the expert's steps is asked for; None for the whole


@dataclass(frozen=True)
class Reply:
    text: str  # with tags such as <think>, and without the end token
    ids: Sequence[int] = ()
    cut_off: bool = False


@dataclass
class Episode:
    """One attempt at a problem, as text."""

    problem: Problem
    prompt: Messages  # of the latest turn
    replies: list[Reply] = field(default_factory=list)
    progress: Any = None  # the task's own, where it keeps more than the text


@dataclass(frozen=True)
class Score:
    reward: float | None  # None where the reward function declined
    metrics: Mapping[str, float | None]  # each is logged as a mean
    action_start: int = 0  # the character of a reply at which its thinking is over


class PromptSource(Protocol):
    def prompt(self, problem: Problem) -> Messages: ...

    def next_prompts(self, episodes: Sequence[Episode]) -> list[Messages | None]:
        """After a reply in each. None ends that episode."""


class Task(PromptSource, Protocol):
    @property
    def stepwise(self) -> bool:
        """Whether a whole problem is solved one step for each turn."""

    @property
    def has_reward(self) -> bool:
        """Whether an outcome can be scored."""

    def open(self, cancelled: Callable[[], bool]) -> "Task":
        """Return a copy that can score, for one role. Scoring stops once `cancelled` says so."""

    def close(self) -> None:
        """End the processes that an opened copy has started."""

    def problems(self, examples: Sequence[Example], need: DatasetType) -> list[Problem]: ...

    def demonstration(self, problem: Problem) -> list[PromptCompletion]: ...

    def score_steps(self, episodes: Sequence[Episode]) -> list[Score]: ...

    def score_outcomes(self, episodes: Sequence[Episode]) -> list[Score]: ...

    def metric_names(self, need: DatasetType) -> list[str]:
        """Of the scores for steps or for outcomes."""
