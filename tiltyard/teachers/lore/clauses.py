"""Divides a sentence of lore into clauses, each a deed and the conditions under which it holds.

Where it is unclear which deeds a condition governs, it governs all that it might. That can only
make a rule apply less often than the sentence allows.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from tiltyard.teachers.lore.english import (
    CONJUNCTIONS,
    DETERMINERS,
    FOES,
    OPENERS,
    PREPOSITIONS,
    RELATIVES,
    RESTRICTING,
    REVERSING,
    word_set,
)
from tiltyard.teachers.lore.glossary import Glossary
from tiltyard.teachers.lore.words import Tokens, split

_BEFORE_A_VERB = word_set("it never always rarely seldom often usually then does will avoids")
_AUXILIARIES = word_set("does do will")


class Unread(Exception):
    """What a sentence asks of the monster cannot be told. The text says why."""


class Condition(NamedTuple):
    link: Literal["when", "unless", "only when"]
    words: Tokens


class Clause(NamedTuple):
    deed: Tokens
    conditions: tuple[Condition, ...]


def clauses_of(sentence: Tokens, glossary: Glossary) -> list[Clause]:
    found: list[Clause] = []
    leading: tuple[Condition, ...] = ()
    for whole in split(sentence, {";", "but"}):
        for number, group in enumerate(_groups(whole, glossary)):
            before, deed, after = _divide(group, glossary)
            leading = before or (() if after and not number else leading)
            if "only" in deed and len(after) == 1 and after[0].link == "when":
                deed = tuple(one for one in deed if one != "only")
                after = (after[0]._replace(link="only when"),)
            found.append(Clause(deed, (*leading, *after)))
    return found


def condition_of(words: Tokens) -> Condition:
    if words[0] == "only":
        return Condition("only when", words[1:])
    if words[-1] == "only":
        return Condition("only when", words[:-1])
    return Condition("unless", words[1:]) if words[0] in REVERSING else Condition("when", words)


def _groups(words: Tokens, glossary: Glossary) -> Iterator[Tokens]:
    """Cut at each `and` or comma that follows a whole deed and begins another."""
    start, actions = 0, {one.start for one in glossary.actions.among(words)}
    for at, word in enumerate(words[:-1]):
        if word not in ("and", ",") or words[at + 1] == "and":
            continue
        before, deed, after = _divide(words[start:at], glossary)
        rest = words[at + 1 :]
        next_before, next_deed, _ = _divide(rest, glossary)
        begins_deed = at + 1 in actions or rest[0] in _BEFORE_A_VERB
        is_still_condition = bool(after) and rest[:2] in (("it", "is"), ("it", "has"))
        is_whole_sentence = word == "and" and (words[at - 1] == "," or rest[0] == "it")
        is_new = (
            (after and begins_deed and not is_still_condition)
            or (before and next_before and next_deed)
            or (is_whole_sentence and not after and at + 1 not in actions)
            or (is_whole_sentence and next_deed and words[at - 1] == "," and after)
        )
        if is_new and deed not in ((), ("it",)):
            yield words[start:at]
            start = at + 1
    yield words[start:]


def _divide(
    words: Tokens, glossary: Glossary
) -> tuple[tuple[Condition, ...], Tokens, tuple[Condition, ...]]:
    """Return the conditions before the deed, the deed, and the conditions after it."""
    before, deed, after = list[Tokens](), list[str](), list[Tokens]()
    parts = split(words, {","})
    was_condition = False
    for number, part in enumerate(parts, 1):
        side = after if deed else before
        if not deed and (subject := _subject_after_condition(part, glossary, number == len(parts))):
            before.append(part[: subject - (part[subject - 1] in _AUXILIARIES)])
            part, was_condition = part[subject:], False
        elif not deed and (verb := _verb_after_condition(part, glossary)):
            before.append(part[1:verb])
            part, was_condition = ("it", *part[verb:]), False
        elif was_condition and _continues_condition(part, glossary):
            side[-1] += (",", *part)
            continue
        elif _is_condition(part, glossary):
            side.append(part)
            was_condition = True
            continue
        cut = _condition_start(part, glossary)
        deed += [","] * (len(deed) > 1) + list(part[:cut])
        was_condition = cut < len(part)
        after += [part[cut:]] * was_condition
    return tuple(map(condition_of, before)), tuple(deed), tuple(map(condition_of, after))


def _is_condition(part: Tokens, glossary: Glossary) -> bool:
    first = part[part[0] == "only" and len(part) > 1]
    if first in OPENERS and first not in DETERMINERS:
        return True
    is_bare = not ({"it", "its"}.intersection(part) or glossary.actions.among(part))
    return is_bare and glossary.tells_of_circumstance(part)


def _continues_condition(part: Tokens, glossary: Glossary) -> bool:
    """As `cornered or alone` does after `when hurt,`."""
    is_bare = part[0] not in OPENERS and _is_condition(part, glossary)
    return is_bare or (part[0] in ("or", "and") and not glossary.actions.among(part))


def _subject_after_condition(part: Tokens, glossary: Glossary, is_last: bool) -> int | None:
    """Find where `it` begins the deed in `at night it hides`, which has no comma."""
    if part[part[0] == "only" and len(part) > 1] not in OPENERS:
        return None
    actions = glossary.actions.among(part)
    end = actions[-1].start if actions else len(part) - 1 if is_last else 0
    return next((at for at in range(end - 1, 1, -1) if part[at] == "it"), None)


def _verb_after_condition(part: Tokens, glossary: Glossary) -> int | None:
    """Find where the deed begins in `a ghoul that is hurt never flees`."""
    actions = glossary.actions.among(part)
    if not (actions and part[0] == "it" and part[1] in OPENERS | RELATIVES):
        return None
    verb = actions[0].start
    while part[verb - 1] in _BEFORE_A_VERB | {"not"} and verb > 2:
        verb -= 1
    return verb if verb > 2 else None


def _condition_start(part: Tokens, glossary: Glossary) -> int:
    actions = glossary.actions.among(part)
    named = {at for one in actions for at in range(one.start, one.end)}
    for at, word in enumerate(part[1:], 1):
        rest = part[at:]
        if at in named:
            continue
        if word in CONJUNCTIONS or (word == "only" and rest[1:2] and rest[1] in OPENERS):
            return at
        if word in RELATIVES and (word != "that" or part[at - 1] in FOES):
            return at - (part[at - 1] in FOES)  # The condition is about that creature.
        is_before_action = bool(actions) and actions[0].start > at
        is_condition = word in RESTRICTING or glossary.tells_of_circumstance(rest)
        is_object = is_before_action or glossary.is_about_foes(rest[1:])
        if word in PREPOSITIONS and is_condition and not is_object:
            return at
    return len(part)
