"""Splits a sentence into main clauses, and puts their conditions into the rules' language.

Where it is unclear which main clauses a condition governs, it governs all that it might. That can
only make a rule apply less often than the sentence allows.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import product, takewhile
from typing import Literal, NamedTuple

from tiltyard.monsters.game.declaration import Circumstance
from tiltyard.monsters.lore.english import (
    CONJUNCTIONS,
    COPULAS,
    DETERMINERS,
    HEDGE,
    NEGATIVE,
    OPENERS,
    PREPOSITIONS,
    RELATIVES,
    RESTRICTING,
    REVERSING,
    PhraseMatch,
    Tokens,
    one_of,
    split_tokens,
    word_set,
)
from tiltyard.monsters.lore.glossary import HEALTH, Glossary
from tiltyard.monsters.lore.models import CERTAIN, LIKELY, SURE, NliModel, to_premise

_FREQUENCY = word_set("never always rarely seldom often usually")
_BEFORE_A_VERB = _FREQUENCY | word_set("it then does will avoids")
_AUXILIARIES = word_set("does do will")


class Unreadable(Exception):
    """What a sentence asks of the monster cannot be told. The message says why."""


class Subclause(NamedTuple):
    """The words of a condition, and how they limit a main clause."""

    link: Literal["when", "unless", "only when"]
    words: Tokens


class Clause(NamedTuple):
    """What a sentence says that the monster does, with the conditions that govern it."""

    main: Tokens
    conditions: tuple[Subclause, ...]


class _ClauseParts(NamedTuple):
    before: tuple[Subclause, ...]
    main: Tokens
    after: tuple[Subclause, ...]


def parse_clauses(sentence: Tokens, glossary: Glossary) -> list[Clause]:
    """Split a normalised sentence into its clauses."""
    clauses: list[Clause] = []
    leading: tuple[Subclause, ...] = ()  # These carry over from the clauses before.
    instead: tuple[Subclause, ...] = ()
    for statement in split_tokens(sentence, {";", "but"}):
        for number, words in enumerate(_cut_into_clauses(statement, glossary)):
            before, main, after = _split_clause(words, glossary)
            if not (before or after):
                after = instead
            elif before or number == 0:
                leading = before
            if "only" in main and len(after) == 1 and after[0].link == "when":
                # "It only flees when hurt" means "it flees only when hurt".
                main = tuple(word for word in main if word != "only")
                after = (after[0]._replace(link="only when"),)
            clauses.append(Clause(main, (*leading, *after)))
            if after and NEGATIVE.search(" ".join(main)) and after[0].link == "when":
                # What follows "it does not flee when hurt" tells what it does then instead.
                instead = after
    return clauses


def parse_subclause(words: Tokens) -> Subclause:
    """Separate a condition's words from an `only` or an `unless` among them."""
    if words[0] == "only":
        return Subclause("only when", words[1:])
    if words[-1] == "only":
        return Subclause("only when", words[:-1])
    return Subclause("unless", words[1:]) if words[0] in REVERSING else Subclause("when", words)


def _cut_into_clauses(words: Tokens, glossary: Glossary) -> Iterator[Tokens]:
    """Cut at each `and` or comma that follows a whole main clause and begins another."""
    start = 0
    for at, word in enumerate(words[:-1]):
        is_joint = word in ("and", ",") and words[at + 1] != "and"
        if is_joint and _begins_clause(words, start, at, glossary):
            yield words[start:at]
            start = at + 1
    yield words[start:]


