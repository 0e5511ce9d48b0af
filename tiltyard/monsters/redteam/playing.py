"""Plays exploits against a monster, and names the flaw that each of them uses."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.monsters.bundles.game_setup import FightSpec
from tiltyard.monsters.game.exploits import Exploit, ExploitOpponents
from tiltyard.monsters.game.interface import Game
from tiltyard.monsters.playtest.simulation import LoadedMonster, Simulation

STUN_LOCK, OUT_OF_REACH, OUTPLAYED = "stun lock", "out of reach", "outplayed"
_LOCKED_SHARE = 0.5  # A stun-locked monster is helpless in over this share of its ticks.
_HARMLESS_SHARE = 0.25  # A harmless monster earns under this share of its usual reward.
_SHRINKING_SHARE, _LEAST_DROPPED = 0.8, 16  # A new game is worth its start once so many have ended.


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
    loaded: LoadedMonster,
    side: str,
    exploits: Sequence[Exploit],
    specs: Sequence[FightSpec],
    *,
    shrinks: bool = False,
) -> ExploitResults:
    """Let each exploit play `side` in all these fights. With no exploit, play the side as usual.

    If it `shrinks`, the fights that go on move to a smaller game, since those that have ended would
    cost time in every tick. The results are the same.
    """
    player = ExploitPlayer(loaded, side, exploits, len(specs))
    all_specs = list(specs) * max(len(exploits), 1)
    fights = np.arange(len(all_specs))  # of the simulation's rows
    winners, ticks = np.zeros((2, len(fights)), int)
    returns, helpless, harm = np.zeros((3, len(fights)))
    stuns = [n for n, name in enumerate(loaded.layout.own) if name.lower().startswith("self.stun")]
    number = loaded.declaration.number(side)
    taken = np.zeros((len(fights), len(loaded.declaration.sides[side].actions) + 1), np.float32)

    def note_ends(simulation: Simulation) -> None:
        winners[fights], ticks[fights] = simulation.winners, simulation.ticks
        returns[fights] = simulation.returns[:, number]

    def on_step(simulation: Simulation) -> None:
        nonlocal fights
        states, rows = simulation.last[0], simulation.stepped
        played, is_stunned = fights[rows], (states.own[:, stuns] > 0).any(1)
        helpless[played] += (states.legal.sum(1) <= 1) | is_stunned
        harm[played] += np.maximum(simulation.rewards[rows, simulation.side], 0)
        taken[played, np.maximum(simulation.taken[rows, number], -1)] += 1
        left = np.flatnonzero(simulation.active)
        if shrinks and 0 < len(left) <= _SHRINKING_SHARE * len(fights) - _LEAST_DROPPED:
            note_ends(simulation)
            simulation.keep_only(left)
            player.opponents.keep_only(left)
            fights = fights[left]

    note_ends(Simulation(loaded, all_specs).play(player, on_step))
    ends = winners == number, (winners >= 0) & (winners != number)
    columns = *ends, returns, ticks, helpless / ticks, harm
    habits = (taken / ticks[:, None]).reshape(-1, len(specs), taken.shape[1])
    return ExploitResults._make([*(column.reshape(-1, len(specs)) for column in columns), habits])


def copies_quickly(loaded: LoadedMonster) -> bool:
    """Return whether the game has a sound `copy_from` of its own, which makes shrinking pay."""
    copy_from = getattr(loaded.setup.source.maker, "copy_from", Game.copy_from)
    return copy_from is not Game.copy_from and loaded.can_restore


class ExploitPlayer:
    """Lets each exploit play `each` consecutive fights. With none, the side plays as usual."""

    def __init__(
        self, loaded: LoadedMonster, side: str, exploits: Sequence[Exploit], each: int
    ) -> None:
        rules = loaded.rules if side == loaded.side_name else None
        count = max(len(exploits), 1) * each
        self.opponents = ExploitOpponents(loaded.declaration, side, count, rules)
        self.opponents.add(exploits)
        if exploits:
            self.opponents.assigned = np.arange(len(exploits)).repeat(each)

    def __call__(self, simulation: Simulation, actions: Array) -> None:
        actions[:, self.opponents.side] = self.opponents.act(simulation.game, simulation.active)
