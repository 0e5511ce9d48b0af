"""A teacher's model that runs in this process, with decoding constrained to a JSON schema."""

import copy
import inspect
import json
import time
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

from tiltyard.core.errors import BadInput, RunFailed, require_extra
from tiltyard.core.payloads import Array
from tiltyard.monsters.teachers.questions import MAX_THOUGHT, Question, TeacherAnswer, TeacherConfig
from tiltyard.policies.gpu import disable_cudnn_attention, has_bfloat16
from tiltyard.policies.lm.chat import ChatTokenizer
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.lm.memory import resolve_dtype
from tiltyard.policies.lm.quantisation import import_bitsandbytes
from tiltyard.policies.lm.source import CausalLM, ModelSource

_JSON_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_THOUGHT = rf"/[^<>\n]{{1,{MAX_THOUGHT}}}/"


class LocalModel:
    """A transformers model that answers one question at a time."""

    def __init__(self, config: TeacherConfig, section: str) -> None:
        require_extra("text", "transformers", "llguidance")
        import llguidance.hf

        self._config, self._section = config, section
        text = TextConfig(model=config.model or "", max_tokens=2**21)
        device = "cuda" if torch.cuda.is_available() else "cpu"
        dtype = resolve_dtype(device, text, has_bfloat16=device == "cuda" and has_bfloat16())
        try:
            source = ModelSource.of(text, 0)
            outline, tokenizer = source.load_meta()
            model = source.load(dtype)
        except BadInput as error:
            raise BadInput(str(error).replace("policy.model", f"{section}.model")) from None
        self._model = (self._merge_adapter(model) if config.adapter else model).to(device)
        self._chat = ChatTokenizer(tokenizer, outline, text)
        self._vocabulary = llguidance.hf.from_tokenizer(tokenizer, eos_token=self._chat.end_id)
        self._added_tokens: dict[str, int] = tokenizer.get_added_vocab()
        self._prefix_cache = _PrefixCache(self._model)

    def _merge_adapter(self, model: Any) -> Any:
        require_extra("text", "peft")
        if find_spec("bitsandbytes"):  # peft would import it, and let it fetch a kernel.
            import_bitsandbytes()
        from peft import PeftModel

        try:
            return PeftModel.from_pretrained(model, self._config.adapter).merge_and_unload().eval()
        except (OSError, ValueError, RuntimeError) as error:
            cause = " ".join(str(error).split())[:200]
            raise BadInput(
                f"{self._section}.adapter={self._config.adapter} is no peft adapter of its model, "
                f"such as `tiltyard export` writes. {cause}"
            ) from None

    def answer(self, question: Question) -> TeacherAnswer:
        """Sample an answer that fits the question's schema."""
        from llguidance import LLMatcher

        prompt = self._chat.encode_prompts([question.messages])[0].tolist()
        prefill = self._chat.decode(question.messages, [])
        if prefill and "</think>" not in prefill and not question.is_step:  # JSON is no thought.
            prompt += self._chat.tokenizer.encode("\n</think>\n\n", add_special_tokens=False)
        if len(prompt) + question.max_tokens > self._chat.max_tokens:
            raise BadInput(
                f"{self._section}.model takes {self._chat.max_tokens:,} tokens, too few for a "
                f"prompt of {len(prompt):,} and its answer."
            )
        matcher = LLMatcher(self._vocabulary, self._grammar(question, prefill), log_level=0)
        rng, written = np.random.default_rng(question.seed), list[int]()
        deadline = time.monotonic() + self._config.timeout
        while not matcher.is_stopped() and len(written) < question.max_tokens:
            if time.monotonic() > deadline:
                raise RunFailed(
                    f"{self._section}.model took over {self._config.timeout:g} s for one answer. "
                    f"Raise {self._section}.timeout."
                )
            # Where the schema leaves no choice, the model need not be asked.
            tokens = matcher.compute_ff_tokens() or [self._sample(prompt + written, matcher, rng)]
            matcher.consume_tokens(tokens)
            written += tokens
        if matcher.is_error():
            raise RunFailed(
                f"{self._section}.model cannot be held to a schema: {matcher.get_error()}"
            )
        return TeacherAnswer(self._decode(written, question.is_step), matcher.is_accepting())

    def _sample(self, ids: list[int], matcher: Any, rng: np.random.Generator) -> int:
        allowed = np.flatnonzero(np.frombuffer(matcher.compute_logit_bias(), np.uint8))
        logits = self._prefix_cache.logits(ids)
        allowed = allowed[allowed < len(logits)]
        noise = (self._config.temperature or 0) * rng.gumbel(size=len(allowed))
        return int(allowed[(logits[allowed] + noise).argmax()])

    def _grammar(self, question: Question, prefill: str) -> str:
        """Return a grammar that opens and closes a step's thought once, after any prefill."""
        start = "json"
        if question.is_step:
            opening = "" if prefill else self._tag("<think>")
            closing = "" if "</think>" in prefill else self._tag("</think>")
            action = f"{self._tag('<action>')} json {self._tag('</action>')}"
            start = f"{opening} {_THOUGHT} {closing} {action}"
        schema = json.dumps(question.schema | {"x-guidance": _JSON_STYLE})
        return f"start: {start}\njson: %json {schema}"

    def _tag(self, tag: str) -> str:
        """Match a tag by its id if it is an added token, for which llguidance matches no text."""
        return f"<[{self._added_tokens[tag]}]>" if tag in self._added_tokens else json.dumps(tag)

    def _decode(self, written: list[int], is_step: bool) -> str:
        tokens = [token for token in written if token != self._chat.end_id]
        text: str = self._vocabulary.decode_str(tokens)
        if not is_step:
            return text
        thought, opened, action = text.partition("<action>")
        thought = thought.removeprefix("<think>").removesuffix("</think>")
        return f"<think>{thought}</think>{opened}{action}"