def _begins_clause(words: Tokens, start: int, joint: int, glossary: Glossary) -> bool:
    """Tell whether the clause that began at `start` ends at the `and` or comma at `joint`."""
    rest = words[joint + 1 :]
    this, following = _split_clause(words[start:joint], glossary), _split_clause(rest, glossary)
    if this.main in ((), ("it",)):
        return False
    if this.before and following.before and following.main:
        return True  # "When hurt it flees, when cornered it bites."
    begins_with_action = any(match.start == joint + 1 for match in glossary.actions.find(words))
    is_comma_and = words[joint - 1 : joint + 1] == (",", "and")
    if words[joint] == "," and rest[0] in _FREQUENCY and glossary.actions.matches_start(rest[1:]):
        return True  # "It bites, never flees."
    if not this.after:  # "It bites, and it is feared." A list of actions stays in one clause.
        return (is_comma_and or (words[joint], rest[0]) == ("and", "it")) and not begins_with_action
    if is_comma_and and following.main:
        return True  # "It flees when hurt, and nobody follows."
    # "It roars when hurt and hides" begins a clause. In "and it is dark" the condition goes on.
    begins_main = begins_with_action or rest[0] in _BEFORE_A_VERB
    return begins_main and rest[:2] not in (("it", "is"), ("it", "has"))


def _split_clause(words: Tokens, glossary: Glossary) -> _ClauseParts:
    """Sort the parts between a clause's commas into its main clause and its conditions."""
    before, main, after = list[Tokens](), list[str](), list[Tokens]()
    parts = split_tokens(words, {","})
    was_condition = False  # whether the last part ended in a condition
    for number, part in enumerate(parts, 1):
        conditions = after if main else before
        opening = None if main else _opening_condition(part, glossary, number == len(parts))
        if opening:
            condition, part = opening
            before.append(condition)
        elif was_condition and _continues_condition(part, glossary):
            conditions[-1] += (",", *part)
            continue
        elif _is_condition(part, glossary):
            conditions.append(part)
            was_condition = True
            continue
        cut = _condition_start(part, glossary)
        main += (",", *part[:cut]) if main not in ([], ["it"]) else part[:cut]
        was_condition = cut < len(part)
        if was_condition:
            after.append(part[cut:])
    leading, trailing = (tuple(map(parse_subclause, group)) for group in (before, after))
    return _ClauseParts(leading, tuple(main), trailing)


def _first_word(part: Tokens) -> str:
    """Return the word that tells what a part is, which is the one after `only`."""
    return part[1] if part[0] == "only" and len(part) > 1 else part[0]


def _is_condition(part: Tokens, glossary: Glossary) -> bool:
    if _first_word(part) in OPENERS - DETERMINERS:
        return True
    is_bare = not ({"it", "its"}.intersection(part) or glossary.actions.find(part))
    is_state = len(part) <= 3 and (part[0].endswith("ed") or part[-1].endswith("ed"))
    return is_bare and (is_state or glossary.has_circumstance(part))


def _continues_condition(part: Tokens, glossary: Glossary) -> bool:
    """Tell whether it extends a condition, as `cornered or alone` does after `when hurt,`."""
    is_bare = part[0] not in OPENERS and _is_condition(part, glossary)
    return is_bare or (part[0] in ("or", "and") and not glossary.actions.find(part))


def _opening_condition(
    part: Tokens, glossary: Glossary, is_last: bool
) -> tuple[Tokens, Tokens] | None:
    """Return the condition and the main clause of a part in which no comma divides the two."""
    if subject := _subject_after_condition(part, glossary, is_last):
        end = subject - 1 if part[subject - 1] in _AUXILIARIES else subject
        return part[:end], part[subject:]
    if verb := _verb_after_condition(part, glossary):
        return part[1:verb], ("it", *part[verb:])
    return None


def _subject_after_condition(part: Tokens, glossary: Glossary, is_last: bool) -> int | None:
    """Find where `it` begins the main clause in `at night it hides`."""
    if _first_word(part) not in OPENERS:
        return None
    actions = glossary.actions.find(part)
    if not (actions or is_last):
        return None
    end = actions[-1].start if actions else len(part) - 1
    return next((at for at in range(end - 1, 1, -1) if part[at] == "it"), None)


def _verb_after_condition(part: Tokens, glossary: Glossary) -> int | None:
    """Find where the main clause begins in `a ghoul that is hurt never flees`."""
    actions = glossary.actions.find(part)
    if not (actions and part[0] == "it" and part[1] in OPENERS | RELATIVES):
        return None
    verb = actions[0].start
    while part[verb - 1] in _BEFORE_A_VERB | {"not"} and verb > 2:
        verb -= 1
    return verb if verb > 2 else None


