"""Tables headed Command: a row has a synopsis, or one option of the command above it."""

import re
from collections import defaultdict

import pytest

from tests.docs.commands import COMMANDS, PROGRAM, mentions, split_name, whole_lines
from tests.docs.manual import PAGES, differences, rows_under
from tiltyard.recipes import shipped_recipes

OPTION = r"(--[\w-]+)(?: [^\s\[-]+)?"  # and what stands for its value


def documented():
    arguments, options = {}, defaultdict(dict)
    shared = {row.names[0].split()[0]: row.default for row in rows_under("Option")}
    for row in rows_under("Command"):
        text = row.names[0].strip().removeprefix("tiltyard ")
        if text.startswith(("make ", ".ci/")):
            continue
        if text.startswith("--"):
            options[list(arguments)[-1]] |= dict.fromkeys(re.findall(OPTION, text), row.default)
            continue
        name, words = split_name(re.sub(OPTION, "", text).split())
        arguments[name] = plain(words)
        options[name] = {flag: shared.get(flag, "") for flag in re.findall(OPTION, text)}
    return arguments, options


def plain(words):
    return re.sub(r"[\[\]]|\.\.\.", "", " ".join(words)).upper().split()


def default_of(option):
    """One that is decided later is named in the help, if at all."""
    if option.default not in (None, False, ""):
        return str(option.default)
    named = re.search(r"\[default: (.*)\]", option.help or "")
    return named and named[1]


def says(cell, default):
    return re.search(rf"(?<![\w.-]){re.escape(default)}(?![\w.-])", cell.replace(",", ""))


ARGUMENTS, OPTIONS = documented()


def test_the_commands_are_the_same():
    assert differences(COMMANDS, ARGUMENTS) == []


@pytest.mark.parametrize("name", sorted(COMMANDS.keys() & ARGUMENTS.keys()))
def test_a_command_has_its_arguments_options_and_defaults(name):
    parameters, cells = COMMANDS[name].params, OPTIONS[name]
    arguments = [one.metavar or one.name for one in parameters if one.param_type_name == "argument"]
    options = {
        one.opts[0]: default_of(one) for one in parameters if one.param_type_name == "option"
    }
    problems = differences(options, cells) + [
        f"{flag} is {default} by default, not {cells[flag]!r}"
        for flag, default in options.items()
        if default and flag in cells and not says(cells[flag], default)
    ]
    assert (problems, ARGUMENTS[name]) == ([], plain(arguments))


@pytest.mark.parametrize("page", PAGES)
def test_every_command_line_parses(page):
    for name, words in whole_lines(page):
        assert name in COMMANDS
        given = COMMANDS[name].make_context(name, list(words)).params
        recipe = given.get("recipe") or ""
        if re.fullmatch(r"[a-z][\w-]*", recipe):  # no file, key or placeholder
            assert recipe in shipped_recipes()


@pytest.mark.parametrize("page", PAGES)
def test_running_text_names_only_real_commands_and_options(page):
    for name, words in mentions(page):
        command = COMMANDS.get(name) or PROGRAM.commands.get(name)
        assert command, f"There is no command {name}."
        real = {flag for one in command.params for flag in one.opts}
        assert set(re.findall(OPTION, " ".join(words))) <= real


def test_the_shipped_recipes_are_the_same():
    listed = {name for row in rows_under("Shipped recipe") for name in row.names}
    shipped = {re.sub("^bench-.*", "bench-*", name) for name in shipped_recipes()}
    assert differences(shipped, listed) == []