class _PrefixCache:
    """A model's KV cache, kept between calls so that a shared prefix is computed once.

    Only full attention's cache can be cropped. A sliding window (Gemma 3) or a recurrent state
    (Qwen3.5) has forgotten its past, so a copy is kept from where two prompts have parted.
    """

    def __init__(self, model: CausalLM) -> None:
        self._model = model
        parameters = inspect.signature(model.forward).parameters  # Its name varies by architecture.
        self._argument = "cache" if "cache" in parameters else "past_key_values"
        # Given several tokens at once, Mamba's layers begin again from an empty state.
        self._steps_one_token = any("Mamba" in type(module).__name__ for module in model.modules())
        self._ids: list[int] = []
        self._cache = self._empty_cache()
        self._snapshot: tuple[list[int], Any] = [], self._empty_cache()

    @torch.no_grad()
    def logits(self, ids: list[int]) -> Array:
        """Return the logits of the token that follows these."""
        pairs = enumerate(zip(self._ids, ids[:-1], strict=False))
        differing = (index for index, (old, new) in pairs if old != new)
        shared = next(differing, min(len(self._ids), len(ids) - 1))
        with disable_cudnn_attention():
            if shared < len(self._ids):
                self._rewind(shared)
            logits: Array = self._forward(ids[shared:]).float().cpu().numpy()
        return logits

    def _rewind(self, length: int) -> None:
        from transformers import DynamicLayer

        wanted = self._ids[:length]
        if all(type(layer) is DynamicLayer for layer in self._cache.layers):
            self._cache.crop(length - len(self._ids))
            self._ids = wanted
            return
        ids, cache = self._snapshot
        if ids and wanted[: len(ids)] == ids:
            self._ids, self._cache = ids, copy.deepcopy(cache)
            self._forward(wanted[len(ids) :])
        else:
            self._ids, self._cache = [], self._empty_cache()
            self._forward(wanted)
            self._snapshot = wanted, copy.deepcopy(self._cache)

    def _forward(self, ids: list[int]) -> Any:
        size = 1 if self._ids and self._steps_one_token else max(1, len(ids))
        options = {"use_cache": True, "logits_to_keep": 1, self._argument: self._cache}
        logits = None
        for first in range(0, len(ids), size):
            batch = torch.tensor([ids[first : first + size]], device=self._model.device)
            logits = self._model(batch, **options).logits[0, -1]
        self._ids = self._ids + ids
        return logits

    def _empty_cache(self) -> Any:
        from transformers import DynamicCache

        return DynamicCache(config=self._model.config)