def _condition_start(part: Tokens, glossary: Glossary) -> int:
    """Find where a condition begins after the main clause. With none, return the part's length."""
    actions, named = glossary.actions.find(part), glossary.actions.covered(part)
    for at, word in enumerate(part[1:], 1):
        rest = part[at:]
        if at in named:
            continue
        if word in CONJUNCTIONS or (word == "only" and rest[1:2] and rest[1] in OPENERS):
            return at
        if word in RELATIVES and part[at - 1] in glossary.foes:
            return at - 1  # The condition is about that creature.
        if word in RELATIVES and word != "that":
            return at
        if word not in PREPOSITIONS or (actions and actions[0].start > at):
            continue
        phrase = tuple(takewhile(lambda token: token not in CONJUNCTIONS, rest))
        # "Retreat is not in its nature" would be no sentence without the phrase.
        is_predicate = part[at - 1 - (part[at - 1] == "not")] in COPULAS
        is_condition = word in RESTRICTING or glossary.has_circumstance(phrase)
        if is_condition and not (is_predicate or glossary.is_about_foes(phrase[1:])):
            return at
    return len(part)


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
        joining, operands = _read_operands(words, glossary, nli)
        term = f" {joining} ".join(operands)
        if link != "when":
            term = f"not {term}" if len(operands) == 1 and _is_one_term(term) else f"not ({term})"
        elif joining == "or" and len(conditions) > 1:
            term = f"({term})"
        terms.append(term)
    return " and ".join(dict.fromkeys(terms)) or ALWAYS


def _read_operands(words: Tokens, glossary: Glossary, nli: NliModel) -> tuple[str, list[str]]:
    """Return the word that joins the pieces of one condition, and the term for each."""
    joining, pieces = _split_operands(words)
    terms: list[str] = []
    for piece in pieces:
        if not (term := _read_operand(piece, glossary, nli)):
            raise _unknown(words)
        if term not in terms:
            terms.append(term)
    # "Not hurt or alone" has two meanings, and so has "hurt or alone at night".
    is_denied = any(_DENIALS.intersection(part) for part in pieces[:-1])
    if joining == "or" and (is_denied or not _is_one_term(terms[-1].removeprefix("not "))):
        raise Unreadable(f'"{" ".join(words)}" can be grouped in two ways')
    return joining, terms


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
    circumstance = _infer_circumstance(piece, glossary, nli)
    return f"({circumstance.when})" if circumstance else None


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
    matches, named = glossary.circumstances.find(piece), glossary.circumstances.covered(piece)
    # "Far away" is far, but "the priest is away" is the opposite of a priest.
    named |= {match.end for match in matches if piece[match.start : match.end + 1] in _FAR}
    rest = [word for at, word in enumerate(piece) if at not in named]
    denials = sum(word in _DENIALS for word in rest)
    if not matches or denials > 1 or not set(rest) <= _NEUTRAL_WORDS | _DENIALS | glossary.foes:
        return None
    if any(_may_have_other_subject(piece, match, glossary) for match in matches):
        return None
    whens = list(dict.fromkeys(match.value.when for match in matches))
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
    matches = glossary.circumstances.find(piece)
    named = {match.value for match in matches}
    if not premises or not by_means or len(named) > 1:
        return None
    if any(_may_have_other_subject(piece, match, glossary) for match in matches):
        return None
    asked = [entry.means for entry in named if entry.means]
    if not named:
        asked = nli.nearest(premises[0], list(by_means), _SHORTLIST)
    pairs = list(product(premises, asked))
    scored = zip(nli.entails(pairs), pairs, strict=True)
    chance, (premise, best) = max(scored, default=(0, ("", "")))
    # A bare phrase, such as `at its killers`, may only say where the action is aimed.
    if chance < (SURE if named or piece[0] not in PREPOSITIONS else CERTAIN):
        return None
    is_narrowed = named and _may_narrow(piece, matches[0])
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
    of_the_time = [f"It is {line}."] if OPENERS.intersection(kept[:1]) else []
    return [to_premise(["it", "is", *kept]), *of_the_time]
