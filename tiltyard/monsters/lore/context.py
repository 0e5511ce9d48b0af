"""Puts each sentence of a passage into its context: its headings, lead-ins, row and column.

`Flees` under `When wounded:` and `It never:` becomes `when wounded, it never flees`.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from tiltyard.monsters.lore.behaviours import verb_prefix
from tiltyard.monsters.lore.clauses import ConditionClause, parse_clauses
from tiltyard.monsters.lore.english import (
    CONJUNCTIONS,
    COPULAS,
    DENIAL,
    DETERMINERS,
    HEDGE,
    MAX_SENTENCE_TOKENS,
    NEGATIVE,
    OPENERS,
    Tokens,
    identifier_words,
    sentences,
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
    symbol_ambiguity,
    yes_no_lead_in,
)
from tiltyard.monsters.lore.passages import (
    NEUTRAL_HEADINGS,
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
_CHANGES = word_set("is are changes becomes transforms grows")
_CONTINUATION = re.compile(
    r"(?:Then|There(?! is| are)|Afterwards|In (?:that|this|such)|From then|After that)\b"
)
_ABOUT_IT = re.compile(r"\b(?:what|how|when|things)\b|'s\b", re.IGNORECASE)


class Sentence(NamedTuple):
    text: str  # as the designer sees it, with the labels that bear on it
    words: Tokens  # as it is read
    doubt: str | None = None  # why it must not be read


def sentences_in(passage: Passage, glossary: Glossary) -> Iterator[Sentence]:
    """Yield the passage's sentences about the glossary's species."""
    topic = " ".join(glossary.species)
    is_own = topic in passage.topics
    first = _first_own_heading(passage.headings, topic) if is_own else len(passage.headings)
    headings = [Label("heading", one) for one in passage.headings[first:]]
    if passage.kind == "record" and passage.context:
        in_row = {identifier_words(part) for one in passage.context for part in one.split(":", 1)}
        headings = [one for one in headings if identifier_words(one.text) not in in_row]
        texts = list(label_row(passage, glossary))
    else:
        texts = [([Label("lead-in", one) for one in passage.context or ()], passage.text)]
    doubt = _heading_ambiguity(passage, first, glossary)
    for labels, text in texts:
        pronouns = PRONOUNS if is_own else frozenset()
        for one in _resolve_sentences([*headings, *labels], text, pronouns, glossary):
            if is_own or {"it", "its"}.intersection(one.words):
                yield one._replace(doubt=doubt or one.doubt)


def _first_own_heading(headings: Sequence[str], topic: str) -> int:
    """Find the first heading below the species' name. `Ghoul weaknesses` is such a one too."""
    titles = [at for at, one in enumerate(headings) if topic_of(one) == topic]
    if not titles:  # The file's name says whose it is, and its title may be `Ghouls of the Fen`.
        return int(
            bool(headings) and topic in topic_of(headings[0]) and not _is_restrictive(headings[0])
        )
    return titles[-1] if section_of([headings[titles[-1]]]) else titles[-1] + 1


def _heading_ambiguity(passage: Passage, first: int, glossary: Glossary) -> str | None:
    """Say why its headings keep a passage from being read. Those before `first` are not its own."""
    topic, headings = " ".join(glossary.species), passage.headings
    kin = [one for one in headings[1:] if topic in topic_of(one) != topic]
    kin = [one for one in kin if not (_ABOUT_IT.search(one) or _is_neutral_heading(one, glossary))]
    if kin and passage.kind == "prose":
        return f'it stands under "{kin[-1]}", which may be another creature'
    if section_of(headings[first if topic in passage.topics else 0 :]) in ("history", "factions"):
        return f'it stands under "{headings[-1]}"'
    for at, heading in enumerate(headings[:first]):
        is_hedged = at and HEDGE.search(" ".join(tokens(heading)))  # A title may be `Tales of ...`.
        if topic_of(heading) != topic and (is_hedged or _is_restrictive(heading)):
            return f'it stands under "{heading}"'
    return None


def _is_neutral_heading(heading: str, glossary: Glossary) -> bool:
    """Tell `Ghoul ecology` from `Ghoul lord`."""
    return set(topic_of(heading).split()) <= NEUTRAL_HEADINGS | set(glossary.species)


