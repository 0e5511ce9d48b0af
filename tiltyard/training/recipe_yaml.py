"""YAML as people type it in recipes and after key=, where much of it goes on to their own code.

What depends on the key is only marked here, for `keys` to decide.
"""

import re
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NoReturn

import yaml

from tiltyard.core.text_files import Loader, parse_yaml

_NULL, _BOOL, _STR = (f"tag:yaml.org,2002:{kind}" for kind in ("null", "bool", "str"))
_AS_TEXT = "!text"
_ONE_NUMBER = re.compile(r"[-+]?(\d+,\d+([eE][-+]?\d+)?|\d{1,3}(,\d{3})+(\.\d+)?)")
_LIKELY_ONE_NUMBER = re.compile(r"(^|,)[-+]?\d+,0\d|^[-+]?[1-9],\d{3}$")
_NUMBERS = "Write a number with no comma, as in 1024 or 0.5"


@dataclass(frozen=True)
class Blank:
    """Stands for a value that was left out, as in `steps:`."""

    line: int


class Word(str):
    """A yes, no, on or off with no quotes round it, which YAML 1.1 takes for true or false."""


class Text(str):
    """Text that is no path, whatever its form. It is written with the tag `!!str`."""

    def __deepcopy__(self, _: object) -> str:
        return str(self)  # so configs, and the user's code, get plain text


class RecipeLoader(Loader):
    """Marks blanks, words and tagged text, and refuses commas that could be read two ways."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._text = text

    def compose_scalar_node(self, anchor: Any) -> Any:
        is_tagged = self.peek_event().tag == _STR  # type: ignore[no-untyped-call]
        node = super().compose_scalar_node(anchor)
        node.tag = _AS_TEXT if is_tagged else node.tag
        return node

    def compose_sequence_node(self, anchor: Any) -> Any:
        node = super().compose_sequence_node(anchor)
        if node.flow_style:
            _refuse_split_numbers(node.value)
        return node

    def compose_mapping_node(self, anchor: Any) -> Any:
        node = super().compose_mapping_node(anchor)
        before = None
        for key, value in node.value:
            if _is_blank(key):
                _refuse("a value has no key", key)
            has_colon = ":" in self._text[key.end_mark.index : value.start_mark.index]
            if node.flow_style and _is_blank(value) and not has_colon:
                _refuse(_why_no_value(before, key), key)
            before = value
        return node


def _is_blank(node: yaml.Node) -> bool:
    return node.tag == _NULL and not node.value


def _why_no_value(before: yaml.Node | None, key: yaml.Node) -> str:
    name = f"{key.value:.60}" if isinstance(key, yaml.ScalarNode) else "a key"
    if ":" in name:
        return f"{name} needs a space after its colon"
    if not isinstance(before, yaml.ScalarNode):
        return f"{name} has no value. Between braces, write key: value"
    advice = _NUMBERS if name[:1].isdigit() else "Put a text that has a comma in quotes"
    return f"between braces, the comma in {before.value:.60},{name} begins another key. {advice}"


def _refuse_split_numbers(items: list[yaml.Node]) -> None:
    """`[64,64]` is two numbers. `[1,024]` and `[0,5, 0,9]` may well have been meant otherwise."""
    runs = [[item] for item in items[:1]]  # of items with nothing but a comma between them
    is_spaced = False
    for before, item in pairwise(items):
        if item.start_mark.index - before.end_mark.index == 1:
            runs[-1].append(item)
        else:
            runs.append([item])
            is_spaced |= item.start_mark.line == before.end_mark.line
    for run in runs:
        text = ",".join(item.value if _is_plain(item) else "?" for item in run)
        if _LIKELY_ONE_NUMBER.search(text) or (is_spaced and _ONE_NUMBER.fullmatch(text)):
            advice = f"{_NUMBERS}, and a space after each comma of a list"
            _refuse(f"{text:.60} could be one number or several. {advice}", run[0])


def _is_plain(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.style


def _refuse(problem: str, node: yaml.Node) -> NoReturn:
    raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


def _null(_: Loader, node: yaml.Node) -> Blank | None:
    return Blank(node.start_mark.line + 1) if _is_blank(node) else None


def _truth(loader: Loader, node: Any) -> bool | Word:
    truth: bool = loader.construct_yaml_bool(node)
    return truth if node.value.lower() in ("true", "false") else Word(node.value)


RecipeLoader.add_constructor(_NULL, _null)
RecipeLoader.add_constructor(_BOOL, _truth)
RecipeLoader.add_constructor(_AS_TEXT, lambda _, node: Text(node.value))


def parse_value(text: str, source: str) -> Any:
    """Read what follows `key=`. A command line has no comments, so `#ff0000` is text."""
    if re.match(r"""[^[{'"!]*(?<!\S)#""", text):
        return text
    return parse_yaml(text, source, RecipeLoader) if text.strip() else Blank(1)
