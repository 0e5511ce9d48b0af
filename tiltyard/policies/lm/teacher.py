"""A frozen model that scores a student's completions: its keys, its prompts and its logits.

`TeacherSpec` needs only the teacher's tokenizer and shapes, and serves the driver and collectors.
`Teacher` has the weights, and serves the learner and the evaluator.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array, Completion, TokenSequence
from tiltyard.policies.lm.chat import ChatTokenizer
from tiltyard.policies.lm.config import Quantize, TextConfig
from tiltyard.policies.lm.generator import SampledEpisode
from tiltyard.policies.lm.memory import FrozenModel, MemoryPlan
from tiltyard.policies.lm.network import frozen_backbone, token_logits
from tiltyard.policies.lm.source import ModelSource, known_meta_model
from tiltyard.tasks.interface import Messages, as_message

_PROBE: Messages = [{"role": "user", "content": "?"}]


class TeacherConfig(TextConfig):
    """The `policy.*` keys of a student and of its teacher."""

    teacher: str
    teacher_revision: str | None = None  # A run stores the commit of a model on the Hub.
    teacher_fingerprint: str | None = None  # A run stores this hash of a folder's weights.
    teacher_quantize: Quantize = None

    fixed: ClassVar[tuple[str, ...]] = (
        *TextConfig.fixed,
        *("teacher", "teacher_revision", "teacher_quantize"),
    )

    def of_teacher(self) -> TextConfig:
        """Return the keys with which the teacher would be `policy.model`.

        It takes none of the student's `model_kwargs`, so no stored run can make it run its code.
        """
        return TextConfig(
            model=self.teacher,
            model_kwargs={"revision": self.teacher_revision} if self.teacher_revision else {},
            dtype=self.dtype,
            quantize=self.teacher_quantize,
            chat_template=self.chat_template,
            tool_fallback=self.tool_fallback,
            max_tokens=self.max_tokens,
        )


@dataclass(frozen=True)
class Alignment:
    """How the teacher's logits are read as a distribution over the student's tokens."""

    vocabulary: int  # Later columns only pad an embedding, or are tokens that the student lacks.
    student_end: int
    teacher_end: int


@dataclass(frozen=True, kw_only=True)
class TaughtCompletion(Completion):
    """A student's completion, with what its teacher is to read."""

    alignment: Alignment
    # There is one for each of `sequences`, or none if the teacher reads those as they are.
    for_teacher: list[TokenSequence] = field(default_factory=list)

    @property
    def size_bytes(self) -> int:
        return super().size_bytes + sum(sequence.prompt.nbytes for sequence in self.for_teacher)


