"""Passages from Markdown, MediaWiki and plain text: one for each paragraph, item or table row."""

import html
import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markdown_it.tree import SyntaxTreeNode

from tiltyard.core.errors import BadInput
from tiltyard.monsters.lore.english import CONJUNCTIONS, DENIAL, OPENERS, sentences, tokens
from tiltyard.monsters.lore.passages import (
    IN_CODE,
    IN_HTML,
    PLAIN_HEADINGS,
    QUOTED,
    STRUCK_OUT,
    Passage,
    chunk_text,
    section_of,
    topic_of,
)
from tiltyard.monsters.lore.records import record_passages

_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n(\w+:.*?)\n---[ \t]*\n", re.DOTALL)
_TITLE = re.compile(r"^(?:title|name|species):[ \t\"']*([^\n\"']+)", re.MULTILINE | re.IGNORECASE)
_BULLET = re.compile(r"(\s*)(?:[-*\N{BULLET}]|\d{1,3}[.)])\s+")
_NO_HEADING = re.compile(r"[.,;!?\N{IDEOGRAPHIC FULL STOP}]$|\w{3}[.!?] ")
_STRIKE_TAG = re.compile(r"<(/?)(?:del|s|strike)\b", re.IGNORECASE)
_ENCLOSING_TAG = re.compile(r"<(/?)(details|del|s|strike)\b", re.IGNORECASE)
_BOLD_LINE = re.compile(r"(\*\*|__)[^*_]+\1")
_WRAPPED_LINE = re.compile(r"\n(?![A-Z][\w ]{0,30}:)")  # `Speed: 3` begins a new line.
_MAX_HEADING = 60
_BOLD_LEVEL = 7  # A line in bold serves as a heading below all the others.
_MAX_NESTING = 100  # of Markdown's blocks, where a list and its item are two
_MAX_INDENT = 40  # columns of indentation that tell items apart

# This finds `beasts` in `[[Beast|beasts]]`.
_WIKI_LINK = re.compile(r"\[\[(?:[^][|\n]{1,200}\|)?([^][|\n]{1,200})\]\]")
_WIKI_HEADING = re.compile(r"^(={2,6})([^=\n]+)\1[ \t]*$", re.MULTILINE)
_WIKI_ITEM = re.compile(r"([*#]+) ?")
_WIKI_FOOTNOTE = re.compile(r"<ref\b[^<>]*/>|<ref\b[^<>]*>[^<\n]*</ref>")
_WIKI_BLOCK_EDGE = re.compile(r"\{\|.*|\|\}|\{\{[^}]*|\}\}")  # of a table or a template
_HIDDEN = re.compile(r"<!--.*?(?:-->|$)|<(script|style|del|s|strike)\b.*?(?:</\1>|$)", re.I | re.S)
_INLINE_TAG = re.compile(r"</?(?:a|b|i|u|em|strong|span|code)\b[^<>]*>", re.IGNORECASE)
_TAG = re.compile(r"<[^<>]*>")


def markdown_passages(text: str, path: Path) -> Iterator[Passage]:
    """Yield the passages of a Markdown file. A title in its front matter is the top heading."""
    title = None
    if front := _FRONT_MATTER.match(text):
        title = _TITLE.search(front[1])
        text = "\n" * front[0].count("\n") + text[front.end() :]
    parser = MarkdownIt("commonmark", {"html": True, "maxNesting": _MAX_NESTING})
    parsed = parser.enable(["table", "strikethrough"]).parse(_WIKI_LINK.sub(r"\1", text))
    if any(token.level >= _MAX_NESTING - 1 for token in parsed):  # The parser drops what follows.
        raise BadInput(f"{path} nests its lists or quotations too deeply. The limit is 48 levels.")
    return _MarkdownWalker(path, title[1] if title else "").read(
        SyntaxTreeNode(parsed).children, ()
    )


def text_passages(text: str, path: Path) -> Iterator[Passage]:
    """Yield a text file's passages. A short line that is no sentence may be a heading."""
    if _WIKI_HEADING.search(text):  # MediaWiki is translated line by line, to keep the numbers.
        lines = _WIKI_FOOTNOTE.sub("", text).split("\n")
        yield from markdown_passages("\n".join(map(_wiki_line_to_markdown, lines)), path)
        return
    subject, section, lead = "", "", _LeadInTracker()
    items: dict[int, tuple[str, ...]] = {}  # the open items' last sentences, by their indentation
    blocks = list(_blocks(text))
    for block in blocks:
        count = _count_headings(block, is_last=block is blocks[-1])
        for heading in (line.strip("#: ") for line in block.lines[:count]):
            subject, section = (heading, "") if _may_be_a_name(heading) else (subject, heading)
            lead = _LeadInTracker()
        if block.indent is None and block.lines[count + 1 :] and _leads_in(block.lines[count]):
            lead.before_paragraph(block.lines[count])  # such as `When wounded:`
            count += 1
        body = " ".join(block.lines[count:])
        if block.indent is None:
            items, context = {}, lead.before_paragraph(body) if body else ()
        else:
            items = {at: group for at, group in items.items() if at < block.indent}
            items = items or {-1: lead.before_items()}
            context = tuple(line for group in items.values() for line in group)
            items[block.indent] = _last_sentence(body)
        place = f"{path.name}, line {block.number + count}"
        yield from chunk_text([subject, section], body, "prose", place, path.stem, context)


