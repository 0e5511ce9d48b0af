"""Puts each sentence of a passage into its context: its headings, lead-ins, row and column.

`Flees` under `When wounded:` and `It never:` becomes `when wounded, it never flees`.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from tiltyard.teachers.lore.clauses import Condition, clauses_of, condition_of
from tiltyard.teachers.lore.deeds import lead_of
from tiltyard.teachers.lore.english import (
    AFFIRMING,
    CONJUNCTIONS,
    COPULAS,
    DENYING,
    DETERMINERS,
    HEDGE,
    NEGATIVE,
    one_of,
)
from tiltyard.teachers.lore.glossary import PRONOUNS, Glossary
from tiltyard.teachers.lore.passages import Passage, section_of, topic_of
from tiltyard.teachers.lore.records import is_figure
from tiltyard.teachers.lore.words import Tokens, sentences, spoken, stem, stem_set, tokens

_STRUCK = re.compile(r"~~.*?~~ ?")  # A store of format 1 has these marks in its text.
_INLINE_LABEL = re.compile(r"([^:]{1,80}?) ?(?::|->|=>|\N{RIGHTWARDS ARROW}) (\S.*)")
_GOES_ON = re.compile(r"(?:But|Only|Except|Unless|Or so|Not|Never|That is|This is)\b(?!.*\b[Ii]t )")
_DEPENDS = re.compile(r"(?:Then|There|Afterwards|In (?:that|this|such)|From then|After that)\b")

# A label made of these words says no more than "this is how it behaves".
_NEUTRAL = stem_set(
    "it its the a of and any these this following things what how is are to do does doing done "
    "habits behaviour behavior tactics strategy combat fighting response reaction reacts action "
    "move attack notes description text summary overview general typical usual preferred "
    "favourite favorite rules traits by situation you catch see column list signature ai dos "
    "effect then"
)
_ABILITIES = stem_set("abilities actions attacks moves powers spells skills ability")
_WHEN_COLUMN = stem_set("when if while situation condition trigger state circumstance context")
_FREQUENCY = stem_set("often used frequency") | {"?"}
_LINKS = {"only": "only"} | dict.fromkeys(("unless", "until", "except", "exception"), "unless")
_FIGURES = stem_set("damage cooldown cost duration stamina mana id priority")
_YES = re.compile(one_of("yes, always, often, usually, frequently, true, y") + "|[✓✔]")
_NO = re.compile(one_of("no, never, rarely, seldom, false, n") + "|[✗✘×]")  # noqa: RUF001
_EMPTY = re.compile(r"[-\N{EM DASH}\N{EN DASH} ]*|n/a|none|nothing", re.IGNORECASE)
_ANY_TIME = re.compile(r"any ?time|any|default|all", re.IGNORECASE)


class Label(NamedTuple):
    kind: Literal["heading", "lead-in", "condition"]
    text: str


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
    doubt = _doubt_of(passage, topic, first)
    if passage.kind == "record" and passage.context:
        in_row = {spoken(part) for one in passage.context for part in one.split(":", 1)}
        kept = [one for one in headings if spoken(one.text) not in in_row]
        for labels, cell in _cells(passage, glossary):
            yield from _in_context([*kept, *labels], cell, PRONOUNS, doubt, glossary)
        return
    lead_ins = [Label("lead-in", one) for one in passage.context or ()]
    pronouns = PRONOUNS if is_own else frozenset()
    for one in _in_context([*headings, *lead_ins], passage.text, pronouns, doubt, glossary):
        if is_own or {"it", "its"}.intersection(one.words):
            yield one


def _doubt_of(passage: Passage, topic: str, first: int) -> str | None:
    kin = [one for one in passage.headings[1:] if topic in topic_of(one) != topic]
    kin = [one for one in kin if not re.search(r"(?i)\b(?:what|how|when|things)\b|'s\b", one)]
    if kin and passage.kind == "prose":
        return f"it stands under {kin[-1]}, which may be another creature"
    if section_of(passage.headings[first:]) in ("history", "factions"):
        return f"it stands under {passage.headings[-1]}"
    hedged = [one for one in passage.headings[1:first] if HEDGE.search(" ".join(tokens(one)))]
    return f"it stands under {hedged[0]}" if hedged else None


def _in_context(
    labels: list[Label], text: str, pronouns: frozenset[str], doubt: str | None, glossary: Glossary
) -> Iterator[Sentence]:
    said = sentences(_STRUCK.sub("", text))
    inline: list[Label] = []
    for sentence, following in zip(said, [*said[1:], ""], strict=False):
        if sentence.endswith(":"):
            continue  # A lead-in is read with each of its items.
        own = sentence
        if found := _INLINE_LABEL.fullmatch(sentence):
            inline, own = [Label("lead-in", found[1] + ":")], found[2]
        whole = _compose([*labels, *inline], own, pronouns, glossary)
        if _GOES_ON.match(following) or _DEPENDS.match(own):
            whole = whole._replace(doubt="the sentence beside it may change what it means")
        yield whole._replace(doubt=doubt or whole.doubt)
        pronouns = _pronouns_after(own, pronouns, glossary)


def _pronouns_after(sentence: str, pronouns: frozenset[str], glossary: Glossary) -> frozenset[str]:
    """Return those that still mean the monster: `they` does not, after `It hunts villagers.`"""
    said, words = tokens(sentence), glossary.normalise(sentence, pronouns)
    if not pronouns or not said:
        return pronouns
    if words[:1] == ("it",) and said[0] not in PRONOUNS:  # It begins with the species' name.
        is_plural = said[0] not in DETERMINERS
        return PRONOUNS if is_plural else PRONOUNS - {"they"}
    is_of_another = said[0] in ("a", "an", "the") and not {"it", "its"}.intersection(words)
    used = pronouns.intersection(said)
    return (
        frozenset({"nobody"})
        if is_of_another
        else used | ({"it"} & pronouns) or frozenset({"nobody"})
    )


def _compose(
    labels: Sequence[Label], text: str, pronouns: frozenset[str], glossary: Glossary
) -> Sentence:
    words = glossary.normalise(text, pronouns)
    conditions, shown, prefix = list[Condition](), list[str](), list[str]()
    is_denied = is_asserted = False
    stranger = doubt = None
    for label in labels:
        own, rest = _read_label(label, glossary)
        lead = re.sub(AFFIRMING, "", " ".join(rest))
        denies = bool(re.search(DENYING, lead))
        others = [one for one in re.sub(DENYING, "", lead).split() if stem(one) not in _NEUTRAL]
        is_telling = bool(HEDGE.search(" ".join(rest)) or NEGATIVE.search(" ".join(others)))
        is_open = label.kind == "lead-in" and not label.text.endswith(".")
        conditions += own
        is_asserted |= (
            bool(own) or lead != " ".join(rest) or section_of([label.text]) == "behaviour"
        )
        if section_of([label.text]) in ("weaknesses", "resistances") and not own:
            continue
        if is_telling or (others and denies and not is_open):
            doubt = f'it stands under "{label.text.rstrip(":")}"'
        elif others and is_open:
            prefix += rest
        elif others:
            stranger = label.text
        else:
            is_denied |= denies
        if own or denies or is_telling or (others and is_open):
            shown.append(label.text.rstrip(":."))

    # Under a condition or a denial, `Turns tail` is the monster's deed too.
    is_verb = (
        words[:1] and words[0].endswith(("s", "ing")) and words[0] not in {"its", *glossary.foes}
    )
    is_bare = is_verb and not (glossary.actions.among(words) or "it" in words or text.endswith("."))
    is_fragment = _is_fragment(words, glossary) or bool(is_bare and (conditions or is_denied))
    is_weakness = section_of([one.text for one in labels]) == "weaknesses"
    if is_weakness and is_fragment and not glossary.actions.among(words):
        words, is_fragment = ("it", "is", "vulnerable", "to", *words), False
    negations = len(NEGATIVE.findall(" ".join(words)))
    if prefix:
        words = (*prefix, *([] if is_fragment else [":"]), *words)
        doubt = doubt or ("its lead-ins are at odds" if is_denied else None)
    elif is_fragment:
        is_inflected = any(one.endswith(("s", "ing")) for one in words[: lead_of(words).size + 1])
        is_third_person = any(one.endswith("s") for one in words[:2]) or negations
        is_ability = any(set(map(stem, tokens(one.text))) <= _ABILITIES for one in labels)
        has_own = any(one.conditions for one in clauses_of(words, glossary))
        if stranger:
            doubt = doubt or f'it has no subject, and stands under "{stranger}"'
        elif (
            "it" in words
            and not is_inflected
            and lead_of(words).size + len(conditions) <= negations
        ):
            doubt = doubt or "it may be advice to the players"
        elif not (is_denied or is_asserted or has_own or (is_third_person and not is_ability)):
            doubt = doubt or "it names an action, and does not say that the monster takes it"
        words = _with_subject(words, is_denied and not negations, glossary)
    elif is_denied and negations != 1:
        doubt = doubt or "it affirms what its heading or lead-in denies"
    elif stranger and tokens(text)[:1] == ("they",):
        doubt = doubt or f'"they" may be {stranger}'
    leading = [word for one in conditions for word in (*_opening(one), ",")]
    return Sentence(": ".join([*shown, text]), (*leading, *words), doubt)


def _opening(condition: Condition) -> Tokens:
    opener = () if condition.words[:1] and condition.words[0] in CONJUNCTIONS else ("when",)
    link = {"when": (), "unless": ("unless",), "only when": ("only",)}[condition.link]
    return *link, *opener, *(one if one != "," else "and" for one in condition.words)


def _read_label(label: Label, glossary: Glossary) -> tuple[list[Condition], Tokens]:
    """Return a label's conditions, and the rest of its words."""
    words = tuple(one for one in glossary.normalise(label.text) if one not in ":?")
    words = () if words[:1] == ("column",) else words
    if not words or set(map(stem, words)) <= _NEUTRAL:
        return [], words
    is_state = len(words) <= 2 and words[-1].endswith("ed") and not HEDGE.search(words[-1])
    is_phase = bool({"phase", "stage", "form", "mode"}.intersection(words))
    if label.kind == "condition" or is_phase or (is_state and stem(words[-1]) not in _NEUTRAL):
        return [condition_of(words)], ()
    clauses = clauses_of(words, glossary)
    conditions = [one for clause in clauses for one in clause.conditions]
    return conditions, tuple(word for clause in clauses for word in clause.deed)


