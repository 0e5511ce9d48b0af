"""Plays exploits against a monster, and names the flaw that each of them uses."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.monsters.bundles.game_setup import FightSpec
from tiltyard.monsters.game.exploits import Exploit, ExploitOpponents
from tiltyard.monsters.playtest.simulation import LoadedMonster, SetActions, Simulation

STUN_LOCK, OUT_OF_REACH, OUTPLAYED = "stun lock", "out of reach", "outplayed"
_LOCKED_SHARE = 0.5  # A stun-locked monster is helpless in over this share of its ticks.
_HARMLESS_SHARE = 0.25  # A harmless monster earns under this share of its usual reward.


class ExploitResults(NamedTuple):
    """The results of the side that the exploits played. Each array is [exploits, fights]."""

    won: Array
    lost: Array
    returns: Array
    ticks: Array
    helpless: Array  # the share of the monster's ticks in which it had no choice, or was stunned
    harm: Array  # the sum of the monster's positive rewards
    habits: Array  # [exploits, fights, actions + 1]: shares of ticks. The last is the script's.

    def of(self, exploit: int) -> "ExploitResults":
        """Return the results of the one exploit that has this index."""
        return ExploitResults(*(column[exploit : exploit + 1] for column in self))

    @property
    def returns_without_wins(self) -> Array:
        """The returns, with 0 for each fight that was won."""
        return np.asarray(self.returns * ~self.won)

    def flaws(self, usual: "ExploitResults") -> list[str]:
        """Name the flaw that each exploit uses, by comparing it with the side's usual play."""
        limit = max(_LOCKED_SHARE, usual.helpless.mean() + _LOCKED_SHARE / 2)
        is_locked = self.helpless.mean(1) > limit
        is_harmless = self.harm.mean(1) < _HARMLESS_SHARE * usual.harm.mean()
        names = np.select([is_locked, is_harmless], [STUN_LOCK, OUT_OF_REACH], OUTPLAYED)
        return list(names.tolist())


def play_exploits(
    loaded: LoadedMonster, side: str, exploits: Sequence[Exploit], specs: Sequence[FightSpec]
) -> ExploitResults:
    """Let each exploit play `side` in all these fights. With no exploit, play the side as usual."""
    player = exploit_player(loaded, side, exploits, len(specs))
    all_specs = list(specs) * max(len(exploits), 1)
    helpless, harm = np.zeros((2, len(all_specs)))
    stuns = [n for n, name in enumerate(loaded.layout.own) if name.lower().startswith("self.stun")]
    number = loaded.declaration.number(side)
    taken = np.zeros((len(all_specs), len(loaded.declaration.sides[side].actions) + 1), np.float32)

    def on_step(simulation: Simulation) -> None:
        states = simulation.last[0]
        is_stunned = (states.own[:, stuns] > 0).any(1)
        helpless[simulation.stepped] += (states.legal.sum(1) <= 1) | is_stunned
        harm[:] += simulation.rewards[:, simulation.side].clip(0)
        taken[simulation.stepped, np.maximum(simulation.taken[simulation.stepped, number], -1)] += 1

    simulation = Simulation(loaded, all_specs).play(player, on_step)
    ends = simulation.winners == number, (simulation.winners >= 0) & (simulation.winners != number)
    ticks = simulation.ticks
    columns = *ends, simulation.returns[:, number], ticks, helpless / ticks, harm
    habits = (taken / ticks[:, None]).reshape(-1, len(specs), taken.shape[1])
    return ExploitResults._make([*(column.reshape(-1, len(specs)) for column in columns), habits])


def exploit_player(
    loaded: LoadedMonster, side: str, exploits: Sequence[Exploit], each: int
) -> SetActions:
    """Let each exploit play `each` consecutive fights. With none, the side plays as usual."""
    rules = loaded.rules if side == loaded.side_name else None
    opponents = ExploitOpponents(loaded.declaration, side, max(len(exploits), 1) * each, rules)
    opponents.add(exploits)
    if exploits:
        opponents.assigned = np.arange(len(exploits)).repeat(each)

    def set_actions(simulation: Simulation, actions: Array) -> None:
        actions[:, opponents.side] = opponents.act(simulation.game, simulation.active)

    return set_actions
