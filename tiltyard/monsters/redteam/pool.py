"""Chooses the exploits that a monster trains against.

Against the best tactic alone, a monster learns to answer that tactic, and loses to the next of its
kind. So each hunt gives the pool several strong tactics that play unlike each other.
"""

from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.core.text_files import MAX_BYTES
from tiltyard.monsters.bundles.game_setup import GameSetup
from tiltyard.monsters.game.exploits import MOST_EXPLOITS, Exploit, opposing_side
from tiltyard.monsters.redteam.evolution import Tactic, as_exploits
from tiltyard.monsters.redteam.tactics import TacticSearch

VARIANTS = 16  # tactics from each hunt, beside those in its report
_PER_LENGTH, _PER_ACTIONS = 16, 3  # So many candidates may share a length, or a set of actions.
_DOUBT = 4  # A tactic's record is given so many more lost fights, so that luck counts for less.
_CONFIRMING_FIGHTS = 24
_YAML_BYTES = 2000  # An exploit's YAML is longer than its JSON by less than this.


def variants(players: TacticSearch, margin: float) -> list[Exploit]:
    """Return some unlike tactics of those tried, which each beat the script by `margin`."""
    if not (candidates := as_exploits(_candidates(players.tried))):
        return []
    results = players.try_out(candidates, _CONFIRMING_FIGHTS)
    leads = results.won.mean(1) - players.usual.won.mean()
    chosen = strong_and_unlike(leads * (leads >= margin), results.habits.mean(1), VARIANTS)
    return [candidates[index] for index in chosen]


def _candidates(tried: Mapping[Tactic, tuple[int, int]]) -> list[Tactic]:
    """Return the best tactics of each length. The longest are mostly one winner's offspring."""
    records = {tactic: wins / (fights + _DOUBT) for tactic, (wins, fights) in tried.items() if wins}
    candidates, counts = [], Counter[object]()
    for tactic in sorted(records, key=lambda tactic: -records[tactic]):
        actions = frozenset(clause.do for clause in tactic)
        if counts[len(tactic)] < _PER_LENGTH and counts[len(tactic), actions] < _PER_ACTIONS:
            counts.update([len(tactic), (len(tactic), actions)])
            candidates.append(tactic)
    return candidates


def strong_and_unlike(strengths: Array, habits: Array, count: int) -> list[int]:
    """Return up to `count` indices, each with the most strength times distance from those before.

    `habits` is [tactics, actions]. One with no strength, or with another's habits, is left out.
    """
    chosen: list[int] = []
    distances = np.full(len(strengths), 2.0)  # Two sets of shares are never further apart.
    while len(chosen) < count and (worth := strengths * distances).max() > 0:
        chosen.append(int(worth.argmax()))
        distances = np.minimum(distances, np.abs(habits - habits[chosen[-1]]).sum(1))
    return chosen


def earlier_exploits(setup: GameSetup, side: str) -> tuple[Exploit, ...]:
    """Return that side's exploits which the monster has trained against, and might forget."""
    file = setup.match_config.exploits
    is_theirs = file and opposing_side(setup.declaration, setup.side_name, file.side) == side
    return file.listed if file and is_theirs else ()


def as_many_as_fit(exploits: Iterable[Exploit]) -> list[Exploit]:
    """Return the first exploits that fit in one file, without any that repeats another."""
    kept: list[Exploit] = []
    room = MAX_BYTES
    for exploit in exploits:
        size = len(exploit.model_dump_json().encode()) + _YAML_BYTES
        is_new = all((old.tactic, old.network) != (exploit.tactic, exploit.network) for old in kept)
        if is_new and len(kept) < MOST_EXPLOITS and (size <= room or not kept):
            kept.append(exploit)
            room -= size
    return kept
