"""Reads what a clause says that the monster does, or does not do.

A few plain forms are read as they stand. For any other wording, each candidate is put as a plain
sentence, and it is kept only if an entailment model finds that the clause entails it.
"""

import re
from typing import Literal, NamedTuple

from tiltyard.teachers.lore.clauses import Unread
from tiltyard.teachers.lore.english import (
    AFFIRMING,
    COPULAS,
    DENYING,
    NEGATIVE,
    OPENERS,
    word_set,
)
from tiltyard.teachers.lore.entailment import CERTAIN, LIKELY, SURE, Judge, sentence_of
from tiltyard.teachers.lore.glossary import Glossary
from tiltyard.teachers.lore.words import Found, Tokens, split, spoken, stem, stems

Verb = Literal["prefer", "avoid"]
Deed = tuple[Verb, tuple[str, ...]]

_SHORTLIST = 4  # actions that are asked about, for a clause that names none
_LEAD = re.compile(rf"(?:it )?((?:(?:{AFFIRMING}|{DENYING}) )*)(?:an? )?")
_LEAD_WORD = re.compile(f"({AFFIRMING})|{DENYING}")
_NO_OBJECT = (
    OPENERS
    | COPULAS
    | word_set(
        "to into through behind off away up down out about than as for first last twice again much"
    )
)
_COMPARING = word_set("like unlike as instead rather")


class Lead(NamedTuple):
    """These are the subject and the words, such as `never`, that stand before a verb."""

    size: int
    denials: int


def lead_of(words: Tokens) -> Lead:
    found = _LEAD.match(" ".join(words))
    assert found  # Every part of the pattern is optional.
    denials = sum(not one[1] for one in _LEAD_WORD.finditer(found[1]))
    return Lead(len(found[0].split()), denials)


def by_form(deed: Tokens, glossary: Glossary) -> list[Deed]:
    """Read `it [never|always|...] ACTION [its foes]`, and lists of those. Else return nothing."""
    deeds: list[Deed] = []
    for piece in split(deed, {"and", "then"}) if deed[0] == "it" else ():
        lead = lead_of(piece)
        rest = piece[lead.size :]
        actions = [_plain_action(item, glossary) for item in split(rest, {",", "or", "nor"})]
        is_after_denial = bool(deeds) and deeds[-1][0] == "avoid" and not lead.size
        if not (actions and all(actions)) or lead.denials > 1 or is_after_denial:
            return []
        named = tuple(dict.fromkeys(filter(None, actions)))
        if lead.denials or "or" in rest:
            deeds.append(("avoid" if lead.denials else "prefer", named))
        else:
            deeds += [("prefer", (one,)) for one in named]
    return deeds


def _plain_action(item: Tokens, glossary: Glossary) -> str | None:
    found = glossary.actions.among(item)
    if not found or found[0].start:
        return None
    is_plain = set(item[found[0].end :]) <= glossary.objects_of(found[0].meaning)
    return found[0].meaning if is_plain else None


def refuse_unclear(deed: Tokens, glossary: Glossary) -> None:
    """A model finds `it flees` in `it flees, they insist`, so it is not asked about these."""
    if deed[0] == "its" or not {"it", "its"}.intersection(deed):
        raise Unread("it does not say what the monster itself does")
    if glossary.tells_of_circumstance(deed) and not glossary.actions.among(deed):
        raise Unread("it entails neither a weakness nor one of the game's actions")
    if glossary.tells_of_circumstance(deed) or "only" in deed[1:]:
        raise Unread("it seems to have a condition, which could not be told from the deed")
    for number, part in enumerate(split(deed, {","})):
        is_manner = _COMPARING.intersection(part) or part[0].endswith(("ing", "ly"))
        is_second_sentence = number and deed[0] == part[0] == "it"
        is_of_it = {"it", "its"}.intersection(part) and not is_second_sentence
        if not (is_manner or is_of_it or glossary.actions.among(part)):
            raise Unread(f'"{" ".join(part)}" may change what it means')


def by_meaning(deed: Tokens, glossary: Glossary, judge: Judge) -> list[Deed]:
    mentions = glossary.actions.among(deed)
    verbs = [_entailed(deed, one, glossary, judge) for one in mentions]
    deeds: list[Deed] = [
        (verb, (one.meaning,)) for verb, one in zip(verbs, mentions, strict=True) if verb
    ]
    if not mentions and deed[0] == "it":
        return _paraphrased(deed, glossary, judge)
    if not deeds:
        raise Unread("it does not entail that the monster takes or shuns the action that it names")
    return deeds


