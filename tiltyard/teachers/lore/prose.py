"""Passages from Markdown and plain text: one for each paragraph, item or row of a table."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from tiltyard.teachers.lore.english import DENYING, OPENERS
from tiltyard.teachers.lore.passages import Passage, passages_of, section_of, topic_of
from tiltyard.teachers.lore.records import record_passages
from tiltyard.teachers.lore.words import sentences, tokens

_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n(\w+:.*?)\n---[ \t]*\n", re.DOTALL)
_TITLE = re.compile(r"^(?:title|name|species):[ \t\"']*([^\n\"']+)", re.MULTILINE | re.IGNORECASE)
_BULLET = re.compile(r"(\s*)(?:[-*\N{BULLET}]|\d{1,3}[.)])\s+")
_NO_HEADING = re.compile(r"[.,;!?\N{IDEOGRAPHIC FULL STOP}]$|\w{3}[.!?] ")
_STRIKING = re.compile(r"<(/?)(?:del|s|strike)\b", re.IGNORECASE)
_LONGEST_HEADING = 60
_DEEPEST = 40  # columns of indentation that tell items apart
STRUCK_OUT = "(removed)"  # stands for a heading, lead-in or cell that is wholly struck out


def markdown_passages(text: str, path: Path) -> Iterator[Passage]:
    trail: dict[int, str] = {}
    if front := _FRONT_MATTER.match(text):
        trail = {0: title[1]} if (title := _TITLE.search(front[1])) else {}
        text = "\n" * front[0].count("\n") + text[front.end() :]
    parser = MarkdownIt("commonmark", {"html": True}).enable(["table", "strikethrough"])

    def read(blocks: Sequence[SyntaxTreeNode], lead_ins: tuple[str, ...]) -> Iterator[Passage]:
        nonlocal trail
        lead = _LeadIn()
        for block in blocks:
            if block.type == "heading":
                level, lead = int(block.tag[1]), _LeadIn()
                title = _plain(block) or STRUCK_OUT
                trail = {one: trail[one] for one in trail if one < level} | {level: title}
            elif block.type == "paragraph":
                said, where = _plain(block), (_place(block, path), path.stem)
                context = *lead_ins, *lead.before_paragraph(said)
                yield from passages_of([*trail.values()], said, "prose", *where, context)
            elif block.type == "table":
                above = [
                    *trail.values(),
                    *(one for one in lead.before_items() if one.endswith(":")),
                ]
                for place, row in _rows(block, path):
                    yield from record_passages(row, place, path.stem, [*above, *lead_ins])
            else:
                is_list = block.type.endswith("_list")
                yield from read(
                    block.children, (*lead_ins, *(lead.before_items() if is_list else ()))
                )

    return read(SyntaxTreeNode(parser.parse(text)).children, ())


class _LeadIn:
    """Keeps track of the line that introduces what follows, such as `When wounded:`."""

    def __init__(self) -> None:
        self._open: tuple[str, ...] = ()
        self._last: tuple[str, ...] = ()

    def before_paragraph(self, text: str) -> tuple[str, ...]:
        """A line that is no whole sentence governs the paragraphs below it, up to the next."""
        self._last = (*sentences(text)[-1:],) or (STRUCK_OUT,)
        is_label = text.endswith(":") or (_is_heading(text) and _is_label(text))
        if is_label:
            self._open = self._last
        return () if is_label else self._open

    def before_items(self) -> tuple[str, ...]:
        found = tuple(dict.fromkeys((*self._open, *self._last)))
        self._open = self._last = ()
        return found


def _rows(table: SyntaxTreeNode, path: Path) -> Iterator[tuple[str, dict[str, str]]]:
    header, *rows = (row for part in table.children for row in part.children)
    columns = [_plain(cell) or f"column {at}" for at, cell in enumerate(header.children, 1)]
    for row in rows:
        cells = [
            _plain(cell) or STRUCK_OUT * bool(cell.children[0].children) for cell in row.children
        ]
        yield _place(row, path), dict(zip(columns, cells, strict=False))


def _place(block: SyntaxTreeNode, path: Path) -> str:
    return f"{path.name}, line {block.map[0] + 1}" if block.map else path.name


def _plain(block: SyntaxTreeNode) -> str:
    """Return its text, without what is struck out."""
    inline, kept, struck = block.children[0].token, list[str](), 0
    for child in (inline and inline.children) or ():
        tag = _STRIKING.match(child.content) if child.type == "html_inline" else None
        if tag or child.tag == "s":
            struck += child.nesting or (-1 if tag and tag[1] else 1)
        elif struck <= 0 and child.type in ("text", "code_inline", "softbreak", "hardbreak"):
            kept.append(" " if child.type.endswith("break") else child.content)
    return "".join(kept).strip()


def text_passages(text: str, path: Path) -> Iterator[Passage]:
    """A short line that is no sentence, with more below it, is a heading."""
    subject, section, lead = "", "", _LeadIn()
    items: dict[int, tuple[str, ...]] = {}  # the open items' last sentences, by their indentation
    blocks = list(_blocks(text))
    for number, (line, indent, lines) in enumerate(blocks, 1):
        while indent is None and lines and _is_heading(lines[0]) and not _is_label(lines[0]):
            if len(lines) == 1 and number == len(blocks):
                break
            heading, line, lead = lines.pop(0).strip("#: "), line + 1, _LeadIn()
            subject, section = (heading, "") if topic_of(heading) else (subject, heading)
        if indent is None and len(lines) > 1 and _is_heading(lines[0]):
            lead.before_paragraph(lines.pop(0))
            line += 1
        said = " ".join(lines)
        if indent is None:
            items, context = {}, lead.before_paragraph(said) if said else ()
        else:
            items = {at: one for at, one in items.items() if at < indent} or {
                -1: lead.before_items()
            }
            context = tuple(one for some in items.values() for one in some)
            items[indent] = (*sentences(said)[-1:],)
        place = f"{path.name}, line {line}"
        yield from passages_of([subject, section], said, "prose", place, path.stem, context)


def _blocks(text: str) -> Iterator[tuple[int, int | None, list[str]]]:
    """Yield each paragraph or item, with its first line's number and an item's indentation."""
    first, lines = 1, list[str]()
    indent: int | None = None
    for number, line in enumerate([*text.split("\n"), ""], 1):
        bullet = _BULLET.match(line)
        is_blank = not line.strip(" \t=-_*")
        if lines and (bullet or is_blank or (line.rstrip().endswith(":") and _is_heading(line))):
            yield first, indent, lines
            lines = []
        if not (is_blank or lines):
            first, indent = number, min(len(bullet[1].expandtabs()), _DEEPEST) if bullet else None
        if not is_blank:
            lines.append(line[bullet.end() if bullet else 0 :].strip())


def _is_heading(line: str) -> bool:
    is_short = len(line) <= _LONGEST_HEADING and len(line.split()) <= 5
    return is_short and not _NO_HEADING.search(line)


def _is_label(line: str) -> bool:
    """Tell a short line such as `When wounded` or `Never does` from a creature's name."""
    said = tokens(line)
    is_state = bool(said) and said[-1].endswith("ed") and not section_of([line])
    return bool(said) and bool(
        is_state
        or said[0] in OPENERS
        or {"it", "they", "always"}.intersection(said)
        or re.search(DENYING, " ".join(said))
    )
