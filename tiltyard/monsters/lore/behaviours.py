"""Reads a sentence of lore as behaviours, in one game's actions and conditions.

A few plain forms are read as they stand. For any other wording, each candidate is put as a plain
sentence, and it is kept only if an entailment model finds that the clause entails it.
"""

import re
from itertools import takewhile
from typing import Literal, NamedTuple

from tiltyard.monsters.lore import models
from tiltyard.monsters.lore.clauses import (
    ALWAYS,
    Clause,
    Unreadable,
    parse_clauses,
    read_conditions,
)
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
    one_of,
    split_name,
    split_tokens,
    stem,
    stem_set,
    stems,
    word_set,
)
from tiltyard.monsters.lore.glossary import Glossary
from tiltyard.monsters.lore.models import CERTAIN, LIKELY, PROBABLE, SURE, NliModel, NliUnavailable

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
_Habit = tuple[Verb, tuple[str, ...]]

_SHORTLIST = 8  # actions that are asked about, for a clause that names none
_PREFIX = re.compile(rf"(?:it )?((?:(?:{AFFIRMATION}|{DENIAL}) )*)(?:an? )?")
_PREFIX_WORD = re.compile(f"({AFFIRMATION})|{DENIAL}")
_NO_OBJECT = (OPENERS | COPULAS) | word_set(
    "to into through behind off away up down out about than as for first last twice again much"
)
_TRANSITIVE = stem_set("avoids shuns hates dislikes detests loathes despises stops like enjoy")
_IMMUNITY_WORDS = word_set("immune resistant impervious proof impossible hard difficult unaffected")
_OPENS_DENIED = re.compile(r"it (?:never|(?:is|are|does|do|can) (?:not|never)) ")
_MANNERS = word_set("favourite favorite preferred usual signature habit tactic strategy instinct")
_COMPARING = word_set("like unlike as instead rather")


class Behaviour(NamedTuple):
    """A habit in the form of a rule: to prefer or avoid some actions when a condition holds."""

    verb: Verb
    actions: tuple[str, ...]
    when: str = ALWAYS


def read_sentence(
    sentence: Tokens, glossary: Glossary, nli: NliModel
) -> tuple[list[Behaviour], str | None]:
    """Return a sentence's behaviours, and why the rest is not understood, if there is a rest."""
    clauses, why = parse_clauses(sentence, glossary), None
    text = " ".join(sentence)
    first, but, rest = text.partition(" but ")
    hedges = set(HEDGE.findall(first))
    if but and hedges and hedges <= MODALS:
        text, why = rest, "its first part tells only what is possible"
        clauses = clauses[len(parse_clauses(tuple(first.split()), glossary)) :]
    if hedge := HEDGE.search(text):
        return [], f'"{hedge[0]}" makes it no statement of a habit'
    kept: list[Behaviour] = []
    for clause in clauses:
        if not _has_verb(clause.main, glossary) and (kept or clause.conditions):
            return [], "a part of it has no verb, and may take back what the rest says"
        try:
            behaviours, is_whole = _read_clause(clause, glossary, nli)
        except Unreadable as error:
            why = why or str(error)
            if clause.main[:1] not in (("it",), ("its",)) and "it" in clause.main:
                break  # It may be the condition of what follows, as in "wound it and it flees".
        except NliUnavailable:
            return [], NEEDS_NLI
        else:
            kept += behaviours
            why = why or (None if is_whole else "it names an action that is in no reading")
    return list(dict.fromkeys(kept)), why


def _has_verb(main: Tokens, glossary: Glossary) -> bool:
    if set(main) <= _WITHOUT_A_VERB:  # as in "it hates to flee, but it does"
        return False
    return len(main) > (1 if main[:1] == ("it",) else 3) or bool(glossary.actions.find(main))


def _read_clause(clause: Clause, glossary: Glossary, nli: NliModel) -> tuple[list[Behaviour], bool]:
    """Return its behaviours, and whether each action that it names is in one of them."""
    if feared := _read_weaknesses(clause, glossary, nli):
        return feared, True
    main = _add_subject(clause.main, glossary)
    if not (habits := _match_plain_form(main, glossary)):
        _require_clear(main, glossary)
    when = read_conditions(clause.conditions, glossary, nli)
    habits = habits or _infer_habits(main, glossary, nli)
    links = [condition.link for condition in clause.conditions]
    if "only when" in links:
        if links.count("only when") > 1 or any(verb == "avoid" for verb, _ in habits):
            raise Unreadable('the reach of "only" is unclear')
        habits = [("avoid", actions) for _, actions in habits]
    read = {name for _, actions in habits for name in actions}
    is_whole = all(match.value in read for match in glossary.actions.find(main))
    return [Behaviour(verb, actions, when) for verb, actions in habits], is_whole


