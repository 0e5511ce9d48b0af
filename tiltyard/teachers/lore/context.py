"""Puts each sentence of a passage into its context: its headings, lead-ins, row and column.

`Flees` under `When wounded:` and `It never:` becomes `when wounded, it never flees`.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tiltyard.teachers.lore.cells import deeds_in_row
from tiltyard.teachers.lore.clauses import Condition, clauses_of
from tiltyard.teachers.lore.deeds import lead_of
from tiltyard.teachers.lore.english import CONJUNCTIONS, COPULAS, DETERMINERS, HEDGE, NEGATIVE
from tiltyard.teachers.lore.glossary import PRONOUNS, Glossary
from tiltyard.teachers.lore.labels import Frame, Label, frame_of
from tiltyard.teachers.lore.passages import Passage, section_of, topic_of
from tiltyard.teachers.lore.words import Tokens, sentences, spoken, tokens

_STRUCK = re.compile(r"~~.*?~~ ?")  # A store of format 1 has these marks in its text.
_INLINE_LABEL = re.compile(r"([^:]{1,80}?) ?(?::|->|=>|\N{RIGHTWARDS ARROW}) (\S.*)")
_TAKES_BACK = re.compile(r"(?:But|Only|Except|Unless|Or so|Not|That is|This is)\b(?!.*\b[Ii]t )")
_GOES_ON = re.compile(r"(?:Then|There|Afterwards|In (?:that|this|such)|From then|After that)\b")
_ABOUT_IT = re.compile(r"\b(?:what|how|when|things)\b|'s\b", re.IGNORECASE)


class Sentence(NamedTuple):
    text: str  # as the designer sees it, with the labels that bear on it
    words: Tokens  # as it is read
    doubt: str | None = None  # why it must not be read


def sentences_in(passage: Passage, glossary: Glossary) -> Iterator[Sentence]:
    """Yield the passage's sentences about the glossary's species."""
    topic = " ".join(glossary.species)
    is_own = topic in passage.topics
    titles = [at for at, one in enumerate(passage.headings) if topic_of(one) == topic]
    first = titles[-1] + 1 if titles else 0
    headings = [Label("heading", one) for one in passage.headings[first:] if is_own]
    if passage.kind == "record" and passage.context:
        in_row = {spoken(part) for one in passage.context for part in one.split(":", 1)}
        headings = [one for one in headings if spoken(one.text) not in in_row]
        texts = list(deeds_in_row(passage, glossary))
    else:
        texts = [([Label("lead-in", one) for one in passage.context or ()], passage.text)]
    doubt = _doubt_of(passage, topic, first)
    for labels, text in texts:
        pronouns = PRONOUNS if is_own else frozenset()
        for one in _sentences([*headings, *labels], text, pronouns, glossary):
            if is_own or {"it", "its"}.intersection(one.words):
                yield one._replace(doubt=doubt or one.doubt)


def _doubt_of(passage: Passage, topic: str, first: int) -> str | None:
    """`first` is the place of the first heading below the species' own."""
    kin = [one for one in passage.headings[1:] if topic in topic_of(one) != topic]
    kin = [one for one in kin if not _ABOUT_IT.search(one)]
    if kin and passage.kind == "prose":
        return f"it stands under {kin[-1]}, which may be another creature"
    if section_of(passage.headings[first:]) in ("history", "factions"):
        return f"it stands under {passage.headings[-1]}"
    hedged = [one for one in passage.headings[1:first] if HEDGE.search(" ".join(tokens(one)))]
    return f"it stands under {hedged[0]}" if hedged else None


def _sentences(
    labels: Sequence[Label], text: str, pronouns: frozenset[str], glossary: Glossary
) -> Iterator[Sentence]:
    """A label within the text, as in `When hurt: it flees`, holds up to the next one."""
    said = sentences(_STRUCK.sub("", text))
    frame = frame_of(labels, glossary)
    for sentence, following in zip(said, [*said[1:], ""], strict=False):
        own = sentence
        if inline := _INLINE_LABEL.fullmatch(sentence):
            frame, own = frame_of([*labels, Label("lead-in", f"{inline[1]}:")], glossary), inline[2]
        words, doubt = _framed(own, frame, pronouns, glossary)
        if _TAKES_BACK.match(following) or _GOES_ON.match(own) or own.endswith(":"):
            doubt = "what stands beside it may change what it means"
        leading = [word for one in frame.conditions for word in (*_as_clause(one), ",")]
        yield Sentence(": ".join([*frame.shown, own]), (*leading, *words), frame.doubt or doubt)
        pronouns = _pronouns_after(own, pronouns, glossary)


