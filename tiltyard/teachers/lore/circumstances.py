"""The words of lore that say when, as a condition of the game's rules."""

from collections.abc import Iterator

from tiltyard.envs.game.sides import Side
from tiltyard.envs.game.teaching import Circumstance
from tiltyard.teachers.lore.words import (
    FILLERS,
    NEGATIONS,
    Phrases,
    Stems,
    is_negated,
    spoken,
    stem_set,
    stems,
)

_REVERSING = stem_set("unless except until")
_CONJUNCTIONS = _REVERSING | stem_set("when whenever if while once provided after before")
_RELATIVES = stem_set("who that which")  # these and the next may as well say where, or how
_PREPOSITIONS = stem_set("in at under by against near during every each")
OPENERS = _CONJUNCTIONS | _RELATIVES | _PREPOSITIONS
_UNKNOWN = "the game's glossary has no words for its condition"
_JOINING = {"and": "and", "nor": "and", "or": "or"}
_OPPOSITE = {"and": "or", "or": "and"}
_UNTELLING = FILLERS | OPENERS | NEGATIONS | stem_set("gets becomes feels very too able possible")


class Unread(Exception):
    """A sentence names an action, but what it asks cannot be told. Its text says why."""


class Circumstances:
    def __init__(self, side: Side, species: Stems) -> None:
        flags = (name for name, ends in side.features.own_ranges.items() if ends == (0, 1))
        plain = (Circumstance(when=name, words=(spoken(name.partition(".")[2]),)) for name in flags)
        known = side.glossary.circumstances or plain
        self.phrases = Phrases({stems(word): one for one in known for word in one.words})
        self._untelling = _UNTELLING | set(species)

    def condition(self, said: Stems) -> str:
        """A guess would have it act at the wrong times, so what is not understood is refused."""
        terms: list[str] = []
        is_reversed = is_binding = is_vague = False
        for joining, piece in _pieces(said):
            joining = _OPPOSITE[joining] if is_reversed and piece[0] not in OPENERS else joining
            if piece[0] in _CONJUNCTIONS:
                is_reversed, is_binding = piece[0] in _REVERSING, True
            own = piece[piece[0] in _REVERSING :]
            if found := self._term(own, is_negated(own) != is_reversed):
                terms += [joining, found]
            elif not set(piece) <= self._untelling:  # "whenever it can" asks nothing
                if is_binding:
                    raise Unread(_UNKNOWN)
                is_vague = True
        if is_vague and not terms:
            raise Unread(_UNKNOWN)
        return " ".join(terms[1:]) or "always"

    def _term(self, piece: Stems, is_denied: bool) -> str:
        found = self.phrases.among(piece)
        known = {word for one in found for word in piece[one.start : one.end]}
        is_of_another = not set(piece) <= self._untelling | known
        if is_of_another and any(one.meaning.when.startswith("self.") for one in found):
            raise Unread("its condition may be about another creature")
        whens = list(dict.fromkeys(f"({one.meaning.when})" for one in found))
        if not (whens and is_denied):
            return " and ".join(whens)
        return f"not {whens[0]}" if len(whens) == 1 else f"not ({' and '.join(whens)})"


def _pieces(said: Stems) -> Iterator[tuple[str, Stems]]:
    """Each with the word that joins it to the one before."""
    joining, piece = "and", list[str]()
    for word in (*said, "and"):
        if piece and (word in _JOINING or (word in _CONJUNCTIONS and piece[-1] not in OPENERS)):
            yield joining, tuple(piece)
            joining, piece = "and", []
        joining = _JOINING.get(word, joining)
        if word not in ("and", "or"):
            piece.append(word)
