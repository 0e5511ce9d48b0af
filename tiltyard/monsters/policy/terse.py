"""The terse form of a step, which takes a pretrained model about a tenth of the tokens.

    health.85 foe distance2, swing thrust no dodge, avoid patrol: burst melee combo swing parry

Plans and data sets always hold the full form, which is shortened on its way to the model.
"""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from functools import cached_property
from itertools import compress, groupby

import numpy as np

from tiltyard.core.errors import BadInput
from tiltyard.monsters.game.outline import ActionPath
from tiltyard.monsters.game.scenarios import SettingsSampler
from tiltyard.monsters.game.spec import GameSpec
from tiltyard.monsters.policy.moves import MalformedStep
from tiltyard.monsters.policy.prompt_lines import PromptReader
from tiltyard.monsters.policy.prompts import GamePrompter, format_reply
from tiltyard.monsters.rules.file import Rule
from tiltyard.tasks.solutions import strip_thoughts
from tiltyard.tasks.step_rewards import find_action

_WORD_BREAK = re.compile(r"[_.]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_PLAIN_OWNERS = ("self", "world", "entity1")  # A fact's name does without these where it can.


def words(name: str) -> str:
    """Return a name as lower-case words, which a tokenizer knows best."""
    return " ".join(_WORD_BREAK.sub(" ", name).lower().split())


class TersePrompter(GamePrompter):
    """Shows a model only what is not 0 or as usual, and asks it only for the names of its move."""

    predicts = False
    instruction = (
        "You are the {species} in the game {game}. You are told the state of a fight, what is "
        "ready, and the rules and lore that apply now. Reply with your move."
    )

    def __init__(self, spec: GameSpec) -> None:
        super().__init__(spec)
        self._reader, self._labels = PromptReader(self), _labels(self.facts)
        self._replies = list(map(self._reply, range(len(self.moves))))
        self._numbers = {reply: move for move, reply in enumerate(self._replies)}
        for reply in (reply for reply, count in Counter(self._replies).items() if count > 1):
            raise BadInput(f"With task.terse, two moves are both written {reply!r}. Rename one.")

    def _reply(self, move: int) -> str:
        """The other execution goes without saying where the tactic has no third."""
        path = self.moves.paths[self.moves.first[move]]
        has_third = len(self.moves.branches[path[:-1] or path]) > 2
        return " ".join(map(words, self.moves.names(move) if has_third else path))

    def describe_rule(self, rule: Rule) -> str:
        # Its condition would be wasted, since the state says when a rule applies.
        return f"{rule.verb} {' or '.join(map(words, self.named_by(rule)))}. {rule.reason}"

    @cached_property
    def _usual(self) -> set[ActionPath]:
        """What is ready as the game's own first fight begins. No scenario or rule changes it."""
        declaration = self.spec.declaration
        settings = SettingsSampler(declaration, {})(declaration.last_lesson, 0)
        with closing(self.spec.source.open(1)) as game:
            game.reset(np.arange(1), np.zeros(1, int), [settings])
            (legal,) = game.legal(list(declaration.sides).index(self.spec.side_name))
            return _nodes(compress(self.moves.paths, legal))

    def shown(self, prompt: str) -> str:
        state = self._reader.read(prompt)
        facts = [self._fact(name, value) for name, value in state.facts.items() if value != "0"]
        gained, lost = self._changes(_nodes(compress(self.moves.paths, state.mask)))
        forbidden = {line.name for line in state.advice if line.verb == "never"}
        lost = [name for name in lost if name not in forbidden]
        advice = [
            word
            for verb, lines in groupby(state.advice, lambda line: line.verb)
            for word in (verb, *(words(line.name) for line in lines))
        ]
        ready = list(map(words, [*gained, *["no"] * bool(lost), *lost]))
        return ", ".join(" ".join(part) for part in (facts, ready, advice) if part) + ":"

    def _fact(self, name: str, value: str) -> str:
        """A space before a number would be a token of its own."""
        is_full = value == "1" and self.spec.side.feature_ranges[name][1] == 1  # as a flag is
        return self._labels[name] + ("" if is_full else value.removeprefix("0"))

    def _changes(self, now: set[ActionPath]) -> tuple[list[str], list[str]]:
        """Return the names that have become ready, and the highest of those that no longer are."""
        usual = self._usual
        names, usual_names = ({node[-1] for node in nodes if node} for nodes in (now, usual))
        lost = {node[-1] for node in usual - now if node[:-1] in now} - names
        in_order = self.spec.outline.tree.names
        gained = [name for name in in_order if name in names - usual_names]
        return gained, [name for name in in_order if name in lost]

    def written(self, reply: str) -> str:
        try:
            move, _ = self.moves.read(find_action(strip_thoughts(reply)) or {})
        except MalformedStep:
            return reply
        return f" {self._replies[move]}"

    def meant(self, reply: str) -> str:
        if (move := self._numbers.get(" ".join(reply.lower().split()))) is None:
            return reply
        changes = dict.fromkeys(self.moves.stakes, "same")  # The schema wants some.
        return format_reply("", self.moves.write(move, "model", changes))


def _nodes(paths: Iterable[ActionPath]) -> set[ActionPath]:
    """Return the paths with all their beginnings, down to the empty one."""
    return {path[:length] for path in paths for length in range(len(path) + 1)}


def _labels(facts: Iterable[str]) -> dict[str, str]:
    """Return each fact's name as words. The first fact of a name needs no owner before it."""
    labels: dict[str, str] = {}
    for fact in facts:
        owner, _, name = fact.partition(".")
        is_plain = owner in _PLAIN_OWNERS and words(name) not in labels.values()
        label = words(name if is_plain else fact)
        labels[fact] = f"{label}=" if label[-1].isdigit() else label
    return labels
