"""The built-in checks of an outcome: `exact`, `math` and `json`."""

import json
import logging
import re
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.core.text_files import parse_yaml, read_text
from tiltyard.tasks.solutions import find_answer, last_heading, strip_point_zero, strip_thoughts

_PRINTED_FLOAT = re.compile(r"-?\d(\.\d+)?e[-+]\d{2,3}")
_BOLD = re.compile(r"\A\*\*(?=[^*]+\*\*\.?\Z)|(?<=[^*])\*\*(?=\.?\Z)")  # A mark may have opened it.
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL)
_SUPERSCRIPTS = str.maketrans("⁺⁻⁰¹²³⁴⁵⁶⁷⁸⁹−", "+-0123456789-")  # noqa: RUF001
_EXPONENT = r"[-+\N{MINUS SIGN}]?\d{1,3}"
_SCIENTIFIC = re.compile(
    rf"""(?<![\w.^/])(?<!\d,)(\d+\.?\d*|\.\d+)
    (?: [eE]({_EXPONENT})
      | \s*(?:[x*\N{{MULTIPLICATION SIGN}}\N{{MIDDLE DOT}}]|\\times|\\cdot)\s*10
        (?: (?:\^|\*\*)(?:\{{\s*({_EXPONENT})\s*\}}|\(({_EXPONENT})\)|({_EXPONENT}))
          | ([⁺⁻]?[⁰¹²³⁴⁵⁶⁷⁸⁹]{{1,3}}) )
    )(?![\d^!]|\.\d)""",
    re.VERBOSE,
)
_EULER = re.compile(r"(?<![a-zA-Z\\])e(?![a-zA-Z])")
_SPACE_IN_THOUSANDS = re.compile(r"(?<=\d)(?:[^\S\n]|\\,)(?=\d{3}(?!\d))")
_PLACES, _DIGITS = 6, 5  # A rounded decimal needs so many places, and so many significant digits.
_FLOAT_NOISE = 1e-14  # relative, as in 0.30000000000000004


@dataclass(frozen=True)
class ExactReward:
    """Gives 1 if the marked answer, or else the text, matches but for spaces, bold and a stop."""

    pattern: str | None

    def __call__(self, text: str, answer: str) -> float:
        candidates = [find_answer(text, self.pattern)]
        if not self.pattern:
            candidates += [strip_thoughts(text), None if candidates[0] else last_heading(text)]
        normalised = (_normalise(candidate) for candidate in candidates if candidate is not None)
        return float(_normalise(answer) in normalised)


@dataclass(frozen=True)
class MathReward:
    """Gives 1 if math-verify finds the marked answer, or else the last expression, to be equal."""

    pattern: str | None

    def warm_up(self) -> None:
        """Load sympy and the parser, so that those seconds do not count against a time limit."""
        MathReward(None)("\\boxed{\\sqrt{1/4}}", "0.5")

    def __call__(self, text: str, answer: str) -> float:
        if ExactReward(self.pattern)(text, answer):
            return 1.0
        if (marked := find_answer(text, self.pattern)) is not None:
            return float(_is_math_equal(marked, answer, is_marked=True))
        visible = strip_thoughts(text)
        return float(not self.pattern and _is_math_equal(visible, answer, is_marked=False))


@dataclass(frozen=True)
class JsonReward:
    """Gives 1 for one JSON value, bare or in a code fence, that the schema accepts."""

    schema: dict[str, Any]

    def __call__(self, text: str, _: str | None) -> float:
        from jsonschema.validators import validator_for
        from referencing import Registry

        text = strip_thoughts(text)
        fenced = _FENCED.fullmatch(text)
        try:
            value = json.loads(fenced[1] if fenced else text, parse_constant=int)  # NaN fails.
            # The registry is empty, so that a `$ref` fetches nothing.
            validator = validator_for(self.schema)(self.schema, registry=Registry())
            return float(validator.is_valid(value))
        except (ValueError, RecursionError):
            return 0.0


def _normalise(text: str) -> str:
    text = _BOLD.sub("", " ".join(text.split())).removesuffix(".")
    if _PRINTED_FLOAT.fullmatch(text):  # The file's 0.00005 is read as the number 5e-05.
        return f"{Decimal(text):f}"
    return strip_point_zero(text)