def _pronouns_after(sentence: str, pronouns: frozenset[str], glossary: Glossary) -> frozenset[str]:
    """Return those that still mean the monster: `they` does not, after `It hunts villagers.`"""
    said, words = tokens(sentence), glossary.normalise(sentence, pronouns)
    if not said:
        return pronouns
    if words[:1] == ("it",) and said[0] not in PRONOUNS:  # It begins with the species' name.
        return PRONOUNS - {"they"} if said[0] in DETERMINERS else PRONOUNS
    if said[0] in ("a", "an", "the") and not {"it", "its"}.intersection(words):
        return frozenset()
    return pronouns & {"it", *said}


def _framed(
    text: str, frame: Frame, pronouns: frozenset[str], glossary: Glossary
) -> tuple[Tokens, str | None]:
    """Return the sentence with a subject and its labels' denial, and why it may not be read."""
    words = glossary.normalise(text, pronouns)
    negations = len(NEGATIVE.findall(" ".join(words)))
    is_fragment = _is_fragment(words, text, frame, glossary)
    if frame.opening:
        return (*frame.opening, *[":"] * (not is_fragment), *words), None
    if is_fragment and not (
        frame.conditions or glossary.actions.among(words) or lead_of(words).size
    ):
        if frame.lists_weaknesses:
            return ("it", "is", "vulnerable", "to", *words), None
        if not frame.is_denied:
            return words, "it is no statement of what the monster does"
    if is_fragment:
        subject = ("it", "never") if frame.is_denied and not negations else ("it",)
        at = _deed_start(words, glossary)
        return (*words[:at], *subject, *words[at:]), _doubt_of_fragment(words, frame, glossary)
    if frame.is_denied and negations != 1:
        return words, "it affirms what its heading or lead-in denies"
    if frame.stranger and tokens(text)[:1] == ("they",):
        return words, f'"they" may be {frame.stranger}'
    return words, None


def _is_fragment(words: Tokens, text: str, frame: Frame, glossary: Glossary) -> bool:
    """Tell whether it lacks a subject, as `Never flees` and `Hurls rocks` do."""
    deed = next((one.deed for one in clauses_of(words, glossary)), ())
    if not deed:
        return len(words) <= 4 and not COPULAS.intersection(words)
    if deed[0] in {*DETERMINERS, "it", "something"} or COPULAS.intersection(deed[1:3]):
        return False
    if lead_of((*deed, ".")).size:
        return True
    if actions := glossary.actions.among(deed):
        return actions[0].start == 0 and not (deed[0].endswith("ing") and "it" in deed[:3])
    # Under a condition or a denial, `Turns tail` is the monster's deed too.
    is_verb = deed[0].endswith(("s", "ing")) and deed[0] not in glossary.foes
    is_note = "it" not in deed and not text.endswith(".")
    return is_verb and is_note and bool(frame.conditions or frame.is_denied)


def _doubt_of_fragment(words: Tokens, frame: Frame, glossary: Glossary) -> str | None:
    lead = lead_of(words)
    is_inflected = any(one.endswith(("s", "ing")) for one in words[: lead.size + 1])
    is_led = frame.is_denied or frame.is_asserted or lead.size
    if frame.stranger:
        return f'it has no subject, and stands under "{frame.stranger}"'
    if "it" in words and not (is_inflected or frame.conditions or lead.size > lead.denials):
        return "it may be advice to the players"
    if is_led or any(one.conditions for one in clauses_of(words, glossary)):
        return None
    if words[0].endswith("s") and not frame.lists_abilities:
        return None
    return "it names an action, and does not say that the monster takes it"


def _deed_start(words: Tokens, glossary: Glossary) -> int:
    """Find where the deed begins in a fragment such as `if hurt, flees`."""
    first = next((one.deed[0] for one in clauses_of(words, glossary) if one.deed), None)
    starts = (at for at in range(len(words)) if not at or words[at - 1] == ",")
    return next((at for at in starts if words[at] == first), 0)


def _as_clause(condition: Condition) -> Tokens:
    link = {"when": (), "unless": ("unless",), "only when": ("only",)}[condition.link]
    opener = () if CONJUNCTIONS.intersection(condition.words[:1]) else ("when",)
    # A comma would end the condition, so the word that joins its last two parts stands for it.
    joining = "or" if "or" in condition.words else "and"
    return *link, *opener, *(joining if one == "," else one for one in condition.words)
