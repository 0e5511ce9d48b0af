"""Reads a sentence of lore as behaviours, in one game's actions and conditions."""

import re
from itertools import takewhile
from typing import Literal, NamedTuple

from tiltyard.monsters.lore.clauses import Clause, NotUnderstood, parse_clauses
from tiltyard.monsters.lore.conditions import ALWAYS, read_conditions
from tiltyard.monsters.lore.english import (
    AFFIRMATION,
    COPULAS,
    DENIAL,
    DETERMINERS,
    HEDGE,
    MODALS,
    NEGATIVE,
    OPENERS,
    PhraseMatch,
    Tokens,
    identifier_words,
    one_of,
    split_tokens,
    stem,
    stem_set,
    stems,
    word_set,
)
from tiltyard.monsters.lore.glossary import Glossary
from tiltyard.monsters.lore.models import (
    CERTAIN,
    LIKELY,
    PROBABLE,
    SURE,
    NliModel,
    NliUnavailable,
    to_premise,
)

NEEDS_NLI = "it is in none of the plain forms, and no entailment model read it"
_FEARING = one_of(
    """fears?, dreads?, shuns?, can not (?:abide|bear|stand|endure),
    (?:is|are) (?:afraid|terrified|scared) of,
    (?:is|are) (?:vulnerable|weak|susceptible) (?:to|against)"""
)
_HARMING = one_of("burns?, harms?, hurts?, sears?, scorches, weakens?, terrifies, frightens?")
_WEAKNESS = re.compile(rf"it {_FEARING}(?: :)? (.+)|(.+) {_HARMING} it")
_WITHOUT_A_VERB = word_set("it does do will must still so anyway")
_KINDS_OF_HARM = word_set("weapon weapons damage magic power water light and or ,")

Verb = Literal["prefer", "avoid"]
_Preference = tuple[Verb, tuple[str, ...]]

_SHORTLIST = 8  # actions that are asked about, for a clause that names none
_PREFIX = re.compile(rf"(?:it )?((?:(?:{AFFIRMATION}|{DENIAL}) )*)(?:an? )?")
_PREFIX_WORD = re.compile(f"({AFFIRMATION})|{DENIAL}")
_NO_OBJECT = (
    OPENERS
    | COPULAS
    | word_set(
        "to into through behind off away up down out about than as for first last twice again much"
    )
)
_TRANSITIVE_VERBS = stem_set(
    "avoids shuns hates dislikes detests loathes despises stops like enjoy"
)
_IMMUNITY_WORDS = word_set("immune resistant impervious proof impossible hard difficult unaffected")
_OPENS_DENIED = re.compile(r"it (?:never|(?:is|are|does|do|can) (?:not|never)) ")
_WISHES = "likes", "does not want"
_HABIT_NOUNS = word_set(
    "favourite favorite preferred usual signature habit tactic strategy instinct"
)
_COMPARING = word_set("like unlike as instead rather")


class Behaviour(NamedTuple):
    verb: Verb
    actions: tuple[str, ...]
    when: str = ALWAYS


def read_sentence(
    sentence: Tokens, glossary: Glossary, judge: NliModel
) -> tuple[list[Behaviour], str | None]:
    """Return its behaviours, and why the rest of it is not understood, if there is a rest."""
    clauses, why = parse_clauses(sentence, glossary), None
    said = " ".join(sentence)
    first, but, rest = said.partition(" but ")
    hedges = set(HEDGE.findall(first))
    if but and hedges and hedges <= MODALS:
        said, why = rest, "its first part tells only what is possible"
        clauses = clauses[len(parse_clauses(tuple(first.split()), glossary)) :]
    if hedge := HEDGE.search(said):
        return [], f'"{hedge[0]}" makes it no statement of a habit'
    found: list[Behaviour] = []
    for clause in clauses:
        if not _has_verb(clause.deed, glossary) and (found or clause.conditions):
            return [], "a part of it has no deed, and may take back what the rest says"
        try:
            behaviours, is_whole = _read_clause(clause, glossary, judge)
        except NotUnderstood as unread:
            why = why or str(unread)
            if clause.deed[:1] not in (("it",), ("its",)) and "it" in clause.deed:
                break  # It may be the condition of what follows, as in "wound it and it flees".
        except NliUnavailable:
            return [], NEEDS_NLI
        else:
            found += behaviours
            why = why or (None if is_whole else "it names an action that is in no reading")
    return list(dict.fromkeys(found)), why


