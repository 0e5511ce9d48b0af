"""The words by which lore speaks of one game's actions and circumstances, and of one species."""

import re

from tiltyard.envs.game.declaration import Declaration
from tiltyard.envs.game.sides import Side
from tiltyard.envs.game.teaching import Circumstance
from tiltyard.teachers.lore.english import COPULAS, DETERMINERS, FOES, IDIOMS, OPENERS, word_set
from tiltyard.teachers.lore.passages import topic_of
from tiltyard.teachers.lore.words import FILLERS, NEGATIONS, Phrases, Tokens, spoken, stem, tokens

HEALTH = "self.health"
_ANY_MONSTER = word_set("creature beast monster")
_POSSESSIVES = {"its": "it", "their": "they", "his": "he", "her": "she"}
PRONOUNS = frozenset(_POSSESSIVES.values())
_AFTER_A_SUBJECT = (
    OPENERS | COPULAS | word_set(", ; : 's always often must should seldom almost ever")
)
_PAST = re.compile(r"(?<!e)ed$")


def _action_key(word: str) -> str:
    """A past tense or a passive, as in `it is charmed`, tells of no habit."""
    return word if _PAST.search(word) else stem(word)


def _circumstance_key(word: str) -> str:
    """Only the plural is folded, since `dies` does not mean `dying`."""
    return re.sub(r"(?<=[cs]h)es$|(?<!s)s$", "", word)


class Glossary:
    """It has the game's own names for its actions and flags, and what its declaration adds."""

    def __init__(self, declaration: Declaration, side: Side, species: str) -> None:
        self.game, self.name = declaration.name, species
        self.species = tuple(topic_of(species).split())
        self.has_health = side.features.own_ranges.get(HEALTH) == (0, 1)
        others = [name for name, one in declaration.sides.items() if one != side]
        named = {word for name in others for word in tokens(spoken(name))}
        self.foes = FOES | named | {word.removesuffix("s") for word in named}

        words = side.glossary.actions
        self.wordings = {name: words.get(name) or (spoken(name),) for name in side.tree.names}
        self.described = frozenset(words)
        self.actions = Phrases(
            {tokens(spoken(name)): name for name in side.tree.names}
            | {tokens(word): name for name, some in words.items() for word in some},
            _action_key,
            skipping=DETERMINERS,
        )
        self._paths = side.actions

        flags = (name for name, ends in side.features.own_ranges.items() if ends == (0, 1))
        self.known = side.glossary.circumstances or tuple(
            Circumstance(when=name, words=(spoken(name.partition(".")[2]),))
            for name in flags
            if name != HEALTH
        )
        self.circumstances = Phrases(
            {tokens(word): one for one in self.known for word in one.words},
            _circumstance_key,
            skipping=DETERMINERS,
        )

    def objects_of(self, action: str) -> frozenset[str]:
        """Return the words that may follow an action's name and leave its meaning as it is."""
        above = {name for path in self._paths if action in path for name in path[:-1]}
        nouns = {word for name in above for word in tokens(spoken(name))[1:]}
        return self.foes | DETERMINERS | nouns | {"on", "at", "it"}

    def is_about_foes(self, words: Tokens) -> bool:
        return bool(words) and set(words) <= self.foes | DETERMINERS

    def tells_of_circumstance(self, words: Tokens) -> bool:
        """A word within an action's phrase, as `close` is in `close combat`, does not count."""
        named = {at for one in self.actions.among(words) for at in range(one.start, one.end)}
        found = [one for one in self.circumstances.among(words) if one.start not in named]
        found = [one for one in found if words[one.start : one.start + 2] != ("far", "from")]
        return bool(found) or any(word.endswith("%") for word in words)

    def normalise(self, text: str, pronouns: frozenset[str] = PRONOUNS) -> Tokens:
        """Return its tokens, with the monster as `it`. Other pronouns become `something`."""
        said, found, at = tokens(text), list[str](), 0
        while at < len(said):
            word, size = said[at], self._name_length(said, at)
            if size:
                found = self._with_it(found)
                if said[at + size : at + size + 1] == ("'s",):
                    found[-1], size = "its", size + 1
            elif word in PRONOUNS:
                found.append("it" if word in pronouns else "something")
            elif word in _POSSESSIVES:
                found.append("its" if _POSSESSIVES[word] in pronouns else "their")
            else:
                found.append(word)
            at += size or 1
        line = " ".join(found)
        for idiom, meaning in IDIOMS:
            line = " ".join(idiom.sub(meaning, line).split())
        return tuple(line.strip(" ,").split())

    def _name_length(self, said: Tokens, at: int) -> int:
        """Count the words that name the monster here. `A ghoul hunter` names another."""
        size = len(self.species) * (
            tuple(map(stem, said[at:][: len(self.species)])) == self.species
        )
        if not size and at and said[at - 1] in ("the", "this"):
            size = int(said[at] in _ANY_MONSTER or (stem(said[at]),) == self.species[-1:])
        if not size or at + size == len(said):
            return size
        after = said[at + size]
        is_verb = after.endswith(("ly", "ed")) or said[at + size - 1].endswith("s")
        is_verb |= after.endswith("s") and at > 0 and said[at - 1] in {*DETERMINERS, "no"}
        is_verb |= any(one.start == 0 for one in self.actions.among(said[at + size :]))
        is_verb |= after.endswith("s") and stem(after) != stem(said[-1]) and at > 0
        return size * (is_verb or after in _AFTER_A_SUBJECT or stem(after) in FILLERS | NEGATIONS)

    @staticmethod
    def _with_it(before: list[str]) -> list[str]:
        """`A wounded ghoul` becomes `when wounded, it`, and `no ghoul` becomes `it never`."""
        start = max((at + 1 for at, one in enumerate(before) if one in ",;:"), default=0)
        own = before[start:]
        if own == ["no"]:
            return [*before[:start], "it", "never"]
        if "not" in own[-2:-1]:
            return [*before, "it"]
        if own[-1:] and own[-1] in DETERMINERS:
            return [*before[:-1], "it"]
        adjectives = own[1:] if own[:1] and own[0] in DETERMINERS else own
        if 1 <= len(adjectives) <= 2 and not OPENERS.intersection(adjectives):
            return [*before[:start], "when", *adjectives, ",", "it"]
        return [*before, "it"]
