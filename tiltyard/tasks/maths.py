"""Whether two answers are the same mathematics, by math-verify and at every scale of number."""

import logging
import re
from decimal import Decimal
from typing import Any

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


def is_equal(said: str, answer: str, *, is_marked: bool) -> bool:
    """Compare the answer with what a mark points to, or else with a text's last expression."""
    logging.getLogger("math_verify").setLevel(logging.ERROR)
    readings = [(_written_out(said), _written_out(answer))]
    # Beside `2e - 1`, the text `2e-1` has Euler's number in it and is not 0.2.
    if is_marked and readings[0] != (said, answer) and _EULER.search(" ".join(readings[0])):
        readings.append((said, answer))
    return any(
        _verified(_as_marked(text) if is_marked else text, _as_latex(truth))
        for text, truth in readings
    )


def _written_out(text: str) -> str:
    """Write scientific notation as a decimal, since math-verify reads 5e-05 as 5e minus 5."""

    def decimal(found: re.Match[str]) -> str:
        exponent = next(filter(None, found.groups()[1:])).translate(_SUPERSCRIPTS)
        return f"{Decimal(f'{found[1]}e{exponent}'):f}"

    return _SCIENTIFIC.sub(decimal, text)


def _as_marked(marked: str) -> str:
    is_prose = "\\" not in marked and re.search(r"[a-zA-Z]{3}|\*\*", marked)  # "72 clips"
    return f"The final answer is {marked.replace('**', '')}" if is_prose else _as_latex(marked)


def _as_latex(answer: str) -> str:
    bare = answer.removesuffix(".").replace("\\$", "").replace("$", "")
    bare = re.sub(r"\\[()\[\]]", "", bare) if bare.startswith(("\\(", "\\[")) else bare
    if re.fullmatch(r"-?\d{1,3}(\.\d+)?", re.sub(r"(?:\s|\\,)\d{3}", "", bare)):
        bare = _SPACE_IN_THOUSANDS.sub("", bare)  # In LaTeX, 3 000 is a product.
    return f"\\boxed{{{bare}}}"


def _verified(text: str, truth: str) -> bool:
    """math-verify rounds to six places, so its yes is checked where that may have misled it."""
    from math_verify import parse, verify

    found, wanted = parse(text), parse(truth)
    if not (found and wanted):
        return False
    if all(getattr(one[0], "is_Number", False) for one in (found, wanted)):
        return _is_close(found[0], wanted[0]) or bool(found[0] == wanted[0])
    if not verify(wanted, found):
        return False
    numbers = _numbers(found[0])
    for number in _numbers(wanted[0]):
        near = [one for one in numbers if abs(_value(one) - _value(number)) <= 10**-_PLACES]
        if near and not any(_is_close(one, number) for one in near):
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
    is_rounded = any(
        2 * gap * 10**places <= 1 for one in (first, second) if (places := _places(one))
    )
    return is_rounded or bool(gap <= abs(_value(second)) * _FLOAT_NOISE)


def _places(number: Any) -> int | None:
    """Return the decimal places to which a number must be right, or None if it is exact."""
    if _value(number).is_zero or not any(atom.is_Float for atom in number.atoms()):
        return None
    written = Decimal(str(abs(_value(number)).evalf(15))).normalize()
    given = -int(written.as_tuple().exponent) if number.is_Float else 0
    return max(_PLACES, _DIGITS - 1 - written.adjusted(), given)
