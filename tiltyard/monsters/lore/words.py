"""English as far as lore needs it: sentences, and words without their endings."""

import re
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Generic, NamedTuple, TypeVar

import snowballstemmer

Stems = tuple[str, ...]
Tokens = tuple[str, ...]  # words in lower case, numbers, and the marks that divide a sentence
T = TypeVar("T")

LONGEST_SENTENCE = 80  # tokens that are read

_STEMMER = snowballstemmer.stemmer("english")
_WORD = re.compile(r"[^\W_]+")
_CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_CONTRACTION = re.compile(r"n['\N{RIGHT SINGLE QUOTATION MARK}]t\b|(?<=\bcan)not\b", re.IGNORECASE)
_POSSESSIVE = re.compile(r"['\N{RIGHT SINGLE QUOTATION MARK}]s\b")
_TOKEN = re.compile(r"\d+(?:\.\d+)?%?|[^\W\d_]+|'s\b|[<>]=?|[,;:?]")
_RESPELLINGS = (
    (re.compile("\N{RIGHT SINGLE QUOTATION MARK}"), "'"),
    (re.compile(r"\bwon't"), "will not"),
    (re.compile(r"\bdon'ts\b"), "do not"),
    (re.compile(r"\bcan't"), "can not"),
    (re.compile(r"\b(it|he|she)'s\b"), r"\1 is"),
    (re.compile(r"'ll\b"), " will"),
    (re.compile(r"'re\b"), " are"),
    (re.compile(r"'d\b"), " would"),
    (_CONTRACTION, " not"),
    (re.compile(r"(?<=\d) %"), "%"),
    (re.compile("\N{LESS-THAN OR EQUAL TO}"), "<="),
    (re.compile("\N{GREATER-THAN OR EQUAL TO}"), ">="),
    (re.compile(r"^\[x\]"), ""),  # a ticked item
    (re.compile(r"[][()\N{EM DASH}\N{EN DASH}]| --? "), " , "),
    (re.compile("[&+]"), " and "),
    (re.compile("/"), " or "),
)
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\bft\.)(?<!\be\.g\.)(?<!\bi\.e\.)\s+(?=[^a-z])|\n")


@lru_cache(maxsize=2**16)
def stem(word: str) -> str:
    if word == "its":  # "its hide" is no deed, as "it hides" is
        return word
    return str(_STEMMER.stemWord(re.sub(r"(?<=l)ves$", "f", word))) if len(word) < 50 else word


def words(text: str) -> list[str]:
    return _WORD.findall(_POSSESSIVE.sub("", _CONTRACTION.sub(" not", text)).casefold())


def stems(text: str) -> Stems:
    return tuple(map(stem, words(text)))


def stem_set(text: str) -> frozenset[str]:
    return frozenset(stems(text))


def spoken(name: str) -> str:
    """`take cover` for TakeCover, or for take_cover."""
    return " ".join(words(_CAMEL.sub(" ", name)))


def sentences(text: str) -> list[str]:
    return [sentence for piece in _SENTENCE_END.split(text) if (sentence := piece.strip())]


def tokens(text: str) -> Tokens:
    line = _CAMEL.sub(" ", text).casefold()
    for written, meant in _RESPELLINGS:
        line = written.sub(meant, line)
    return tuple(_TOKEN.findall(line))


def split(said: Tokens, marks: Container[str]) -> list[Tokens]:
    """Return the pieces between these tokens, without the commas at their ends."""
    line = " ".join("|" if one in marks else one for one in said)
    return [tuple(piece) for part in line.split("|") if (piece := part.strip(" ,").split())]


def find(phrase: Stems, among: Sequence[str]) -> int | None:
    places = range(len(among) - len(phrase) + 1) if phrase else ()
    return next((at for at in places if tuple(among[at : at + len(phrase)]) == phrase), None)


class Found(NamedTuple, Generic[T]):
    start: int
    end: int
    meaning: T


class Phrases(Generic[T]):
    """Finds phrases by their words' keys. Within a phrase, the skipped words do not count."""

    def __init__(
        self, meanings: Mapping[Tokens, T], key: Callable[[str], str], skipping: Container[str]
    ) -> None:
        self._key, self._skipping = key, skipping
        self._meanings = {
            tuple(key(word) for word in phrase if word not in skipping): meaning
            for phrase, meaning in meanings.items()
        }
        self._longest = max(map(len, self._meanings), default=0)
        self.among = lru_cache(2**12)(self._among)  # A sentence's parts are searched many times.

    def _among(self, said: Tokens) -> list[Found[T]]:
        """Return them in order. Of two that begin at one word, the longer counts."""
        places = [at for at, word in enumerate(said) if word not in self._skipping]
        keys = tuple(self._key(said[at]) for at in places)
        found, at = list[Found[T]](), 0
        while at < len(keys):
            sizes = range(min(self._longest, len(keys) - at), 0, -1)
            if size := next((one for one in sizes if keys[at : at + one] in self._meanings), 0):
                meaning = self._meanings[keys[at : at + size]]
                found.append(Found(places[at], places[at + size - 1] + 1, meaning))
            at += size or 1
        return found

    def begins(self, said: Tokens) -> bool:
        """Tell whether the first word begins a phrase."""
        return any(one.start == 0 for one in self.among(said))

    def places(self, said: Tokens) -> set[int]:
        """Return the places of the words that are within a phrase."""
        return {at for one in self.among(said) for at in range(one.start, one.end)}


def is_negated(among: Iterable[str]) -> bool:
    return sum(word in NEGATIONS for word in among) % 2 == 1


NEGATIONS = stem_set(
    "not never no nor neither rarely seldom refuse avoid without unless except unable"
)
FILLERS = stem_set(
    "a an the and or but of to in on at by for from with as is are was were be been it its they "
    "their them he his him she her this that these those has have had do does did will would can"
)
