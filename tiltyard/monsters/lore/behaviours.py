"""Reads a sentence of lore as behaviours, in one game's actions and conditions."""

import re
from typing import NamedTuple

from tiltyard.monsters.lore.circumstances import ALWAYS, read_conditions
from tiltyard.monsters.lore.clauses import Clause, Unread, clauses_of
from tiltyard.monsters.lore.deeds import Verb, by_form, by_meaning, lead_of, refuse_unclear
from tiltyard.monsters.lore.english import (
    COPULAS,
    DETERMINERS,
    HEDGE,
    MODALS,
    NEGATIVE,
    one_of,
    word_set,
)
from tiltyard.monsters.lore.entailment import SURE, Judge, NoModel, sentence_of
from tiltyard.monsters.lore.glossary import Glossary
from tiltyard.monsters.lore.words import Tokens

NO_MODEL = "it is in none of the plain forms, and no entailment model read it"
_FEARING = one_of(
    """fears?, dreads?, shuns?, can not (?:abide|bear|stand|endure),
    (?:is|are) (?:afraid|terrified|scared) of,
    (?:is|are) (?:vulnerable|weak|susceptible) (?:to|against)"""
)
_HARMING = one_of("burns?, harms?, hurts?, sears?, scorches, weakens?, terrifies, frightens?")
_WEAKNESS = re.compile(rf"it {_FEARING}(?: :)? (.+)|(.+) {_HARMING} it")
_WITHOUT_A_VERB = word_set("it does do will must still so anyway")
_KINDS_OF_HARM = word_set("weapon weapons damage magic power water light and or ,")


class Behaviour(NamedTuple):
    verb: Verb
    actions: tuple[str, ...]
    when: str = ALWAYS


def read_sentence(
    sentence: Tokens, glossary: Glossary, judge: Judge
) -> tuple[list[Behaviour], str | None]:
    """Return its behaviours, and why the rest of it is not understood, if there is a rest."""
    clauses, why = clauses_of(sentence, glossary), None
    said = " ".join(sentence)
    first, but, rest = said.partition(" but ")
    hedges = set(HEDGE.findall(first))
    if but and hedges and hedges <= MODALS:
        said, why = rest, "its first part tells only what is possible"
        clauses = clauses[len(clauses_of(tuple(first.split()), glossary)) :]
    if hedge := HEDGE.search(said):
        return [], f'"{hedge[0]}" makes it no statement of a habit'
    found: list[Behaviour] = []
    for clause in clauses:
        if not _has_verb(clause.deed, glossary) and (found or clause.conditions):
            return [], "a part of it has no deed, and may take back what the rest says"
        try:
            behaviours, is_whole = _read_clause(clause, glossary, judge)
        except Unread as unread:
            why = why or str(unread)
            if clause.deed[:1] not in (("it",), ("its",)) and "it" in clause.deed:
                break  # It may be the condition of what follows, as in "wound it and it flees".
        except NoModel:
            return [], NO_MODEL
        else:
            found += behaviours
            why = why or (None if is_whole else "it names an action that is in no reading")
    return list(dict.fromkeys(found)), why


def _has_verb(deed: Tokens, glossary: Glossary) -> bool:
    if set(deed) <= _WITHOUT_A_VERB:  # as in "it hates to flee, but it does"
        return False
    return len(deed) > (1 if deed[:1] == ("it",) else 3) or bool(glossary.actions.among(deed))


def _read_clause(clause: Clause, glossary: Glossary, judge: Judge) -> tuple[list[Behaviour], bool]:
    """Return its behaviours, and whether each action that it names is in one of them."""
    if feared := _weaknesses(clause, glossary, judge):
        return feared, True
    deed = _with_subject(clause.deed, glossary)
    if not (deeds := by_form(deed, glossary)):
        refuse_unclear(deed, glossary)
    when = read_conditions(clause.conditions, glossary, judge)
    deeds = deeds or by_meaning(deed, glossary, judge)
    links = [one.link for one in clause.conditions]
    if "only when" in links:
        if links.count("only when") > 1 or any(verb == "avoid" for verb, _ in deeds):
            raise Unread('the reach of "only" is unclear')
        deeds = [("avoid", actions) for _, actions in deeds]
    read = {name for _, actions in deeds for name in actions}
    is_whole = all(one.meaning in read for one in glossary.actions.among(deed))
    return [Behaviour(verb, actions, when) for verb, actions in deeds], is_whole


def _with_subject(deed: Tokens, glossary: Glossary) -> Tokens:
    """A clause such as `never hides` goes on from the one before it."""
    if not deed or deed[0] == "it":
        return deed or ("it",)
    is_verb = glossary.actions.begins(deed)
    is_verb &= not (COPULAS.intersection(deed) or deed[0].endswith("ing"))
    return ("it", *deed) if is_verb or lead_of(deed).size else deed


def _weaknesses(clause: Clause, glossary: Glossary, judge: Judge) -> list[Behaviour]:
    """Return what it avoids for each weakness that the clause states."""
    deed = clause.deed
    named, form = glossary.circumstances.among(deed), _WEAKNESS.fullmatch(" ".join(deed))
    found = [one for one in named if one.meaning.if_feared]
    if form and named and not (found or glossary.actions.among(deed)):
        raise Unread("it states a weakness, for which the game's glossary has no `if_feared`")
    if not found or clause.conditions or not {"it", "its"}.intersection(deed):
        return []
    known = {word for one in found for word in deed[one.start : one.end]}
    if not (form and {*(form[1] or form[2]).split()} <= known | DETERMINERS | _KINDS_OF_HARM):
        # A model takes a simile for harm, even in "steel passes through it like smoke".
        if "like" in deed or NEGATIVE.search(" ".join(deed)) or glossary.actions.among(deed[:3]):
            return []
        found = [one for one in found if _is_feared(deed, deed[one.start : one.end], judge)]
    return [Behaviour("avoid", one.meaning.if_feared, one.meaning.when) for one in found]


def _is_feared(deed: Tokens, words: Tokens, judge: Judge) -> bool:
    ways = "vulnerable to", "afraid of", "harmed by"
    asked = [f"The monster is {how} {' '.join(words)}." for how in ways]
    return max(judge.entails([(sentence_of(deed), one) for one in asked])) >= SURE