class _LeadInTracker:
    """The line that introduces what follows, such as `When wounded:`."""

    def __init__(self) -> None:
        self._open: tuple[str, ...] = ()
        self._last: tuple[str, ...] = ()

    def before_paragraph(self, text: str) -> tuple[str, ...]:
        """Return a paragraph's lead-in, which governs all paragraphs up to the next lead-in."""
        self._last = _last_sentence(text) or (STRUCK_OUT,)
        if _leads_in(text):
            self._open = self._last
            return ()
        return self._open

    def before_items(self) -> tuple[str, ...]:
        found = tuple(dict.fromkeys((*self._open, *self._last)))
        self._open = self._last = ()
        return found


class _MarkdownWalker:
    """A walk through a file's blocks, which keeps the headings over the current block."""

    def __init__(self, path: Path, title: str) -> None:
        self._path = path
        self._headings = {0: title}  # by their levels
        self._enclosing: list[str] = []  # a label for each open <details> or <del>

    def read(
        self, blocks: Sequence[SyntaxTreeNode], lead_ins: tuple[str, ...]
    ) -> Iterator[Passage]:
        lead = _LeadInTracker()
        for block in blocks:
            if block.type == "heading":
                self._begin_section(int(block.tag[1]), _plain_text(block) or STRUCK_OUT)
                lead = _LeadInTracker()
            elif block.type == "paragraph" and _is_bold_heading(block):
                level = _BOLD_LEVEL if _may_be_a_name(_plain_text(block)) else _BOLD_LEVEL + 1
                self._begin_section(level, _plain_text(block))
                lead = _LeadInTracker()
            elif block.type == "paragraph":
                yield from self._paragraph(block, lead_ins, lead)
            elif block.type == "table":
                captions = [line for line in lead.before_items() if line.endswith(":")]
                yield from self._table(block, [*captions, *lead_ins])
            elif block.type in ("fence", "code_block"):
                yield from self._passages(block, block.content, (IN_CODE,))
            elif block.type == "html_block":
                yield from self._html(block)
            elif block.type == "blockquote":
                yield from self.read(block.children, (*lead_ins, QUOTED))
            elif block.type.endswith("_list"):
                yield from self.read(block.children, (*lead_ins, *lead.before_items()))
            else:
                yield from self.read(block.children, lead_ins)

    def _begin_section(self, level: int, heading: str) -> None:
        above = {at: text for at, text in self._headings.items() if at < level}
        self._headings = above | {level: heading}

    def _paragraph(
        self, block: SyntaxTreeNode, lead_ins: tuple[str, ...], lead: _LeadInTracker
    ) -> Iterator[Passage]:
        text = _plain_text(block)
        if text or _has_text(block):  # A picture leads into nothing.
            yield from self._passages(block, text, (*lead_ins, *lead.before_paragraph(text)))

    def _table(self, table: SyntaxTreeNode, lead_ins: Sequence[str]) -> Iterator[Passage]:
        header, *rows = (row for part in table.children for row in part.children)
        columns = [_cell_text(cell) or f"column {at}" for at, cell in enumerate(header.children, 1)]
        above = [*self._headings.values(), *self._enclosing, *lead_ins]
        for row in rows:
            cells = dict(zip(columns, map(_cell_text, row.children), strict=False))
            yield from record_passages(cells, self._place(row), self._path.stem, above)

    def _html(self, block: SyntaxTreeNode) -> Iterator[Passage]:
        """Yield its text, and track tags such as <details> that enclose the blocks after it."""
        text, was_open = _html_to_text(block.content), len(self._enclosing)
        for is_closing, tag in _ENCLOSING_TAG.findall(block.content):
            if is_closing:
                del self._enclosing[-1:]
            else:
                self._enclosing.append(text if tag.lower() == "details" else STRUCK_OUT)
        if len(self._enclosing) <= was_open or not _is_short(text):
            yield from self._passages(block, text, (IN_HTML,))

    def _passages(
        self, block: SyntaxTreeNode, text: str, lead_ins: Sequence[str]
    ) -> Iterator[Passage]:
        headings = [*self._headings.values(), *self._enclosing[:_MAX_NESTING]]
        return chunk_text(headings, text, "prose", self._place(block), self._path.stem, lead_ins)

    def _place(self, block: SyntaxTreeNode) -> str:
        return f"{self._path.name}, line {block.map[0] + 1}" if block.map else self._path.name


