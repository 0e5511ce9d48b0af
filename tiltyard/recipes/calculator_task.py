"""The task of the recipe `calculator`: arithmetic on numbers too large for a small model.

A problem is a product, a quotient or a difference, each in one of four wordings. The model has to
find out which calculation a wording needs, call the tool, and report its result.
"""

import ast
import operator
import random
from fractions import Fraction
from typing import Any

WORDINGS = {
    "*": [
        "What is {a} * {b}?",
        "What is the product of {a} and {b}?",
        "A box holds {a} nails. How many are in {b} boxes?",
        "There are {a} rows of {b} seats. How many seats?",
    ],
    "/": [
        "What is {a} / {b}?",
        "How many times does {b} go into {a}?",
        "{b} people share {a} coins. How many does each get?",
        "What times {b} makes {a}?",
    ],
    "-": [
        "What is {a} - {b}?",
        "Take {b} away from {a}.",
        "Ann has {b} stamps and wants {a}. How many is she short?",
        "What is the gap between {b} and {a}?",
    ],
}
_OPERATIONS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}
_DEMONSTRATED, _PRACTISED, _HELD_OUT = range(36), range(36, 1050), range(1050, 1350)


def calculator(expression: str) -> str:
    """Work out an arithmetic expression."""
    value = _evaluate(ast.parse(expression.strip(), mode="eval").body)
    return str(value if value.denominator == 1 else float(value))


def _evaluate(node: ast.expr) -> Fraction:
    match node:
        case ast.Constant(value=int() | float() as number):
            return Fraction(str(number))
        case ast.UnaryOp(op=ast.USub()):
            return -_evaluate(node.operand)
        case ast.BinOp() if type(node.op) in _OPERATIONS:
            return Fraction(_OPERATIONS[type(node.op)](_evaluate(node.left), _evaluate(node.right)))
    raise ValueError("use only numbers, brackets and + - * /")


def problems() -> list[dict[str, Any]]:
    """Return the problems for RLVR, which have only their answers."""
    return _answered(_PRACTISED)


def held_out_problems() -> list[dict[str, Any]]:
    """Return problems of the same kinds, whose numbers no stage trains on."""
    return _answered(_HELD_OUT)


def demonstrations() -> list[dict[str, Any]]:
    """Return conversations in which the assistant calls the tool, and reports its result."""
    rows = []
    for question, expression, answer in _draw(_DEMONSTRATED):
        function = {"name": "calculator", "arguments": {"expression": expression}}
        messages = [
            {"role": "user", "content": question},
            {"role": "assistant", "tool_calls": [{"type": "function", "function": function}]},
            {"role": "tool", "name": "calculator", "content": answer},
            {"role": "assistant", "content": f"The answer is {answer}."},
        ]
        rows.append({"messages": messages, "answer": answer})
    return rows


def demonstrations_without_tool() -> list[dict[str, Any]]:
    """Return the same demonstrations, in which the assistant writes the calculation out itself."""
    return [
        {"prompt": question, "completion": f"{expression} = {answer}. The answer is {answer}."}
        | {"answer": answer}
        for question, expression, answer in _draw(_DEMONSTRATED)
    ]


def _answered(numbers: range) -> list[dict[str, Any]]:
    return [{"prompt": question, "answer": answer} for question, _, answer in _draw(numbers)]


def _draw(numbers: range) -> list[tuple[str, str, str]]:
    """Return a question, its expression and its answer for each number. No two share operands."""
    pairs = random.Random(0).sample(range(900**2), numbers.stop)
    drawn = []
    for number in numbers:
        x, y = (100 + part for part in divmod(pairs[number], 900))
        sign = "*/-"[number % 3]
        minuend = 100_000 + pairs[number]
        a, b = {"*": (x, y), "/": (x * y, y), "-": (minuend, 10_000 + x * y % 90_000)}[sign]
        question = WORDINGS[sign][number // 3 % 4].format(a=a, b=b)
        drawn.append((question, f"{a} {sign} {b}", calculator(f"{a} {sign} {b}")))
    return drawn
