"""Reads what a clause says that the monster does, or does not do.

A few plain forms are read as they stand. For any other wording, each candidate is put as a plain
sentence, and it is kept only if an entailment model finds that the clause entails it.
"""

import re
from itertools import takewhile
from typing import Literal, NamedTuple

from tiltyard.monsters.lore.clauses import Unread
from tiltyard.monsters.lore.english import (
    AFFIRMING,
    COPULAS,
    DENYING,
    DETERMINERS,
    NEGATIVE,
    OPENERS,
    word_set,
)
from tiltyard.monsters.lore.entailment import CERTAIN, LIKELY, PROBABLE, SURE, Judge, sentence_of
from tiltyard.monsters.lore.glossary import Glossary
from tiltyard.monsters.lore.words import Found, Tokens, split, spoken, stem, stem_set, stems

Verb = Literal["prefer", "avoid"]
Deed = tuple[Verb, tuple[str, ...]]

_SHORTLIST = 8  # actions that are asked about, for a clause that names none
_LEAD = re.compile(rf"(?:it )?((?:(?:{AFFIRMING}|{DENYING}) )*)(?:an? )?")
_LEAD_WORD = re.compile(f"({AFFIRMING})|{DENYING}")
_NO_OBJECT = (
    OPENERS
    | COPULAS
    | word_set(
        "to into through behind off away up down out about than as for first last twice again much"
    )
)
_TAKING_OBJECTS = stem_set("avoids shuns hates dislikes detests loathes despises stops like enjoy")
_WITHSTANDING = word_set("immune resistant impervious proof impossible hard difficult unaffected")
_OPENS_DENIED = re.compile(r"it (?:never|(?:is|are|does|do|can) (?:not|never)) ")
_WISHES = "likes", "does not want"
_WAYS = word_set("favourite favorite preferred usual signature habit tactic strategy instinct")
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
    if deed[0] != "it" or _why_ambiguous(deed, glossary):
        return []
    deeds: list[Deed] = []
    for piece in split(deed, {"and", "then"}):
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


def _why_ambiguous(deed: Tokens, glossary: Glossary) -> str | None:
    """Say what is wrong with a denial that looks like a plain form and has two meanings."""
    lead, actions = lead_of(deed), glossary.actions.among(deed)
    if not (lead.denials and actions and actions[0].start == lead.size):
        return None
    first = actions[0]
    following = [one.start for one in actions[1:] if deed[one.start - 1] == ","]
    if following and not {"or", "nor"}.intersection(deed):  # "It never hides, flees."
        return "it is unclear how far the denial reaches"
    is_noun = deed[first.start - 1] in ("a", "an") or (
        deed[first.start].endswith("s") and stem(deed[first.start - 1]) in _TAKING_OBJECTS
    )
    if is_noun and not {"use", "uses"}.intersection(deed[: lead.size]):  # "It avoids patrols."
        return f'"{" ".join(deed[first.start : first.end])}" may be what others do'
    return None


def _plain_action(item: Tokens, glossary: Glossary) -> str | None:
    found = glossary.actions.among(item)
    if not found or found[0].start:
        return None
    is_plain = set(item[found[0].end :]) <= glossary.objects_of(found[0].meaning)
    return found[0].meaning if is_plain else None


def refuse_unclear(deed: Tokens, glossary: Glossary) -> None:
    """A model finds `it flees` in `it flees, they insist`, so it is not asked about these."""
    is_about_its_way = deed[0] == "its" and _WAYS.intersection(deed[1:4]) and "is" in deed
    if (deed[0] == "its" and not is_about_its_way) or not {"it", "its"}.intersection(deed):
        raise Unread("it does not say what the monster itself does")
    if why := _why_ambiguous(deed, glossary):
        raise Unread(why)
    if glossary.tells_of_circumstance(deed) and not glossary.actions.among(deed):
        raise Unread("it entails neither a weakness nor one of the game's actions")
    if glossary.tells_of_circumstance(deed) or "only" in deed[1:]:
        raise Unread("it seems to have a condition, which could not be told from the deed")
    for number, part in enumerate(split(deed, {","})):
        # A participle before the deed may be a condition, as in "lacking help, it flees".
        is_participle = number > 0 and part[0].endswith("ing")
        is_manner = is_participle or part[-1].endswith("ly") or _COMPARING.intersection(part)
        is_second_sentence = number and deed[0] == part[0] == "it"
        is_of_it = {"it", "its"}.intersection(part) and not is_second_sentence
        if not (is_manner or is_of_it or glossary.actions.among(part)):
            raise Unread(f'"{" ".join(part)}" may change what it means')