def _is_restrictive(heading: str) -> bool:
    """Tell whether it is a denial or a condition, as `What they never do` and `At night` are."""
    said = tokens(heading)
    is_condition = (CONJUNCTIONS | {"at", "during", "only"}).intersection(said[:1])
    return heading == STRUCK_OUT or bool(is_condition or re.search(DENIAL, " ".join(said)))


def _resolve_sentences(
    labels: Sequence[Label], text: str, pronouns: frozenset[str], glossary: Glossary
) -> Iterator[Sentence]:
    said = sentences(_STRUCK.sub("", text))
    outer = lasting = read_labels(labels, glossary)
    scene = None  # an earlier sentence, such as `At night it changes.`
    for sentence, following in pairwise([*said, ""]):
        frame, own = lasting, sentence
        if inline := _INLINE_LABEL.fullmatch(sentence):
            label, own = f"{inline[1]}:", inline[2]
            if answer := yes_no_lead_in(own):  # "Flees: never"
                label, own = answer, inline[1]
            frame = read_labels([*labels, Label("lead-in", label)], glossary)
            # `When hurt:` holds up to the next label, and `It is a coward:` only in its sentence.
            is_statement = frame.opening and glossary.normalise(label)[:1] == ("it",)
            lasting = outer if answer or is_statement else frame
        words, doubt = _apply_scope(own, frame, pronouns, glossary)
        if _RETRACTION.match(following) or _CONTINUATION.match(own) or own.endswith(":"):
            doubt = "what stands beside it may change what it means"
        if words[:1] and words[0] in OPENERS:
            scene = own if _describes_state(words, glossary) else None
        elif scene:
            doubt = doubt or f'it may hold only in the case of "{scene}"'
        if PRONOUNS.intersection(tokens(own)) and "something" in words and "it" not in words:
            doubt = "its pronoun may mean something other than the monster"
        leading = [word for one in frame.conditions for word in (*_condition_tokens(one), ",")]
        doubt = frame.doubt or symbol_ambiguity(own) or doubt
        yield Sentence(": ".join([*frame.shown, own]), (*leading, *words), doubt)
        pronouns = _pronouns_after(own, pronouns, glossary)


def _describes_state(words: Tokens, glossary: Glossary) -> bool:
    """Tell whether it says what the monster is like in some case, and not what it does then."""
    deed = parse_clauses(words, glossary)[0].deed if len(words) <= MAX_SENTENCE_TOKENS else ()
    is_a_state = deed[:1] == ("it",) and _CHANGES.intersection(deed[1:2])
    return bool(is_a_state) and not glossary.actions.among(words)


def _pronouns_after(sentence: str, pronouns: frozenset[str], glossary: Glossary) -> frozenset[str]:
    """Return those that still mean the monster: `they` does not, after `It hunts villagers.`"""
    said, words = tokens(sentence), glossary.normalise(sentence, pronouns)
    if not said:
        return pronouns
    if words[:1] == ("it",) and said[0] not in PRONOUNS:  # It begins with the species' name.
        return PRONOUNS - {"they"} if said[0] in DETERMINERS else PRONOUNS
    # After `The lich fears the ghoul`, `it` may be either. After `The lich fears it`, it is not.
    is_of_it = {"it", "its"}.intersection(said).intersection(words) or _is_epithet(said, glossary)
    if said[0] in ("a", "an", "the") and not is_of_it:
        return frozenset()
    return pronouns & {"it", *said}


def _is_epithet(said: Tokens, glossary: Glossary) -> bool:
    """Tell whether it is a phrase with no verb, such as `A wiry thing of the cliffs.`"""
    is_last_a_noun = bool(OPENERS.union(["of"]).intersection(said))
    may_be_verbs = said[:-1] if is_last_a_noun else said
    has_verb = any(one.endswith("s") or one in COPULAS for one in may_be_verbs)
    return said[0] in ("a", "an") and not (has_verb or glossary.actions.among(said))


def _apply_scope(
    text: str, frame: LabelScope, pronouns: frozenset[str], glossary: Glossary
) -> tuple[Tokens, str | None]:
    """Return the sentence with a subject and its labels' denial, and why it may not be read."""
    words = glossary.normalise(text, pronouns)
    if len(words) > MAX_SENTENCE_TOKENS:
        return words, None
    is_fragment = _is_fragment(words, text, frame, glossary)
    if frame.opening and is_fragment:
        return (*frame.opening, *words), None
    if frame.opening:  # A model would find `it flees` in `Old behaviour: it flees`.
        is_of_it = {"it", "its"}.intersection(frame.opening)
        doubt = None if is_of_it else f'"{frame.shown[-1]}" may limit when or of whom it is true'
        return (*frame.opening, ":", *words), doubt
    if is_fragment:
        return _complete_fragment(words, frame, glossary)
    if frame.is_denied and len(NEGATIVE.findall(" ".join(words))) != 1:
        return words, "it affirms what its heading or lead-in denies"
    if frame.stranger and tokens(text)[:1] == ("they",):
        return words, f'"they" may be {frame.stranger}'
    return words, None