def _entailed(deed: Tokens, mention: Found[str], glossary: Glossary, judge: Judge) -> Verb | None:
    start = max((at + 1 for at in range(mention.start) if deed[at] == ","), default=0)
    own = deed[start : mention.start]
    lead = lead_of(deed[start:])
    is_verb = own[:1] == ("it",) and lead.size == len(own)
    after = deed[mention.end :]
    tail = next(iter(split((".", *after), {",", "and", "or"})))[1:]
    wordings = [_infinitive(one) for one in glossary.wordings[mention.meaning]]
    said = tuple(map(stem, deed[mention.start : mention.end]))
    phrase = next((one for one in wordings if stems(one) == said), spoken(mention.meaning))
    if is_verb and not set(tail) <= glossary.objects_of(mention.meaning):
        # "It never rests for long" does not mean that it never rests.
        if lead.denials and _NO_OBJECT.intersection(tail):
            return None
        if not _keeps_its_sense(phrase, tail, mention.meaning, glossary, judge):
            return None

    # A bite that is only mentioned must be one that it uses, and likes to use.
    asked = [
        _not_doing(phrase),
        _doing(phrase),
        *[f"The monster likes to {phrase}."] * (not is_verb),
    ]
    does_not, *does = judge.entails([(sentence_of(deed), one) for one in asked])
    if does_not >= SURE and does[0] < LIKELY:
        return "avoid"
    # A model finds `it flees` in `it flees from nothing`, so such words have a veto.
    rest = after if is_verb else deed
    is_denied = (is_verb and lead.denials) or NEGATIVE.search(" ".join(rest))
    return "prefer" if min(does) >= SURE and does_not < LIKELY and not is_denied else None


def _keeps_its_sense(
    phrase: str, tail: Tokens, name: str, glossary: Glossary, judge: Judge
) -> bool:
    """What follows a verb can change its sense: `throws tantrums` is no way of shooting.

    The glossary's first wording of an action is trusted to have one sense.
    """
    first = _infinitive(glossary.wordings[name][0])
    if name not in glossary.described or phrase == first:
        is_trusted = name in glossary.described and tail[0] != "its"  # as in `rests its chin`
        return is_trusted or bool(glossary.foes.intersection(tail))
    return judge.entails([(_doing(" ".join((phrase, *tail))), _doing(first))])[0] >= SURE


def _paraphrased(deed: Tokens, glossary: Glossary, judge: Judge) -> list[Deed]:
    """Find the one action that a clause tells of in words that the glossary lacks."""
    lead = lead_of(deed)
    predicate = " ".join(deed[lead.size :])
    if lead.denials > 1 or NEGATIVE.search(predicate):
        raise Unread("it denies something, and names none of the game's actions")
    names = glossary.described or glossary.wordings
    named = {
        word: name
        for name in glossary.wordings
        if name in names
        for word in glossary.wordings[name]
    }
    nearest = judge.nearest(predicate, list(named), len(named))
    shortlist = list(dict.fromkeys(named[one] for one in nearest))[:_SHORTLIST]
    phrases = [_infinitive(glossary.wordings[name][0]) for name in shortlist]
    affirmed = _doing(_infinitive(predicate)) if lead.denials else sentence_of(deed)
    chances = judge.entails([(affirmed, _doing(one)) for one in phrases])
    found = [at for at, chance in enumerate(chances) if chance >= SURE]
    if len(found) != 1 or max(chances) < CERTAIN:
        raise Unread(f"it entails {'several' if found[1:] else 'none'} of the game's actions")
    # What it never does must be the whole of the action, and not one way of it.
    if (
        lead.denials
        and judge.entails([(sentence_of(deed), _not_doing(phrases[found[0]]))])[0] < SURE
    ):
        raise Unread("it denies only a part of one of the game's actions")
    return [("avoid" if lead.denials else "prefer", (shortlist[found[0]],))]


def _infinitive(phrase: str) -> str:
    verb, _, rest = phrase.partition(" ")
    verb = re.sub(r"(?<=..)ies$", "y", verb)
    return f"{re.sub(r'(?<=[cs]h|ss|go)es$|(?<!s)s$', '', verb)} {rest}".strip()


def _doing(phrase: str) -> str:
    verb, _, rest = phrase.partition(" ")
    verb = re.sub(r"(?<=[^aeiou])y$", "ie", verb) + "e" * verb.endswith(("ch", "sh", "ss", "go"))
    return f"The monster {verb}s {rest}".strip() + "."


def _not_doing(phrase: str) -> str:
    return f"The monster does not {phrase}."
