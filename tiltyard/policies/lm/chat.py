"""Between text and ids: the chat template's own tokens, and the tokens that end a turn."""

import os
from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

import numpy as np

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.lm.source import CausalLM
from tiltyard.policies.lm.template import ChatTemplate, Written, is_begun
from tiltyard.tasks.interface import Messages, PromptCompletion, as_message


class ChatTokenizer:
    def __init__(self, tokenizer: Any, outline: CausalLM, config: TextConfig) -> None:
        self.tokenizer = tokenizer
        self.template = ChatTemplate(tokenizer, config.model, wanted=config.chat_template)
        listed = [outline.generation_config.eos_token_id, tokenizer.eos_token_id]
        ends = {int(one) for ids in listed if ids is not None for one in np.ravel(ids)}
        (following,) = self._encode([self.template.after_text.strip()])
        self.end_id: int = self._end_of_turn(following.tolist(), ends, config.model)
        self.end_ids = frozenset({*ends, self.end_id})
        self._between_turns = self._after_end(following.tolist(), ends)
        self._pad_id = tokenizer.pad_token_id
        context = getattr(outline.config.get_text_config(), "max_position_embeddings", None)
        self.max_tokens = min(config.max_tokens, context or config.max_tokens)

    def _end_of_turn(self, following: list[int], ends: set[int], name: str) -> int:
        """Choose the token that the template itself writes after the assistant's text."""
        known = {*ends, *self.tokenizer.all_special_ids}
        if not ends.intersection(following):  # A base model does not list its template's token.
            added = self.tokenizer.added_tokens_decoder
            known.update(number for number, token in added.items() if token.special)
        own = [one for one in following[:1] if one in known]
        own += [one for one in following if one in ends]
        choices = [*own, self.tokenizer.eos_token_id, *ends]
        if (end := next((one for one in choices if one is not None), None)) is None:
            raise BadInput(f"policy.model={name} has no end-of-sequence token.")
        return int(end)

    def _after_end(self, following: list[int], ends: set[int]) -> str:
        """Return the text that the template writes once the model has stopped."""
        after = self.template.after_text
        for one in (*(one for one in following if one in ends), self.end_id):
            if (token := self.tokenizer.convert_ids_to_tokens(one)) and token in after:
                return after.partition(token)[2]
        return after[len(after.rstrip()) :]

    def encode_prompts(self, conversations: Sequence[Messages]) -> list[Array]:
        """Return each prompt's ids. Equal prompts come back as one array."""
        distinct = {id(messages): messages for messages in conversations}
        texts = {key: self.template.prompt(messages) for key, messages in distinct.items()}
        unique = {text: distinct[key] for key, text in texts.items()}
        sources = [(one[:-1] if is_begun(one) else one, True) for one in unique.values()]
        ids = dict(zip(unique, self._encode_rendered(list(unique), sources), strict=True))
        return [ids[texts[id(messages)]] for messages in conversations]

    def encode_completions(
        self, exchanges: Sequence[PromptCompletion]
    ) -> list[tuple[Array, Array]]:
        """Return the ids of each prompt and of its turn, up to and with the token that ends it."""
        written = [self.template.exchange(*exchange) for exchange in exchanges]
        turns = [one.turn.removesuffix(self._between_turns) for one in written]
        asking = [
            (prompt[:-1] if isinstance(turn, str) and is_begun(prompt) else prompt, True)
            for prompt, turn in exchanges
        ]
        prompts = self._encode_rendered([one.prompt for one in written], asking)
        if not self.template.is_used:
            pairs = zip(prompts, self._encode(turns), strict=True)
            return [(prompt, np.append(turn, self.end_id)) for prompt, turn in pairs]
        sources = [
            ([*prompt, as_message(turn)], False) if one.is_exact else asked
            for (prompt, turn), one, asked in zip(exchanges, written, asking, strict=True)
        ]
        texts = [one.prompt + turn for one, turn in zip(written, turns, strict=True)]
        wholes = self._encode_rendered(texts, sources)
        return list(map(self._parted, written, turns, prompts, wholes))

    def _parted(self, one: Written, turn: str, prompt: Array, whole: Array) -> tuple[Array, Array]:
        """Cut the whole's ids in two. By itself a turn may be tokenised with a space before it."""
        shared = min(len(prompt), len(whole))
        cut = int(np.append(prompt[:shared] != whole[:shared], True).argmax())
        if cut == len(prompt) or (one.is_exact and cut):
            prompt, ids = whole[:cut], whole[cut:]
        else:  # The model will be given this very prompt, so no token may reach across its end.
            (ids,) = self._encode([turn])
        is_ended = len(ids) and ids[-1] in self.end_ids
        return prompt, ids if is_ended else np.append(ids, self.end_id)

    def _encode_rendered(
        self, texts: list[str], sources: Sequence[tuple[Messages, bool]]
    ) -> list[Array]:
        """Encode texts that begin as the template renders their sources, with its start token."""
        if self.template.is_used and getattr(self.tokenizer, "sanitize_control_tokens", False):
            return [self._sanitised(text, *one) for text, one in zip(texts, sources, strict=True)]
        return self._encode(texts, special=not self.template.is_used)

    def _sanitised(self, text: str, messages: Messages, ask: bool) -> Array:
        """Such a tokenizer spells out the special tokens in a message, unlike the template's."""
        rendered = self.template.apply(messages, ask=ask, tokenize=False)
        start = os.path.commonprefix([text, rendered])  # noqa: RUF071 - these are no paths
        shared, plain, wanted = self._encode([start, rendered, text])
        ids = self.template.apply(messages, ask=ask, tokenize=True)
        kept = ids[: len(ids) - (len(plain) - len(shared))]
        return np.concatenate([np.array(kept, np.int64), wanted[len(shared) :]])

    def _encode(self, texts: list[str], *, special: bool = False) -> list[Array]:
        if not texts:
            return []
        encoded = self.tokenizer(texts, add_special_tokens=special, verbose=False)["input_ids"]
        return [np.array(ids, np.int64) for ids in encoded]

    def decode(self, prompt: Messages, ids: Sequence[int]) -> str:
        """Decode a reply, after any thought that its prompt began."""
        return self.template.prefill(prompt) + self._decode(ids)

    def _decode(self, ids: Sequence[int]) -> str:
        """Special tokens stay, since <think> may be one. The end and pad tokens go."""
        kept = [one for one in ids if one not in self.end_ids and one != self._pad_id]
        return str(self.tokenizer.decode(kept, clean_up_tokenization_spaces=False))

    def token_at(self, prompt: Messages, ids: Sequence[int], character: int) -> int:
        """Return the first token that reaches past so many characters of the text."""
        within = character - len(self.template.prefill(prompt))
        return bisect_right(range(len(ids)), within, key=lambda n: len(self._decode(ids[: n + 1])))
