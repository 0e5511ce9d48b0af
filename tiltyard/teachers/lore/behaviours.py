"""Reads a sentence of lore as behaviours, in one game's actions and conditions.

A few plain forms are read as they stand. For any other wording, each candidate rule is put as a
sentence, and it is kept only if an entailment model finds that the lore entails it.
"""

import re
from typing import Literal, NamedTuple

from tiltyard.teachers.lore.circumstances import ALWAYS, Unread, read_conditions
from tiltyard.teachers.lore.clauses import Clause, clauses_of
from tiltyard.teachers.lore.english import (
    AFFIRMING,
    COPULAS,
    DENYING,
    DETERMINERS,
    HEDGE,
    NEGATIVE,
    OPENERS,
    one_of,
    word_set,
)
from tiltyard.teachers.lore.entailment import CERTAIN, LIKELY, SURE, Judge, NoModel, sentence_of
from tiltyard.teachers.lore.glossary import Glossary
from tiltyard.teachers.lore.words import Found, Tokens, split, spoken, stem, stems

Verb = Literal["prefer", "avoid"]
Deed = tuple[Verb, tuple[str, ...]]

NO_MODEL = "it is in none of the plain forms, and no entailment model read it"
_NO_ACTION = "it entails none of the game's actions"
_SHORTLIST = 4  # actions or wordings that are asked about, of those that might be meant
_NO_OBJECT = (
    OPENERS
    | COPULAS
    | word_set(
        ", : and or then to into through behind off away up down out about itself than as rather"
    )
)
_LEAD = re.compile(rf"(?:it )?((?:(?:{AFFIRMING}|{DENYING}) )*)(?:an? )?")
_FEARING = one_of(
    """fears?, dreads?, shuns?, (?:is|are) (?:afraid|terrified|scared) of,
    (?:is|are) (?:vulnerable|weak|susceptible) (?:to|against)"""
)
_HARMING = one_of("burns?, harms?, hurts?, sears?, scorches, weakens?, terrifies, frightens?")
_WEAKNESS = re.compile(rf"it {_FEARING}(?: :)? (.+)|(.+) {_HARMING} it")
_KINDS_OF_HARM = word_set("weapon weapons damage magic power water light and or ,")


class Behaviour(NamedTuple):
    verb: Verb
    actions: tuple[str, ...]
    when: str = ALWAYS