def _has_verb(deed: Tokens, glossary: Glossary) -> bool:
    if set(deed) <= _WITHOUT_A_VERB:  # as in "it hates to flee, but it does"
        return False
    return len(deed) > (1 if deed[:1] == ("it",) else 3) or bool(glossary.actions.among(deed))


def _read_clause(
    clause: Clause, glossary: Glossary, judge: NliModel
) -> tuple[list[Behaviour], bool]:
    """Return its behaviours, and whether each action that it names is in one of them."""
    if feared := _read_weaknesses(clause, glossary, judge):
        return feared, True
    deed = _add_subject(clause.deed, glossary)
    if not (deeds := _match_plain_form(deed, glossary)):
        _require_clear(deed, glossary)
    when = read_conditions(clause.conditions, glossary, judge)
    deeds = deeds or _infer_preferences(deed, glossary, judge)
    links = [one.link for one in clause.conditions]
    if "only when" in links:
        if links.count("only when") > 1 or any(verb == "avoid" for verb, _ in deeds):
            raise NotUnderstood('the reach of "only" is unclear')
        deeds = [("avoid", actions) for _, actions in deeds]
    read = {name for _, actions in deeds for name in actions}
    is_whole = all(one.meaning in read for one in glossary.actions.among(deed))
    return [Behaviour(verb, actions, when) for verb, actions in deeds], is_whole


def _add_subject(deed: Tokens, glossary: Glossary) -> Tokens:
    """A clause such as `never hides` goes on from the one before it."""
    if not deed or deed[0] == "it":
        return deed or ("it",)
    is_verb = glossary.actions.begins(deed)
    is_verb &= not (COPULAS.intersection(deed) or deed[0].endswith("ing"))
    return ("it", *deed) if is_verb or verb_prefix(deed).size else deed


def _read_weaknesses(clause: Clause, glossary: Glossary, judge: NliModel) -> list[Behaviour]:
    """Return what it avoids for each weakness that the clause states."""
    deed = clause.deed
    named, form = glossary.circumstances.among(deed), _WEAKNESS.fullmatch(" ".join(deed))
    found = [one for one in named if one.meaning.if_feared]
    if form and named and not (found or glossary.actions.among(deed)):
        raise NotUnderstood(
            "it states a weakness, for which the game's glossary has no `if_feared`"
        )
    if not found or clause.conditions or not {"it", "its"}.intersection(deed):
        return []
    known = {word for one in found for word in deed[one.start : one.end]}
    if not (form and {*(form[1] or form[2]).split()} <= known | DETERMINERS | _KINDS_OF_HARM):
        # A model takes a simile for harm, even in "steel passes through it like smoke".
        if "like" in deed or NEGATIVE.search(" ".join(deed)) or glossary.actions.among(deed[:3]):
            return []
        found = [one for one in found if _is_feared(deed, deed[one.start : one.end], judge)]
    return [Behaviour("avoid", one.meaning.if_feared, one.meaning.when) for one in found]


def _is_feared(deed: Tokens, words: Tokens, judge: NliModel) -> bool:
    ways = "vulnerable to", "afraid of", "harmed by"
    asked = [f"The monster is {how} {' '.join(words)}." for how in ways]
    return max(judge.entails([(to_premise(deed), one) for one in asked])) >= SURE


class VerbPrefix(NamedTuple):
    """These are the subject and the words, such as `never`, that stand before a verb."""

    size: int
    denials: int


def verb_prefix(words: Tokens) -> VerbPrefix:
    found = _PREFIX.match(" ".join(words))
    assert found  # Every part of the pattern is optional.
    denials = sum(not one[1] for one in _PREFIX_WORD.finditer(found[1]))
    return VerbPrefix(len(found[0].split()), denials)


