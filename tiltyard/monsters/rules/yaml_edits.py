"""Edits of YAML text that leave every other character as it was.

ruamel.yaml says where each value lies, and writes a new one in the style of the old. The whole
document is never dumped: that gives it one indentation, joins the lines of JSON, and leaves an
item's comments with the item before it.
"""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ruamel.yaml import YAML, events, scalarstring
from ruamel.yaml.comments import CommentedSeq

from tiltyard.core.errors import BadInput
from tiltyard.core.text_files import parse_yaml

_STYLES = {
    "": scalarstring.PlainScalarString,
    "'": scalarstring.SingleQuotedScalarString,
    '"': scalarstring.DoubleQuotedScalarString,
    "|": scalarstring.LiteralScalarString,
    ">": scalarstring.FoldedScalarString,
}
_BLOCKS = ("|", ">")
_UNFOLDED = 2**30
_BLANK = r"(?:\s|#.*+)*+"
_ANCHOR_AND_TAG = re.compile(rf"(?:[&!][^\s,\]}}]*{_BLANK})*")
# These belong to no item: comments down to a blank line or a ruled heading, and disabled items.
_FREE_COMMENTS = re.compile(
    r"(?:(?s:.*)^(?:[ \t]*|.*#.*[-=#*~]{3}.*)\n)?(?: *# *- (?s:.*))?", re.MULTILINE
)


class TextEdit(NamedTuple):
    """Replaces the characters from `start` up to `end`."""

    start: int
    end: int
    text: str


@dataclass
class YamlNode:
    """One YAML value, and where it lies in the text."""

    event: Any
    start: int  # after its anchor and its tag
    end: int
    in_flow: bool
    children: list["YamlNode"] = field(default_factory=list)  # a mapping's keys and values in turn

    @property
    def is_list(self) -> bool:
        """Whether the node is a sequence."""
        return isinstance(self.event, events.SequenceStartEvent)

    @property
    def is_flow(self) -> bool:
        """Whether the node is a collection in brackets or braces."""
        return bool(getattr(self.event, "flow_style", False))

    @property
    def style(self) -> str:
        """A scalar's quote or block indicator, or nothing for a plain one."""
        return getattr(self.event, "style", None) or ""

    def pairs(self) -> dict[str, tuple["YamlNode", "YamlNode"]]:
        """Return a mapping's keys and values, by the key in lower case."""
        pairs = zip(self.children[::2], self.children[1::2], strict=True)
        return {getattr(key.event, "value", "").strip().lower(): (key, val) for key, val in pairs}

    def walk(self) -> Iterator["YamlNode"]:
        """Yield this node and every node below it, in the order of the text."""
        yield self
        for child in self.children:
            yield from child.walk()


class _Entry(NamedTuple):
    """An item of a list or a pair of a mapping, with the text round it, in the order written."""

    space: str  # blank lines, or the space on its own line
    free: str  # comments that stay when it is removed
    above: str
    indent: str
    body: str
    after: str  # the comments beside and below it


