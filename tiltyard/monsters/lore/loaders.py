"""Turns files of lore into passages: one for each paragraph, item, table row or long cell.

Prose may be Markdown, MediaWiki or plain text. Records may be tables, JSON of any shape, telemetry
or Open5e's creatures.
"""

import html
import json
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import Any, NamedTuple

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markdown_it.tree import SyntaxTreeNode

from tiltyard.core.errors import BadInput
from tiltyard.core.tables import SUFFIXES as TABLES
from tiltyard.core.tables import read_table
from tiltyard.core.text_files import decode_text
from tiltyard.monsters.arena.open5e import Creature, read_creatures
from tiltyard.monsters.lore import english, passages
from tiltyard.monsters.lore.english import sentences, split_name, tokens
from tiltyard.monsters.lore.passages import Passage, chunk_text, section_of, topic_of

_MAX_FILES, _MAX_FILE_BYTES, _MAX_PASSAGES = 20_000, 2**26, 200_000
_MARKDOWN_SUFFIXES = (".md", ".markdown")
SUFFIXES = (*_MARKDOWN_SUFFIXES, ".txt", *TABLES)
_CREATURES = "creature.json"
_OPEN5E = ("creatureaction.json", "creatureactionattack.json", "creaturetrait.json")


def load_lore(path: Path) -> dict[Path, list[Passage]]:
    """Return the passages of each file at a path, which may be a file or a folder."""
    by_file, count = {}, 0
    for file in _find_files(path.resolve()):
        by_id = {}
        for passage in _load_file(file):
            by_id[passage.id] = passage
            if count + len(by_id) > _MAX_PASSAGES:
                raise BadInput(f"{path} has over {_MAX_PASSAGES:,} passages, the limit.")
        by_file[file] = list(by_id.values())
        count += len(by_id)
    if not count:
        raise BadInput(f"{path} holds no lore: there is no paragraph or row in it.")
    return by_file


def _find_files(path: Path) -> list[Path]:
    if not path.exists():
        raise BadInput(f"Cannot read {path}: there is no such file or folder.")
    if path.is_dir():
        files = sorted(_walk(path))
    elif path.suffix.lower() in SUFFIXES:
        files = [path]
    else:
        raise BadInput(f"{path} is no lore that can be read. Save it as {', '.join(SUFFIXES)}.")
    if not files:
        raise BadInput(f"The folder {path} has no lore ({', '.join(SUFFIXES)}).")
    return list(dict.fromkeys(map(_main_file, files)))


def _walk(folder: Path) -> Iterator[Path]:
    count = 0
    for file in folder.rglob("*"):
        is_hidden = any(part.startswith(".") for part in file.relative_to(folder).parts)
        if file.suffix.lower() in SUFFIXES and not is_hidden and file.is_file():
            if (count := count + 1) > _MAX_FILES:
                raise BadInput(f"{folder} has over {_MAX_FILES:,} files, the limit.")
            yield file


def _main_file(file: Path) -> Path:
    """Return the file that stands for this one. All of Open5e's files are one source."""
    siblings = file.parent.iterdir() if file.name.lower() in _OPEN5E else ()
    return next((sibling for sibling in siblings if sibling.name.lower() == _CREATURES), file)


