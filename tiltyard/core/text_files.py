"""The text that users write: its encoding, YAML, and which of its values have the form of a path.

This is the one reader and writer of YAML. It limits a file's size, and its messages name the line.
"""

import codecs
import re
from collections.abc import Hashable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from tiltyard.core.errors import BadInput

MAX_BYTES = 1_000_000
MAX_VALUES = 200_000
MAX_DEPTH = 32
_PLAIN_VALUES = {
    "null": r"~|null|Null|NULL|None|",
    "bool": r"(?i:true|false|yes|no|on|off)",
    "int": r"[-+]?\d+(_\d+)*",
    "float": r"[-+]?((\d+(_\d+)*\.?\d*|\.\d+)([eE][-+]?\d+)?|(?i:\.inf))|(?i:\.nan)",
    "merge": r"<<",
}

# These are listed, since the names of models and markets have suffixes too: whisper-tiny.en.
_SUFFIX_GROUPS = (
    "cfg conf ini json jsonl md toml txt xml yaml yml",
    "arrow csv dat db h5 hdf5 mat npy npz parquet pickle pkl sqlite tsv xls xlsx",
    "bin ckpt onnx pt pth safetensors",
    "bmp gif jpeg jpg mp4 png svg wav",
    "fmu map mjcf obj sdf stl sumocfg tmx urdf usd wad",
    "exe gz jar lua py sh tar x86_64 zip",
)
_SUFFIXES = frozenset(" ".join(_SUFFIX_GROUPS).split())
_FROM_A_FOLDER = re.compile(r"(\.\.?|~)/(?!.*( -|://)).*")  # but not a command with its options
_IN_A_FOLDER = re.compile(r"(?![\w.-]+\.[a-z]{2,}/)[\w.+-]+(/[\w.+@=*-]+)+")  # but not on a host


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


def decode_text(content: bytes, path: Path) -> str:
    """Decode UTF-8, or UTF-16 with a byte order mark. `path` names the file in the error."""
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return content.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{path}, line {line}, is not UTF-8 text. Save it as UTF-8.") from None


def has_file_suffix(text: str) -> bool:
    """Return whether a text ends in a common file suffix, and is not a URL."""
    stem, _, suffix = text.rpartition(".")
    return bool(stem) and suffix.lower() in _SUFFIXES and "://" not in text


def is_relative_path(text: str) -> bool:
    """Return whether it begins with `./`, `../` or `~/`, or has the form of `maps/first.txt`.

    Its form alone decides, and never what is on the disk.
    """
    if _FROM_A_FOLDER.fullmatch(text):
        return bool(text.strip("./"))
    return has_file_suffix(text) and bool(_IN_A_FOLDER.fullmatch(text))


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


def locate(text: str, keys: Sequence[str | int]) -> tuple[int, str | None]:
    """Return the line of the value at these keys, and its spelling if it is a plain value.

    The text must be valid YAML. A key may be in any case, and a missing one gives its group's line.
    """
    node = marked = _composed(text)
    for step in keys:
        if isinstance(node, yaml.MappingNode):
            wanted = str(step).lower()
            matches = [pair for pair in node.value if str(pair[0].value).strip().lower() == wanted]
        elif isinstance(node, yaml.SequenceNode) and isinstance(step, int):
            matches = [(item, item) for item in node.value[step : step + 1]]
        else:
            matches = []
        if not matches:
            return marked.start_mark.line + 1, None
        marked, node = matches[0]
    return marked.start_mark.line + 1, node.value if isinstance(node, yaml.ScalarNode) else None


def read_yaml(path: Path, loader: type[Loader] = Loader) -> Any:
    """Return the values in a YAML file."""
    return parse_yaml(read_text(path).replace("\N{NO-BREAK SPACE}", " "), str(path), loader)


def to_yaml(values: object) -> str:
    """Return values as YAML that reads back the same, with the keys in their order."""
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