def _is_fragment(words: Tokens, glossary: Glossary) -> bool:
    """Tell whether it lacks a subject, as `Never flees` and `Hurls rocks` do."""
    deed = next((one.deed for one in clauses_of(words, glossary)), ())
    if not deed:
        return len(words) <= 4 and not COPULAS.intersection(words)
    if deed[0] in {*DETERMINERS, "it", "something"} or COPULAS.intersection(deed[1:3]):
        return False
    actions = glossary.actions.among(deed)
    if re.match(f"{AFFIRMING}|{DENYING}", " ".join(deed)):
        return True
    if actions and actions[0].start == 0:
        return not (deed[0].endswith("ing") and {"it", "its"}.intersection(deed[:3]) - {"its"})
    return False


def _with_subject(words: Tokens, is_denied: bool, glossary: Glossary) -> Tokens:
    subject = ("it", "never") if is_denied else ("it",)
    deed = next((one.deed for one in clauses_of(words, glossary) if one.deed), words)
    at = next(
        (
            at
            for at in range(len(words))
            if words[at] == deed[0] and (not at or words[at - 1] == ",")
        ),
        0,
    )
    return *words[:at], *subject, *words[at:]


def _cells(passage: Passage, glossary: Glossary) -> Iterator[tuple[list[Label], str]]:
    """Yield each cell of this passage that may tell of a deed, with what its row says of it."""
    row = [
        (column, cell.strip())
        for column, _, cell in (one.partition(":") for one in passage.context or ())
    ]
    own = (
        [(row[-1][0], passage.text)] if not row[-1][1] else [one for one in row if is_figure(*one)]
    )
    row = [(column, cell) for column, cell in row if not _EMPTY.fullmatch(cell)]
    is_of_species = any(topic_of(cell) == " ".join(glossary.species) for _, cell in row)
    for column, cell in own:
        is_prose = (
            len(own) == 1 and cell == passage.text and _role(column, cell, glossary) == "other"
        )
        if not _EMPTY.fullmatch(cell) and (is_prose or _role(column, cell, glossary) == "deed"):
            others = [pair for pair in row if pair[0] != column]
            yield from _cell_in_row(column, cell, others, is_of_species, glossary)