def _add_subject(main: Tokens, glossary: Glossary) -> Tokens:
    """Put `it` before a clause such as `never hides`, which goes on from the one before."""
    if not main or main[0] == "it":
        return main or ("it",)
    is_verb = glossary.actions.matches_start(main)
    is_verb &= not (COPULAS.intersection(main) or main[0].endswith("ing"))
    return ("it", *main) if is_verb or verb_prefix(main).size else main


def _read_weaknesses(clause: Clause, glossary: Glossary, nli: NliModel) -> list[Behaviour]:
    """Return what it avoids for each weakness that the clause states."""
    main = clause.main
    named, form = glossary.circumstances.find(main), _WEAKNESS.fullmatch(" ".join(main))
    feared = [match for match in named if match.value.if_feared]
    if form and named and not (feared or glossary.actions.find(main)):
        raise Unreadable("it states a weakness, for which the game's glossary has no `if_feared`")
    if not feared or clause.conditions or not {"it", "its"}.intersection(main):
        return []
    known = {word for match in feared for word in main[match.start : match.end]}
    if not (form and {*(form[1] or form[2]).split()} <= known | DETERMINERS | _KINDS_OF_HARM):
        # A model takes a simile for harm, even in "steel passes through it like smoke".
        if "like" in main or NEGATIVE.search(" ".join(main)) or glossary.actions.find(main[:3]):
            return []
        feared = [match for match in feared if _is_feared(main, main[match.start : match.end], nli)]
    return [Behaviour("avoid", match.value.if_feared, match.value.when) for match in feared]


def _is_feared(main: Tokens, words: Tokens, nli: NliModel) -> bool:
    ways = "vulnerable to", "afraid of", "harmed by"
    pairs = [(models.to_premise(main), f"The monster is {how} {' '.join(words)}.") for how in ways]
    return max(nli.entails(pairs)) >= SURE


class VerbPrefix(NamedTuple):
    """The subject and the words, such as `never`, that stand before a verb."""

    size: int
    denials: int


def verb_prefix(words: Tokens) -> VerbPrefix:
    """Count the tokens before the verb, and the denials among them."""
    match = _PREFIX.match(" ".join(words))
    assert match  # Every part of the pattern is optional.
    denials = sum(not word[1] for word in _PREFIX_WORD.finditer(match[1]))
    return VerbPrefix(len(match[0].split()), denials)


def _match_plain_form(main: Tokens, glossary: Glossary) -> list[_Habit]:
    """Read `it [never|always|...] ACTION [its foes]`, and lists of those. Else return nothing."""
    if main[0] != "it" or _why_ambiguous(main, glossary):
        return []
    habits: list[_Habit] = []
    for piece in split_tokens(main, {"and", "then"}):
        prefix = verb_prefix(piece)
        rest = piece[prefix.size :]
        actions = [_plain_action(item, glossary) for item in split_tokens(rest, {",", "or", "nor"})]
        is_after_denial = bool(habits) and habits[-1][0] == "avoid" and not prefix.size
        if not (actions and all(actions)) or prefix.denials > 1 or is_after_denial:
            return []
        named = tuple(dict.fromkeys(filter(None, actions)))
        if prefix.denials or "or" in rest:
            habits.append(("avoid" if prefix.denials else "prefer", named))
        else:
            habits += [("prefer", (name,)) for name in named]
    return habits


def _why_ambiguous(main: Tokens, glossary: Glossary) -> str | None:
    """Say what is wrong with a denial that looks like a plain form and has two meanings."""
    prefix, actions = verb_prefix(main), glossary.actions.find(main)
    if not (prefix.denials and actions and actions[0].start == prefix.size):
        return None
    first = actions[0]
    following = [match.start for match in actions[1:] if main[match.start - 1] == ","]
    if following and not {"or", "nor"}.intersection(main):  # "It never hides, flees."
        return "it is unclear how far the denial reaches"
    before = main[first.start - 1]
    is_plural_object = main[first.start].endswith("s") and stem(before) in _TRANSITIVE
    is_noun = before in ("a", "an") or is_plural_object  # as in "it avoids patrols"
    if is_noun and not {"use", "uses"}.intersection(main[: prefix.size]):
        return f'"{" ".join(main[first.start : first.end])}" may be what others do'
    return None