def _complete_fragment(
    words: Tokens, frame: LabelScope, glossary: Glossary
) -> tuple[Tokens, str | None]:
    """Make a sentence of a fragment, and say why it may not be read."""
    if not (frame.conditions or glossary.actions.among(words) or verb_prefix(words).size):
        if frame.lists_weaknesses:
            return ("it", "is", "vulnerable", "to", *_join_items(words, "and")), None
        if not frame.is_denied:
            return words, "it is no statement of what the monster does"
    doubt, at = _fragment_ambiguity(words, frame, glossary), _predicate_start(words, glossary)
    if not frame.is_denied or NEGATIVE.search(" ".join(words)):
        return (*words[:at], "it", *words[at:]), doubt
    is_list = all(
        glossary.actions.begins(one) for one in split_tokens(words[at:], {",", "and", "or"})
    )
    deed = _join_items(words[at:], "or") if is_list else words[at:]  # Each of them is denied.
    return (*words[:at], "it", "never", *deed), doubt


def _join_items(items: Tokens, joint: str) -> Tokens:
    """Put the joint in the place of each comma and `and`."""
    return tuple(word for one in split_tokens(items, {",", "and", "or"}) for word in (joint, *one))[
        1:
    ]


def _is_fragment(words: Tokens, text: str, frame: LabelScope, glossary: Glossary) -> bool:
    """Tell whether it lacks a subject, as `Never flees` and `Hurls rocks` do."""
    deed = next((one.deed for one in parse_clauses(words, glossary)), ())
    if not deed:
        return len(words) <= 4 and not COPULAS.intersection(words)
    if deed[0] in {*DETERMINERS, "it", "something"} or COPULAS.intersection(deed[1:3]):
        return False
    if verb_prefix((*deed, ".")).size:
        return True
    if actions := glossary.actions.among(deed):
        return actions[0].start == 0 and not (deed[0].endswith("ing") and "it" in deed[:3])
    # Under a condition or a denial, `Turns tail` is the monster's deed too.
    is_verb = deed[0].endswith(("s", "ing")) and deed[0] not in glossary.foes
    is_note = "it" not in deed and not text.endswith(".")
    return is_verb and is_note and bool(frame.conditions or frame.is_denied)


def _fragment_ambiguity(words: Tokens, frame: LabelScope, glossary: Glossary) -> str | None:
    lead = verb_prefix(words)
    is_inflected = any(one.endswith(("s", "ing")) for one in words[: lead.size + 1])
    if frame.stranger:
        return f'it has no subject, and stands under "{frame.stranger}"'
    if "it" in words and not (is_inflected or frame.conditions or lead.size > lead.denials):
        return "it may be advice to the players"
    if lead.size or any(one.conditions for one in parse_clauses(words, glossary)):
        return None
    if frame.lists_threats:
        return "it may be something that is done to the monster"
    if frame.is_denied or frame.is_asserted:
        return None
    if words[0].endswith("s") and not frame.lists_abilities:
        return None
    return "it names an action, and does not say that the monster takes it"


def _predicate_start(words: Tokens, glossary: Glossary) -> int:
    """Find where the deed begins in a fragment such as `if hurt, flees`."""
    first = next((one.deed[0] for one in parse_clauses(words, glossary) if one.deed), None)
    starts = (at for at in range(len(words)) if not at or words[at - 1] == ",")
    return next((at for at in starts if words[at] == first), 0)


def _condition_tokens(condition: ConditionClause) -> Tokens:
    link = {"when": (), "unless": ("unless",), "only when": ("only",)}[condition.link]
    opener = () if CONJUNCTIONS.intersection(condition.words[:1]) else ("when",)
    # A comma would end the condition, so the word that joins its last two parts stands for it.
    joining = "or" if "or" in condition.words else "and"
    return *link, *opener, *(joining if one == "," else one for one in condition.words)
