"""A model on this machine, whose every token is held to the question's schema."""

import json
import time
from typing import Any

import numpy as np
import torch

from tiltyard.core.errors import BadInput, RunFailed, require_extra
from tiltyard.monsters.teachers.models.questions import (
    LONGEST_THOUGHT,
    Answer,
    Question,
    TeacherConfig,
)
from tiltyard.monsters.teachers.models.reader import Reader
from tiltyard.policies.gpu import has_bfloat16
from tiltyard.policies.lm.chat import ChatTokenizer
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.lm.memory import resolve_dtype
from tiltyard.policies.lm.source import ModelSource

_AS_WE_WRITE_IT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_THOUGHT = rf"/[^<>\n]{{1,{LONGEST_THOUGHT}}}/"


class LocalModel:
    """Answers one question at a time."""

    def __init__(self, config: TeacherConfig, key: str) -> None:
        require_extra("text", "transformers", "llguidance")
        import llguidance.hf

        self._config, self._key = config, key
        text = TextConfig(model=config.model or "", max_tokens=2**21)
        device = "cuda" if torch.cuda.is_available() else "cpu"
        dtype = resolve_dtype(device, text, has_bfloat16=device == "cuda" and has_bfloat16())
        try:
            source = ModelSource.of(text, 0)
            outline, tokenizer = source.load_meta()
            model = source.load(dtype)
        except BadInput as error:
            raise BadInput(str(error).replace("policy.model", f"{key}.model")) from None
        self._model = (self._adapted(model) if config.adapter else model).to(device)
        self._chat = ChatTokenizer(tokenizer, outline, text)
        self._words = llguidance.hf.from_tokenizer(tokenizer, eos_token=self._chat.end_id)
        self._added: dict[str, int] = tokenizer.get_added_vocab()
        self._reader = Reader(self._model)

    def _adapted(self, model: Any) -> Any:
        require_extra("text", "peft")
        from peft import PeftModel

        try:
            return PeftModel.from_pretrained(model, self._config.adapter).merge_and_unload().eval()
        except (OSError, ValueError, RuntimeError) as error:
            cause = " ".join(str(error).split())[:200]
            raise BadInput(
                f"{self._key}.adapter={self._config.adapter} is no peft adapter of its model, "
                f"such as `tiltyard export` writes. {cause}"
            ) from None

    def answer(self, question: Question) -> Answer:
        from llguidance import LLMatcher

        prompt = self._chat.encode_prompts([question.messages])[0].tolist()
        prefill = self._chat.decode(question.messages, [])
        if prefill and "</think>" not in prefill and not question.is_step:  # JSON is no thought
            prompt += self._chat.tokenizer.encode("\n</think>\n\n", add_special_tokens=False)
        if len(prompt) + question.most_tokens > self._chat.max_tokens:
            raise BadInput(
                f"{self._key}.model takes {self._chat.max_tokens:,} tokens, too few for a prompt "
                f"of {len(prompt):,} and its answer."
            )
        matcher = LLMatcher(self._words, self._grammar(question, prefill), log_level=0)
        rng, written = np.random.default_rng(question.seed), list[int]()
        deadline = time.monotonic() + self._config.timeout
        while not matcher.is_stopped() and len(written) < question.most_tokens:
            if time.monotonic() > deadline:
                raise RunFailed(
                    f"{self._key}.model took over {self._config.timeout:g} s for one answer. "
                    f"Raise {self._key}.timeout."
                )
            # Where the schema leaves no choice, the model need not be asked.
            tokens = matcher.compute_ff_tokens() or [self._choose(prompt + written, matcher, rng)]
            matcher.consume_tokens(tokens)
            written += tokens
        if matcher.is_error():
            raise RunFailed(f"{self._key}.model cannot be held to a schema: {matcher.get_error()}")
        return Answer(self._text(written, question.is_step), matcher.is_accepting())

    def _choose(self, ids: list[int], matcher: Any, rng: np.random.Generator) -> int:
        allowed = np.flatnonzero(np.frombuffer(matcher.compute_logit_bias(), np.uint8))
        logits = self._reader.logits(ids)
        allowed = allowed[allowed < len(logits)]
        noise = (self._config.temperature or 0) * rng.gumbel(size=len(allowed))
        return int(allowed[(logits[allowed] + noise).argmax()])

    def _grammar(self, question: Question, prefill: str) -> str:
        """A step's thought is opened and closed once, whatever the chat template has written."""
        start = "json"
        if question.is_step:
            opening = "" if prefill else self._tag("<think>")
            closing = "" if "</think>" in prefill else self._tag("</think>")
            action = f"{self._tag('<action>')} json {self._tag('</action>')}"
            start = f"{opening} {_THOUGHT} {closing} {action}"
        schema = json.dumps(question.schema | {"x-guidance": _AS_WE_WRITE_IT})
        return f"start: {start}\njson: %json {schema}"

    def _tag(self, tag: str) -> str:
        """llguidance takes an added token such as Qwen3's <think> for special: no text matches."""
        return f"<[{self._added[tag]}]>" if tag in self._added else json.dumps(tag)

    def _text(self, written: list[int], is_step: bool) -> str:
        text: str = self._words.decode_str([one for one in written if one != self._chat.end_id])
        if not is_step:
            return text
        thought, opened, action = text.partition("<action>")
        thought = thought.removeprefix("<think>").removesuffix("</think>")
        return f"<think>{thought}</think>{opened}{action}"