def _is_bold_heading(block: SyntaxTreeNode) -> bool:
    """Tell whether it is a line such as `**Lich**`, which word processors export for a heading."""
    if block.level or not _BOLD_LINE.fullmatch(block.children[0].content):
        return False
    text = _plain_text(block)
    return _is_title(text) and not text.endswith(":")


def _cell_text(cell: SyntaxTreeNode) -> str:
    return _plain_text(cell) or (STRUCK_OUT if _has_text(cell) else "")


def _has_text(block: SyntaxTreeNode) -> bool:
    return any(token.type == "text" and token.content.strip() for token in _inline(block))


def _inline(block: SyntaxTreeNode) -> list[Token]:
    token = block.children[0].token
    return (token and token.children) or []


def _plain_text(block: SyntaxTreeNode) -> str:
    """Return its text, without what is struck out."""
    kept, struck = list[str](), 0
    for token in _inline(block):
        tag = token.content.lower() if token.type == "html_inline" else ""
        if striking := _STRIKE_TAG.match(tag):
            struck += -1 if striking[1] else 1
        elif token.tag == "s":
            struck += token.nesting
        elif struck > 0:
            continue
        elif token.type in ("text", "code_inline"):
            kept.append(token.content)
        elif token.type in ("softbreak", "hardbreak"):
            kept.append("\n")
        elif tag.startswith("<br"):  # In a cell, this is the only way to write a list.
            kept.append(", " if kept and kept[-1].rstrip()[-1:].isalnum() else " ")
    return _WRAPPED_LINE.sub(" ", "".join(kept)).strip()


def _last_sentence(text: str) -> tuple[str, ...]:
    return tuple(sentences(text)[-1:])


class _Block(NamedTuple):
    """A paragraph or an item of plain text."""

    number: int  # of its first line
    indent: int | None  # Only an item has one.
    lines: list[str]


def _count_headings(block: _Block, is_last: bool) -> int:
    """Count the headings that it begins with. The file's last line heads nothing."""
    if block.indent is not None:
        return 0
    lines = block.lines[:-1] if is_last else block.lines
    return len(list(takewhile(_is_title, lines)))


def _blocks(text: str) -> Iterator[_Block]:
    block = None
    for number, line in enumerate([*text.split("\n"), ""], 1):
        bullet = _BULLET.match(line)
        is_blank = not line.strip(" \t=-_*")
        if block and (bullet or is_blank or (line.rstrip().endswith(":") and _is_short(line))):
            yield block
            block = None
        if not is_blank:
            indent = min(len(bullet[1].expandtabs()), _MAX_INDENT) if bullet else None
            block = block or _Block(number, indent, [])
            block.lines.append(line[bullet.end() if bullet else 0 :].strip())


def _is_short(line: str) -> bool:
    """Tell whether it is a few words that are no sentence."""
    return len(line) <= _MAX_HEADING and len(line.split()) <= 5 and not _NO_HEADING.search(line)


def _is_title(line: str) -> bool:
    """Tell a short line that names something from `When wounded` and from `Flees when hurt`."""
    return _is_short(line) and not (_is_label(line) or CONJUNCTIONS.intersection(tokens(line)))


def _leads_in(line: str) -> bool:
    return line.endswith(":") or (_is_short(line) and _is_label(line))


def _may_be_a_name(heading: str) -> bool:
    """Tell `Lich` from `Ecology`, where headings have no levels to say which is above the other."""
    return not set(topic_of(heading).split()) <= PLAIN_HEADINGS


def _is_label(line: str) -> bool:
    """Tell a short line such as `When wounded` or `Never does` from a creature's name."""
    words = tokens(line)
    if not words:
        return False
    is_state = words[-1].endswith("ed") and not section_of([line])
    has_subject = bool({"it", "they", "always"}.intersection(words))
    is_denial = bool(re.search(DENIAL, " ".join(words)))
    return is_state or has_subject or is_denial or words[0] in OPENERS


def _wiki_line_to_markdown(line: str) -> str:
    if heading := _WIKI_HEADING.fullmatch(line):
        return f"{'#' * len(heading[1])} {heading[2]}"
    if _WIKI_BLOCK_EDGE.fullmatch(line.strip()):
        return "```"
    if item := _WIKI_ITEM.match(line):
        line = f"{'  ' * (len(item[1]) - 1)}- {line[item.end() :]}"
    return line.replace("'''", "**").replace("''", "*")


def _html_to_text(source: str) -> str:
    """Return the text that a browser would show, with a line for each block."""
    shown = " ".join(_INLINE_TAG.sub("", _HIDDEN.sub("", source)).split())
    return html.unescape(_TAG.sub("\n", shown)).strip()
