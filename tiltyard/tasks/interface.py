"""The types that a text task and a language-model policy share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, runtime_checkable

Message = dict[str, Any]  # It has a role, a content that is text, and perhaps other fields.
Messages = list[Message]
AssistantTurn = str | Message  # The assistant's text, or a whole message where there is more to it.
PromptCompletion = tuple[Messages, AssistantTurn]
# This is what a policy asks of each row.
DatasetType = Literal["prompt", "steps", "outcome", "completion", "pair"]

# A prompt may open with an entry of this role. It is no message: its `values` are the chat
# template's other arguments, such as `tools`.
_ARGUMENTS = "template arguments"
PARTS = "content_parts"  # This key keeps a message's content if it came in several parts.
UNREAD_CALL = "unreadable call"  # the `name` of the tool's message that answers one


class PlainText(str):
    """Text from a tool or an environment. The model never reads a part of it as a control token."""

    __slots__ = ()


def shorten(text: str, limit: int) -> str:
    """Cut the middle out of a long text, and replace half a surrogate pair, which UTF-8 lacks."""
    if len(text) > limit:
        mark = f" [... cut from {len(text):,} characters ...] "
        half = (limit - len(mark)) // 2
        text = text[:half] + mark + text[-half:]
    return text.encode(errors="replace").decode()


def attach_arguments(messages: Messages, arguments: Mapping[str, Any]) -> Messages:
    """Return a prompt that carries the chat template's arguments along with its messages."""
    entry = {"role": _ARGUMENTS, "content": "", "values": dict(arguments)}
    return [entry, *messages] if arguments else messages


def split_arguments(prompt: Messages) -> tuple[Messages, dict[str, Any]]:
    """Return a prompt's messages, and its arguments for the chat template."""
    if prompt[0]["role"] != _ARGUMENTS:
        return prompt, {}
    return prompt[1:], prompt[0].get("values", {})


def as_message(turn: AssistantTurn) -> Message:
    """Return an assistant's turn as a message."""
    return {"role": "assistant", "content": turn} if isinstance(turn, str) else turn


def turn_text(turn: AssistantTurn | None) -> str:
    """Return the text of an assistant's turn, which is empty for None."""
    return str(as_message(turn or "")["content"])


@dataclass(frozen=True, slots=True)
class SolutionStep:
    """One step of an expert's solution."""

    text: str
    thought: str = ""  # Only `sft` imitates the expert's thought.


@dataclass(frozen=True, slots=True)
class Example:
    """One row of a user's dataset, with its columns under our names."""

    prompt: str | Messages
    completion: AssistantTurn | None = None
    steps: tuple[SolutionStep, ...] = ()
    answer: str | None = None
    chosen: AssistantTurn | None = None
    rejected: AssistantTurn | None = None
    whole_conversation: bool = False  # The assistant's turns in the prompt are learned too.
    columns: Mapping[str, Any] = field(default_factory=dict)  # as in the file, for rewards
    place: str = ""
    template_arguments: Mapping[str, Any] = field(default_factory=dict)  # such as `tools`
    identity: str = ""  # It tells the row from others where the prompt does not.

    @property
    def question(self) -> str:
        """The prompt's text, or that of its last message."""
        return self.prompt if isinstance(self.prompt, str) else str(self.prompt[-1]["content"])


@dataclass(frozen=True, slots=True)
class Problem:
    """What one prompt asks for: a whole example, or one step of its solution."""

    example: Example
    step: int | None = None  # the index of the expert's step, or None for the whole problem


@dataclass(frozen=True)
class Reply:
    """What the model wrote in one turn."""

    text: str  # with tags such as <think>, and without the end token
    ids: Sequence[int] = ()
    cut_off: bool = False
    calling: Message | None = None  # the reply as a message with `tool_calls`, if it has any
    call_error: str | None = None  # what the model is told of a call that cannot be read

    @property
    def message(self) -> Message:
        """The reply as a message of the conversation."""
        return self.calling or as_message(self.text)

    @property
    def tries_call(self) -> bool:
        """Whether it calls a tool, or means to."""
        return bool(self.calling or self.call_error)


