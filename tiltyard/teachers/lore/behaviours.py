"""What a sentence of lore asks of a monster, in one game's conditions and actions."""

from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeVar

from tiltyard.envs.game.sides import Side
from tiltyard.envs.game.teaching import Circumstance
from tiltyard.teachers.lore.passages import topic_of
from tiltyard.teachers.lore.words import (
    NEGATIONS,
    Stems,
    clauses,
    find,
    is_negated,
    spoken,
    stem_set,
    stems,
)

T = TypeVar("T")

_ITSELF = stem_set("it they he she")
# These may stand before a verb that has no subject, as in a list of habits.
_MANNER = NEGATIONS | stem_set(
    "the a an and then but will would does do always often usually sometimes also only first "
    "prefers favours favors likes loves tends tries to"
)
_MERELY_ABLE = stem_set("can may could might")
_CONDITIONAL = stem_set(
    "when whenever if while once unless except provided in at under by against near during for"
)


class Behaviour(NamedTuple):
    verb: Literal["prefer", "avoid"]
    actions: tuple[str, ...]
    when: str = "always"


class Glossary:
    """The game's own words for its actions and flags, and those that its declaration adds."""

    def __init__(self, side: Side, species: str) -> None:
        given, self._species = side.glossary, tuple(topic_of(species).split())
        self._actions = {stems(spoken(name)): name for name in side.tree.names} | {
            stems(word): name for name, words in given.actions.items() for word in words
        }
        flags = (name for name, ends in side.features.own_ranges.items() if ends == (0, 1))
        plain = (Circumstance(when=name, words=(spoken(name.partition(".")[2]),)) for name in flags)
        self._circumstances = {
            stems(word): one for one in given.circumstances or plain for word in one.words
        }

    def habits(self, sentence: str) -> Iterator[Behaviour]:
        """What it says that the monster itself does, or does not do, and when."""
        for parts in clauses(sentence):
            conditions = dict.fromkeys(one for part in parts for one in self._conditions(part))
            for part in parts:
                if part[0] not in _CONDITIONAL or self._has_second_subject(part):
                    yield from self._deeds(part, " and ".join(conditions) or "always")

    def fears(self, sentence: str) -> Iterator[Behaviour]:
        """For a sentence that states a weakness."""
        for _, one in _found(self._circumstances, stems(sentence)):
            if one.if_feared:
                yield Behaviour("avoid", one.if_feared, one.when)

    def _conditions(self, part: Stems) -> Iterator[str]:
        for place, one in _found(self._circumstances, part):
            if opening := [at for at in range(place) if part[at] in _CONDITIONAL]:
                end = self._subjects(part, place)[:1] or [len(part)]
                negated = is_negated(part[opening[0] : end[0]])
                yield f"not ({one.when})" if negated else f"({one.when})"
            elif len(part) <= place + 2:  # as in "Wounded, it flees."
                yield f"({one.when})"

    def _subjects(self, part: Stems, first: int = 0) -> list[int]:
        """Where the monster is named."""
        named = len(self._species)
        return [
            at
            for at in range(first, len(part))
            if part[at] in _ITSELF or (named and part[at : at + named] == self._species)
        ]

    def _has_second_subject(self, part: Stems) -> bool:
        """As in "In sunlight it hides", where no comma ends the condition."""
        return any(at > 1 and part[at - 1] != "the" for at in self._subjects(part)) or any(
            at > 2 for at in self._subjects(part)
        )

    def _deeds(self, part: Stems, when: str) -> Iterator[Behaviour]:
        subjects = self._subjects(part)
        if part[0] in _CONDITIONAL:
            part = part[subjects[-1] :]
        elif subjects and set(part[: subjects[0]]) <= _MANNER:
            part = part[subjects[0] :]
        is_its_own = self._subjects(part)[:1] == [0]
        found = [
            (place, name)
            for place, name in _found(self._actions, part)
            if not _CONDITIONAL & set(part[: place or 1]) and not self._is_its_name(part, place)
        ]
        if not found or not (is_its_own or set(part[: found[0][0]]) <= _MANNER):
            return
        before, after = part[: found[0][0]], part[found[0][0] + 1 :]
        if after[:1] == ("no",):  # "It casts no shadow" may be about anything
            return
        if is_negated(before):
            yield Behaviour("avoid", tuple(dict.fromkeys(name for _, name in found)), when)
        elif not _MERELY_ABLE & set(before):
            yield Behaviour("prefer", (found[0][1],), when)

    def _is_its_name(self, part: Stems, place: int) -> bool:
        return place < len(self._species) and part[: len(self._species)] == self._species


def _found(known: dict[Stems, T], among: Stems) -> list[tuple[int, T]]:
    """In order. Of two phrases that overlap, the longer counts."""
    found: dict[int, T] = {}
    taken: set[int] = set()
    for phrase in sorted(known, key=len, reverse=True):
        if (place := find(phrase, among)) is not None and place not in taken:
            found[place] = known[phrase]
            taken |= set(range(place, place + len(phrase)))
    return sorted(found.items(), key=lambda pair: pair[0])