def _match_plain_form(deed: Tokens, glossary: Glossary) -> list[_Preference]:
    """Read `it [never|always|...] ACTION [its foes]`, and lists of those. Else return nothing."""
    if deed[0] != "it" or _why_ambiguous(deed, glossary):
        return []
    deeds: list[_Preference] = []
    for piece in split_tokens(deed, {"and", "then"}):
        lead = verb_prefix(piece)
        rest = piece[lead.size :]
        actions = [_plain_action(item, glossary) for item in split_tokens(rest, {",", "or", "nor"})]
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
    lead, actions = verb_prefix(deed), glossary.actions.among(deed)
    if not (lead.denials and actions and actions[0].start == lead.size):
        return None
    first = actions[0]
    following = [one.start for one in actions[1:] if deed[one.start - 1] == ","]
    if following and not {"or", "nor"}.intersection(deed):  # "It never hides, flees."
        return "it is unclear how far the denial reaches"
    is_noun = deed[first.start - 1] in ("a", "an") or (
        deed[first.start].endswith("s") and stem(deed[first.start - 1]) in _TRANSITIVE_VERBS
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


def _require_clear(deed: Tokens, glossary: Glossary) -> None:
    """A model finds `it flees` in `it flees, they insist`, so it is not asked about these."""
    is_about_its_way = deed[0] == "its" and _HABIT_NOUNS.intersection(deed[1:4]) and "is" in deed
    if (deed[0] == "its" and not is_about_its_way) or not {"it", "its"}.intersection(deed):
        raise NotUnderstood("it does not say what the monster itself does")
    if why := _why_ambiguous(deed, glossary):
        raise NotUnderstood(why)
    if glossary.tells_of_circumstance(deed) and not glossary.actions.among(deed):
        raise NotUnderstood("it entails neither a weakness nor one of the game's actions")
    if glossary.tells_of_circumstance(deed) or "only" in deed[1:]:
        raise NotUnderstood("it seems to have a condition, which could not be told from the deed")
    for number, part in enumerate(split_tokens(deed, {","})):
        # A participle before the deed may be a condition, as in "lacking help, it flees".
        is_participle = number > 0 and part[0].endswith("ing")
        is_manner = is_participle or part[-1].endswith("ly") or _COMPARING.intersection(part)
        is_second_sentence = number and deed[0] == part[0] == "it"
        is_of_it = {"it", "its"}.intersection(part) and not is_second_sentence
        if not (is_manner or is_of_it or glossary.actions.among(part)):
            raise NotUnderstood(f'"{" ".join(part)}" may change what it means')


def _infer_preferences(deed: Tokens, glossary: Glossary, judge: NliModel) -> list[_Preference]:
    mentions = glossary.actions.among(deed)
    if not mentions and deed[0] == "it":
        return [_infer_paraphrase(deed, glossary, judge)]
    deeds: list[_Preference] = []
    ends = {one.end for one in mentions}
    for mention in (one for one in mentions if one.start not in ends):  # not in "blocks retreat"
        if verb := _infer_mention(deed, mention, glossary, judge):
            deeds.append((verb, (mention.meaning,)))
    if not deeds:
        raise NotUnderstood(
            "it does not entail that the monster takes or shuns the action that it names"
        )
    return deeds


def _infer_mention(
    deed: Tokens, mention: PhraseMatch[str], glossary: Glossary, judge: NliModel
) -> Verb | None:
    """Tell what the clause entails about one action that it mentions, if anything."""
    start = max((at + 1 for at in range(mention.start) if deed[at] == ","), default=0)
    lead = verb_prefix(deed[start:])
    is_first = start + lead.size == mention.start
    is_next = deed[mention.start - 1] in ("and", "then") and not NEGATIVE.search(" ".join(deed))
    if deed[start] == "it" and (
        is_first or (is_next and glossary.actions.begins(deed[start + lead.size :]))
    ):
        return _infer_from_verb(deed, mention, bool(lead.denials), glossary, judge)
    return _infer_from_noun(deed, mention, glossary, judge)


def _infer_from_verb(
    deed: Tokens, mention: PhraseMatch[str], is_denied: bool, glossary: Glossary, judge: NliModel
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
        if not _keeps_word_sense(phrase, tail, mention.meaning, glossary, judge):
            return None
    premise = to_premise(deed)
    does_not, does = judge.entails([(premise, _negative(phrase)), (premise, _affirmative(phrase))])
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


def _infer_from_noun(
    deed: Tokens, mention: PhraseMatch[str], glossary: Glossary, judge: NliModel
) -> Verb | None:
    """A bite that is only mentioned must be one that it uses and likes to, or one that it shuns."""
    own, first = _phrase_of(deed, mention, glossary), glossary.wordings[mention.meaning][0]
    premise = to_premise(deed)
    # One leading denial may belong to an idiom, as in `never tires of`. Any other has a veto.
    is_vetoed = len(NEGATIVE.findall(" ".join(deed))) > bool(_OPENS_DENIED.match(" ".join(deed)))
    for phrase in dict.fromkeys((own, _infinitive(first))):
        asked = (
            _affirmative(phrase),
            _negative(phrase),
            *(f"The monster {one} to {phrase}." for one in _WISHES),
        )
        does, does_not, likes, dislikes = judge.entails([(premise, one) for one in asked])
        if max(does_not, dislikes) >= SURE and max(does, likes) < LIKELY:
            return None if _is_done_by_others(deed, phrase, judge) else "avoid"
        # `It beats a retreat` says that it does so, and not that it likes to.
        is_deed = (
            does >= CERTAIN and phrase == _infinitive(first) and not COPULAS.intersection(deed)
        )
        if does >= SURE and (likes >= PROBABLE or is_deed) and max(does_not, dislikes) < LIKELY:
            return None if is_vetoed else "prefer"
    return None


def _is_done_by_others(deed: Tokens, phrase: str, judge: NliModel) -> bool:
    """A model finds `it does not stun` in `it is immune to stuns`, where others do the stunning."""
    if _IMMUNITY_WORDS.intersection(deed):
        return True
    asked = f"The monster stops others who try to {phrase}."
    return judge.entails([(to_premise(deed), asked)])[0] >= SURE


def _phrase_of(deed: Tokens, mention: PhraseMatch[str], glossary: Glossary) -> str:
    """Return the infinitive of the wording that is mentioned, or else the action's own name."""
    said = tuple(map(stem, deed[mention.start : mention.end]))
    wordings = map(_infinitive, glossary.wordings[mention.meaning])
    return next((one for one in wordings if stems(one) == said), identifier_words(mention.meaning))


def _keeps_word_sense(
    phrase: str, tail: Tokens, name: str, glossary: Glossary, judge: NliModel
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
    asked = _affirmative(" ".join((phrase, *tail))), _affirmative(first)
    return judge.entails([asked])[0] >= (LIKELY if has_foes else SURE)


def _infer_paraphrase(deed: Tokens, glossary: Glossary, judge: NliModel) -> _Preference:
    """Find the one action that a clause tells of in words that the glossary lacks."""
    lead = verb_prefix(deed)
    predicate = " ".join(deed[lead.size :])
    if lead.denials > 1 or NEGATIVE.search(predicate):
        raise NotUnderstood("it denies something, and names none of the game's actions")
    phrases = {
        name: _infinitive(glossary.wordings[name][0])
        for name in _nearest_actions(predicate, glossary, judge)
    }
    affirmed = _affirmative(_infinitive(predicate)) if lead.denials else to_premise(deed)
    chances = judge.entails([(affirmed, _affirmative(one)) for one in phrases.values()])
    chance, name = max(zip(chances, phrases, strict=True), default=(0, ""))
    if chance < CERTAIN:
        raise NotUnderstood("it entails none of the game's actions")
    if not lead.denials:
        return "prefer", (name,)
    # What it never does must be the whole of the action, and not one way of it.
    if judge.entails([(to_premise(deed), _negative(phrases[name]))])[0] < SURE:
        raise NotUnderstood("it denies only a part of one of the game's actions")
    return "avoid", (name,)


def _nearest_actions(predicate: str, glossary: Glossary, judge: NliModel) -> list[str]:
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


def _affirmative(phrase: str) -> str:
    """Turn `parry blows` into `The monster parries blows.`"""
    verb, _, rest = phrase.partition(" ")
    verb = re.sub(r"(?<=[^aeiou])y$", "ie", verb)
    ending = "es" if verb.endswith(("ch", "sh", "ss", "go")) else "s"
    return f"The monster {verb}{ending} {rest}".strip() + "."


def _negative(phrase: str) -> str:
    return f"The monster does not {phrase}."
