"""A side that plays by exploits, each fight by its own."""

import base64
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load

from tiltyard.core.errors import BadInput, unknown_name
from tiltyard.core.payloads import Array
from tiltyard.monsters.game.declaration import Declaration
from tiltyard.monsters.game.exploits import Exploit, Exploits, Trained
from tiltyard.monsters.game.interface import Game
from tiltyard.monsters.game.network import Network
from tiltyard.monsters.game.outline import Outline
from tiltyard.monsters.game.seats import Seats
from tiltyard.monsters.rules.conditions import holds, parse_condition
from tiltyard.monsters.rules.file import RuleFile

NOBODY = -1  # as a fight's exploit: the script plays

Chooser = Callable[[Array, Array], Array]  # from features and masks


def other_side(declaration: Declaration, monsters: str, named: str | None) -> str:
    others = [side for side in declaration.sides if side != monsters]
    if not others:
        raise BadInput(f"{declaration.name} has one side, so nobody can play against it.")
    if (side := declaration.find("side", named or others[0])) == monsters:
        raise BadInput(f"{side} is the monster's own side. Give one of: {', '.join(others)}.")
    return side


class Rivals:
    """`assigned` has each fight's place among the exploits."""

    def __init__(
        self, declaration: Declaration, side: str, count: int, rules: RuleFile | None = None
    ) -> None:
        self.side = declaration.number(side)
        self.seats = Seats(declaration, side, rules, count, flat=True)
        self.assigned = np.full(count, NOBODY)
        self._choosers: list[Chooser] = []

    @classmethod
    def of(cls, file: Exploits, declaration: Declaration, monsters: str, count: int) -> Self:
        rivals = cls(declaration, other_side(declaration, monsters, file.side), count)
        for number, exploit in enumerate(file.listed):
            try:
                rivals.learn([exploit])
            except BadInput as error:
                raise file.document.problem(["exploits", number], str(error)) from None
        return rivals

    def __len__(self) -> int:
        return len(self._choosers)

    def learn(self, exploits: Sequence[Exploit]) -> None:
        outline = self.seats.outline
        self._choosers += [
            _network(one.network, outline) if one.network else _tactic(one, outline)
            for one in exploits
        ]

    def act(self, game: Game, playing: Array) -> Array:
        actions = np.full(len(playing), Game.SCRIPT)
        assigned = np.where(playing, self.assigned, NOBODY)
        if (assigned == NOBODY).all():
            return actions
        features, masks = self.seats.look(game.state(self.side), game.legal(self.side))[:2]
        for number in np.unique(assigned[assigned != NOBODY]).tolist():
            rows = np.flatnonzero(assigned == number)
            actions[rows] = self._choosers[number](features[rows], masks[rows])
        self.seats.clocks.tick(actions)
        return actions


def _tactic(exploit: Exploit, outline: Outline) -> Chooser:
    named = outline.tree.by_name()
    for clause in (one for one in exploit.tactic if one.do.lower() not in named):
        raise unknown_name("action", f"{clause.do:.80}", outline.tree.names)
    clauses = [
        (parse_condition(one.when, outline), named[one.do.lower()]) for one in exploit.tactic
    ]

    def choose(features: Array, masks: Array) -> Array:
        actions = np.full(len(masks), Game.SCRIPT)
        for condition, wanted in clauses[::-1]:
            options = masks & wanted
            acts = holds(condition, features, outline) & options.any(1)
            actions[acts] = options[acts].argmax(1)
        return actions

    return choose


def _network(trained: Trained, outline: Outline) -> Chooser:
    scores = [trained.scores.get(name, 0) for name in outline.tree.names]

    def choose(features: Array, masks: Array) -> Array:
        features[:, outline.scores] = scores
        return network.choose(network.logits(features), features, masks)

    try:
        network = Network(trained.model_dump(), outline, load(base64.b64decode(trained.weights)))
        crowded = np.ones((1, len(outline.features)), np.float32)
        if network.logits(crowded).shape != (1, len(outline.tree.nodes)):
            raise ValueError
    except (SafetensorError, ValueError, LookupError):
        raise BadInput("its network is damaged, or is for another game.") from None
    return choose
