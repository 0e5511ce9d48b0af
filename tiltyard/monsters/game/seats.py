"""One side's choosers, from raw states to what a policy needs, and from its actions back."""

from typing import NamedTuple

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.monsters.game.clocks import Clocks
from tiltyard.monsters.game.declaration import Declaration
from tiltyard.monsters.game.features import MOST_SCORE, Abstraction
from tiltyard.monsters.game.interface import GameState
from tiltyard.monsters.rules.file import RuleFile
from tiltyard.monsters.rules.rulebook import Rulebook


class View(NamedTuple):
    features: Array  # [rows, features]
    masks: Array  # [rows, actions]: legal in the game, within the hard rules, and on the clocks
    fires: Array  # [rows, rules]: whose condition holds
    is_cornered: Array  # [rows]: the hard rules left nothing, so that one has to be broken


class Seats:
    keeps_clocks = True  # not for a chooser that has its own

    def __init__(
        self, declaration: Declaration, side: str, rules: RuleFile | None, count: int, flat: bool
    ) -> None:
        self.abstraction = Abstraction(declaration.sides[side], flat)
        self.outline = self.abstraction.outline
        self.rulebook = Rulebook(rules, self.outline)
        self.clocks = Clocks(declaration.sides[side], declaration.tick_ms, count, flat)

    def look(self, state: GameState, legal: Array) -> View:
        features = self.abstraction.observe(state)
        self.clocks.recall(features, self.abstraction.past)
        fires = self.rulebook.firing(features)
        scores = self.rulebook.scores(fires)
        np.clip(scores, -MOST_SCORE, MOST_SCORE, out=features[:, self.outline.scores])
        allowed = legal & self.rulebook.permitted(fires)
        is_cornered = ~np.asarray(allowed.any(1))
        if is_cornered.any():
            allowed[is_cornered] = self.rulebook.salvage(fires[is_cornered], legal[is_cornered])[0]
        masks = self.clocks.narrow(allowed)
        return View(features, masks if self.keeps_clocks else allowed, fires, is_cornered)
