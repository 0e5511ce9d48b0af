"""The two pretrained models: sentence embeddings, and natural-language inference (NLI)."""

import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, Protocol

import numpy as np

from tiltyard.core.errors import BadInput, require_extra
from tiltyard.core.payloads import Array
from tiltyard.monsters.lore.english import sentences
from tiltyard.tasks.answer_cache import AnswerCache, folder_fingerprint

DEFAULT_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
DEFAULT_READER = "MoritzLaurer/DeBERTa-v3-large-mnli-fever-anli-ling-wanli"
NONE = "none"  # in the place of either name
# These are chances of entailment. The highest is for a reading that no word of the lore names.
CERTAIN, SURE, PROBABLE, LIKELY = 0.993, 0.9, 0.8, 0.5
_BATCH_SIZE = 32
_ENCODING = {"return_tensors": "pt", "padding": True, "truncation": True, "max_length": 256}
_KEYWORD_ADVICE = "A store made with --embedder none searches by keyword alone, and needs no model."

NliPair = tuple[str, str]  # a premise and a hypothesis


def embed(name: str, texts: Sequence[str], advice: str = _KEYWORD_ADVICE) -> Array:
    """Return a unit vector for each text, mean-pooled as sentence-transformers does it."""
    import torch

    failure = f"The embedding model {name} cannot be loaded. {advice}".strip()
    tokenizer, model = _load_pretrained(name, "AutoModel", failure)
    vectors = np.zeros((len(texts), model.config.hidden_size), np.float32)
    by_length = np.argsort(list(map(len, texts)), kind="stable")  # This keeps padding low.
    for first in range(0, len(texts), _BATCH_SIZE):
        rows = by_length[first : first + _BATCH_SIZE]
        batch = tokenizer([texts[row] for row in rows], **_ENCODING)
        with torch.no_grad():
            states = model(**batch).last_hidden_state * batch["attention_mask"][:, :, None]
        vectors[rows] = torch.nn.functional.normalize(states.sum(1)).numpy()
    return vectors


class NliUnavailable(Exception):
    """A sentence needs the entailment model, and there is none."""


class NliModel(Protocol):
    """A judge of whether one sentence entails another."""

    def entails(self, pairs: Sequence[NliPair]) -> list[float]:
        """Return the chance that each premise entails its hypothesis."""

    def nearest(self, text: str, others: Sequence[str], count: int) -> list[str]:
        """Return the `count` texts among `others` that are nearest in meaning to this one."""


class NoNliModel(NliModel):
    """The stand-in where there is no model, with which only the plain forms are read."""

    name = failure = None

    def entails(self, pairs: Sequence[NliPair]) -> list[float]:
        raise NliUnavailable

    def nearest(self, text: str, others: Sequence[str], count: int) -> list[str]:
        raise NliUnavailable


class PretrainedNliModel(NliModel):
    """A transformers classifier, loaded only when something is asked that is not in the cache."""

    def __init__(
        self, name: str, cache_folder: str | None, notify: Callable[[str], None], is_optional: bool
    ) -> None:
        self.name, self._cache = name, AnswerCache(cache_folder)
        self.failure: str | None = None  # why an optional model could not be loaded
        self._identity = [name, folder_fingerprint(name)]
        self._notify, self._is_optional, self._has_begun = notify, is_optional, False

    def entails(self, pairs: Sequence[NliPair]) -> list[float]:
        chances = {pair: self._cache.get([self._identity, pair]) for pair in pairs}
        if missing := [pair for pair, chance in chances.items() if chance is None]:
            with self._running():
                chances |= zip(missing, _classify(self.name, missing), strict=True)
            for pair in missing:
                self._cache.put([self._identity, pair], chances[pair])
        return [chances[pair] for pair in pairs]

    def nearest(self, text: str, others: Sequence[str], count: int) -> list[str]:
        question = [DEFAULT_EMBEDDER, text, others]
        if (ranked := self._cache.get(question)) is None:
            with self._running():
                similarity = _embed_cached(tuple(others)) @ _embed_cached((text,))[0]
            ranked = (-similarity).argsort(kind="stable").tolist()
            self._cache.put(question, ranked)
        return [others[index] for index in ranked[:count]]

    @contextmanager
    def _running(self) -> Iterator[None]:
        if self.failure:
            raise NliUnavailable
        if not self._has_begun:
            self._has_begun = True
            self._notify(f"Reading the lore with {self.name}, which is downloaded on first use.")
        try:
            yield
        except BadInput as error:
            if not self._is_optional:
                raise
            self.failure = str(error)
            raise NliUnavailable from None


def to_premise(words: Sequence[str]) -> str:
    """Write tokens as a sentence that names the monster, since a model cannot resolve `it`."""
    first = words.index("it") if "it" in words else len(words)
    named = [
        "the monster" if at == first else "the monster's" if word == "its" and at < first else word
        for at, word in enumerate(words)
    ]
    line = " ".join(named).replace(" ,", ",").replace(" :", ":").replace(" 's", "'s")
    return f"{line.capitalize()}."


@cache
def _embed_cached(texts: tuple[str, ...]) -> Any:
    return embed(DEFAULT_EMBEDDER, texts, "The reader of lore needs it too.")


def _classify(name: str, pairs: Sequence[NliPair]) -> list[float]:
    import torch

    failure = f"The entailment model {name} cannot be loaded."
    tokenizer, model = _load_pretrained(name, "AutoModelForSequenceClassification", failure)
    labels = {text.casefold(): number for number, text in model.config.id2label.items()}
    if (label := labels.get("entailment")) is None:
        raise BadInput(f"{name} is no entailment model: none of its labels is `entailment`.")
    premises, hypotheses = map(list, zip(*pairs, strict=True))
    with torch.no_grad():
        logits = model(**tokenizer(premises, hypotheses, **_ENCODING)).logits
    return [round(chance, 4) for chance in logits.softmax(1)[:, label].tolist()]


def _load_pretrained(name: str, auto_class: str, failure: str) -> tuple[Any, Any]:
    """Return the tokenizer and the model. `failure` begins the message if they cannot be had."""
    require_extra("text", "transformers")
    try:
        return _load_once(name, auto_class)
    except (OSError, ValueError) as error:
        cause = textwrap.shorten(" ".join(sentences(str(error))[:1]), 200)
        raise BadInput(f"{failure} {cause}") from None


@cache
def _load_once(name: str, auto_class: str) -> tuple[Any, Any]:
    import transformers

    transformers.utils.logging.disable_progress_bar()

    def load(offline: bool) -> tuple[Any, Any]:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, local_files_only=offline)
        model = getattr(transformers, auto_class).from_pretrained(name, local_files_only=offline)
        return tokenizer, model.float().eval()

    with suppress(OSError, ValueError):  # A copy on this machine needs no network.
        return load(offline=True)
    return load(offline=False)