def _plain_action(item: Tokens, glossary: Glossary) -> str | None:
    matches = glossary.actions.find(item)
    if not matches or matches[0].start:
        return None
    is_plain = set(item[matches[0].end :]) <= glossary.objects_of(matches[0].value)
    return matches[0].value if is_plain else None


def _require_clear(main: Tokens, glossary: Glossary) -> None:
    """Refuse a clause that a model would misread, such as `it flees, they insist`."""
    is_about_its_way = main[0] == "its" and _MANNERS.intersection(main[1:4]) and "is" in main
    if (main[0] == "its" and not is_about_its_way) or not {"it", "its"}.intersection(main):
        raise Unreadable("it does not say what the monster itself does")
    if why := _why_ambiguous(main, glossary):
        raise Unreadable(why)
    if glossary.has_circumstance(main) and not glossary.actions.find(main):
        raise Unreadable("it entails neither a weakness nor one of the game's actions")
    if glossary.has_circumstance(main) or "only" in main[1:]:
        raise Unreadable("it seems to have a condition, which could not be told from the action")
    for number, part in enumerate(split_tokens(main, {","})):
        # A participle before the main clause may be a condition, as in "lacking help, it flees".
        is_participle = number > 0 and part[0].endswith("ing")
        is_manner = is_participle or part[-1].endswith("ly") or _COMPARING.intersection(part)
        is_second_sentence = number and main[0] == part[0] == "it"
        is_of_it = {"it", "its"}.intersection(part) and not is_second_sentence
        if not (is_manner or is_of_it or glossary.actions.find(part)):
            raise Unreadable(f'"{" ".join(part)}" may change what it means')


def _infer_habits(main: Tokens, glossary: Glossary, nli: NliModel) -> list[_Habit]:
    mentions = glossary.actions.find(main)
    if not mentions and main[0] == "it":
        return [_infer_paraphrase(main, glossary, nli)]
    habits: list[_Habit] = []
    ends = {match.end for match in mentions}
    for mention in mentions:
        is_an_object = mention.start in ends  # as in "blocks retreat"
        if not is_an_object and (verb := _infer_mention(main, mention, glossary, nli)):
            habits.append((verb, (mention.value,)))
    if not habits:
        raise Unreadable("it does not entail that the monster takes or avoids the action it names")
    return habits


def _infer_mention(
    main: Tokens, mention: PhraseMatch[str], glossary: Glossary, nli: NliModel
) -> Verb | None:
    """Tell what the clause entails about one action that it mentions, if anything."""
    start = max((at + 1 for at in range(mention.start) if main[at] == ","), default=0)
    prefix = verb_prefix(main[start:])
    is_first = start + prefix.size == mention.start
    is_next = main[mention.start - 1] in ("and", "then") and not NEGATIVE.search(" ".join(main))
    if main[start] == "it" and (
        is_first or (is_next and glossary.actions.matches_start(main[start + prefix.size :]))
    ):
        return _infer_from_verb(main, mention, bool(prefix.denials), glossary, nli)
    return _infer_from_noun(main, mention, glossary, nli)


def _infer_from_verb(
    main: Tokens, mention: PhraseMatch[str], is_denied: bool, glossary: Glossary, nli: NliModel
) -> Verb | None:
    phrase, after = _phrase_of(main, mention, glossary), main[mention.end :]
    tail = tuple(takewhile(lambda word: word not in (",", "and", "or"), after))
    if not set(tail) <= glossary.objects_of(mention.value):
        # "It never rests for long" does not mean that it never rests.
        if is_denied and _NO_OBJECT.intersection(tail):
            return None
        # "It flees from dragons" holds only where there are dragons.
        is_of_a_kind = tail[-1].endswith("s") and not (DETERMINERS | glossary.foes) & {*tail}
        if tail[0] == "from" and is_of_a_kind:
            return None
        if not _keeps_word_sense(phrase, tail, mention.value, glossary, nli):
            return None
    premise = models.to_premise(main)
    does_not, does = nli.entails([(premise, _negative(phrase)), (premise, _affirmative(phrase))])
    if is_denied and does_not < SURE:  # What it hates to do, it may do all the same.
        does_not, does = nli.entails([(premise, text) for text in _wishes(phrase)[::-1]])
    if does_not >= SURE and does < LIKELY:
        return "avoid"
    # A model finds `it flees` in `it flees from nothing`, so such words have a veto.
    continuation = takewhile(lambda word: word not in ("rather", "instead"), after)
    is_vetoed = is_denied or NEGATIVE.search(" ".join(continuation))
    return "prefer" if does >= SURE and does_not < LIKELY and not is_vetoed else None


