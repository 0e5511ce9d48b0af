"""Tools' schemas, and the answers to good and bad calls."""

import asyncio
import inspect

import pytest
from transformers.utils import get_json_schema

from tests import toy_tools
from tiltyard.core.errors import BadInput
from tiltyard.core.references import reference_to
from tiltyard.tasks.config import TaskConfig
from tiltyard.tasks.tools import answer_call, load_tools, with_schemas

TOOLS = load_tools([f"tests.toy_tools:{name}" for name in ("add", "describe", "act")])


def answer(name, **arguments):
    def wait(result):
        return asyncio.run(result) if inspect.isawaitable(result) else result

    return answer_call(TOOLS, name, arguments, wait)


def test_a_schema_is_what_transformers_makes_but_an_argument_needs_no_description():
    def scale(x: float, by: int = 2):
        """Scale it.

        Args:
            by: The factor.

        Returns:
            The product.
        """

    assert TOOLS["add"].schema == get_json_schema(toy_tools.add)
    properties = {"x": {"type": "number"}, "by": {"type": "integer", "description": "The factor."}}
    assert load_tools([reference_to(scale)])["scale"].schema["function"] == {
        "name": "scale",
        "description": "Scale it.",
        "parameters": {"type": "object", "properties": properties, "required": ["x"]},
    }


def test_an_argument_without_a_type_hint_takes_any_value_as_it_was_written():
    def repeat(what, times: int = 2):
        """Repeat something."""
        return what * times

    tools = load_tools([reference_to(repeat)])
    shown = tools["repeat"].schema["function"]["parameters"]
    assert shown["properties"] == {"what": {}, "times": {"type": "integer"}}
    assert shown["required"] == ["what"]
    found = [answer_call(tools, "repeat", {"what": one}, lambda x: x)[0] for one in (3, "3")]
    assert found == ["6", "33"]


def undocumented(a: int): ...


def unwritable(a: complex):
    """Take what JSON lacks."""


def starred(*a: int):
    """Take many."""


@pytest.mark.parametrize(
    ("tools", "cause"),
    [
        ([undocumented], "has no docstring"),
        ([unwritable], "must be of JSON's kinds"),
        ([starred], "cannot give a"),
        ([lambda: 1], "a function that has a name"),
        ([toy_tools.add, toy_tools.add], "two tools named add"),
    ],
)
def test_a_function_that_cannot_be_a_tool_is_refused(tools, cause):
    with pytest.raises(BadInput, match=cause):
        load_tools(list(map(reference_to, tools)))


def test_arguments_get_their_declared_types_even_from_text():
    assert answer("add", a="2", b=3) == ("5", False)
    described = answer("describe", sizes="[1, 2]", unit="m", label="7")
    assert described == ('{"total": 3, "unit": "METRE", "label": "7"}', False)


@pytest.mark.parametrize(
    ("name", "arguments", "told"),
    [
        ("sub", {}, "There is no tool sub. The tools are add, describe, act."),
        ("add", {"b": 1}, "add needs the argument a. It takes a, b."),
        ("add", {"a": 1, "c": 1}, "add has no argument c. It takes a, b."),
        ("add", {"a": [1]}, "The argument a of add should be a valid integer."),
        ("act", {"what": "raise"}, "act raised ZeroDivisionError: no"),
        ("act", {"what": "exit"}, "act raised SystemExit: 3"),
    ],
)
def test_a_bad_call_gets_an_error_that_says_what_is_wrong(name, arguments, told):
    assert answer(name, **arguments) == (told, True)


def test_a_rows_own_schema_of_a_tool_stays():
    own = {"type": "function", "function": {"name": "add"}}
    shown = with_schemas({"tools": [own], "mood": 1}, TOOLS)
    assert shown == {"tools": [own, TOOLS["describe"].schema, TOOLS["act"].schema], "mood": 1}


@pytest.mark.parametrize(
    "keys", [{"env": "a:B", "reply": "a:b"}, {"stepwise": True, "tools": "a:b"}]
)
def test_only_one_thing_decides_the_next_turn(keys):
    with pytest.raises(BadInput, match="each decides what the next turn is"):
        TaskConfig.read({"data": "", **keys}, "task")