def _load_file(file: Path) -> Iterable[Passage]:
    if (size := file.stat().st_size) > _MAX_FILE_BYTES:
        raise BadInput(f"{file} is over {_MAX_FILE_BYTES // 2**20} MiB, the limit.")
    if not size:
        return ()
    siblings = file.parent.iterdir() if file.name.lower() == _CREATURES else ()
    if any(sibling.name.lower() in _OPEN5E for sibling in siblings):
        return chain.from_iterable(map(_creature_passages, read_creatures(file.parent)))
    if file.suffix.lower() in TABLES:
        return _table_passages(file)
    text = decode_text(file.read_bytes(), file).replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        raise BadInput(f"{file} is not UTF-8 text. Save it as UTF-8.")
    read = markdown_passages if file.suffix.lower() in _MARKDOWN_SUFFIXES else text_passages
    return read(text.replace("\N{NO-BREAK SPACE}", " "), file)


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
    walker = _MarkdownWalker(path, title[1] if title else "")
    return walker.read(SyntaxTreeNode(parsed).children, ())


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
        self._last = _last_sentence(text) or (passages.STRUCK_OUT,)
        if _leads_in(text):
            self._open = self._last
            return ()
        return self._open

    def before_items(self) -> tuple[str, ...]:
        lead_ins = tuple(dict.fromkeys((*self._open, *self._last)))
        self._open = self._last = ()
        return lead_ins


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
                self._begin_section(int(block.tag[1]), _plain_text(block) or passages.STRUCK_OUT)
                lead = _LeadInTracker()
            elif block.type == "paragraph" and _is_bold_heading(block):
                level = _BOLD_LEVEL if _may_be_a_name(_plain_text(block)) else _BOLD_LEVEL + 1
                self._begin_section(level, _plain_text(block))
                lead = _LeadInTracker()
            elif block.type == "paragraph":
                if (text := _plain_text(block)) or _has_text(block):  # A picture is no lead-in.
                    context = *lead_ins, *lead.before_paragraph(text)
                    yield from self._passages(block, text, context)
            elif block.type == "table":
                captions = [line for line in lead.before_items() if line.endswith(":")]
                yield from self._table(block, [*captions, *lead_ins])
            elif block.type in ("fence", "code_block"):
                yield from self._passages(block, block.content, (passages.IN_CODE,))
            elif block.type == "html_block":
                yield from self._html(block)
            elif block.type == "blockquote":
                yield from self.read(block.children, (*lead_ins, passages.QUOTED))
            elif block.type.endswith("_list"):
                yield from self.read(block.children, (*lead_ins, *lead.before_items()))
            else:
                yield from self.read(block.children, lead_ins)

    def _begin_section(self, level: int, heading: str) -> None:
        above = {at: text for at, text in self._headings.items() if at < level}
        self._headings = above | {level: heading}

    def _table(self, table: SyntaxTreeNode, lead_ins: Sequence[str]) -> Iterator[Passage]:
        header, *rows = (row for part in table.children for row in part.children)
        columns = [_cell_text(cell) or f"column {at}" for at, cell in enumerate(header.children, 1)]
        above = [*self._headings.values(), *self._enclosing, *lead_ins]
        for row in rows:
            cells = dict(zip(columns, map(_cell_text, row.children), strict=False))
            yield from _record_passages(cells, self._place(row), self._path.stem, above)

    def _html(self, block: SyntaxTreeNode) -> Iterator[Passage]:
        """Yield its text, and track tags such as <details> that enclose the blocks after it."""
        text, was_open = _html_to_text(block.content), len(self._enclosing)
        for is_closing, tag in _ENCLOSING_TAG.findall(block.content):
            if is_closing:
                del self._enclosing[-1:]
            else:
                self._enclosing.append(text if tag.lower() == "details" else passages.STRUCK_OUT)
        if len(self._enclosing) <= was_open or not _is_short(text):
            yield from self._passages(block, text, (passages.IN_HTML,))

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
    return _plain_text(cell) or (passages.STRUCK_OUT if _has_text(cell) else "")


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
    return _is_short(line) and not _is_label(line) and english.CONJUNCTIONS.isdisjoint(tokens(line))


def _leads_in(line: str) -> bool:
    return line.endswith(":") or (_is_short(line) and _is_label(line))


def _may_be_a_name(heading: str) -> bool:
    """Tell `Lich` from `Ecology`, where headings have no levels to say which is above the other."""
    return not set(topic_of(heading).split()) <= passages.PLAIN_HEADINGS


def _is_label(line: str) -> bool:
    """Tell a short line such as `When wounded` or `Never does` from a creature's name."""
    words = tokens(line)
    if not words:
        return False
    is_state = words[-1].endswith("ed") and not section_of([line])
    has_subject = bool({"it", "they", "always"}.intersection(words))
    is_denial = bool(re.search(english.DENIAL, " ".join(words)))
    return is_state or has_subject or is_denial or words[0] in english.OPENERS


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


_SUBJECTS = ("species", "creature", "monster", "name", "subject", "title")
_HEADINGS = ("section", "category", "kind", "topic", "heading")
_TITLE_COLUMNS = _SUBJECTS, _HEADINGS
_TEXTS = ("text", "description", "desc", "lore", "body", "content", "passage", "notes")
_ENCOUNTER_COLUMNS = ("outcome", "result", "winner", "encounter")
_KNOWN_COLUMNS = (*_SUBJECTS, *_HEADINGS, *_TEXTS, *_ENCOUNTER_COLUMNS)
_MAX_SHORT_CELL = 40  # characters
_MAX_CONTEXT_CELLS = 32  # A row's further cells are left out of the context.


def _table_passages(file: Path) -> Iterator[Passage]:
    for row in read_table(file, _KNOWN_COLUMNS):
        read = _telemetry_passages if "telemetry" in row.values else _record_passages
        yield from read(row.values, file.name + row.place.removeprefix(str(file)), file.stem)


