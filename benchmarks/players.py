"""Simulated players for a staged release: of unlike talent, and some far keener than others."""

from collections import Counter

import numpy as np

from tiltyard.runtime.arms import arm_of
from tiltyard.runtime.releasing.fights import Logged
from tiltyard.runtime.releasing.release import TESTING, Release

NEW_PLAYERS = 1000  # between two looks
USUAL = {"telemetry": 1, "level": 1, "seconds": 20, "decisions": 200, "latency_ms": 1}
USUAL |= {"fallbacks": {}, "violations": 0}


def simulated_release(release: Release, loss: float, rng: np.random.Generator) -> Counter[int]:
    """To its end, with each step's players. The monster wins 60%, the candidate `loss` less."""
    state, fights, players = release.state(), list[Logged](), Counter[int]()
    while state["state"] == TESTING:
        players[state["percent"]] += NEW_PLAYERS
        for player in map(str, rng.integers(2**60, size=NEW_PLAYERS)):
            bundle, label = arm_of(state, player)
            chance = rng.uniform(0.3, 0.9) - loss * (bundle == state["candidate"])
            for is_won in rng.random(rng.geometric(0.3)) < chance:
                told = {"bundle": bundle, "release": label, "player": player}
                fights.append(Logged(**USUAL, **told, outcome="won" if is_won else "died"))
        state = release.step(fights)
        fights = fights if state["decision"] == "wait" else []
    return players
