"""Tokenising and stemming English, and the word lists that decide what a sentence asserts.

The patterns are matched against `tokens` joined by spaces, in which the monster is always `it`.
"""

import re
from collections.abc import Callable, Container, Iterable, Mapping
from functools import lru_cache
from typing import Generic, NamedTuple, TypeVar

import snowballstemmer

Tokens = tuple[str, ...]  # words in lower case, numbers, and the marks that divide a sentence
T = TypeVar("T")

MAX_TOKENS = 80  # A longer sentence is not read.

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
    """Return a lower-case word's Snowball stem, with `wolves` read as `wolf`."""
    if word == "its":  # Otherwise "its hide" would match "it hides".
        return word
    return str(_STEMMER.stemWord(re.sub(r"(?<=l)ves$", "f", word))) if len(word) < 50 else word


def words(text: str) -> list[str]:
    """Return a text's words in lower case, with `n't` spelt out and possessives dropped."""
    return _WORD.findall(_POSSESSIVE.sub("", _CONTRACTION.sub(" not", text)).casefold())


def stems(text: str) -> tuple[str, ...]:
    """Return the stem of each word, in order."""
    return tuple(map(stem, words(text)))


def stem_set(text: str) -> frozenset[str]:
    """Return the distinct stems of a text's words."""
    return frozenset(stems(text))


def split_name(name: str) -> str:
    """Turn `TakeCover` or `take_cover` into `take cover`."""
    return " ".join(words(_CAMEL.sub(" ", name)))


def sentences(text: str) -> list[str]:
    """Split a text at the ends of its sentences and lines."""
    return [sentence for piece in _SENTENCE_END.split(text) if (sentence := piece.strip())]


def tokens(text: str) -> Tokens:
    """Split a text into words, numbers and dividing marks, with contractions spelt out."""
    line = _CAMEL.sub(" ", text).casefold()
    for pattern, replacement in _RESPELLINGS:
        line = pattern.sub(replacement, line)
    return tuple(_TOKEN.findall(line))


def split_tokens(sentence: Tokens, marks: Container[str]) -> list[Tokens]:
    """Return the pieces between these marks, without the commas at their ends."""
    line = " ".join("|" if token in marks else token for token in sentence)
    return [tuple(piece) for part in line.split("|") if (piece := part.strip(" ,").split())]


class PhraseMatch(NamedTuple, Generic[T]):
    """The span of tokens that a phrase covers, and the value that the phrase stands for."""

    start: int
    end: int
    value: T


class PhraseMatcher(Generic[T]):
    """A finder of phrases, which compares words by `key` and ignores the skipped words."""

    def __init__(
        self, values: Mapping[Tokens, T], key: Callable[[str], str], skipping: Container[str]
    ) -> None:
        self._key, self._skipping = key, skipping
        self._values = {
            tuple(key(word) for word in phrase if word not in skipping): value
            for phrase, value in values.items()
        }
        self._longest = max(map(len, self._values), default=0)
        self.find = lru_cache(2**12)(self._find)  # A sentence's parts are searched often.

    def _find(self, sentence: Tokens) -> list[PhraseMatch[T]]:
        """Return the matches in order. Of two that begin at one word, the longer counts."""
        kept = [at for at, word in enumerate(sentence) if word not in self._skipping]
        keys = tuple(self._key(sentence[at]) for at in kept)
        matches, at = list[PhraseMatch[T]](), 0
        while at < len(keys):
            sizes = range(min(self._longest, len(keys) - at), 0, -1)
            if size := next((n for n in sizes if keys[at : at + n] in self._values), 0):
                value = self._values[keys[at : at + size]]
                matches.append(PhraseMatch(kept[at], kept[at + size - 1] + 1, value))
            at += size or 1
        return matches

    def matches_start(self, sentence: Tokens) -> bool:
        """Tell whether the first word begins a phrase."""
        return any(match.start == 0 for match in self.find(sentence))

    def covered(self, sentence: Tokens) -> set[int]:
        """Return the positions of the tokens that are within a phrase."""
        return {at for match in self.find(sentence) for at in range(match.start, match.end)}


def is_negated(stemmed: Iterable[str]) -> bool:
    """Tell whether these stems hold an odd number of negations."""
    return sum(word in NEGATIONS for word in stemmed) % 2 == 1


