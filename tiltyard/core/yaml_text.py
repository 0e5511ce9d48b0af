"""The one reader and writer of YAML, with limits on size and messages that name the line."""

import re
from collections.abc import Hashable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from tiltyard.core.decoding import decode_text
from tiltyard.core.errors import BadInput
from tiltyard.core.path_forms import is_relative_path

MAX_BYTES = 1_000_000
MAX_VALUES = 200_000
MAX_DEPTH = 32


class Loader(yaml.SafeLoader):
    """A loader that reads values as people mean them: 1e-4 is a number, and 12:30 is text."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012 - PyYAML fills it in
    _depth = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise yaml.YAMLError(f"it is nested more than {MAX_DEPTH} deep")
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def construct_document(self, node: yaml.Node) -> Any:
        _refuse_oversize(node)
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"the key {key.value} is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    """A dumper that quotes any text that `Loader`, or another reader, would take for a value."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        # A stored config may be given as a recipe, where only a tag keeps this from being a path.
        if kind is yaml.ScalarNode and is_relative_path(value):
            return None
        return super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]


_PLAIN_VALUES = {
    "null": r"~|null|Null|NULL|None|",
    "bool": r"(?i:true|false|yes|no|on|off)",
    "int": r"[-+]?\d+(_\d+)*",
    "float": r"[-+]?((\d+(_\d+)*\.?\d*|\.\d+)([eE][-+]?\d+)?|(?i:\.inf))|(?i:\.nan)",
    "merge": r"<<",
}
for _kind, _pattern in _PLAIN_VALUES.items():
    for _side in (Loader, _Dumper):
        _side.add_implicit_resolver(
            f"tag:yaml.org,2002:{_kind}", re.compile(f"(?a:{_pattern})\\Z"), None
        )
Loader.add_constructor("tag:yaml.org,2002:int", lambda _, node: int(node.value))


def _refuse_oversize(root: yaml.Node) -> None:
    """Count an alias each time it is used, since a few lines of them can stand for gigabytes."""
    waiting, count = [(root, 0)], 0
    while waiting:
        node, depth = waiting.pop()
        count += 1
        if count > MAX_VALUES or depth > MAX_DEPTH:
            raise yaml.YAMLError(f"it holds more than {MAX_VALUES:,} values or {MAX_DEPTH} levels")
        if isinstance(node, yaml.SequenceNode):
            waiting += [(item, depth + 1) for item in node.value]
        elif isinstance(node, yaml.MappingNode):
            waiting += [(item, depth + 1) for pair in node.value for item in pair]


def parse_yaml(text: str, source: str, loader: type[Loader] = Loader) -> Any:
    """Return the values in a YAML text. Messages call that text `source`."""
    try:
        return yaml.load(text, loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = "indent with spaces, not tabs" if r"'\t'" in str(error.problem) else error.problem
        raise BadInput(f"Broken YAML in {source}{line}: {problem}.") from None
    except (yaml.YAMLError, ValueError, TypeError, KeyError, AttributeError) as error:
        # The last four come from explicit tags, such as `!!int abc`.
        raise BadInput(f"Broken YAML in {source}: {str(error).splitlines()[0]}.") from None


@lru_cache(maxsize=1)
def _composed(text: str) -> Any:
    return yaml.compose(text, Loader)


def locate(text: str, place: Sequence[str | int]) -> tuple[int, str | None]:
    """Return the line of the value at `place`, and its spelling if it is a plain value.

    The text must be valid YAML. A key may be in any case, and a missing one gives its group's line.
    """
    node = marked = _composed(text)
    for step in place:
        if isinstance(node, yaml.MappingNode):
            wanted = str(step).lower()
            found = [pair for pair in node.value if str(pair[0].value).strip().lower() == wanted]
        elif isinstance(node, yaml.SequenceNode) and isinstance(step, int):
            found = [(item, item) for item in node.value[step : step + 1]]
        else:
            found = []
        if not found:
            return marked.start_mark.line + 1, None
        marked, node = found[0]
    return marked.start_mark.line + 1, node.value if isinstance(node, yaml.ScalarNode) else None


def read_yaml(path: Path, loader: type[Loader] = Loader) -> Any:
    """Return the values in a YAML file."""
    return parse_yaml(read_text(path).replace("\N{NO-BREAK SPACE}", " "), str(path), loader)


def read_text(path: Path) -> str:
    """Return the text of a hand-written file of at most `MAX_BYTES`, in any usual encoding."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise BadInput(f"{path} is over {MAX_BYTES:,} bytes, the limit for such a file.")
    return decode_text(content, path)


def to_yaml(values: object) -> str:
    """Return values as YAML that reads back the same, with the keys in their order."""
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
