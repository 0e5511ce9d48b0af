"""The built-in rewards for an outcome. Each gives 1 or 0."""

import json
import re
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput, require_extra
from tiltyard.core.yaml_text import parse_yaml, read_text
from tiltyard.tasks.config import TaskConfig
from tiltyard.tasks.maths import is_equal
from tiltyard.tasks.solutions import find_answer, last_heading, strip_point_zero, strip_thoughts

_PRINTED_FLOAT = re.compile(r"-?\d(\.\d+)?e[-+]\d{2,3}")
_BOLD = re.compile(r"\A\*\*(?=[^*]+\*\*\.?\Z)|(?<=[^*])\*\*(?=\.?\Z)")  # A mark may have opened it.
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL)


@dataclass(frozen=True)
class ExactReward:
    """The final answer, or the whole text where it marks none, but for spaces, bold and a stop."""

    pattern: str | None

    def __call__(self, text: str, answer: str) -> float:
        said = [find_answer(text, self.pattern)]
        if not self.pattern:
            said += [strip_thoughts(text), None if said[0] else last_heading(text)]
        return float(any(one is not None and _plain(one) == _plain(answer) for one in said))


def _plain(text: str) -> str:
    text = _BOLD.sub("", " ".join(text.split())).removesuffix(".")
    if _PRINTED_FLOAT.fullmatch(text):  # The file's 0.00005 is read as the number 5e-05.
        return f"{Decimal(text):f}"
    return strip_point_zero(text)


@dataclass(frozen=True)
class MathReward:
    """Equal by math-verify, which takes the last expression where the text marks no answer."""

    pattern: str | None

    def warm_up(self) -> None:
        """sympy and the parser take seconds to load, which is no answer's fault."""
        MathReward(None)("\\boxed{\\sqrt{1/4}}", "0.5")

    def __call__(self, text: str, answer: str) -> float:
        if ExactReward(self.pattern)(text, answer):
            return 1.0
        if (marked := find_answer(text, self.pattern)) is not None:
            return float(is_equal(marked, answer, is_marked=True))
        return float(not self.pattern and is_equal(strip_thoughts(text), answer, is_marked=False))


@dataclass(frozen=True)
class JsonReward:
    """One JSON value, bare or in a code fence, that the schema accepts."""

    schema: dict[str, Any]

    def __call__(self, text: str, _: str | None) -> float:
        from jsonschema.validators import validator_for
        from referencing import Registry

        said = strip_thoughts(text)
        fenced = _FENCED.fullmatch(said)
        try:
            value = json.loads(fenced[1] if fenced else said, parse_constant=int)  # refuses NaN
            # An empty registry, so that a `$ref` fetches nothing.
            validator = validator_for(self.schema)(self.schema, registry=Registry())
            return float(validator.is_valid(value))
        except (ValueError, RecursionError):
            return 0.0


BuiltIn = ExactReward | MathReward | JsonReward
NAMES = ("exact", "math", "json")


def built_in(name: str, config: TaskConfig) -> BuiltIn:
    if name == "json":
        return JsonReward(_schema(config.json_schema))
    if name == "math":
        require_extra("text", "math_verify")
        return MathReward(config.answer)
    return ExactReward(config.answer)


def _schema(given: str | dict[str, Any] | None) -> dict[str, Any]:
    from jsonschema import SchemaError
    from jsonschema.validators import validator_for

    if given is None:
        raise BadInput("The reward json needs task.schema: a JSON Schema, or a file that has one.")
    schema = _read_schema(Path(given)) if isinstance(given, str) else given
    if not isinstance(schema, dict):
        raise BadInput(f"{given} should hold a JSON Schema, which is an object.")
    try:
        validator_for(schema).check_schema(schema)
    except SchemaError as error:
        raise BadInput(f"task.schema is not a JSON Schema: {error.message}.") from None
    return schema


def _read_schema(path: Path) -> Any:
    """YAML holds JSON, but for the tabs that it may be indented with."""
    text = read_text(path)
    return parse_yaml(text.replace("\t", " ") if text.lstrip().startswith("{") else text, str(path))
