"""Simulated players for a staged release: of unlike talent, and some far keener than others.

`python -m benchmarks.players` counts how often a release of each kind ends wrongly.
"""

import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tiltyard.monsters.releases.evidence import Margins, TelemetryRecord
from tiltyard.monsters.releases.registry import ModelRegistry
from tiltyard.monsters.releases.release import RELEASED, TESTING, Release
from tiltyard.monsters.runtime.bundle import arm_of

NEW_PLAYERS = 1000  # between two looks
USUAL = {"telemetry": 1, "level": 1, "seconds": 20, "decisions": 200, "latency_ms": 1}
USUAL |= {"fallbacks": {}, "violations": 0}
WORST = {"outcome": "died", "latency_ms": 1e9, "rating": -1e9, "violations": 2**40}
WORST |= {"fallbacks": {"invalid": 2**40}, "broken": "forged"}
BEST = {"outcome": "won", "level": 0, "latency_ms": 0, "rating": 1e9}
_FORGED_LINES = 50  # in each arm, at each look, under one id and again under none
# The options of each kind of release, and whether it should reach all players.
KINDS: dict[str, tuple[dict[str, Any], bool]] = {
    "The same": ({}, True),
    "The same, and the game breaks a rule in 1% of fights": ({"breaks": (0.01, 0.01)}, True),
    "The same, with a forger against it": ({"forged": (BEST, WORST)}, True),
    "10 points fewer wins, with a forger for it": ({"loss": 0.1, "forged": (WORST, BEST)}, False),
    "5 ms slower, with a forger for it": ({"delay": 5, "forged": (WORST, BEST)}, False),
    "It breaks a rule in 0.2% of fights, against 0.01%": ({"breaks": (1e-4, 2e-3)}, False),
}


def simulated_release(
    release: Release,
    loss: float,
    rng: np.random.Generator,
    *,
    delay: float = 0,
    breaks: tuple[float, float] = (0, 0),
    forged: tuple[dict[str, Any], ...] = (),
) -> Counter[int]:
    """Run it to its end, and return each step's number of players.

    The monster wins 60%, and the candidate `loss` less and `delay` ms later. `breaks` and `forged`
    are for the stable version and the candidate: a share of fights, and a forger's values.
    """
    state, fights, players = release.state(), list[TelemetryRecord](), Counter[int]()
    while state["state"] == TESTING:
        players[state["percent"]] += NEW_PLAYERS
        for player in map(str, rng.integers(2**60, size=NEW_PLAYERS)):
            bundle, label = arm_of(state, player)
            is_new = bundle == state["candidate"]
            chance = rng.uniform(0.3, 0.9) - loss * is_new
            told = USUAL | {"bundle": bundle, "release": label, "player": player}
            told["latency_ms"] = rng.lognormal(0.5, 0.7) + delay * is_new
            for won, broke in rng.random((rng.geometric(0.3), 2)).tolist():
                own = {"outcome": "won" if won < chance else "died"}
                fights.append(
                    TelemetryRecord(**told | own | {"violations": int(broke < breaks[is_new])})
                )
        fights += _forgeries(state, forged)
        state = release.step(fights)
    return players


def _forgeries(
    state: dict[str, Any], forged: tuple[dict[str, Any], ...]
) -> Iterator[TelemetryRecord]:
    for arm, values in zip(("stable", "candidate"), forged, strict=False):
        for player in ("forger", None):
            told = {"bundle": state[arm], "release": state["label"], "player": player}
            yield from [TelemetryRecord(**USUAL | told | values)] * _FORGED_LINES


def empty_release(folder: Path) -> Release:
    """Return a release at 10%, of two versions that have no files."""
    registry, facts = (
        ModelRegistry(folder / "registry"),
        {"targets": {}, "scores": {}, "signer": ""},
    )
    (nothing := folder / "nothing").mkdir(parents=True)
    old, new = (
        registry.add("boss", one * 12, nothing, facts | {"kind": "bundle"}, force=False)
        for one in "ab"
    )
    (release := Release(registry, "boss")).start(new, old, Margins())
    return release


def main(releases: int = 100) -> None:
    rng = np.random.default_rng(0)
    for name, (options, is_good) in KINDS.items():
        wrong, players = 0, []
        for _ in range(releases):
            with tempfile.TemporaryDirectory() as scratch:
                release = empty_release(Path(scratch))
                players.append(simulated_release(release, **{"loss": 0} | options, rng=rng).total())
                wrong += (release.state()["state"] == RELEASED) != is_good
        print(f"{name}: {wrong} of {releases} wrong, after {np.median(players):,.0f} players")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