class YamlText:
    """A YAML document's text, with the position of every value in it."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._spaced = text.replace("\N{NO-BREAK SPACE}", " ")  # `Document` does the same.
        parsed = YAML(typ="safe", pure=True).parse(self._spaced)
        first = next(event for event in parsed if isinstance(event, events.NodeEvent))
        self.root = self._node(first, parsed, in_flow=False)

    def _node(self, event: Any, following: Iterator[Any], in_flow: bool) -> YamlNode:
        start, end = event.start_mark.index, event.end_mark.index
        if not isinstance(event, events.AliasEvent) and (event.anchor or event.tag):
            start = self._skip(_ANCHOR_AND_TAG, start)
        node = YamlNode(event, start, start + len(self._spaced[start:end].rstrip()), in_flow)
        if isinstance(event, events.CollectionStartEvent):
            while not isinstance(inner := next(following), events.CollectionEndEvent):
                child = self._node(inner, following, node.is_flow)
                if child.start == child.end and node.children:  # a key with no value
                    child.start = child.end = self._skip(r" *:?", node.children[-1].end)
                node.children.append(child)
            node.end = inner.end_mark.index if node.is_flow else node.children[-1].end
        return node

    def _skip(self, pattern: str | re.Pattern[str], start: int) -> int:
        match = re.compile(pattern).match(self._spaced, start)
        return match.end() if match else start

    def column(self, index: int) -> int:
        """Return the column of a character, from 0."""
        return index - self.text.rfind("\n", 0, index) - 1

    def line_end(self, index: int) -> int:
        """Return the index of the end of a character's line."""
        return self._skip(".*", index)

    def values(self) -> Any:
        """Parse the text into plain Python values."""
        return parse_yaml(self._spaced, "the edited file")

    def edited(self, edits: Iterable[TextEdit]) -> "YamlText":
        """Return the edited text. An alias whose anchor is not above it gives way to its value."""
        new = YamlText(_apply_edits(self.text, edits))
        anchors = {old.event.anchor: old for old in self.root.walk() if not _is_alias(old)}
        seen, orphans = set(), []
        for node in new.root.walk():
            if not _is_alias(node):
                seen.add(node.event.anchor)
            elif node.event.anchor not in seen:
                orphans.append(TextEdit(node.start, node.end, _expand_aliases(node, anchors)))
        return YamlText(_apply_edits(new.text, orphans)) if orphans else new

    def replacing(self, node: YamlNode, text: str) -> TextEdit:
        """Return the edit that puts this YAML in the place of a key, or of a key's value."""
        is_empty = node.start == node.end
        return TextEdit(node.start, node.end, f" {text}" if is_empty else text)

    def setting(self, key: YamlNode, node: YamlNode, value: str, style: str) -> TextEdit:
        """Return the edit that gives a key this text, folded and indented as its old value was."""
        first, *rest = self.text[node.start : node.end].split("\n")
        widths = [len(line.strip()) for line in rest if line.strip()]
        margin = next((line[: -len(line.lstrip())] for line in rest if line.strip()), "")
        margin = margin or " " * (self.column(key.start) + 2)
        width = max([len(first), *widths]) if len(widths) > (style == ">") else _UNFOLDED
        was_a_block = node.style in _BLOCKS
        end = node.end if was_a_block or node.in_flow else self.line_end(node.end)
        comment = first.lstrip("|>+-0123456789") if was_a_block else self.text[node.end : end]
        if "\n" in value and not was_a_block:
            would_swallow_a_comment = self._skip(rf"\s*\n{margin} *#", end) > end
            style = '"' if would_swallow_a_comment or style == '"' else "|"
        text = scalar(value, node.in_flow, style, margin, width)
        if text.startswith(_BLOCKS):
            header, _, body = text.partition("\n")
            text = f"{first if was_a_block else header + comment}\n{body}"
        else:
            text += comment
        return self.replacing(node, text)._replace(end=end)

    def rearranging(self, node: YamlNode, wanted: Sequence[int | str], gap: str = "\n") -> TextEdit:
        """Return the edit that leaves a collection with these entries, each with its comments.

        A number is the index of an entry that it has, and a text is a new entry. `gap` parts the
        entries of a block that has only one to go by.
        """
        start, entries, end = self._entries(node)
        first, last = entries[0], entries[-1]
        if len(entries) > 1:
            gap = last.space
        elif node.is_flow:
            gap = "\n" if "\n" in first.space else " "
        free = ""
        for index, entry in enumerate(entries):
            free += entry.free
            if index in wanted:
                entries[index], free = entry._replace(free=free), ""
        closing = self.text[end : node.end] if node.is_flow else ""
        ends_in_comma = self._skip(_BLANK + ",", node.children[-1].end) > node.children[-1].end
        text, has_comment = "", "#" in self.text[node.start : start]
        for index, item in enumerate(wanted):
            entry = entries[item] if isinstance(item, int) else _Entry(gap, "", "", "", item, "")
            space = first.space if index == 0 else gap if item == 0 else entry.space
            lines = entry.free + entry.above + (entry.indent or first.indent)
            if "\n" in space:
                text += space + lines
            elif node.is_flow and (has_comment or "#" in lines):
                text += "\n" + lines
            else:
                text += space + lines.lstrip()
            has_comma = node.is_flow and (index < len(wanted) - 1 or ends_in_comma)
            text += entry.body + "," * has_comma + entry.after
            has_comment = "#" in entry.after
        if free:
            text += f"\n{free.rstrip()}"
        if node.is_flow and (has_comment or free) and "\n" not in closing:
            closing = f"\n{first.indent}{closing.lstrip()}"
        return TextEdit(start, node.end if node.is_flow else end, text + closing)

    def _entries(self, node: YamlNode) -> tuple[int, list[_Entry], int]:
        """Return where the entries and their comments start, the entries, and where they end."""
        if node.is_flow:
            opening = self._skip(r".(?: *#.*)?", node.start)
        else:
            opening = node.start
            while re.fullmatch(r"\s*(#.*)?", self.text[opening - self.column(opening) : opening]):
                if (opening := opening - self.column(opening) - 1) < 0:
                    opening = 0
                    break
            opening = min(opening, node.start)
        entries, end = list[_Entry](), opening
        for child in node.children if node.is_list else node.children[1::2]:
            start = self._skip(f"{_BLANK},?{_BLANK}", end)
            head, column = _without_comma(self.text[end:start]), self.column(start)
            space = re.findall(r"\A(?:\s*\n|\s*)", head)[0]
            comments = head[len(space) : head.rfind("\n") + 1]
            free = _FREE_COMMENTS.findall(comments)[0]
            indent = " " * column if "\n" in head or not entries else ""
            end = self._skip(_comments_after(column, node.is_list), child.end)
            body, after = self.text[start : child.end], _without_comma(self.text[child.end : end])
            entries.append(_Entry(space, free, comments[len(free) :], indent, body, after))
        return opening, entries, end

    def comments(self, node: YamlNode) -> list[list[str]]:
        """Return the comments that move with each item of a list."""
        comments = []
        for entry, item in zip(self._entries(node)[1], node.children, strict=True):
            start = item.end - len(entry.body)
            values = (child for child in item.walk() if not child.children)
            erasures = (TextEdit(value.start - start, value.end - start, "") for value in values)
            bare = _apply_edits(entry.body, erasures)
            comments.append(re.findall("#.*", f"{entry.above}{bare}\n{entry.after}"))
        return comments