def _record_passages(
    row: Mapping[str, Any], place: str, file_name: str, above: Sequence[str] = ()
) -> Iterator[Passage]:
    """Yield a passage for each long cell, and one for all of the short cells together.

    A column's name heads its cell. A row with an outcome is one logged encounter. A passage's
    context is its row, as `COLUMN: CELL`. That of a single cell ends with `COLUMN:`.
    """
    cells = {split_name(str(name)): cell for name, cell in row.items() if _text(cell)}
    named = [[name for name in names if _is_name(cells.get(name))][:1] for names in _TITLE_COLUMNS]
    trail = [*above, *(_text(cells.pop(name)) for names in named for name in names)]
    file_name = "" if named[0] and section_of([file_name]) != "encounters" else file_name
    if cells.keys() & _ENCOUNTER_COLUMNS:
        yield from chunk_text(trail, _join_cells(cells), "encounter", place, file_name)
        return
    short, columns = {}, {split_name(str(name)): _column_name(name) for name in row}
    whole = [
        (_column_name(name), textwrap.shorten(_text(cell)[:400], 200))
        for name, cell in islice(row.items(), _MAX_CONTEXT_CELLS)
        if _text(cell)
    ]
    for name, cell in cells.items():
        heading = [] if name in _TEXTS else [name]
        for item in cell if isinstance(cell, list) else [cell]:
            if isinstance(item, Mapping):
                yield from _record_passages(item, place, file_name, [*trail, *heading])
            elif is_short_cell(name, _text(item)):
                short[name] = cell
            else:
                others = [f"{key}: {text}" for key, text in whole if key != columns[name]]
                where = place, file_name, [*others, f"{columns[name]}:"]
                yield from chunk_text([*trail, *heading], _text(item), "record", *where)
    context = [f"{column}: {text}" for column, text in whole]
    yield from chunk_text(trail, _join_cells(short), "record", place, file_name, context)


def _telemetry_passages(row: Mapping[str, Any], place: str, file_name: str) -> Iterator[Passage]:
    """Yield the encounter in a line of telemetry, without who played or how fast it ran."""
    state = row["state"] if isinstance(row.get("state"), Mapping) else {}
    means = {
        split_name(str(name).replace(".", " ")): round(mean, 1)
        for name, mean in state.items()
        if isinstance(mean, int | float) and round(mean, 1) and not str(name).startswith("self.")
    }
    summary = {name: row.get(name) for name in ("species", "outcome", "seconds", "level", "rating")}
    yield from _record_passages(summary | {"mostly": row.get("intent")} | means, place, file_name)


def _creature_passages(creature: Creature) -> Iterator[Passage]:
    """Yield an Open5e creature's figures, weaknesses, resistances, traits and actions."""
    name, place = creature.name, f"Open5e, {creature.document}, {creature.name}"
    speeds = {way: getattr(creature, way) for way in ("walk", "fly", "swim", "burrow", "climb")}
    moving = ", ".join(f"{way} {feet:g} ft" for way, feet in speeds.items() if feet) or "none"
    outline = f"Type: {creature.type}; hit points: {creature.hit_points:g}; speed: {moving}."
    yield from chunk_text([name], outline, "stat block", place)
    for heading, state, kinds in (
        ("Weaknesses", "vulnerable", creature.damage_vulnerabilities),
        ("Resistances", "resistant", creature.damage_resistances),
        ("Resistances", "immune", creature.damage_immunities + creature.condition_immunities),
    ):
        if kinds:
            text = f"The {name.lower()} is {state} to: {', '.join(kinds)}."
            yield from chunk_text([name, heading], text, "stat block", place)
    for kind, entries in (("Traits", creature.traits), ("Actions", creature.actions)):
        for entry in entries:
            yield from chunk_text([name, kind, entry.name], entry.desc, "stat block", place)


def is_short_cell(column: str, cell: str) -> bool:
    """Tell whether a cell shares one passage with its row's other short cells."""
    is_prose = split_name(column) in _TEXTS or section_of([column]) or cell.endswith(".")
    return len(cell) <= _MAX_SHORT_CELL and not is_prose


def _column_name(name: Any) -> str:
    return str(name).replace(":", " ").replace("_", " ").strip()[:80]


def _is_name(cell: Any) -> bool:
    return isinstance(cell, str) and len(cell) <= 200


def _text(cell: Any) -> str:
    if isinstance(cell, list):
        return ", ".join(filter(None, map(_text, cell)))
    if isinstance(cell, Mapping):
        return _join_cells(cell).rstrip(".")
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, int | float):
        return json.dumps(cell)
    return "" if cell is None else str(cell)


def _join_cells(cells: Mapping[str, Any]) -> str:
    line = "; ".join(f"{name}: {_text(cell).rstrip('.')}" for name, cell in cells.items())
    return line and f"{line}."