def one_of(phrases: str) -> str:
    """Return a pattern for any of these phrases, which commas separate, longest first."""
    listed = (" ".join(phrase.split()) for phrase in phrases.split(","))
    return rf"\b(?:{'|'.join(sorted(listed, key=len, reverse=True))})\b"


def word_set(text: str) -> frozenset[str]:
    """Return the set of a text's words, as they are written."""
    return frozenset(text.split())


NEGATIONS = stem_set(
    "not never no nor neither rarely seldom refuse avoid without unless except unable"
)
STOP_WORDS = stem_set(
    "a an the and or but of to in on at by for from with as is are was were be been it its they "
    "their them he his him she her this that these those has have had do does did will would can"
)
DETERMINERS = word_set("a an the its their this these any every all most each")
COPULAS = word_set("is are be has have looks seems")
FOES = word_set(
    "foe foes enemy enemies opponent opponents prey quarry victim victims target targets player "
    "players intruder intruders attacker attackers adventurer adventurers hero heroes traveller "
    "travellers traveler travelers party anyone anybody anything someone somebody those them"
)

# These open a condition. Its opposite is meant after the reversing ones.
REVERSING = word_set("unless except until")
CONJUNCTIONS = REVERSING | word_set(
    "when whenever if while whilst once provided whether after before upon where wherever facing"
)
RELATIVES = word_set("who that which whoever whose")
# What follows these is taken for a condition, even if the glossary has no word of it.
RESTRICTING = word_set("in at on under below above against near during amid inside outside within")
# What follows these is a condition only if the glossary has a word of it.
PREPOSITIONS = RESTRICTING | word_set("by from with without around among beneath every each")
OPENERS = CONJUNCTIONS | PREPOSITIONS

# A form may have any of these before its verb. Some have two negations, which cancel.
AFFIRMATION = one_of(
    """always, usually, often, mostly, habitually, generally, typically, normally, frequently,
    constantly, routinely, invariably, regularly, simply, quickly, immediately, eagerly, also,
    still, ever, almost always, will, does, do, must, should, uses?, likes? to, likes?, loves? to,
    loves?, prefers? to, prefers?, favou?rs?, enjoys?, tends? to, tries to, try to, is quick to,
    is eager to, is fond of, resorts? to, relies on, starts?, starts? to, begins? to,
    is prone to, is apt to, is known to, is sure to, opts? (?:to|for), chooses? to, engages? in,
    bothers? to, never (?:misses|passes up) (?:a|an|the) (?:chance|opportunity) to,
    enters?, deliberately, relentlessly, instinctively, readily, gladly, happily, promptly,
    never fails? to, not fail to, not hesitate to, never hesitates? to, never stops?, not stop,
    can not resist, can not help, likes? nothing (?:better|more) than(?: to)?"""
)
DENIAL = one_of(
    """never, not, can not, can never, neither, no longer, seldom, rarely, hardly ever,
    almost never, refuses? to, avoids?, shuns?, hates? to, hates?, dislikes?, detests?, loathes?,
    despises?, disdains? to, stops?, ceases? to, quits?, gives? up, refrains? from, declines? to,
    (?:is|are) (?:unable|loath|reluctant|unwilling|forbidden|afraid) to,
    (?:is|are) too [a-z]+ to, knows? better than to, shies away from, steers? clear of,
    forbidden, banned, prohibited"""
)

# A model's reading must agree with how many of these a clause has.
NEGATIVE = re.compile(
    one_of(
        """not, never, no, nor, neither, nothing, nobody, none, nowhere, without, seldom, rarely,
        hardly, scarcely, barely, refus[a-z]+, avoid[a-z]*, shun[a-z]*, hat(?:e|es|ing),
        dislik[a-z]+, detest[a-z]*, loath[a-z]*, despis[a-z]+, disdain[a-z]*, scorn[a-z]*,
        abhor[a-z]*, stops?, ceas[a-z]+, quits?, gives? up, refrain[a-z]*, declin[a-z]+, fails?,
        unable, incapable, reluctant, unwilling, forbid[a-z]*, forgets?, forgo[a-z]*, too, than,
        instead of, far from, last, resists?, hesitates?, abandons?, immune"""
    )
)

