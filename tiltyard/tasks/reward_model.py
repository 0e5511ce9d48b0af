"""A reward model: a sequence classifier of transformers, named by its folder or its Hub name.

The driver reads its config and tokenizer, so that a wrong name fails at once. The weights load in
the role that first scores with them, and the roles of one process share them.
"""

import hashlib
import json
import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from tiltyard.core.errors import BadInput, Cancelled, RunFailed, require_extra, unknown_name
from tiltyard.tasks.answer_cache import folder_fingerprint
from tiltyard.tasks.reward_config import ModelInput, RewardModelConfig, is_reward_model
from tiltyard.tasks.reward_log import RewardResult
from tiltyard.tasks.reward_process import RewardInput

BATCH_TOKENS = 4096  # A batch of several texts has at most so many, with its padding.
_MAX_CACHED = 100_000  # texts whose outputs a process remembers
_GOOD_LABELS = ("positive", "pos")

_Encoding = dict[str, list[int]]  # one text's ids, and its other inputs to the model
_lock = threading.Lock()  # A tokenizer serves one thread at a time.
_loaded: WeakValueDictionary[str, "_Classifier"] = WeakValueDictionary()


@dataclass(frozen=True)
class _Source:
    name: str
    revision: str | None

    def load(self, auto_class: str, **options: Any) -> Any:
        """Load one part with an `Auto` class of transformers. No code of the model's is run."""
        import transformers

        with self._explain_errors():
            return getattr(transformers, auto_class).from_pretrained(
                self.name, revision=self.revision, trust_remote_code=False, **options
            )

    def commit(self) -> str | None:
        """Return the commit on the Hub that its revision stands for now."""
        from transformers.utils.hub import cached_file, extract_commit_hash

        with self._explain_errors():
            file = cached_file(self.name, "config.json", revision=self.revision)
        commit: str | None = extract_commit_hash(file, None)
        return commit

    @contextmanager
    def _explain_errors(self) -> Iterator[None]:
        from transformers.utils import logging

        logging.disable_progress_bar()
        try:
            yield
        except (OSError, ValueError, TypeError, ImportError) as error:
            raise BadInput(
                f"The reward model {self.name} cannot be loaded. It should be a sequence "
                "classifier's name on the Hugging Face Hub, or its folder on every machine of the "
                f"run. {' '.join(str(error).split())[:400]}"
            ) from None

    def untrained(self) -> BadInput:
        return BadInput(
            f"{self.name} is not a trained sequence classifier, so its scores would be random. "
            "To have a chat model score, serve it and give task.reward=judge."
        )


class RewardModel:
    """Scores a completion by a model's one output, or by the log-odds of one of its labels."""

    def __init__(self, name: str, config: RewardModelConfig) -> None:
        require_extra("text", "transformers")
        self.name = name
        self._source, self._batch_size = _Source(name, config.revision_of(name)), config.batch_size
        self.shape = self._source.load("AutoConfig")  # This is the model's own config.
        kinds = self.shape.architectures or ()
        if kinds and not any(kind.endswith("ForSequenceClassification") for kind in kinds):
            raise self._source.untrained()
        tokenizer = self._source.load("AutoTokenizer")
        self._label = _choose_label(name, self.shape.id2label, config.label)
        self._input = _choose_input(name, tokenizer, config.input)
        positions = getattr(self.shape.get_text_config(), "max_position_embeddings", None) or 0
        limits = config.max_tokens, tokenizer.model_max_length, positions
        self.max_tokens: int = min(limit for limit in limits if limit > 0)
        self._classifier: _Classifier | None = None

    def score(
        self, inputs: Sequence[RewardInput], device: str, cancelled: Callable[[], bool]
    ) -> list[RewardResult]:
        """Return each completion's score, and whether its text had to be shortened."""
        with _lock:
            classifier = self._classifier = self._classifier or _load(self._source, device)
            encoded = [self._encode(classifier.tokenizer, item) for item in inputs]
            outputs = classifier.logits([one for one, _ in encoded], self._batch_size, cancelled)
        return [
            RewardResult(self._value(logits), {"truncated": float(is_truncated)})
            for logits, (_, is_truncated) in zip(outputs, encoded, strict=True)
        ]

    def close(self) -> None:
        """Let go of the weights."""
        self._classifier = None

    def _encode(self, tokenizer: Any, item: RewardInput) -> tuple[_Encoding, bool]:
        """Tokenise a completion. A text that is too long loses its start, and keeps its end."""
        texts = [text.encode(errors="replace").decode() for text in self._texts(tokenizer, item)]
        is_chat = self._input == "chat"  # The template has written the special tokens.
        options = {"add_special_tokens": not is_chat, "verbose": False}
        encoding = tokenizer(*texts, **options)
        if is_truncated := len(encoding["input_ids"]) > self.max_tokens:
            encoding = tokenizer(*texts, **options, truncation=True, max_length=self.max_tokens)
        return dict(encoding), is_truncated

    def _texts(self, tokenizer: Any, item: RewardInput) -> list[str]:
        from jinja2 import TemplateError

        *before, last = messages = item.conversation()
        prompt = "\n\n".join(str(message.get("content") or "") for message in before)
        match self._input:
            case "pair":
                return [prompt, last["content"]]
            case "text":
                return [prompt + last["content"]]
            case "completion":
                return [last["content"]]
        try:
            tools = item.example.template_arguments.get("tools")
            return [tokenizer.apply_chat_template(messages, tools=tools, tokenize=False)]
        except TemplateError as error:
            raise BadInput(
                f"{item.example.place}: the chat template of the reward model {self.name} "
                f"refuses this conversation: {error}. Try task.reward_model.input=text."
            ) from None

    def _value(self, logits: list[float]) -> float:
        value, others = logits[self._label], np.delete(logits, self._label)
        if len(others) and self.shape.problem_type in (None, "single_label_classification"):
            value -= float(np.logaddexp.reduce(others))
        if not math.isfinite(value):
            raise RunFailed(f"The reward model {self.name} gave the score {value}.")
        return value


