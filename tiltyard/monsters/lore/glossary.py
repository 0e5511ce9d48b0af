"""The words by which lore speaks of one game's actions and circumstances, and of one species."""

import re

from tiltyard.monsters.game.declaration import Circumstance, Declaration, Side
from tiltyard.monsters.lore import english
from tiltyard.monsters.lore.english import PhraseMatcher, Tokens, split_name, stem, tokens, word_set
from tiltyard.monsters.lore.passages import topic_of

HEALTH = "self.health"
_ANY_MONSTER = word_set("creature beast monster species")
_POSSESSIVES = {"its": "it", "their": "they", "his": "he", "her": "she"}
PRONOUNS = frozenset(_POSSESSIVES.values())
_AFTER_A_SUBJECT = (english.OPENERS | english.COPULAS) | word_set(
    ", ; : 's always often must should seldom almost ever"
)
_PAST = re.compile(r"(?<!e)ed$")


class Glossary:
    """The game's names for its actions and flags, with the words that its declaration adds."""

    def __init__(self, declaration: Declaration, side: Side, species: str) -> None:
        self.game, self.name = declaration.name, species
        self.species = tuple(topic_of(species).split())
        self.has_health = side.features.own_ranges.get(HEALTH) == (0, 1)
        others = [name for name, other in declaration.sides.items() if other != side]
        named = {word for name in others for word in tokens(split_name(name))}
        self.foes = english.FOES | named | {word.removesuffix("s") for word in named}

        words = side.glossary.actions
        self.wordings = {name: words.get(name) or (split_name(name),) for name in side.tree.names}
        self.described = frozenset(words)
        self.actions = PhraseMatcher(
            {tokens(split_name(name)): name for name in side.tree.names}
            | {tokens(word): name for name, synonyms in words.items() for word in synonyms},
            _action_key,
            skipping=english.DETERMINERS | self.foes,
        )
        self._paths = side.actions

        flags = (name for name, ends in side.features.own_ranges.items() if ends == (0, 1))
        self.known = side.glossary.circumstances or tuple(
            Circumstance(when=name, words=(split_name(name.partition(".")[2]),))
            for name in flags
            if name != HEALTH
        )
        self.circumstances = PhraseMatcher(
            {tokens(word): entry for entry in self.known for word in entry.words},
            _circumstance_key,
            skipping=english.DETERMINERS,
        )

    def objects_of(self, action: str) -> frozenset[str]:
        """Return the words that may follow an action's name and leave its meaning as it is."""
        above = {name for path in self._paths if action in path for name in path[:-1]}
        nouns = {word for name in above for word in tokens(split_name(name))[1:]}
        return self.foes | english.DETERMINERS | nouns | {"on", "at", "it"}

    def is_about_foes(self, words: Tokens) -> bool:
        """Tell whether these words name the monster's foes and nothing else."""
        return bool(words) and set(words) <= self.foes | english.DETERMINERS

    def has_circumstance(self, words: Tokens) -> bool:
        """Tell whether they name a circumstance. `Close` in `close combat` does not count."""
        named = self.actions.covered(words)
        hits = [hit for hit in self.circumstances.find(words) if hit.start not in named]
        hits = [hit for hit in hits if words[hit.start : hit.start + 2] != ("far", "from")]
        return bool(hits) or any(word.endswith("%") for word in words)

    def normalise(self, text: str, pronouns: frozenset[str] = PRONOUNS) -> Tokens:
        """Tokenise a text, with the monster as `it`. Other pronouns become `something`."""
        raw, words, at = tokens(text), list[str](), 0
        while at < len(raw):
            if size := self._name_length(raw, at):
                words = self._replace_name(words)
                at += size
                if raw[at : at + 1] == ("'s",):
                    words[-1], at = "its" if words[-1] == "it" else "their", at + 1
            else:
                words.append(_resolve_pronoun(raw[at], pronouns))
                at += 1
        line = " ".join(words)
        for idiom, meaning in english.IDIOMS:
            line = " ".join(idiom.sub(meaning, line).split())
        return tuple(line.strip(" ,").split())

    def _name_length(self, raw: Tokens, at: int) -> int:
        """Count the words that name the monster here, which are none in `a ghoul hunter`."""
        size = len(self.species)
        if not size or tuple(map(stem, raw[at : at + size])) != self.species:
            is_short_name = raw[at] in _ANY_MONSTER or (stem(raw[at]),) == self.species[-1:]
            if not (is_short_name and at and raw[at - 1] in ("the", "this")):
                return 0
            size = 1  # "the beast", or "the hound" for a bone hound
        return size if self._ends_the_name(raw, at, at + size) else 0

    def _ends_the_name(self, raw: Tokens, start: int, end: int) -> bool:
        """Tell whether what follows the species' name is no noun that the name describes."""
        if end == len(raw) or raw[end - 1].endswith("s"):
            return True
        after = raw[end]
        if after in _AFTER_A_SUBJECT or stem(after) in english.STOP_WORDS | english.NEGATIONS:
            return True
        if after.endswith(("ly", "ed")) or self.actions.matches_start(raw[end:]):
            return True
        # "The ghoul hunts" has a verb, and so has "a wounded ghoul hunts rats".
        has_determiner = start > 0 and raw[start - 1] in {*english.DETERMINERS, "no"}
        is_last_word = stem(after) == stem(raw[-1])
        return after.endswith("s") and (has_determiner or (start > 0 and not is_last_word))

    def _replace_name(self, before: list[str]) -> list[str]:
        """Return the words before the species' name, with `it` in the place of the name.

        `A wounded ghoul` becomes `when wounded, it`, and `no ghoul` becomes `it never`.
        """
        start = max((at + 1 for at, word in enumerate(before) if word in ",;:"), default=0)
        earlier, phrase = before[:start], before[start:]
        if phrase == ["no"]:
            return [*earlier, "it", "never"]
        if not phrase or phrase[-2:-1] == ["not"]:
            return [*before, "it"]
        if phrase[-1] in english.DETERMINERS:
            return [*before[:-1], "it"]
        adjectives = phrase[1:] if phrase[0] in {*english.DETERMINERS, "no"} else phrase
        if len(adjectives) > 2 or english.OPENERS.intersection(adjectives):
            return [*before, "it"]
        if self._is_a_variant(tuple(adjectives)):
            return [*before, "something"]
        return [*earlier, "when", *adjectives, ",", "it", *(["never"] if phrase[0] == "no" else [])]

    def _is_a_variant(self, adjectives: Tokens) -> bool:
        """Tell a `fire ghoul`, which is another creature, from a `cornered ghoul`."""
        return any(
            not (match.value.when.startswith("self.") or adjectives[match.start].endswith("ed"))
            for match in self.circumstances.find(adjectives)
        )


def _action_key(word: str) -> str:
    """Stem a word, unless it is a past tense or a passive, which describes no habit."""
    return word if _PAST.search(word) else stem(word)


def _circumstance_key(word: str) -> str:
    """Fold only the plural, since `dies` does not mean `dying`."""
    return re.sub(r"(?<=[cs]h)es$|(?<!s)s$", "", word)


def _resolve_pronoun(word: str, pronouns: frozenset[str]) -> str:
    """Return `it` or `its` for one of the monster's pronouns, and any other word as it is."""
    if word in PRONOUNS:
        return "it" if word in pronouns else "something"
    if word in _POSSESSIVES:
        return "its" if _POSSESSIVES[word] in pronouns else "their"
    return word