class Reader:
    def __init__(self, glossary: Glossary, judge: Judge) -> None:
        self._glossary, self._judge = glossary, judge

    def read(self, sentence: Tokens) -> tuple[list[Behaviour], str | None]:
        """Return its behaviours, and why the rest of it is not understood, if there is a rest."""
        if hedge := HEDGE.search(" ".join(sentence)):
            return [], f'"{hedge[0]}" makes it no statement of a habit'
        found, why = list[Behaviour](), None
        for clause in clauses_of(sentence, self._glossary):
            if not self._is_deed(clause.deed) and (found or clause.conditions):
                return [], "a part of it has no deed, and may take back what the rest says"
            try:
                found += self._read_clause(clause)
            except Unread as unread:
                why = why or str(unread)
            except NoModel:
                return [], NO_MODEL
        return list(dict.fromkeys(found)), why

    def _is_deed(self, deed: Tokens) -> bool:
        has_verb = len(deed) > (1 if deed[:1] == ("it",) else 3)
        return has_verb or bool(self._glossary.actions.among(deed))

    def _read_clause(self, clause: Clause) -> list[Behaviour]:
        deed = clause.deed or ("it",)
        if (feared := self._weakness(clause)) is not None:
            return feared
        if self._lacks_subject(deed):
            deed = ("it", *deed)
        deeds = self._by_form(deed)
        if deeds is None:
            self._refuse_unclear(deed)
        when = read_conditions(clause.conditions, self._glossary, self._judge)
        deeds = deeds or self._by_meaning(deed)
        links = [one.link for one in clause.conditions]
        if "only when" in links:
            if links.count("only when") > 1 or any(verb == "avoid" for verb, _ in deeds):
                raise Unread('the reach of "only" is unclear')
            deeds = [("avoid", actions) for _, actions in deeds]
        return [Behaviour(verb, actions, when) for verb, actions in deeds]

    def _lacks_subject(self, deed: Tokens) -> bool:
        """Tell whether it goes on from a clause before, as `never hides` does."""
        found = self._glossary.actions.among(deed)
        is_verb = bool(found) and found[0].start == 0 and not COPULAS.intersection(deed)
        return deed[0] != "it" and (is_verb or bool(_match_lead(deed)[1]))

    def _by_form(self, deed: Tokens) -> list[Deed] | None:
        """Read `it [never|always|...] ACTION [a foe]`, and lists of those."""
        deeds: list[Deed] = []
        for piece in split(deed, {"and", "then"}):
            lead = _match_lead(piece)
            denials = [
                one for one in re.finditer(f"({AFFIRMING})|{DENYING}", lead[1]) if not one[1]
            ]
            rest = piece[len(lead[0].split()) :]
            actions = [self._action_of(item) for item in split(rest, {",", "or", "nor"})]
            is_after_denial = bool(deeds) and deeds[-1][0] == "avoid" and not lead[0]
            if not (actions and all(actions)) or len(denials) > 1 or is_after_denial:
                return None
            named = tuple(dict.fromkeys(filter(None, actions)))
            if denials or "or" in rest:
                deeds.append(("avoid" if denials else "prefer", named))
            else:
                deeds += [("prefer", (one,)) for one in named]
        return deeds if deed[0] == "it" else None

    def _action_of(self, item: Tokens) -> str | None:
        found = self._glossary.actions.among(item)
        if not found or found[0].start:
            return None
        is_plain = set(item[found[0].end :]) <= self._glossary.objects_of(found[0].meaning)
        return found[0].meaning if is_plain else None

    def _refuse_unclear(self, deed: Tokens) -> None:
        if deed[0] == "its" or not {"it", "its"}.intersection(deed):
            raise Unread("it does not say what the monster itself does")
        if self._glossary.tells_of_circumstance(deed) or "only" in deed[1:]:
            raise Unread("it seems to have a condition, which could not be told from the deed")

    def _by_meaning(self, deed: Tokens) -> list[Deed]:
        negations = len(NEGATIVE.findall(" ".join(deed)))
        verb_at = len(_match_lead(deed)[0].split()) if deed[0] == "it" else None
        mentions = self._glossary.actions.among(deed)
        deeds: list[Deed] = []
        for mention in mentions:
            verb = self._entailed(deed, mention, mention.start == verb_at)
            # A model finds "it flees" in "it flees from nothing", so the words have a veto.
            if verb == "avoid" or (verb and negations % 2 == 0):
                deeds.append((verb, (mention.meaning,)))
        is_named = any(one.start == verb_at for one in mentions)
        if not (deeds or is_named) and verb_at and negations <= 1:
            deeds = self._paraphrased(deed, deed[verb_at:], "avoid" if negations else "prefer")
        if not deeds:
            raise Unread(_NO_ACTION)
        return deeds

    def _entailed(self, deed: Tokens, mention: Found[str], is_verb: bool) -> Verb | None:
        """A bite that is only mentioned is not one that it likes to use."""
        wordings = list(map(_infinitive, self._glossary.wordings[mention.meaning]))
        said = tuple(map(stem, deed[mention.start : mention.end]))
        own = next((one for one in wordings if stems(one) == said), spoken(mention.meaning))
        if not self._has_its_sense(deed, mention, own, wordings):
            return None
        doing = _doing(own) if is_verb else f"The monster likes to {own}."
        premise = sentence_of(deed)
        does, does_not = self._judge.entails([(premise, doing), (premise, _not_doing(own))])
        if max(does, does_not) < SURE or min(does, does_not) > LIKELY:
            return None
        return "prefer" if does > does_not else "avoid"

    def _has_its_sense(
        self, deed: Tokens, mention: Found[str], own: str, wordings: list[str]
    ) -> bool:
        """An object can change a verb's sense: `raises its voice` does not entail `summons`."""
        after = (
            split(deed[mention.end :], {",", "and", "or"})[:1] if mention.end < len(deed) else []
        )
        head = next((one for one in deed[mention.end :] if one not in DETERMINERS), ",")
        if head in _NO_OBJECT | self._glossary.foes or head.endswith("ly"):
            return True
        if mention.meaning not in self._glossary.described:
            return False
        if own == wordings[0]:
            return True
        premise = _doing(" ".join((own, *after[0])))
        others = [one for one in wordings if one != own][:_SHORTLIST]
        return max(self._judge.entails([(premise, _doing(one)) for one in others])) >= SURE

    def _paraphrased(self, deed: Tokens, predicate: Tokens, verb: Verb) -> list[Deed]:
        """Only an action's first wording is asked about, since the others may be ambiguous."""
        glossary = self._glossary
        named = {word: name for name, some in glossary.wordings.items() for word in some}
        named = {word: name for word, name in named.items() if name in glossary.described} or named
        nearest = self._judge.nearest(" ".join(predicate), list(named), len(named))
        names = list(dict.fromkeys(named[one] for one in nearest))[:_SHORTLIST]
        word = _doing if verb == "prefer" else _not_doing
        asked = [word(_infinitive(glossary.wordings[name][0])) for name in names]
        chances = self._judge.entails([(sentence_of(deed), one) for one in asked])
        return [
            (verb, (name,)) for name, one in zip(names, chances, strict=True) if one >= CERTAIN
        ][:1]

    def _weakness(self, clause: Clause) -> list[Behaviour] | None:
        """Return what it avoids for a weakness, or None if the clause states none."""
        deed, glossary = clause.deed, self._glossary
        found = [one for one in glossary.circumstances.among(deed) if one.meaning.if_feared]
        if not found or clause.conditions or not {"it", "its"}.intersection(deed):
            return None
        if form := _WEAKNESS.fullmatch(" ".join(deed)):
            known = {word for one in found for word in deed[one.start : one.end]}
            is_plain = set((form[1] or form[2]).split()) <= known | DETERMINERS | _KINDS_OF_HARM
        if not (form and is_plain):
            if NEGATIVE.search(" ".join(deed)) or glossary.actions.among(deed[:3]):
                return None
            premise = sentence_of(deed)
            found = [one for one in found if self._is_feared(premise, deed[one.start : one.end])]
        return [
            Behaviour("avoid", one.meaning.if_feared, one.meaning.when) for one in found
        ] or None

    def _is_feared(self, premise: str, words: Tokens) -> bool:
        thing = " ".join(words)
        asked = f"The monster is vulnerable to {thing}.", f"The monster is afraid of {thing}."
        return max(self._judge.entails([(premise, one) for one in asked])) >= SURE


def _match_lead(deed: Tokens) -> re.Match[str]:
    """Match the subject and the words such as `never` that stand before the verb."""
    lead = _LEAD.match(" ".join(deed))
    assert lead  # Every part of the pattern is optional.
    return lead


def _infinitive(phrase: str) -> str:
    verb, _, rest = phrase.partition(" ")
    verb = re.sub(
        r"(?<=[cs]h)es$|(?<=ss)es$|(?<=go)es$|(?<!s)s$", "", re.sub(r"(?<=..)ies$", "y", verb)
    )
    return f"{verb} {rest}".strip()


def _doing(phrase: str) -> str:
    verb, _, rest = phrase.partition(" ")
    verb = re.sub(r"(?<=[^aeiou])y$", "ie", verb) + "e" * verb.endswith(("ch", "sh", "ss", "go"))
    return f"The monster {verb}s {rest}".strip() + "."


def _not_doing(phrase: str) -> str:
    return f"The monster does not {phrase}."