def load_schema(source: str | dict[str, Any] | None) -> dict[str, Any]:
    """Return the JSON Schema that `task.schema` holds or names."""
    from jsonschema import SchemaError
    from jsonschema.validators import validator_for

    if source is None:
        raise BadInput("The reward json needs task.schema: a JSON Schema, or a file that has one.")
    schema: Any = source
    if isinstance(source, str):
        text = read_text(Path(source))
        is_json = text.lstrip().startswith("{")  # YAML reads JSON too, unless tabs indent it.
        schema = parse_yaml(text.replace("\t", " ") if is_json else text, source)
    if not isinstance(schema, dict):
        raise BadInput(f"{source} should hold a JSON Schema, which is an object.")
    try:
        validator_for(schema).check_schema(schema)
    except SchemaError as error:
        raise BadInput(f"task.schema is not a JSON Schema: {error.message}.") from None
    return schema


def _is_math_equal(completion: str, answer: str, *, is_marked: bool) -> bool:
    """Compare the answer with what a mark points to, or else with a text's last expression."""
    logging.getLogger("math_verify").setLevel(logging.ERROR)
    variants = [(_expand_scientific(completion), _expand_scientific(answer))]
    # Beside `2e - 1`, the text `2e-1` has Euler's number in it and is not 0.2.
    if is_marked and variants[0] != (completion, answer) and _EULER.search(" ".join(variants[0])):
        variants.append((completion, answer))
    return any(
        _verify(_as_final_answer(text) if is_marked else text, _as_latex(truth))
        for text, truth in variants
    )


def _expand_scientific(text: str) -> str:
    """Write scientific notation as a decimal, since math-verify reads 5e-05 as 5e minus 5."""

    def decimal(match: re.Match[str]) -> str:
        exponent = next(filter(None, match.groups()[1:])).translate(_SUPERSCRIPTS)
        return f"{Decimal(f'{match[1]}e{exponent}'):f}"

    return _SCIENTIFIC.sub(decimal, text)


def _as_final_answer(marked: str) -> str:
    is_prose = "\\" not in marked and re.search(r"[a-zA-Z]{3}|\*\*", marked)  # "72 clips"
    return f"The final answer is {marked.replace('**', '')}" if is_prose else _as_latex(marked)


def _as_latex(answer: str) -> str:
    bare = answer.removesuffix(".").replace("\\$", "").replace("$", "")
    bare = re.sub(r"\\[()\[\]]", "", bare) if bare.startswith(("\\(", "\\[")) else bare
    if re.fullmatch(r"-?\d{1,3}(\.\d+)?", re.sub(r"(?:\s|\\,)\d{3}", "", bare)):
        bare = _SPACE_IN_THOUSANDS.sub("", bare)  # In LaTeX, 3 000 is a product.
    return f"\\boxed{{{bare}}}"


def _verify(text: str, truth: str) -> bool:
    """math-verify rounds to six places, so its yes is checked where that may have misled it."""
    from math_verify import parse, verify

    parsed, wanted = parse(text), parse(truth)
    if not (parsed and wanted):
        return False
    if all(getattr(expression[0], "is_Number", False) for expression in (parsed, wanted)):
        return _is_close(parsed[0], wanted[0]) or bool(parsed[0] == wanted[0])
    if not verify(wanted, parsed):
        return False
    numbers = _numbers(parsed[0])
    for number in _numbers(wanted[0]):
        near = [other for other in numbers if abs(_value(other) - _value(number)) <= 10**-_PLACES]
        if near and not any(_is_close(other, number) for other in near):
            return False
    return True


def _numbers(parsed: Any) -> list[Any]:
    """Return the largest parts of an expression, set, equation or matrix that are numbers."""
    if getattr(parsed, "is_Matrix", False):
        return [number for entry in parsed.flat() for number in _numbers(entry)]
    if getattr(parsed, "is_number", False) and _value(parsed).is_finite:
        return [parsed]
    return [number for part in getattr(parsed, "args", ()) for number in _numbers(part)]


def _value(number: Any) -> Any:
    return number.doit().evalf(30)


def _is_close(first: Any, second: Any) -> bool:
    """Say whether two numbers are equal, or one is the other as a rounded decimal."""
    if first.is_Rational and second.is_Rational:
        return bool(first == second)
    if not (_value(first).is_finite and _value(second).is_finite):
        return False
    gap = abs(_value(first) - _value(second))
    is_rounded = any(2 * gap * 10**n <= 1 for n in (_places(first), _places(second)) if n)
    return is_rounded or bool(gap <= abs(_value(second)) * _FLOAT_NOISE)


def _places(number: Any) -> int | None:
    """Return the decimal places to which a number must be right, or None if it is exact."""
    if _value(number).is_zero or not any(atom.is_Float for atom in number.atoms()):
        return None
    written = Decimal(str(abs(_value(number)).evalf(15))).normalize()
    given = -int(written.as_tuple().exponent) if number.is_Float else 0
    return max(_PLACES, _DIGITS - 1 - written.adjusted(), given)
