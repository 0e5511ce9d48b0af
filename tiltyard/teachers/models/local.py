"""A model on this machine, whose every token is held to the question's schema."""

import inspect
import json
import time
from typing import Any

import numpy as np
import torch

from tiltyard.core.errors import BadInput, RunFailed
from tiltyard.core.extras import require
from tiltyard.policies.text.chat import Chat
from tiltyard.policies.text.config import TextConfig
from tiltyard.policies.text.footprint import dtype_on
from tiltyard.policies.text.source import Source
from tiltyard.teachers.models.questions import LONGEST_THOUGHT, Answer, Question, TeacherConfig

_AS_WE_WRITE_IT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_STEP = rf'start: "<think>" /[^<>\n]{{1,{LONGEST_THOUGHT}}}/ "</think><action>" json "</action>"'


class LocalModel:
    """One question at a time. What a prompt shares with the last one is not read again."""

    def __init__(self, config: TeacherConfig, key: str) -> None:
        require("text", "transformers", "llguidance")
        import llguidance.hf

        self._config, self._key = config, key
        text = TextConfig(model=config.model or "", max_tokens=2**21)
        device = "cuda" if torch.cuda.is_available() else "cpu"
        try:
            source = Source.of(text, 0)
            outline, tokenizer = source.outline()
            model = source.load(dtype_on(device, text))
        except BadInput as error:
            raise BadInput(str(error).replace("policy.model", f"{key}.model")) from None
        self._model = (self._adapted(model) if config.adapter else model).to(device)
        self._chat = Chat(tokenizer, outline, text)
        self._words = llguidance.hf.from_tokenizer(tokenizer, eos_token=self._chat.end_id)
        self._read: list[int] = []
        self._cache: Any = None
        takes = inspect.signature(self._model.forward).parameters  # transformers has renamed it
        self._name = "cache" if "cache" in takes else "past_key_values"

    def _adapted(self, model: Any) -> Any:
        require("text", "peft")
        from peft import PeftModel

        try:
            return PeftModel.from_pretrained(model, self._config.adapter).merge_and_unload().eval()
        except (OSError, ValueError, RuntimeError) as error:
            cause = " ".join(str(error).split())[:200]
            raise BadInput(
                f"{self._key}.adapter={self._config.adapter} is no peft adapter of its model, "
                f"such as `tiltyard export` writes. {cause}"
            ) from None

    @torch.no_grad()
    def answer(self, question: Question) -> Answer:
        from llguidance import LLMatcher

        prompt = self._chat.prompts([question.messages])[0].tolist()
        if len(prompt) + question.most_tokens > self._chat.max_tokens:
            raise BadInput(
                f"{self._key}.model takes {self._chat.max_tokens:,} tokens, too few for a prompt "
                f"of {len(prompt):,} and its answer."
            )
        matcher = LLMatcher(self._words, _grammar(question), log_level=0)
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
        text = self._words.decode_str([one for one in written if one != self._chat.end_id])
        return Answer(text, matcher.is_accepting())

    def _choose(self, ids: list[int], matcher: Any, rng: np.random.Generator) -> int:
        allowed = np.flatnonzero(np.frombuffer(matcher.compute_logit_bias(), np.uint8))
        logits = self._logits(ids)
        allowed = allowed[allowed < len(logits)]
        noise = (self._config.temperature or 0) * rng.gumbel(size=len(allowed))
        return int(allowed[(logits[allowed] + noise).argmax()])

    def _logits(self, ids: list[int]) -> Any:
        from transformers import DynamicCache

        pairs = enumerate(zip(self._read, ids[:-1], strict=False))
        shared = next((n for n, (old, new) in pairs if old != new), None)
        shared = min(len(self._read), len(ids) - 1) if shared is None else shared
        if not shared:
            self._cache = DynamicCache(config=self._model.config)
        elif shared < len(self._read):
            self._cache.crop(shared - len(self._read))
        given = torch.tensor([ids[shared:]], device=self._model.device)
        found = self._model(given, use_cache=True, logits_to_keep=1, **{self._name: self._cache})
        self._read = ids
        return found.logits[0, -1].float().cpu().numpy()


def _grammar(question: Question) -> str:
    schema = json.dumps(question.schema | {"x-guidance": _AS_WE_WRITE_IT})
    start = _STEP if question.is_step else "start: json"
    return f"{start}\njson: %json {schema}"