class TeacherSpec:
    """The teacher's tokenizer and shapes, once they are known to suit the student's."""

    def __init__(self, config: TeacherConfig, student: ChatTokenizer) -> None:
        self._config, self._student, own = config, student, config.of_teacher()
        with _naming_teacher():
            self._source = _source(config)
            model, tokenizer = self._source.load_meta()
            arguments = config.chat_template_kwargs if tokenizer.chat_template else {}
            own = own.model_copy(update={"chat_template_kwargs": arguments})
            self._chat = ChatTokenizer(tokenizer, model, own)
        if self._chat.max_tokens < student.max_tokens:
            raise BadInput(
                f"policy.teacher={config.teacher} reads at most {self._chat.max_tokens:,} tokens, "
                f"which is fewer than the student. Give policy.max_tokens={self._chat.max_tokens}."
            )
        self._alignment = Alignment(self._shared_vocabulary(), student.end_id, self._chat.end_id)
        self._reads_alike = _markup(student) == _markup(self._chat)

    def _shared_vocabulary(self) -> int:
        """Return the number of the student's ids. Each must mean the same to the teacher."""
        ours, theirs = self._student.tokenizer.get_vocab(), self._chat.tokenizer.get_vocab()
        if differing := [token for token, number in ours.items() if theirs.get(token) != number]:
            first = min(differing, key=ours.__getitem__)
            raise BadInput(
                f"policy.teacher={self._config.teacher} has another vocabulary than "
                f"{self._config.model}: {len(differing):,} of the student's {len(ours):,} tokens, "
                f"such as {first[:40]!r}, are missing from it or have other ids. Choose a teacher "
                "with the same tokenizer, or train sft on text that this one has written."
            )
        return int(max(ours.values())) + 1

    def pinned(self) -> TeacherConfig:
        """Return the config with the teacher's weights pinned, as the student's are."""
        config = self._config
        with _naming_teacher():
            found = self._source.pin_weights(config.of_teacher())
        if config.teacher_fingerprint not in (None, found.fingerprint):
            raise BadInput(
                f"The weights in {config.teacher} are not those that this run learned from. Put "
                "them back, or give policy.teacher_fingerprint=null to use these."
            )
        revision = found.model_kwargs.get("revision")
        pins = {"teacher_revision": revision, "teacher_fingerprint": found.fingerprint}
        return config.model_copy(update=pins)

    def completion(self, sample: SampledEpisode) -> TaughtCompletion:
        """Return the episode's tokens, after each model's own rendering of the prompts."""
        if self._reads_alike:
            return TaughtCompletion(
                Completion.of(sample.turns).sequences, alignment=self._alignment
            )
        prompts = self._chat.encode_prompts(list(map(self._with_prefill, sample.prompts)))
        sequences, for_teacher = [], []
        for turn, prompt in zip(sample.turns, prompts, strict=True):
            if (room := self._chat.max_tokens - len(prompt)) > 0:  # Its prompt may be the longer.
                sequences.append(
                    TokenSequence.of(turn.prompt, turn.tokens[:room], turn.log_probs[:room])
                )
                for_teacher.append(replace(sequences[-1], prompt=prompt))
        return TaughtCompletion(sequences, alignment=self._alignment, for_teacher=for_teacher)

    def _with_prefill(self, prompt: Messages) -> Messages:
        """The student's template may have opened a thought, which its tokens then continue."""
        prefill = prompt[-1]["role"] != "assistant" and self._student.template.prefill(prompt)
        return [*prompt, as_message(prefill)] if prefill else prompt


class Teacher:
    """The teacher's weights. The roles in one process share them, and no checkpoint has them."""

    def __init__(self, config: TeacherConfig, memory: MemoryPlan) -> None:
        with _naming_teacher():
            self._model = frozen_backbone(_source(config), memory)
        self._ids = len(self._model.get_input_embeddings().weight)

    @torch.no_grad()
    def logits(self, sequences: Sequence[TokenSequence], alignment: Alignment) -> Tensor:
        """Return [trained tokens, student's vocabulary], with the two end tokens swapped."""
        known = [
            replace(one, prompt=self._known(one.prompt), tokens=self._known(one.tokens))
            for one in sequences
        ]
        logits = token_logits(self._model, known)[0]
        ends = [alignment.student_end, alignment.teacher_end]
        logits[:, ends] = logits[:, ends[::-1]]
        return logits[:, : alignment.vocabulary]

    def _known(self, ids: Array) -> Array:
        """A student whose embedding is padded further may, very rarely, sample the padding."""
        return np.asarray(ids.clip(max=self._ids - 1))


def frozen_teacher(config: TeacherConfig) -> FrozenModel:
    """Return the teacher's shapes, for an estimate of memory."""
    with _naming_teacher():
        shapes = known_meta_model(config.teacher) or _source(config).load_meta()[0]
    return FrozenModel(shapes, config.of_teacher())


def _source(config: TeacherConfig) -> ModelSource:
    if any(Path(config.teacher, name).exists() for name in ("adapter_config.json", "run.json")):
        raise BadInput(
            f"policy.teacher={config.teacher} is an adapter or a run, not a whole model. Give what "
            "`tiltyard export RUN --merge` writes, or merge the adapter with peft."
        )
    return ModelSource.of(config.of_teacher(), seed=0)


def _markup(chat: ChatTokenizer) -> tuple[object, ...]:
    """Two models that agree in this write every conversation with the same ids."""
    template = chat.template.is_used and chat.tokenizer.chat_template
    return template, chat.end_id, chat.encode_prompts([_PROBE])[0].tolist()


@contextmanager
def _naming_teacher() -> Iterator[None]:
    """The code that loads a model names the key `policy.model`, whichever model it loads."""
    try:
        yield
    except BadInput as error:
        text = re.sub(r"policy\.model\b", "policy.teacher", str(error))
        raise BadInput(text.replace("policy.quantize", "policy.teacher_quantize")) from None
