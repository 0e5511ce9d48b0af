"""Puts each sentence of a passage into its context: its headings, lead-ins, row and column.

`Flees` under `When wounded:` and `It never:` becomes `when wounded, it never flees`.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from tiltyard.monsters.lore import english
from tiltyard.monsters.lore.behaviours import verb_prefix
from tiltyard.monsters.lore.clauses import Subclause, parse_clauses
from tiltyard.monsters.lore.english import (
    Tokens,
    sentences,
    split_name,
    split_tokens,
    tokens,
    word_set,
)
from tiltyard.monsters.lore.glossary import PRONOUNS, Glossary
from tiltyard.monsters.lore.labels import (
    Label,
    LabelScope,
    label_row,
    read_labels,
    symbol_doubt,
    yes_no_lead_in,
)
from tiltyard.monsters.lore.passages import (
    PLAIN_HEADINGS,
    STRUCK_OUT,
    Passage,
    section_of,
    topic_of,
)

# Plain text and tables have these marks in their text, and so does a store of format 1.
_STRUCK = re.compile(r"(?:~~.*?~~|<(s|del|strike)>.*?</\1>) ?", re.IGNORECASE)
_INLINE_LABEL = re.compile(r"([^:]{1,80}?) ?(?::|->|=>|\N{RIGHTWARDS ARROW}) (\S.*)")
_RETRACTION = re.compile(
    r"(?:But|Only|Except|Unless|Or so|Not|That is|This is)\b(?!.*\b[Ii]t )"
    r"|(?:This|That) (?:\w+ ){0,3}(?:only|never|not|unless|except)\b|\((?![Ii]t )"
)
_JOINTS = word_set(", and or")
_CHANGES = word_set("is are changes becomes transforms grows")
_CONTINUATION = re.compile(
    r"(?:Then|There(?! is| are)|Afterwards|In (?:that|this|such)|From then|After that)\b"
)
_ABOUT_IT = re.compile(r"\b(?:what|how|when|things)\b|'s\b", re.IGNORECASE)


class Sentence(NamedTuple):
    """A sentence of lore, with its labels applied."""

    text: str  # as the designer sees it, with the labels that bear on it
    words: Tokens  # as it is read
    doubt: str | None = None  # why it must not be read


Contexts = Mapping[Passage, Sequence[Sentence]]


def put_in_context(passages: Sequence[Passage], glossary: Glossary) -> Contexts:
    """Return each passage's sentences about the glossary's species. A stat block has none."""
    return {passage: list(_passage_sentences(passage, glossary)) for passage in passages}


def _passage_sentences(passage: Passage, glossary: Glossary) -> Iterator[Sentence]:
    if passage.kind == "stat block":
        return
    topic = " ".join(glossary.species)
    is_own = topic in passage.topics
    first = _first_own_heading(passage.headings, topic) if is_own else len(passage.headings)
    headings = [Label("heading", line) for line in passage.headings[first:]]
    if passage.kind == "record" and passage.context:
        in_row = {split_name(part) for line in passage.context for part in line.split(":", 1)}
        headings = [line for line in headings if split_name(line.text) not in in_row]
        texts = list(label_row(passage, glossary))
    else:
        texts = [([Label("lead-in", line) for line in passage.context or ()], passage.text)]
    doubt = _heading_doubt(passage, first, glossary)
    for labels, text in texts:
        pronouns = PRONOUNS if is_own else frozenset()
        for sentence in _resolve_sentences([*headings, *labels], text, pronouns, glossary):
            if is_own or {"it", "its"}.intersection(sentence.words):
                yield sentence._replace(doubt=doubt or sentence.doubt)


def _first_own_heading(headings: Sequence[str], topic: str) -> int:
    """Find the first heading below the species' name. `Ghoul weaknesses` is such a one too."""
    titles = [at for at, heading in enumerate(headings) if topic_of(heading) == topic]
    if not titles:  # The file's name says whose it is, and its title may be `Ghouls of the Fen`.
        return sum(topic in topic_of(top) and not _is_restrictive(top) for top in headings[:1])
    return titles[-1] if section_of([headings[titles[-1]]]) else titles[-1] + 1


def _heading_doubt(passage: Passage, first: int, glossary: Glossary) -> str | None:
    """Say why its headings keep a passage from being read. Those before `first` are not its own."""
    topic, headings = " ".join(glossary.species), passage.headings
    kin = [heading for heading in headings[1:] if _may_name_kin(heading, topic)]
    if kin and passage.kind == "prose":
        return f'it stands under "{kin[-1]}", which may be another creature'
    if section_of(headings[first if topic in passage.topics else 0 :]) in ("history", "factions"):
        return f'it stands under "{headings[-1]}"'
    for at, heading in enumerate(headings[:first]):
        # A title may be `Tales of ...`.
        is_hedged = at and english.HEDGE.search(" ".join(tokens(heading)))
        if topic_of(heading) != topic and (is_hedged or _is_restrictive(heading)):
            return f'it stands under "{heading}"'
    return None


