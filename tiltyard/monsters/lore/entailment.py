"""Asks a natural-language inference model whether one sentence entails another."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, Protocol

from tiltyard.core.errors import BadInput
from tiltyard.monsters.lore import embedding
from tiltyard.monsters.lore.pretrained import load_pretrained
from tiltyard.monsters.teachers.models.cached import AnswerCache, stamp_of

DEFAULT, NONE = "MoritzLaurer/DeBERTa-v3-large-mnli-fever-anli-ling-wanli", "none"
# These are chances of entailment. The highest is for a reading that no word of the lore names.
CERTAIN, SURE, PROBABLE, LIKELY = 0.993, 0.9, 0.8, 0.5
_MOST_TOKENS = 256

Pair = tuple[str, str]  # a premise and a hypothesis


class NoModel(Exception):
    """A sentence needs the entailment model, and there is none."""


class Judge(Protocol):
    def entails(self, pairs: Sequence[Pair]) -> list[float]:
        """Return the chance that each premise entails its hypothesis."""

    def nearest(self, text: str, others: Sequence[str], count: int) -> list[str]:
        """Return those of the others that are worth asking about."""


class NoJudge:
    name = failure = None

    def entails(self, pairs: Sequence[Pair]) -> list[float]:
        raise NoModel

    def nearest(self, text: str, others: Sequence[str], count: int) -> list[str]:
        raise NoModel


class EntailmentModel:
    """It is loaded when first needed, which is never if all that is asked is in the cache."""

    def __init__(
        self, name: str, cache_folder: str | None, tell: Callable[[str], None], is_optional: bool
    ) -> None:
        self.name, self._cache = name, AnswerCache(cache_folder)
        self.failure: str | None = None  # why an optional model could not be loaded
        self._identity = [name, stamp_of(name)]
        self._tell, self._is_optional, self._has_begun = tell, is_optional, False

    def entails(self, pairs: Sequence[Pair]) -> list[float]:
        found = {pair: self._cache.recall([self._identity, pair]) for pair in pairs}
        if missing := [pair for pair, chance in found.items() if chance is None]:
            with self._running():
                found |= zip(missing, _classify(self.name, missing), strict=True)
            for pair in missing:
                self._cache.keep([self._identity, pair], found[pair])
        return [found[pair] for pair in pairs]

    def nearest(self, text: str, others: Sequence[str], count: int) -> list[str]:
        question = [embedding.DEFAULT, text, others]
        if (ranked := self._cache.recall(question)) is None:
            with self._running():
                likeness = _vectors(tuple(others)) @ _vectors((text,))[0]
            ranked = (-likeness).argsort(kind="stable").tolist()
            self._cache.keep(question, ranked)
        return [others[place] for place in ranked[:count]]

    @contextmanager
    def _running(self) -> Iterator[None]:
        if self.failure:
            raise NoModel
        if not self._has_begun:
            self._has_begun = True
            self._tell(f"Reading the lore with {self.name}, which is downloaded on first use.")
        try:
            yield
        except BadInput as error:
            if not self._is_optional:
                raise
            self.failure = str(error)
            raise NoModel from None


def sentence_of(words: Sequence[str]) -> str:
    """Name the monster outright, since a model cannot tell one `it` from another."""
    first = words.index("it") if "it" in words else len(words)
    named = [
        "the monster" if at == first else "the monster's" if word == "its" and at < first else word
        for at, word in enumerate(words)
    ]
    line = " ".join(named).replace(" ,", ",").replace(" :", ":").replace(" 's", "'s")
    return f"{line.capitalize()}."


@cache
def _vectors(texts: tuple[str, ...]) -> Any:
    return embedding.embed(embedding.DEFAULT, texts, "The reader of lore needs it too.")


def _classify(name: str, pairs: Sequence[Pair]) -> list[float]:
    import torch

    tokenizer, model, label = _load(name)
    premises, hypotheses = map(list, zip(*pairs, strict=True))
    options = {"padding": True, "truncation": True, "max_length": _MOST_TOKENS}
    with torch.no_grad():
        logits = model(**tokenizer(premises, hypotheses, return_tensors="pt", **options)).logits
    return [round(chance, 4) for chance in logits.softmax(1)[:, label].tolist()]


def _load(name: str) -> tuple[Any, Any, int]:
    failure = f"The entailment model {name} cannot be loaded."
    tokenizer, model = load_pretrained(name, "AutoModelForSequenceClassification", failure)
    labels = {text.casefold(): number for number, text in model.config.id2label.items()}
    if "entailment" not in labels:
        raise BadInput(f"{name} is no entailment model: none of its labels is `entailment`.")
    return tokenizer, model, labels["entailment"]
