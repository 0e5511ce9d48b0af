"""Translates the conditions of a clause into the language of the game's rules."""

import re
from collections.abc import Sequence
from itertools import product

from tiltyard.monsters.game.declaration import Circumstance
from tiltyard.monsters.lore.clauses import Subclause, Unreadable
from tiltyard.monsters.lore.english import (
    CONJUNCTIONS,
    COPULAS,
    DETERMINERS,
    HEDGE,
    NEGATIVE,
    OPENERS,
    PREPOSITIONS,
    REVERSING,
    PhraseMatch,
    Tokens,
    one_of,
    split_tokens,
    word_set,
)
from tiltyard.monsters.lore.glossary import HEALTH, Glossary
from tiltyard.monsters.lore.models import CERTAIN, LIKELY, SURE, NliModel, to_premise

ALWAYS = "always"
_SHORTLIST = 3  # circumstances that are asked about, for a piece that names none
_DENIALS = word_set("not no nobody without neither")
_LOCATING = word_set("in at under against during facing by on from with")
# These change nothing in what a condition asks.
_NEUTRAL_WORDS = (
    (DETERMINERS - {"every", "each"})
    | _LOCATING
    | (CONJUNCTIONS - REVERSING - {"before"})
    | word_set(
        "it is are be being has have been there who that which either both gets get becomes become "
        "comes come draws draw strays stands stand stays remains feels finds itself faces fights "
        "caught badly gravely sorely severely heavily very too still already broad direct full "
        "up to of enough longer steps step closes moves approaches appears around present hand"
    )
)
_FAR = ("far", "away"), ("far", "off"), ("afar", "off")
_BEGINS_ANOTHER = word_set("in at during facing against when while if")
_SHARES = {"half": "50%", "third": "33%", "quarter": "25%", "fifth": "20%", "tenth": "10%"}
_NUMBERS = word_set("two three four five six ten dozen") | _SHARES.keys()
_BELOW = re.compile(one_of("below, under, less than, lower than, beneath") + "|<")
_ABOVE = re.compile(one_of("above, over, more than, higher than") + "|>")
_HEALTH = word_set("health hp life hit points")
_FALLING = word_set("drops drop falls fall dips sinks reduced")
_MEASURING = _FALLING | word_set(
    "below under less lower beneath above over more higher than < > <= >= goes left remaining one "
    "maximum max percent brought"
)


def read_conditions(conditions: Sequence[Subclause], glossary: Glossary, nli: NliModel) -> str:
    """Return the condition under which all of them hold, with `only when` read as `unless`."""
    terms = []
    for link, words in conditions:
        joining, found = _read_operands(words, glossary, nli)
        term = f" {joining} ".join(found)
        if link != "when":
            term = f"not {term}" if len(found) == 1 and _is_one_term(term) else f"not ({term})"
        elif joining == "or" and len(conditions) > 1:
            term = f"({term})"
        terms.append(term)
    return " and ".join(dict.fromkeys(terms)) or ALWAYS


def _read_operands(words: Tokens, glossary: Glossary, nli: NliModel) -> tuple[str, list[str]]:
    """Return the word that joins the pieces of one condition, and the term for each."""
    joining, pieces = _split_operands(words)
    found: list[str] = []
    for piece in pieces:
        if not (term := _read_operand(piece, glossary, nli)):
            raise _unknown(words)
        if term not in found:
            found.append(term)
    # "Not hurt or alone" has two meanings, and so has "hurt or alone at night".
    is_denied = any(_DENIALS.intersection(part) for part in pieces[:-1])
    if joining == "or" and (is_denied or not _is_one_term(found[-1].removeprefix("not "))):
        raise Unreadable(f'"{" ".join(words)}" can be grouped in two ways')
    return joining, found


def _unknown(words: Tokens) -> Unreadable:
    text = " ".join(words).removeprefix("when ").replace(" 's", "'s")
    return Unreadable(
        f'it tells of "{text}", which could not be read as one of the game\'s conditions'
    )


def _is_one_term(term: str) -> bool:
    return term.startswith("(") and ") and " not in term and ") or " not in term


def _split_operands(words: Tokens) -> tuple[str, list[Tokens]]:
    """Return the word that joins the pieces, and the pieces."""
    pieces = split_tokens(words, {"and", "or", "nor", ","})
    is_mixed = "or" in words and "and" in words
    if not pieces or is_mixed or (words[0] == "whether" and "not" in words):
        raise _unknown(words)
    if "nor" in words:
        pieces = [pieces[0], *(("not", *part) for part in pieces[1:])]
    return "or" if "or" in words else "and", pieces


def _read_operand(piece: Tokens, glossary: Glossary, nli: NliModel) -> str | None:
    if term := _read_plain(piece, glossary):
        return term
    for at in range(1, len(piece)):  # "Outnumbered in daylight" is two conditions.
        if piece[at] in _BEGINS_ANOTHER and not _DENIALS.intersection(piece[:at]):
            first, second = _read_plain(piece[:at], glossary), _read_plain(piece[at:], glossary)
            if first and second:
                return f"{first} and {second}"
    found = _infer_circumstance(piece, glossary, nli)
    return f"({found.when})" if found else None


def _read_plain(piece: Tokens, glossary: Glossary) -> str | None:
    return _read_health(piece, glossary) or _match_glossary(piece, glossary)


