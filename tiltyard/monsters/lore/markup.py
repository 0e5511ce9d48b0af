"""Takes the text out of the markup that wikis and editors export."""

import html
import re

_WIKI_LINK = re.compile(r"\[\[(?:[^][|\n]{1,200}\|)?([^][|\n]{1,200})\]\]")
_WIKI_HEADING = re.compile(r"^(={2,6})([^=\n]+)\1[ \t]*$", re.MULTILINE)
_WIKI_ITEM = re.compile(r"([*#]+) ?")
_WIKI_FOOTNOTE = re.compile(r"<ref\b[^<>]*/>|<ref\b[^<>]*>[^<\n]*</ref>")
_WIKI_BLOCK_EDGE = re.compile(r"\{\|.*|\|\}|\{\{[^}]*|\}\}")  # of a table or a template
_UNSHOWN = re.compile(r"<!--.*?(?:-->|$)|<(script|style|del|s|strike)\b.*?(?:</\1>|$)", re.I | re.S)
_INLINE_TAG = re.compile(r"</?(?:a|b|i|u|em|strong|span|code)\b[^<>]*>", re.IGNORECASE)
_TAG = re.compile(r"<[^<>]*>")


def without_wiki_links(text: str) -> str:
    """Turn `[[Beast|beasts]]` into `beasts`."""
    return _WIKI_LINK.sub(r"\1", text)


def is_wikitext(text: str) -> bool:
    return bool(_WIKI_HEADING.search(text))


def wikitext_as_markdown(text: str) -> str:
    """Translate MediaWiki's markup line by line, so that each line keeps its number."""
    return "\n".join(map(_as_markdown, _WIKI_FOOTNOTE.sub("", text).split("\n")))


def _as_markdown(line: str) -> str:
    if heading := _WIKI_HEADING.fullmatch(line):
        return f"{'#' * len(heading[1])} {heading[2]}"
    if _WIKI_BLOCK_EDGE.fullmatch(line.strip()):
        return "```"
    if item := _WIKI_ITEM.match(line):
        line = f"{'  ' * (len(item[1]) - 1)}- {line[item.end() :]}"
    return line.replace("'''", "**").replace("''", "*")


def text_of_html(source: str) -> str:
    """Return the text that a browser would show, with a line for each block."""
    shown = " ".join(_INLINE_TAG.sub("", _UNSHOWN.sub("", source)).split())
    return html.unescape(_TAG.sub("\n", shown)).strip()