def pin_commits(rewards: Iterable[str], config: RewardModelConfig) -> RewardModelConfig:
    """Hold each model on the Hub to one commit, so that all of a run's scores compare."""
    commits = {}
    for name in filter(is_reward_model, rewards):
        require_extra("text", "transformers")
        is_folder = os.path.isdir(name)  # noqa: PTH112
        if not is_folder and (commit := _Source(name, config.revision_of(name)).commit()):
            commits[config.address(name)] = commit
    return config.model_copy(update={"commits": commits or None})


def _choose_label(name: str, labels: dict[int, str], wanted: str | int | None) -> int:
    """Only a label that is plainly the good one is guessed: the second may well be `toxic`."""
    indices = {label.lower(): index for index, label in labels.items()}
    if len(labels) == 1:
        return 0
    if wanted is None:
        if good := [indices[label] for label in _GOOD_LABELS if label in indices]:
            return good[0]
        raise BadInput(
            f"The reward model {name} has the labels {', '.join(list(labels.values())[:20])}. "
            "Name the one to reward with task.reward_model.label."
        )
    indices = {str(index): index for index in labels} | indices
    if str(wanted).lower() not in indices:
        raise unknown_name("task.reward_model.label", str(wanted), labels.values())
    return indices[str(wanted).lower()]


def _choose_input(name: str, tokenizer: Any, wanted: ModelInput) -> ModelInput:
    if wanted == "chat" and not tokenizer.chat_template:
        raise BadInput(f"task.reward_model.input=chat needs a chat template, and {name} has none.")
    if wanted != "auto":
        return wanted
    return "chat" if tokenizer.chat_template else "pair" if tokenizer.sep_token else "text"


def _load(source: _Source, device: str) -> "_Classifier":
    key = repr((source, device, folder_fingerprint(source.name)))
    _loaded[key] = classifier = _loaded.get(key) or _Classifier(source, device)
    return classifier


class _Classifier:
    """A reward model's weights on a device, with the outputs that it gave most recently."""

    def __init__(self, source: _Source, device: str) -> None:
        dtype = "auto" if device == "cuda" else "float32"
        model, loading = source.load(
            "AutoModelForSequenceClassification", dtype=dtype, output_loading_info=True
        )
        if loading["missing_keys"]:
            raise source.untrained()
        self._model = model.requires_grad_(False).eval().to(device)
        self.tokenizer = source.load("AutoTokenizer", padding_side="right", truncation_side="left")
        if self.tokenizer.pad_token is None:
            self.tokenizer.pad_token = self.tokenizer.eos_token or self.tokenizer.unk_token
        # A decoder's score is read at the last token that does not have this id.
        shape = model.config.get_text_config()
        shape.pad_token_id, shape.use_cache = self.tokenizer.pad_token_id, False
        self._cache: dict[bytes, list[float]] = {}
        self._most_rows = math.inf

    def logits(
        self, encodings: Sequence[_Encoding], batch_size: int, cancelled: Callable[[], bool]
    ) -> list[list[float]]:
        """Return each text's outputs. Texts of like length go together, and each goes once."""
        keys = [hashlib.sha256(json.dumps(one).encode()).digest() for one in encodings]
        new = {key: one for key, one in zip(keys, encodings, strict=True) if key not in self._cache}
        waiting = sorted(new, key=lambda key: -len(new[key]["input_ids"]))
        while waiting:
            if cancelled():
                raise Cancelled
            fitting = BATCH_TOKENS // max(1, len(new[waiting[0]]["input_ids"]))
            batch = waiting[: max(1, int(min(batch_size, fitting, self._most_rows)))]
            try:
                outputs = self._forward([new[key] for key in batch])
            except RuntimeError as error:
                if len(batch) == 1 or "memory" not in str(error):
                    raise
                self._most_rows = len(batch) // 2
                continue
            self._cache.update(zip(batch, outputs, strict=True))
            del waiting[: len(batch)]
        found = [self._cache[key] for key in keys]
        for key in list(self._cache)[:-_MAX_CACHED]:
            del self._cache[key]
        return found

    def _forward(self, encodings: list[_Encoding]) -> list[list[float]]:
        pad = [self.tokenizer.pad_token_id]  # An empty text still needs a token.
        filler = {"input_ids": pad, "attention_mask": [1], "token_type_ids": [0]}
        filled = [{name: ids or filler[name] for name, ids in one.items()} for one in encodings]
        batch = self.tokenizer.pad(filled, return_tensors="pt").to(self._model.device)
        logits: list[list[float]] = self._model(**batch).logits.float().tolist()
        return logits