def by_meaning(deed: Tokens, glossary: Glossary, judge: Judge) -> list[Deed]:
    mentions = glossary.actions.among(deed)
    if not mentions and deed[0] == "it":
        return [_paraphrased(deed, glossary, judge)]
    deeds: list[Deed] = []
    ends = {one.end for one in mentions}
    for mention in (one for one in mentions if one.start not in ends):  # not in "blocks retreat"
        if verb := _entailed(deed, mention, glossary, judge):
            deeds.append((verb, (mention.meaning,)))
    if not deeds:
        raise Unread("it does not entail that the monster takes or shuns the action that it names")
    return deeds


def _entailed(deed: Tokens, mention: Found[str], glossary: Glossary, judge: Judge) -> Verb | None:
    """Tell what the clause entails about one action that it mentions, if anything."""
    start = max((at + 1 for at in range(mention.start) if deed[at] == ","), default=0)
    lead = lead_of(deed[start:])
    is_first = start + lead.size == mention.start
    is_next = deed[mention.start - 1] in ("and", "then") and not NEGATIVE.search(" ".join(deed))
    if deed[start] == "it" and (
        is_first or (is_next and glossary.actions.begins(deed[start + lead.size :]))
    ):
        return _entailed_of_verb(deed, mention, bool(lead.denials), glossary, judge)
    return _entailed_of_noun(deed, mention, glossary, judge)


def _entailed_of_verb(
    deed: Tokens, mention: Found[str], is_denied: bool, glossary: Glossary, judge: Judge
) -> Verb | None:
    phrase, after = _phrase_of(deed, mention, glossary), deed[mention.end :]
    tail = tuple(takewhile(lambda word: word not in (",", "and", "or"), after))
    if not set(tail) <= glossary.objects_of(mention.meaning):
        # "It never rests for long" does not mean that it never rests.
        if is_denied and _NO_OBJECT.intersection(tail):
            return None
        # "It flees from dragons" holds only where there are dragons.
        is_of_a_kind = tail[-1].endswith("s") and not (DETERMINERS | glossary.foes) & {*tail}
        if tail[0] == "from" and is_of_a_kind:
            return None
        if not _keeps_its_sense(phrase, tail, mention.meaning, glossary, judge):
            return None
    premise = sentence_of(deed)
    does_not, does = judge.entails([(premise, _not_doing(phrase)), (premise, _doing(phrase))])
    if is_denied and does_not < SURE:  # What it hates to do, it may do all the same.
        does_not, does = judge.entails(
            [(premise, f"The monster {one} to {phrase}.") for one in _WISHES[::-1]]
        )
    if does_not >= SURE and does < LIKELY:
        return "avoid"
    # A model finds `it flees` in `it flees from nothing`, so such words have a veto.
    own = takewhile(lambda word: word not in ("rather", "instead"), after)
    is_vetoed = is_denied or NEGATIVE.search(" ".join(own))
    return "prefer" if does >= SURE and does_not < LIKELY and not is_vetoed else None


def _entailed_of_noun(
    deed: Tokens, mention: Found[str], glossary: Glossary, judge: Judge
) -> Verb | None:
    """A bite that is only mentioned must be one that it uses and likes to, or one that it shuns."""
    own, first = _phrase_of(deed, mention, glossary), glossary.wordings[mention.meaning][0]
    premise = sentence_of(deed)
    # One leading denial may belong to an idiom, as in `never tires of`. Any other has a veto.
    is_vetoed = len(NEGATIVE.findall(" ".join(deed))) > bool(_OPENS_DENIED.match(" ".join(deed)))
    for phrase in dict.fromkeys((own, _infinitive(first))):
        asked = (
            _doing(phrase),
            _not_doing(phrase),
            *(f"The monster {one} to {phrase}." for one in _WISHES),
        )
        does, does_not, likes, dislikes = judge.entails([(premise, one) for one in asked])
        if max(does_not, dislikes) >= SURE and max(does, likes) < LIKELY:
            return None if _is_others_deed(deed, phrase, judge) else "avoid"
        # `It beats a retreat` says that it does so, and not that it likes to.
        is_deed = (
            does >= CERTAIN and phrase == _infinitive(first) and not COPULAS.intersection(deed)
        )
        if does >= SURE and (likes >= PROBABLE or is_deed) and max(does_not, dislikes) < LIKELY:
            return None if is_vetoed else "prefer"
    return None