def _role(column: str, cell: str, glossary: Glossary) -> str:
    named = {stem(one) for one in tokens(column) if not one.isdigit()} - {"column"}
    words = glossary.normalise(cell)
    if _YES.fullmatch(cell.casefold()) or _NO.fullmatch(cell.casefold()):
        return "answer"
    if topic_of(cell) == " ".join(glossary.species) or named & _FIGURES:
        return "fact"
    if named & _WHEN_COLUMN and named <= _WHEN_COLUMN | _NEUTRAL | stem_set(
        "only never not use used avoid"
    ):
        return "condition"
    if named and named <= {"unless", "until", "except"}:
        return "condition"
    if (
        glossary.actions.among(words)
        or section_of([column])
        or (named and named <= _NEUTRAL | stem_set("never not will always"))
    ):
        return "deed"
    if glossary.tells_of_circumstance(glossary.normalise(column)):
        return "deed" if not re.search(r"\d", cell) else "fact"
    return "condition" if glossary.tells_of_circumstance(words) else "other"


def _cell_in_row(
    column: str, cell: str, row: Sequence[tuple[str, str]], is_of_species: bool, glossary: Glossary
) -> Iterator[tuple[list[Label], str]]:
    """A row with answers in several columns, such as `Hurt: yes; Healthy: no`, is read for each."""
    labels, answers = [Label("heading", column)], list[list[Label]]()
    for other, value in row:
        role, named = _role(other, value, glossary), tokens(other)
        if role == "answer":
            word = "Always:" if _YES.fullmatch(value.casefold()) else "Never:"
            is_plain = set(map(stem, named)) <= _NEUTRAL | _WHEN_COLUMN | _FREQUENCY
            is_plain |= named[:1] == ("column",)
            answers.append(
                [*([] if is_plain else [Label("condition", other)]), Label("lead-in", word)]
            )
        elif role == "condition" and not _ANY_TIME.fullmatch(value):
            link = next((_LINKS[one] for one in named if one in _LINKS), "")
            is_plain = link or set(map(stem, named)) & {*_WHEN_COLUMN, "column"} or not named
            measure = "" if is_plain else other  # As in a column "Health", or one that is unknown.
            labels.append(Label("condition", f"{link} {measure} {value}".strip()))
            labels += [Label("lead-in", "Never:")] * bool(re.search(DENYING, " ".join(named)))
        elif role == "other" and not is_of_species:
            labels.append(Label("condition", f"{other} {value}".strip()))
        elif role == "deed" and stem_set(other) & stem_set("notes comment"):
            labels.append(Label("heading", value))
    for answer in answers if answers and not is_of_species else [[]]:
        yield [*labels, *answer], cell