# A sentence with one of these tells what is possible, reported, planned or past, and no habit.
HEDGE = re.compile(
    one_of(
        """can(?! not| never), could, may(?! not| never), might, able, capable, knows? how,
        perhaps, maybe, possibly, sometimes, occasionally, now and then, at times, needs?,
        not (?:always|all|every|only|just|true), (?:almost|nearly)(?! always| never),
        (?:not|never) (?:also|simply|necessarily|quickly|immediately|eagerly|constantly),
        (?:once|twice) (?:a|per|every) (?:day|night|fight|turn|round),
        said, says?, claims?, insists?,
        swears?, according, believ[a-z]+, thinks?, thought, rumou?r[a-z]*, myths?, legends?,
        fables?, tales?, superstitions?, misconceptions?, false, untrue, nonsense, lies? that,
        alleged[a-z]*, supposed[a-z]*, reputed[a-z]*, seems?, appears? to, pretend[a-z]*,
        feign[a-z]*, fakes?, was, were, had, did, used to, formerly, ago, todo, tbd, bugs?, ideas?,
        proposed, proposals?, planned, drafts?, deprecated, removed, rejected, obsolete,
        cut content, scrapped, unused, exceptions?, otherwise, else"""
    )
    + r"|\?|\bit [a-z]+(?<!e)ed\b"
)

# These hedges reach no further than their own clause, as in "it can fly, but it prefers to hide".
MODALS = word_set("can could may might")

# These ask nothing of the situation, though they look like conditions.
_ANY_TIME = (
    r"\b(?:when|whenever|if|wherever) (?:it can|it is able|possible)(?= [,;]| and |$)|"
    + one_of(
        """(?:when|whenever|if) (?:it gets|it has|given) (?:the|a|half a) (?:chance|opportunity),
    at (?:every|any|the first) (?:opportunity|chance|turn), at all (?:times|costs), at any cost,
    as (?:often|much) as (?:it can|possible), not ever(?!.), time and (?:time )?again,
    above all(?: else)?, all the while, like (?:all|most|the rest) (?:of )?its (?:kind|kin),
    at the drop of a hat, at once, at all, as a rule, as a matter of course, by preference,
    by default, by habit, by nature, out of habit, on sight, in general, in brief, in short,
    in (?:a |every )?(?:fight|battle|combat), (?:under|in) any circumstances?, no matter what,
    without (?:fail|hesitation|mercy|pause|exception|warning), day and night, night and day"""
    )
)
IDIOMS = (
    (re.compile(_ANY_TIME), ""),
    (re.compile(r"\b(?:under no circumstances?|on no account|at no (?:time|point))\b"), "never"),
    (re.compile(r"^(never|rarely|seldom) (will|does|do) it\b"), r"it \2 \1"),
    (re.compile(r"\bat or (?:below|under)\b"), "when <="),
    (re.compile(r"\bat or (?:above|over)\b"), "when >="),
    (re.compile(r"\b(?:as long as|so long as|as soon as|provided that|the moment)\b"), "when"),
    (re.compile(r"^should (?=(?:a|an|the|it|its|any) .* ,)"), "when "),
    (re.compile(r"^(?:(?:even )?though|although|whereas) ((?:its?|the|an?) [^,]+),"), r"\1 ;"),
    (re.compile(r"^(?:(?:even )?though|although)\b"), "when"),
    (re.compile(r"^come (?=[a-z]+ ,)"), "when "),
    (re.compile(r"^no (?=[a-z]+ing\b)"), "never "),
    (re.compile(r" , ever$"), ""),
    (re.compile(r"^(?:instead of|rather than)\b(?=[^,]* (?:when|if|while) .*,)"), "it never"),
    (re.compile(r"\bthrough(?:out)?(?= the (?:night|day)\b)"), "during"),
    (re.compile(r"\b(?:any|every|each) time\b"), "when"),
    (re.compile(r"\b(?:even|especially) (?=when|if|while|in|at|against|by)"), ""),
    (re.compile(r"(?:, )?\bbut (?:not|never) (?=(?:when|if|while|in|at|by|during) )"), "except "),
    (re.compile(r"(?:, )?\bbut (?=only )"), ""),
    (re.compile(r"\b(?:would )?(?:sooner|rather) (?:[a-z']+ ){1,7}than\b"), "refuses to"),
)
