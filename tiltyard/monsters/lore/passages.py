"""The passage, which is the chunk of lore that is stored, retrieved and cited."""

import hashlib
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tiltyard.monsters.lore.english import STOP_WORDS, sentences, stem_set, stems

MAX_CHARACTERS = 1000  # This is about all that the embedding model reads
_MAX_CONTEXT_CHARACTERS = 300  # characters of each lead-in or cell

# These stand in a passage's context for markup under which a sentence cannot be taken at its word.
STRUCK_OUT, QUOTED, IN_CODE, IN_HTML = "(removed)", "(quotation)", "(code)", "(HTML)"
MARKUP_DOUBTS = {
    STRUCK_OUT: "what stands over it or beside it is struck out",
    QUOTED: "it is in a quotation",
    IN_CODE: "it is in a block of code, or is indented as one",
    IN_HTML: "it is in a block of HTML",
}

# A record or a stat block names its creature. A stat block lists abilities, and not habits.
PassageKind = Literal["prose", "record", "stat block", "encounter"]
SECTIONS = {
    "traits": stem_set("trait appearance description overview ability stats action lore notes"),
    "behaviour": stem_set("behaviour behavior habit tactics combat strategy fighting"),
    "weaknesses": stem_set("weakness vulnerability fears flaws bane"),
    "resistances": stem_set("resistance immunity"),
    "history": stem_set("history origin legend background"),
    "factions": stem_set("faction allies enemies rivals society allegiance"),
    "encounters": stem_set("encounter logged"),
}
# A heading of such words names a subject, and leaves the sentences under it as true as they are.
PLAIN_HEADINGS = stem_set(
    "about ai aggression anatomy approach basic battle bestiary biology body brief character "
    "characteristics comments common content core customs default defence defense defensive desc "
    "design designer details diet disposition ecology entry facts feeding field flavor flavour "
    "guide habitat hunting info information instincts intent introduction key known main "
    "manner methods mind miscellaneous monster motivation movement nature normal offence offense "
    "offensive other passage patterns personality physical play preferences profile psychology "
    "quirks remarks role routine senses sheet special standard strengths style techniques "
    "temper temperament tendencies territory tips tricks ways"
)
_NON_TOPIC_WORDS = STOP_WORDS.union(*SECTIONS.values())


def topic_of(name: str) -> str:
    """Return a name's key. It is the same for `Vampire`, `The vampires` and `Vampire: habits`."""
    return " ".join(stem for stem in stems(name) if stem not in _NON_TOPIC_WORDS)


def section_of(headings: Sequence[str]) -> str | None:
    """Return the section that the innermost of these headings names, if any names one."""
    sections = (
        name
        for heading in headings[::-1]
        for stem in stems(heading)[::-1]
        for name, cues in SECTIONS.items()
        if stem in cues
    )
    return next(sections, None)


@dataclass(frozen=True)
class Passage:
    """A paragraph, list item or cell of lore, with the headings and context above it."""

    headings: tuple[str, ...]  # from the outermost
    text: str
    kind: PassageKind
    place: str  # for a citation: "vampire.md, line 7"
    topics: tuple[str, ...]
    # These are an item's lead-ins, or the cells of a row. A store of format 1 did not keep them.
    context: tuple[str, ...] | None = ()

    @property
    def id(self) -> str:
        """A hash of the content, which stays the same when the passage moves."""
        above = [*self.headings, *(self.context or ())]
        content = "\n".join([*map(str.casefold, above), self.text])
        return hashlib.sha256(content.encode()).hexdigest()[:12]

    @property
    def title(self) -> str:
        """The headings as one line."""
        return " > ".join(self.headings)

    @property
    def search_text(self) -> str:
        """The text under its title, as it is indexed and embedded."""
        return f"{self.title or ' '.join(self.topics)}: {self.text}"

    def to_json(self) -> dict[str, Any]:
        """Return the passage as search results show it."""
        return {"id": self.id, "title": self.title, "text": self.text, "source": self.place}


def chunk_text(
    headings: Sequence[str],
    text: str,
    kind: PassageKind,
    place: str,
    file_name: str = "",
    context: Sequence[str] = (),
) -> Iterator[Passage]:
    """Cut a text into passages between sentences. The file's name counts among their topics."""
    trail = tuple(filter(None, (_clean(heading)[:200] for heading in headings)))
    topics = tuple(dict.fromkeys(filter(None, map(topic_of, (file_name, *trail)))))
    kind = "encounter" if section_of([file_name, *trail]) == "encounters" else kind
    # The end of a lead-in is what leads in.
    around = tuple(_clean(line)[-_MAX_CONTEXT_CHARACTERS:] for line in context)
    piece = ""
    for sentence in sentences("\n".join(map(_clean, text.splitlines()))):
        is_too_long = len(sentence) > MAX_CHARACTERS
        for part in textwrap.wrap(sentence, MAX_CHARACTERS) if is_too_long else [sentence]:
            if len(piece) + len(part) >= MAX_CHARACTERS and piece:
                yield Passage(trail, piece, kind, place, topics, around)
                piece = ""
            if piece:
                piece += " " if piece[-1] in ".!?" else "\n"
            piece += part
    if piece:
        yield Passage(trail, piece, kind, place, topics, around)


def _clean(text: str) -> str:
    """Fold spaces, and drop the control characters that a terminal obeys and PostgreSQL refuses."""
    spaced = " ".join(text.split())
    return spaced if spaced.isprintable() else "".join(filter(str.isprintable, spaced))