def _may_name_kin(heading: str, topic: str) -> bool:
    """Tell `Ghoul lord`, which may be another creature, from `Ghoul` and `Ghoul ecology`."""
    is_plain = set(topic_of(heading).split()) <= PLAIN_HEADINGS | set(topic.split())
    return topic in topic_of(heading) and not (is_plain or _ABOUT_IT.search(heading))


def _is_restrictive(heading: str) -> bool:
    """Tell whether it is a denial or a condition, as `What they never do` and `At night` are."""
    words = tokens(heading)
    is_condition = (english.CONJUNCTIONS | {"at", "during", "only"}).intersection(words[:1])
    return heading == STRUCK_OUT or bool(is_condition or re.search(english.DENIAL, " ".join(words)))


def _resolve_sentences(
    labels: Sequence[Label], text: str, pronouns: frozenset[str], glossary: Glossary
) -> Iterator[Sentence]:
    texts = sentences(_STRUCK.sub("", text))
    outer = lasting = read_labels(labels, glossary)
    scene = None  # an earlier sentence, such as `At night it changes.`
    for sentence, following in pairwise([*texts, ""]):
        scope, body = lasting, sentence
        if inline := _INLINE_LABEL.fullmatch(sentence):
            label, body = f"{inline[1]}:", inline[2]
            if answer := yes_no_lead_in(body):  # "Flees: never"
                label, body = answer, inline[1]
            scope = read_labels([*labels, Label("lead-in", label)], glossary)
            # `When hurt:` holds up to the next label, and `It is a coward:` only in its sentence.
            is_statement = scope.opening and glossary.normalise(label)[:1] == ("it",)
            lasting = outer if answer or is_statement else scope
        words, doubt = _apply_scope(body, scope, pronouns, glossary)
        if _RETRACTION.match(following) or _CONTINUATION.match(body) or body.endswith(":"):
            doubt = "what stands beside it may change what it means"
        if words[:1] and words[0] in english.OPENERS:
            scene = body if _describes_state(words, glossary) else None
        elif scene:
            doubt = doubt or f'it may hold only in the case of "{scene}"'
        if PRONOUNS.intersection(tokens(body)) and "something" in words and "it" not in words:
            doubt = "its pronoun may mean something other than the monster"
        leading = [word for clause in scope.conditions for word in _condition_tokens(clause)]
        doubt = scope.doubt or symbol_doubt(body) or doubt
        yield Sentence(": ".join([*scope.shown, body]), (*leading, *words), doubt)
        pronouns = _pronouns_after(body, pronouns, glossary)


def _describes_state(words: Tokens, glossary: Glossary) -> bool:
    """Tell whether it says what the monster is like in some case, and not what it does then."""
    main = parse_clauses(words, glossary)[0].main if len(words) <= english.MAX_TOKENS else ()
    is_a_state = main[:1] == ("it",) and _CHANGES.intersection(main[1:2])
    return bool(is_a_state) and not glossary.actions.find(words)


def _pronouns_after(sentence: str, pronouns: frozenset[str], glossary: Glossary) -> frozenset[str]:
    """Return those that still mean the monster: `they` does not, after `It hunts villagers.`"""
    raw, words = tokens(sentence), glossary.normalise(sentence, pronouns)
    if not raw:
        return pronouns
    if words[:1] == ("it",) and raw[0] not in PRONOUNS:  # It begins with the species' name.
        return PRONOUNS - {"they"} if raw[0] in english.DETERMINERS else PRONOUNS
    # After `The lich fears the ghoul`, `it` may be either. After `The lich fears it`, it is not.
    is_of_it = {"it", "its"}.intersection(raw).intersection(words) or _is_epithet(raw, glossary)
    if raw[0] in ("a", "an", "the") and not is_of_it:
        return frozenset()
    return pronouns & {"it", *raw}


def _is_epithet(words: Tokens, glossary: Glossary) -> bool:
    """Tell whether it is a phrase with no verb, such as `A wiry thing of the cliffs.`"""
    is_last_a_noun = bool(english.OPENERS.union(["of"]).intersection(words))
    may_be_verbs = words[:-1] if is_last_a_noun else words
    has_verb = any(word.endswith("s") or word in english.COPULAS for word in may_be_verbs)
    return words[0] in ("a", "an") and not (has_verb or glossary.actions.find(words))