def _read_health(piece: Tokens, glossary: Glossary) -> str | None:
    """Read a share of the monster's own health, as in `below 25% health`."""
    text = " ".join(piece).replace(" percent", "%")
    rest = [word for word in text.split() if word not in _NEUTRAL_WORDS | _HEALTH | _MEASURING]
    if not (glossary.has_health and _HEALTH.intersection(piece) and len(rest) == 1):
        return None
    share = _SHARES.get(rest[0], rest[0])
    is_below, is_above = bool(_BELOW.search(text)), bool(_ABOVE.search(text))
    if not share.endswith("%") or is_below == is_above:
        return None
    if "by" in piece or (is_above and _FALLING.intersection(piece)):
        return None  # "Drops by more than half" tells what is lost, and not what is left.
    comparison = ("<" if is_below else ">") + ("=" if "=" in text else "")
    return f"({HEALTH} {comparison} {share})"


def _match_glossary(piece: Tokens, glossary: Glossary) -> str | None:
    """Read a piece that has the glossary's words, and no others that could change their sense."""
    found, named = glossary.circumstances.find(piece), glossary.circumstances.covered(piece)
    # "Far away" is far, but "the priest is away" is the opposite of a priest.
    named |= {match.end for match in found if piece[match.start : match.end + 1] in _FAR}
    rest = [word for at, word in enumerate(piece) if at not in named]
    denials = sum(word in _DENIALS for word in rest)
    if not found or denials > 1 or not set(rest) <= _NEUTRAL_WORDS | _DENIALS | glossary.foes:
        return None
    if any(_may_have_other_subject(piece, match, glossary) for match in found):
        return None
    whens = list(dict.fromkeys(match.value.when for match in found))
    if len(whens) > 1 and any(when.startswith("not ") for when in whens):
        return None  # "A priest is far" does not mean that a priest is near and all are far.
    term = " and ".join(f"({when})" for when in whens)
    if not denials:
        return term
    return f"not {term}" if len(whens) == 1 else f"not ({term})"


def _may_have_other_subject(
    piece: Tokens, named: PhraseMatch[Circumstance], glossary: Glossary
) -> bool:
    """Tell whether a state, such as wounded or cornered, may be someone else's."""
    if not (named.value.when.startswith("self.") or piece[named.start].endswith("ed")):
        return False
    if len({match.value for match in glossary.circumstances.find(piece)}) > 1:
        return True  # "a wounded priest"
    if "its" in piece[: named.start] and {"is", "are"}.intersection(piece):
        return True  # "its mate is wounded"
    others = [at for at, word in enumerate(piece) if word in glossary.foes or word == "who"]
    return any("by" not in piece[named.end : at] for at in others)  # "Cornered by foes" is its own.


def _infer_circumstance(piece: Tokens, glossary: Glossary, nli: NliModel) -> Circumstance | None:
    """Find the circumstance whose `means` the piece entails."""
    premises = _to_premises(piece)
    by_means = {entry.means: entry for entry in glossary.known if entry.means}
    found = glossary.circumstances.find(piece)
    named = {match.value for match in found}
    if not premises or not by_means or len(named) > 1:
        return None
    if any(_may_have_other_subject(piece, match, glossary) for match in found):
        return None
    asked = [entry.means for entry in named if entry.means]
    if not named:
        asked = nli.nearest(premises[0], list(by_means), _SHORTLIST)
    pairs = list(product(premises, asked))
    chance, (premise, best) = max(
        zip(nli.entails(pairs), pairs, strict=True), default=(0, ("", ""))
    )
    # A bare phrase, such as `at its killers`, may only say where the action is aimed.
    if chance < (SURE if named or piece[0] not in PREPOSITIONS else CERTAIN):
        return None
    is_narrowed = named and _may_narrow(piece, found[0])
    return None if is_narrowed and nli.entails([(best, premise)])[0] <= LIKELY else by_means[best]


def _may_narrow(piece: Tokens, named: PhraseMatch[Circumstance]) -> bool:
    """Tell whether it may ask more than its glossary word, as `a dragon is near` does.

    `A priest steps up` and `dead of night` do not.
    """
    before = [word for word in piece[: named.start] if word not in CONJUNCTIONS]
    is_subject = len(before) == 1 and before[0] in ("a", "an", "any") and "it" in piece[named.end :]
    is_time = before[-1:] == ["of"] and named.end == len(piece) and not COPULAS.intersection(piece)
    return not (is_subject or is_time)


def _to_premises(piece: Tokens) -> list[str]:
    """Put it as sentences, unless it has a hedge, a negation or a number, which models misread."""
    kept = [word for word in piece if word not in CONJUNCTIONS - {"after", "before", "facing"}]
    line = " ".join(kept)
    has_number = re.search(r"\d", line) or _NUMBERS.intersection(kept)
    if has_number or HEDGE.search(line.replace(" it ", " ")) or NEGATIVE.search(line):
        return []
    if {"it", "is", "are"}.intersection(kept) or DETERMINERS.intersection(kept[:1]):
        return [to_premise(kept)]
    # A phrase may tell of the monster, as `in a corner` does, or of the time.
    return [
        to_premise(["it", "is", *kept]),
        *[f"It is {line}."] * (line.partition(" ")[0] in OPENERS),
    ]