def _is_others_deed(deed: Tokens, phrase: str, judge: Judge) -> bool:
    """A model finds `it does not stun` in `it is immune to stuns`, where others do the stunning."""
    if _WITHSTANDING.intersection(deed):
        return True
    asked = f"The monster stops others who try to {phrase}."
    return judge.entails([(sentence_of(deed), asked)])[0] >= SURE


def _phrase_of(deed: Tokens, mention: Found[str], glossary: Glossary) -> str:
    """Return the infinitive of the wording that is mentioned, or else the action's own name."""
    said = tuple(map(stem, deed[mention.start : mention.end]))
    wordings = map(_infinitive, glossary.wordings[mention.meaning])
    return next((one for one in wordings if stems(one) == said), spoken(mention.meaning))


def _keeps_its_sense(
    phrase: str, tail: Tokens, name: str, glossary: Glossary, judge: Judge
) -> bool:
    """What follows a verb can change its sense: `throws tantrums` is no way of shooting.

    The glossary's first wording of an action is trusted to have one sense.
    """
    first = _infinitive(glossary.wordings[name][0])
    has_foes = bool(glossary.foes.intersection(tail))
    if name not in glossary.described:
        return has_foes
    if phrase == first:
        return True
    asked = _doing(" ".join((phrase, *tail))), _doing(first)
    return judge.entails([asked])[0] >= (LIKELY if has_foes else SURE)


def _paraphrased(deed: Tokens, glossary: Glossary, judge: Judge) -> Deed:
    """Find the one action that a clause tells of in words that the glossary lacks."""
    lead = lead_of(deed)
    predicate = " ".join(deed[lead.size :])
    if lead.denials > 1 or NEGATIVE.search(predicate):
        raise Unread("it denies something, and names none of the game's actions")
    phrases = {
        name: _infinitive(glossary.wordings[name][0])
        for name in _nearest_actions(predicate, glossary, judge)
    }
    affirmed = _doing(_infinitive(predicate)) if lead.denials else sentence_of(deed)
    chances = judge.entails([(affirmed, _doing(one)) for one in phrases.values()])
    chance, name = max(zip(chances, phrases, strict=True), default=(0, ""))
    if chance < CERTAIN:
        raise Unread("it entails none of the game's actions")
    if not lead.denials:
        return "prefer", (name,)
    # What it never does must be the whole of the action, and not one way of it.
    if judge.entails([(sentence_of(deed), _not_doing(phrases[name]))])[0] < SURE:
        raise Unread("it denies only a part of one of the game's actions")
    return "avoid", (name,)


def _nearest_actions(predicate: str, glossary: Glossary, judge: Judge) -> list[str]:
    """Where a glossary describes some of the actions, only those are candidates."""
    by_wording = {
        wording: name
        for name, wordings in glossary.wordings.items()
        if name in glossary.described or not glossary.described
        for wording in wordings
    }
    nearest = judge.nearest(predicate, list(by_wording), len(by_wording))
    return list(dict.fromkeys(by_wording[one] for one in nearest))[:_SHORTLIST]


def _infinitive(phrase: str) -> str:
    """Turn `parries blows` into `parry blows`."""
    verb, _, rest = phrase.partition(" ")
    verb = re.sub(r"(?<=..)ies$", "y", verb)
    verb = re.sub(r"(?<=[cs]h|ss|go)es$|(?<!s)s$", "", verb)
    return f"{verb} {rest}".strip()


def _doing(phrase: str) -> str:
    """Turn `parry blows` into `The monster parries blows.`"""
    verb, _, rest = phrase.partition(" ")
    verb = re.sub(r"(?<=[^aeiou])y$", "ie", verb)
    ending = "es" if verb.endswith(("ch", "sh", "ss", "go")) else "s"
    return f"The monster {verb}{ending} {rest}".strip() + "."


def _not_doing(phrase: str) -> str:
    return f"The monster does not {phrase}."
