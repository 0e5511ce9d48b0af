"""English as far as lore needs it: sentences, and words without their endings."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Generic, NamedTuple, TypeVar

import snowballstemmer

Stems = tuple[str, ...]
T = TypeVar("T")

_STEMMER = snowballstemmer.stemmer("english")
_WORD = re.compile(r"[^\W_]+")
_CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_CONTRACTION = re.compile(r"n['\N{RIGHT SINGLE QUOTATION MARK}]t\b|(?<=\bcan)not\b", re.IGNORECASE)
_POSSESSIVE = re.compile(r"['\N{RIGHT SINGLE QUOTATION MARK}]s\b")
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\bft\.)(?<!\be\.g\.)(?<!\bi\.e\.)\s+(?=[^a-z])|\n")


@lru_cache(maxsize=2**16)
def _stem(word: str) -> str:
    if word == "its":  # "its hide" is no deed, as "it hides" is
        return word
    return str(_STEMMER.stemWord(re.sub(r"(?<=l)ves$", "f", word))) if len(word) < 50 else word


def words(text: str) -> list[str]:
    return _WORD.findall(_POSSESSIVE.sub("", _CONTRACTION.sub(" not", text)).casefold())


def stems(text: str) -> Stems:
    return tuple(map(_stem, words(text)))


def stem_set(text: str) -> frozenset[str]:
    return frozenset(stems(text))


def spoken(name: str) -> str:
    """`take cover` for TakeCover, or for take_cover."""
    return " ".join(words(_CAMEL.sub(" ", name)))


def sentences(text: str) -> list[str]:
    return [sentence for piece in _SENTENCE_END.split(text) if (sentence := piece.strip())]


def clauses(sentence: str) -> list[list[Stems]]:
    """Those that could stand alone, each in its parts between commas."""
    whole = re.split(r";|\bbut\b", sentence)
    return [list(filter(None, map(stems, re.split(r"[,:]", clause)))) for clause in whole]


def find(phrase: Stems, among: Sequence[str]) -> int | None:
    places = range(len(among) - len(phrase) + 1) if phrase else ()
    return next((at for at in places if tuple(among[at : at + len(phrase)]) == phrase), None)


class Found(NamedTuple, Generic[T]):
    start: int
    end: int
    meaning: T


class Phrases(Generic[T]):
    def __init__(self, meanings: Mapping[Stems, T]) -> None:
        self._longest_first = sorted(meanings.items(), key=lambda pair: -len(pair[0]))
        self.words = frozenset(word for phrase in meanings for word in phrase)

    def among(self, said: Stems) -> list[Found[T]]:
        """In order. Of two that overlap, the longer counts."""
        found: list[Found[T]] = []
        for phrase, meaning in self._longest_first:
            at = find(phrase, said)
            if at is not None and not any(one.start <= at < one.end for one in found):
                found.append(Found(at, at + len(phrase), meaning))
        return sorted(found, key=lambda one: one.start)


def is_negated(among: Iterable[str]) -> bool:
    return sum(word in NEGATIONS for word in among) % 2 == 1


NEGATIONS = stem_set(
    "not never no nor neither rarely seldom refuse avoid without unless except unable"
)
FILLERS = stem_set(
    "a an the and or but of to in on at by for from with as is are was were be been it its they "
    "their them he his him she her this that these those has have had do does did will would can"
)