def scalar(
    value: str, in_flow: bool, style: str = "", margin: str = "", width: int = _UNFOLDED
) -> str:
    """Return text as YAML in this style, or in double quotes if that would read as another value.

    Lines after the first begin with `margin`.
    """
    yaml, written = YAML(), io.StringIO()
    yaml.width = width + 1  # The margin is 2, and a line folds once it is past this.
    holder = CommentedSeq([_STYLES[style](value)])
    holder.fa.set_flow_style() if in_flow else holder.fa.set_block_style()
    yaml.dump(holder, written)
    text = written.getvalue().rstrip()
    if not style and re.fullmatch(r"\d[\d.]*", value) and _reads_as(f"[{value}]", value):
        return value  # ruamel.yaml would quote this number.
    if style != '"' and (value == "-" or not _reads_as(text, value)):
        return scalar(value, in_flow, '"')
    return re.sub(r"\n  (?=.)", f"\n{margin}", text[1:-1] if in_flow else text[2:])


def _reads_as(text: str, value: str) -> bool:
    try:
        (read,) = parse_yaml(text, "")
    except BadInput:
        return False
    return type(read) in (str, int, float) and str(read) == value


def _comments_after(column: int, is_item: bool) -> str:
    """Return a pattern for the comments that end an entry which begins in this column."""
    beside, indented = r"(?: *,)?(?: *(?:#.*|(?=\n)))?", rf"(?:\n {{{column + 1},}}#.*)*"
    before_a_blank = rf"(?:(?:\n {{{column}}}#(?! *- ).*)++(?=\n *\n|\s*\Z))?"
    return beside + indented + before_a_blank * (is_item and column > 0)


def _without_comma(text: str) -> str:
    return re.sub(rf"\A({_BLANK}),", r"\1", text)


def _apply_edits(text: str, edits: Iterable[TextEdit]) -> str:
    for start, end, new in sorted(edits, reverse=True):
        text = text[:start] + new + text[end:]
    return text


def _is_alias(node: YamlNode) -> bool:
    return isinstance(node.event, events.AliasEvent)


def _expand_aliases(node: YamlNode, anchors: dict[str, YamlNode]) -> str:
    node = anchors[node.event.anchor] if _is_alias(node) else node
    if isinstance(node.event, events.ScalarEvent):
        is_a_word = not node.style and re.fullmatch(r"[\w.+~<-]*", node.event.value)
        text = node.event.value.strip()
        return text if is_a_word else scalar(text, True, '"' * ("\n" in text))
    parts = [_expand_aliases(child, anchors) for child in node.children]
    if node.is_list:
        return f"[{', '.join(parts)}]"
    return f"{{{', '.join(map(': '.join, zip(parts[::2], parts[1::2], strict=True)))}}}"