@dataclass
class Episode:
    """The model's replies to one problem, as text."""

    problem: Problem
    prompt: Messages  # of the latest turn
    replies: list[Reply] = field(default_factory=list)
    progress: Any = None  # A task may keep its own state here.
    first_prompt: Messages = field(init=False)
    messages: Messages = field(default_factory=list)  # in a conversation, all after `first_prompt`
    seed: int = 0  # in a conversation, the same for a whole group

    def __post_init__(self) -> None:
        self.first_prompt = self.prompt

    @property
    def transcript(self) -> str:
        """The replies as they were written, with whatever answered them as `role: content`."""
        texts = (reply.text for reply in self.replies)
        if not self.messages:
            return "\n".join(texts)
        shown = (
            f"{one['role']}: {next(texts) if one['role'] == 'assistant' else one['content']}"
            for one in self.messages
        )
        return "\n\n".join(shown).removeprefix("assistant: ")


@dataclass(frozen=True)
class Score:
    """An episode's reward, and the metrics that are logged beside it."""

    reward: float | None  # None where the reward function declined
    metrics: Mapping[str, float | None]  # Each is logged as a mean.
    action_start: int = 0  # the offset in the reply at which its thought is over
    columns: Mapping[str, float | str] = field(default_factory=dict)  # A saved sample has these.


class Turns(Protocol):
    """A batch of conversations, each of which is ready for the model's turn in its own time."""

    reads_calls: bool  # If so, a reply's tool calls must be read before it is answered.

    def ready(self, patience: float) -> list[int]:
        """Wait for episodes whose turn it is, and return their indices, or none at the end."""

    def answer(self, indices: Sequence[int]) -> None:
        """Begin to answer the latest replies of these episodes."""

    def end(self, indices: Sequence[int]) -> None:
        """End these episodes, which were ready and get no turn."""

    def close(self) -> None:
        """Release all that the conversations hold, however far they have come."""


class PromptSource(Protocol):
    """The part of a task that generation needs: the prompt of each turn."""

    def prompt(self, problem: Problem) -> Messages:
        """Return the prompt of a problem's first turn."""

    def next_prompts(self, episodes: Sequence[Episode]) -> list[Messages | None]:
        """Return each episode's next prompt after its latest reply, or None to end it."""


@runtime_checkable
class ConversationSource(Protocol):
    """A `PromptSource` that may answer the model's replies, each episode in its own time."""

    def converses(self, problem: Problem) -> bool:
        """Say whether its turns come from `converse`, and not from `next_prompts`."""

    def converse(self, episodes: Sequence[Episode]) -> Turns:
        """Begin a conversation for each episode."""


class Task(PromptSource, Protocol):
    """Problems, prompts and rewards. `TextTask` makes them from a dataset."""

    stepwise: bool  # The model solves a whole problem with one step in each turn.
    has_reward: bool  # An outcome can be scored.

    def open(self, cancelled: Callable[[], bool]) -> "Task":
        """Return a copy that can score, for one role. Scoring stops once `cancelled` says so."""

    def close(self) -> None:
        """End the processes that an opened copy has started."""

    def set_context(self, update: int, steps: int, device: str) -> None:
        """Tell an opened copy the updates and the steps behind the weights, and their device."""

    def problems(self, examples: Sequence[Example], dataset_type: DatasetType) -> list[Problem]:
        """Return one problem for each example, or for each of its steps if the type is `steps`."""

    def demonstration(self, problem: Problem) -> list[PromptCompletion]:
        """Return the expert's completion of a problem, with its prompt, for each turn."""

    def score_steps(self, episodes: Sequence[Episode]) -> list[Score]:
        """Reward each episode's reply by its similarity to the expert's step."""

    def score_outcomes(self, episodes: Sequence[Episode]) -> list[Score]:
        """Reward each episode's answer to a whole problem."""

    def metric_names(self, dataset_type: DatasetType) -> list[str]:
        """Return the names of a score's metrics, for `steps` or for `outcome`."""