def _infer_from_noun(
    main: Tokens, mention: PhraseMatch[str], glossary: Glossary, nli: NliModel
) -> Verb | None:
    """Read an action that is only mentioned. It must be used and liked, or be avoided."""
    premise, first = models.to_premise(main), _infinitive(glossary.wordings[mention.value][0])
    # One leading denial may belong to an idiom, as in `never tires of`. Any other has a veto.
    is_vetoed = len(NEGATIVE.findall(" ".join(main))) > bool(_OPENS_DENIED.match(" ".join(main)))
    for phrase in dict.fromkeys((_phrase_of(main, mention, glossary), first)):
        asked = _affirmative(phrase), _negative(phrase), *_wishes(phrase)
        does, does_not, likes, dislikes = nli.entails([(premise, text) for text in asked])
        if max(does_not, dislikes) >= SURE and max(does, likes) < LIKELY:
            return None if _is_done_by_others(main, phrase, nli) else "avoid"
        # `It beats a retreat` says that it does so, and not that it likes to.
        is_done = does >= CERTAIN and phrase == first and not COPULAS.intersection(main)
        if does >= SURE and (likes >= PROBABLE or is_done) and max(does_not, dislikes) < LIKELY:
            return None if is_vetoed else "prefer"
    return None


def _is_done_by_others(main: Tokens, phrase: str, nli: NliModel) -> bool:
    """Tell whether others take the action, as in `it is immune to stuns`."""
    if _IMMUNITY_WORDS.intersection(main):
        return True
    asked = f"The monster stops others who try to {phrase}."
    return nli.entails([(models.to_premise(main), asked)])[0] >= SURE


def _phrase_of(main: Tokens, mention: PhraseMatch[str], glossary: Glossary) -> str:
    """Return the infinitive of the wording that is mentioned, or else the action's own name."""
    stemmed = tuple(map(stem, main[mention.start : mention.end]))
    wordings = map(_infinitive, glossary.wordings[mention.value])
    return next((text for text in wordings if stems(text) == stemmed), split_name(mention.value))


def _keeps_word_sense(
    phrase: str, tail: Tokens, name: str, glossary: Glossary, nli: NliModel
) -> bool:
    """Tell whether a verb keeps its sense before its object: `throws tantrums` does not.

    The glossary's first wording of an action is trusted to have one sense.
    """
    first = _infinitive(glossary.wordings[name][0])
    has_foes = bool(glossary.foes.intersection(tail))
    if name not in glossary.described:
        return has_foes
    if phrase == first:
        return True
    asked = _affirmative(" ".join((phrase, *tail))), _affirmative(first)
    return nli.entails([asked])[0] >= (LIKELY if has_foes else SURE)


def _infer_paraphrase(main: Tokens, glossary: Glossary, nli: NliModel) -> _Habit:
    """Find the one action that a clause describes in words that the glossary lacks."""
    prefix = verb_prefix(main)
    verb_phrase = " ".join(main[prefix.size :])
    if prefix.denials > 1 or NEGATIVE.search(verb_phrase):
        raise Unreadable("it denies something, and names none of the game's actions")
    phrases = {
        name: _infinitive(glossary.wordings[name][0])
        for name in _nearest_actions(verb_phrase, glossary, nli)
    }
    affirmed = _affirmative(_infinitive(verb_phrase)) if prefix.denials else models.to_premise(main)
    chances = nli.entails([(affirmed, _affirmative(phrase)) for phrase in phrases.values()])
    chance, name = max(zip(chances, phrases, strict=True), default=(0, ""))
    if chance < CERTAIN:
        raise Unreadable("it entails none of the game's actions")
    if not prefix.denials:
        return "prefer", (name,)
    # What it never does must be the whole of the action, and not one way of it.
    if nli.entails([(models.to_premise(main), _negative(phrases[name]))])[0] < SURE:
        raise Unreadable("it denies only a part of one of the game's actions")
    return "avoid", (name,)


def _nearest_actions(verb_phrase: str, glossary: Glossary, nli: NliModel) -> list[str]:
    """Shortlist actions. Where a glossary describes some of them, only those are candidates."""
    by_wording = {
        wording: name
        for name, wordings in glossary.wordings.items()
        if name in glossary.described or not glossary.described
        for wording in wordings
    }
    nearest = nli.nearest(verb_phrase, list(by_wording), len(by_wording))
    return list(dict.fromkeys(by_wording[wording] for wording in nearest))[:_SHORTLIST]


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


def _wishes(phrase: str) -> tuple[str, str]:
    return f"The monster likes to {phrase}.", f"The monster does not want to {phrase}."