def _apply_scope(
    text: str, scope: LabelScope, pronouns: frozenset[str], glossary: Glossary
) -> tuple[Tokens, str | None]:
    """Return the sentence with a subject and its labels' denial, and why it may not be read."""
    words = glossary.normalise(text, pronouns)
    if len(words) > english.MAX_TOKENS:
        return words, None
    is_fragment = _is_fragment(words, text, scope, glossary)
    if scope.opening and is_fragment:
        return (*scope.opening, *words), None
    if scope.opening:  # A model would find `it flees` in `Old behaviour: it flees`.
        is_of_it = {"it", "its"}.intersection(scope.opening)
        doubt = None if is_of_it else f'"{scope.shown[-1]}" may limit when or of whom it is true'
        return (*scope.opening, ":", *words), doubt
    if is_fragment:
        return _complete_fragment(words, scope, glossary)
    if scope.is_denied and len(english.NEGATIVE.findall(" ".join(words))) != 1:
        return words, "it affirms what its heading or lead-in denies"
    if scope.other_subject and tokens(text)[:1] == ("they",):
        return words, f'"they" may be {scope.other_subject}'
    return words, None


def _complete_fragment(
    words: Tokens, scope: LabelScope, glossary: Glossary
) -> tuple[Tokens, str | None]:
    """Make a sentence of a fragment, and say why it may not be read."""
    if not (scope.conditions or glossary.actions.find(words) or verb_prefix(words).size):
        if scope.lists_weaknesses:
            return ("it", "is", "vulnerable", "to", *_join_items(words, "and")), None
        if not scope.is_denied:
            return words, "it is no statement of what the monster does"
    doubt, at = _fragment_doubt(words, scope, glossary), _main_start(words, glossary)
    if not scope.is_denied or english.NEGATIVE.search(" ".join(words)):
        return (*words[:at], "it", *words[at:]), doubt
    is_list = all(map(glossary.actions.matches_start, split_tokens(words[at:], _JOINTS)))
    main = _join_items(words[at:], "or") if is_list else words[at:]  # Each of them is denied.
    return (*words[:at], "it", "never", *main), doubt


def _join_items(items: Tokens, joint: str) -> Tokens:
    """Put the joint in the place of each comma and `and`."""
    return tuple(word for item in split_tokens(items, _JOINTS) for word in (joint, *item))[1:]


def _is_fragment(words: Tokens, text: str, scope: LabelScope, glossary: Glossary) -> bool:
    """Tell whether it lacks a subject, as `Never flees` and `Hurls rocks` do."""
    main = next((clause.main for clause in parse_clauses(words, glossary)), ())
    if not main:
        return len(words) <= 4 and not english.COPULAS.intersection(words)
    begins_with_subject = main[0] in {*english.DETERMINERS, "it", "something"}
    if begins_with_subject or english.COPULAS.intersection(main[1:3]):
        return False
    if verb_prefix((*main, ".")).size:
        return True
    if actions := glossary.actions.find(main):
        return actions[0].start == 0 and not (main[0].endswith("ing") and "it" in main[:3])
    # Under a condition or a denial, `Turns tail` is the monster's action too.
    is_verb = main[0].endswith(("s", "ing")) and main[0] not in glossary.foes
    is_note = "it" not in main and not text.endswith(".")
    return is_verb and is_note and bool(scope.conditions or scope.is_denied)


def _fragment_doubt(words: Tokens, scope: LabelScope, glossary: Glossary) -> str | None:
    prefix = verb_prefix(words)
    is_inflected = any(word.endswith(("s", "ing")) for word in words[: prefix.size + 1])
    if scope.other_subject:
        return f'it has no subject, and stands under "{scope.other_subject}"'
    if "it" in words and not (is_inflected or scope.conditions or prefix.size > prefix.denials):
        return "it may be advice to the players"
    if prefix.size or any(clause.conditions for clause in parse_clauses(words, glossary)):
        return None
    if scope.lists_threats:
        return "it may be something that is done to the monster"
    if scope.is_denied or scope.is_asserted:
        return None
    if words[0].endswith("s") and not scope.lists_abilities:
        return None
    return "it names an action, and does not say that the monster takes it"


def _main_start(words: Tokens, glossary: Glossary) -> int:
    """Find where the main clause begins in a fragment such as `if hurt, flees`."""
    first = next((clause.main[0] for clause in parse_clauses(words, glossary) if clause.main), None)
    starts = (at for at in range(len(words)) if not at or words[at - 1] == ",")
    return next((at for at in starts if words[at] == first), 0)


def _condition_tokens(condition: Subclause) -> Tokens:
    link = {"when": (), "unless": ("unless",), "only when": ("only",)}[condition.link]
    opener = () if english.CONJUNCTIONS.intersection(condition.words[:1]) else ("when",)
    # A comma would end the condition, so the word that joins its last two parts stands for it.
    joining = "or" if "or" in condition.words else "and"
    return *link, *opener, *(joining if word == "," else word for word in condition.words), ","
