"""Reads a prompt's text back into its parts, since a data set keeps nothing else of a state."""

import re
from typing import NamedTuple

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.monsters.policy.prompts import GamePrompter
from tiltyard.monsters.rules.file import VERBS

_ADVICE = re.compile(rf"(Rule|Lore): ({'|'.join(VERBS)}) (.+)")


class Advice(NamedTuple):
    """A line that says that a rule or a behaviour applies now."""

    kind: str
    verb: str
    name: str


class PromptLines(NamedTuple):
    """What a prompt says."""

    facts: dict[str, str]  # the values as they are written
    mask: Array  # [actions] bool
    advice: list[Advice]


class PromptReader:
    """The inverse of `GamePrompter.prompts`."""

    def __init__(self, prompter: GamePrompter) -> None:
        self._facts = prompter.facts
        self._actions = {
            ("/".join(path[:-1] or path), path[-1]): action
            for action, path in enumerate(prompter.moves.paths)
        }

    def read(self, prompt: str) -> PromptLines:
        """Return the parts of a prompt. What this game does not have is left out."""
        lines = PromptLines({}, np.zeros(len(self._actions), bool), [])
        for line in prompt.splitlines():
            head, _, rest = line.partition(": ")
            if head in self._facts:
                lines.facts[head] = rest
            elif advice := _ADVICE.fullmatch(line):
                lines.advice.append(Advice(*advice.groups()))
            else:
                actions = (self._actions.get((head, name)) for name in rest.split(", "))
                lines.mask[[action for action in actions if action is not None]] = True
        return lines
