"""A rule's condition, parsed into a tree of a few operations and evaluated for a whole batch.

Python's parser reads the text, and nothing of Python runs: any other construct is refused.
"""

import ast
import re
import warnings
from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np

from tiltyard.core.errors import BadInput, suggest
from tiltyard.core.payloads import Array
from tiltyard.monsters.game.outline import SLOTS, GameLayout

LONGEST, DEEPEST = 1000, 50

# A term is ("number", value), ("feature", column), ("slot", column, the column of `present`),
# ("entity", field), or an operation followed by its operands.
Term = tuple[Any, ...]

_SYMBOLS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.And: "and",
    ast.Or: "or",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
}
_ARITHMETIC = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}
_COMPARISONS: dict[str, Any] = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": lambda left, right: (left < right) | (left > right),  # This is false for NaN.
}
_EVERY_SLOT = np.ones((SLOTS, 1), np.float32)
_QUANTIFIERS = ("any", "all", "count")
_PERCENTAGE = re.compile(r"(?<![\w.])(\d+\.?\d*|\.\d+) ?%")
# Python would take these, and the grammar should not depend on Python.
_FOREIGN = re.compile(r"[^ -~]|[#\\]|\b\d+[_xob]")
_DOTTED = re.compile(r"\b([a-z_]\w*)\.([a-z_]\w*)")
_DOT = "\N{MIDDLE DOT}"  # Python allows this in a name, so `self.class` can be a feature.
_GRAMMAR = (
    "A condition has features, numbers such as 3 or 20%, + - * /, < <= > >= == !=, and, or, not, "
    "and any(...), all(...) or count(...) of entity.*."
)


def parse_condition(text: str, outline: GameLayout) -> Term:
    """Parse a condition over a game's features, or raise `BadInput` with what is wrong."""
    if len(text) > LONGEST:
        raise BadInput(f"the condition is over {LONGEST:,} characters. Split the rule.")
    plain = " ".join(text.lower().split())
    as_python = _DOTTED.sub(rf"\1{_DOT}\2", _PERCENTAGE.sub(r"\1e-2", plain))
    try:
        if _FOREIGN.search(plain):
            raise SyntaxError
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(as_python, mode="eval")
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        raise BadInput(f"cannot read {text!r:.120}. {_GRAMMAR}") from None
    return _Parser(outline).read(tree.body, 0, inside=False)


class _Parser:
    def __init__(self, outline: GameLayout) -> None:
        self._outline = outline
        names = outline.features[: outline.scores.start]
        self._columns = {name.lower(): column for column, name in enumerate(names)}
        fields = (name.replace("entity1.", "entity.") for name in names[: outline.entity_width])
        self._fields = {name.lower(): field for field, name in enumerate(fields)}

    def read(self, node: ast.AST, depth: int, inside: bool) -> Term:
        if depth > DEEPEST:
            raise BadInput(f"the condition is nested more than {DEEPEST} deep.")

        def below(*nodes: ast.AST, inside: bool = inside) -> list[Term]:
            return [self.read(child, depth + 1, inside) for child in nodes]

        match node:
            case ast.Constant(value=int() | float() as value) if abs(value) < 1e30:
                return "number", float(value)
            case ast.Name(id="true" | "always" | "false"):
                return "number", float(node.id != "false")
            case ast.Name():
                return self._feature(node.id.replace(_DOT, "."), inside)
            case ast.UnaryOp(op=ast.Not()):
                return "not", *below(node.operand)
            case ast.UnaryOp(op=ast.USub()):
                return "-", ("number", 0.0), *below(node.operand)
            case ast.BinOp() if type(node.op) in _SYMBOLS:
                return _SYMBOLS[type(node.op)], *below(node.left, node.right)
            case ast.BoolOp():
                return _SYMBOLS[type(node.op)], *below(*node.values)
            case ast.Compare() if all(type(op) in _SYMBOLS for op in node.ops):
                terms = below(node.left, *node.comparators)
                pairs = zip(node.ops, terms, terms[1:], strict=False)
                links = [(_SYMBOLS[type(op)], left, right) for op, left, right in pairs]
                return links[0] if len(links) == 1 else ("and", *links)
            case ast.Call(ast.Name(name), [argument], []) if name in _QUANTIFIERS and not inside:
                return name, *below(argument, inside=True)
        written = ast.unparse(node).replace(_DOT, ".")
        raise BadInput(f"{written!r:.80} is not allowed. {_GRAMMAR}")

    def _feature(self, name: str, inside: bool) -> Term:
        if name in self._fields:
            if not inside:
                raise BadInput(
                    f"{name} needs any(...), all(...) or count(...) around it. "
                    f"The nearest entity's is {name.replace('entity.', 'entity1.')}."
                )
            return "entity", self._fields[name]
        if name not in self._columns:
            known = [*self._fields, *self._outline.features[: len(self._columns)]]
            whole = [full for full in known if full.lower().endswith(f".{name}")]
            whole.sort(key=lambda full: full.startswith("entity"))
            hint = f" Did you mean {whole[0]}?" if whole else suggest(name, known)
            raise BadInput(f"unknown feature {name:.80}.{hint}")
        column = self._columns[name]
        field = column % self._outline.entity_width
        if column < self._outline.entities.stop and field:
            return "slot", column, column - field
        return "feature", column


def walk(term: Term) -> Iterator[Term]:
    """Yield a term and every term inside it."""
    yield term
    for operand in term[1:]:
        if isinstance(operand, tuple):
            yield from walk(operand)


def holds(term: Term, features: Array, outline: GameLayout) -> Array:
    """Return [rows] bool: whether the condition holds. No comparison with an empty slot does."""
    entities = features[:, outline.entities].reshape(len(features), SLOTS, outline.entity_width)
    with np.errstate(all="ignore"):
        truth = _truth(_value(term, features, entities))
    return truth[:, 0] if truth.ndim else np.full(len(features), truth)


def _truth(value: Any) -> Any:
    return value if value.dtype == bool else np.abs(value) > 0


def _value(term: Term, features: Array, entities: Array) -> Any:
    """Return [rows, 1], or [rows, SLOTS] inside a quantifier. All numbers are float32."""
    kind = term[0]
    if kind == "number":
        return np.float32(term[1])
    if kind == "feature":
        return features[:, term[1], None]
    if kind == "slot":
        return np.where(features[:, term[2], None] > 0, features[:, term[1], None], np.nan)
    if kind == "entity":
        return entities[:, :, term[1]]
    operands = [_value(operand, features, entities) for operand in term[1:]]
    if kind in _ARITHMETIC:
        return _ARITHMETIC[kind](*operands, dtype=np.float32)
    if kind in _COMPARISONS:
        return _COMPARISONS[kind](*operands)
    truths = list(map(_truth, operands))
    if kind == "not":
        return ~truths[0]
    if kind in ("and", "or"):
        return reduce(np.logical_and if kind == "and" else np.logical_or, truths)
    sought = ~truths[0] if kind == "all" else truths[0]
    count = ((entities[:, :, 0] > 0) & sought).astype(np.float32) @ _EVERY_SLOT  # `sum` is slower.
    return count if kind == "count" else (count > 0) == (kind == "any")
