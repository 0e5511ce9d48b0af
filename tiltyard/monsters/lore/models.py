"""Texts as unit vectors, by a sentence-embedding model."""

import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, Protocol

import numpy as np

from tiltyard.core.errors import BadInput, require_extra
from tiltyard.core.payloads import Array
from tiltyard.monsters.lore.english import sentences
from tiltyard.monsters.teachers.model import AnswerCache, folder_fingerprint

DEFAULT_EMBEDDER, NO_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2", "none"
_MAX_TOKENS, _BATCH_SIZE = 256, 32
_KEYWORD_ADVICE = (
    f"A store made with --embedder {NO_EMBEDDER} searches by keyword alone, and needs no model."
)

DEFAULT_READER, NO_READER = "MoritzLaurer/DeBERTa-v3-large-mnli-fever-anli-ling-wanli", "none"
# These are chances of entailment. The highest is for a reading that no word of the lore names.
CERTAIN, SURE, PROBABLE, LIKELY = 0.993, 0.9, 0.8, 0.5
_MAX_NLI_TOKENS = 256

NliPair = tuple[str, str]  # a premise and a hypothesis


def embed(name: str, texts: Sequence[str], advice: str = _KEYWORD_ADVICE) -> Array:
    """The mean over each text's tokens, as sentence-transformers pools these models."""
    import torch

    failure = f"The embedding model {name} cannot be loaded. {advice}".strip()
    tokenizer, model = _load_pretrained(name, "AutoModel", failure)
    vectors = np.zeros((len(texts), model.config.hidden_size), np.float32)
    by_length = np.argsort(list(map(len, texts)), kind="stable")  # so that little is padding
    for first in range(0, len(texts), _BATCH_SIZE):
        rows = by_length[first : first + _BATCH_SIZE]
        options = {"padding": True, "truncation": True, "max_length": _MAX_TOKENS}
        given = tokenizer([texts[row] for row in rows], return_tensors="pt", **options)
        with torch.no_grad():
            states = model(**given).last_hidden_state * given["attention_mask"][:, :, None]
        vectors[rows] = torch.nn.functional.normalize(states.sum(1)).numpy()
    return vectors


class NliUnavailable(Exception):
    """A sentence needs the entailment model, and there is none."""


class NliModel(Protocol):
    def entails(self, pairs: Sequence[NliPair]) -> list[float]:
        """Return the chance that each premise entails its hypothesis."""

    def nearest(self, text: str, others: Sequence[str], count: int) -> list[str]:
        """Return those of the others that are worth asking about."""


class NoNliModel:
    name = failure = None

    def entails(self, pairs: Sequence[NliPair]) -> list[float]:
        raise NliUnavailable

    def nearest(self, text: str, others: Sequence[str], count: int) -> list[str]:
        raise NliUnavailable


class PretrainedNliModel:
    """It is loaded when first needed, which is never if all that is asked is in the cache."""

    def __init__(
        self, name: str, cache_folder: str | None, tell: Callable[[str], None], is_optional: bool
    ) -> None:
        self.name, self._cache = name, AnswerCache(cache_folder)
        self.failure: str | None = None  # why an optional model could not be loaded
        self._identity = [name, folder_fingerprint(name)]
        self._tell, self._is_optional, self._has_begun = tell, is_optional, False

    def entails(self, pairs: Sequence[NliPair]) -> list[float]:
        found = {pair: self._cache.recall([self._identity, pair]) for pair in pairs}
        if missing := [pair for pair, chance in found.items() if chance is None]:
            with self._running():
                found |= zip(missing, _classify(self.name, missing), strict=True)
            for pair in missing:
                self._cache.keep([self._identity, pair], found[pair])
        return [found[pair] for pair in pairs]

    def nearest(self, text: str, others: Sequence[str], count: int) -> list[str]:
        question = [DEFAULT_EMBEDDER, text, others]
        if (ranked := self._cache.recall(question)) is None:
            with self._running():
                likeness = _embed_cached(tuple(others)) @ _embed_cached((text,))[0]
            ranked = (-likeness).argsort(kind="stable").tolist()
            self._cache.keep(question, ranked)
        return [others[place] for place in ranked[:count]]

    @contextmanager
    def _running(self) -> Iterator[None]:
        if self.failure:
            raise NliUnavailable
        if not self._has_begun:
            self._has_begun = True
            self._tell(f"Reading the lore with {self.name}, which is downloaded on first use.")
        try:
            yield
        except BadInput as error:
            if not self._is_optional:
                raise
            self.failure = str(error)
            raise NliUnavailable from None


def to_premise(words: Sequence[str]) -> str:
    """Name the monster outright, since a model cannot tell one `it` from another."""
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

    tokenizer, model, label = _load_classifier(name)
    premises, hypotheses = map(list, zip(*pairs, strict=True))
    options = {"padding": True, "truncation": True, "max_length": _MAX_NLI_TOKENS}
    with torch.no_grad():
        logits = model(**tokenizer(premises, hypotheses, return_tensors="pt", **options)).logits
    return [round(chance, 4) for chance in logits.softmax(1)[:, label].tolist()]


def _load_classifier(name: str) -> tuple[Any, Any, int]:
    failure = f"The entailment model {name} cannot be loaded."
    tokenizer, model = _load_pretrained(name, "AutoModelForSequenceClassification", failure)
    labels = {text.casefold(): number for number, text in model.config.id2label.items()}
    if "entailment" not in labels:
        raise BadInput(f"{name} is no entailment model: none of its labels is `entailment`.")
    return tokenizer, model, labels["entailment"]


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

    def load(is_here: bool) -> tuple[Any, Any]:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, local_files_only=is_here)
        model = getattr(transformers, auto_class).from_pretrained(name, local_files_only=is_here)
        return tokenizer, model.float().eval()

    with suppress(OSError, ValueError):  # A copy on this machine needs no network.
        return load(is_here=True)
    return load(is_here=False)
