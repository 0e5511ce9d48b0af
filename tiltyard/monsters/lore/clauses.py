"""Splits a sentence into main clauses, each with the conditions under which it holds.

Where it is unclear which main clauses a condition governs, it governs all that it might. That can
only make a rule apply less often than the sentence allows.
"""

from collections.abc import Iterator
from itertools import takewhile
from typing import Literal, NamedTuple

from tiltyard.monsters.lore.english import (
    CONJUNCTIONS,
    COPULAS,
    DETERMINERS,
    NEGATIVE,
    OPENERS,
    PREPOSITIONS,
    RELATIVES,
    RESTRICTING,
    REVERSING,
    Tokens,
    split_tokens,
    word_set,
)
from tiltyard.monsters.lore.glossary import Glossary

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
    found: list[Clause] = []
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
            found.append(Clause(main, (*leading, *after)))
            if after and NEGATIVE.search(" ".join(main)) and after[0].link == "when":
                # What follows "it does not flee when hurt" tells what it does then instead.
                instead = after
    return found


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
    return _ClauseParts(
        tuple(map(parse_subclause, before)),
        tuple(main),
        tuple(map(parse_subclause, after)),
    )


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
