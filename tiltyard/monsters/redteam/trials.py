"""Exploits put to the test, all in one batch, and the signs of how each works."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.monsters.bundles.game_setup import FightSpec
from tiltyard.monsters.game.exploits import Exploit, ExploitOpponents
from tiltyard.monsters.playtest.loading import LoadedMonster
from tiltyard.monsters.playtest.recordings import Recording
from tiltyard.monsters.playtest.simulation import FREE, Simulation

STUN_LOCK, OUT_OF_REACH, OUTPLAYED = "stun lock", "out of reach", "outplayed"
_LOCKED, _HARMLESS = 0.5, 0.25  # of its ticks; and of what it usually earns


class ExploitResults(NamedTuple):
    """Each is [exploits, bouts], and of the side that the exploits play."""

    won: Array
    lost: Array
    returns: Array
    ticks: Array
    helpless: Array  # the share of the monster's ticks in which it had no choice, or was stunned
    harm: Array  # all the rewards over 0 that the monster had

    @property
    def unwon(self) -> Array:
        """The returns, with 0 for a win."""
        return np.asarray(self.returns * ~self.won)

    def signs(self, usual: "ExploitResults") -> list[str]:
        is_locked = self.helpless.mean(1) > max(_LOCKED, usual.helpless.mean() + _LOCKED / 2)
        is_harmless = self.harm.mean(1) < _HARMLESS * usual.harm.mean()
        signs = np.select([is_locked, is_harmless], [STUN_LOCK, OUT_OF_REACH], OUTPLAYED)
        return list(signs.tolist())


class _ExploitPlayer:
    """Each exploit plays `each` bouts in a row. With none, the side plays as it usually does."""

    def __init__(
        self, loaded: LoadedMonster, side: str, exploits: Sequence[Exploit], each: int
    ) -> None:
        rules = loaded.rules if side == loaded.side_name else None
        self.rivals = ExploitOpponents(
            loaded.declaration, side, max(len(exploits), 1) * each, rules
        )
        self.rivals.add(exploits)
        if exploits:
            self.rivals.assigned = np.arange(len(exploits)).repeat(each)

    def __call__(self, simulation: Simulation, asked: Array) -> None:
        asked[:, self.rivals.side] = self.rivals.act(simulation.game, simulation.active)


def play_exploits(
    loaded: LoadedMonster, side: str, exploits: Sequence[Exploit], specs: Sequence[FightSpec]
) -> ExploitResults:
    set_actions = _ExploitPlayer(loaded, side, exploits, len(specs))
    every = list(specs) * max(len(exploits), 1)
    helpless, harm = np.zeros((2, len(every)))
    stuns = [n for n, name in enumerate(loaded.layout.own) if name.lower().startswith("self.stun")]

    def on_step(simulation: Simulation) -> None:
        states = simulation.last[0]
        helpless[simulation.stepped] += (states.legal.sum(1) <= 1) | (states.own[:, stuns] > 0).any(
            1
        )
        harm[:] += simulation.rewards[:, simulation.side].clip(0)

    simulation = Simulation(loaded, every).play(set_actions, on_step)
    own = set_actions.rivals.side
    ends = simulation.winners == own, (simulation.winners >= 0) & (simulation.winners != own)
    found = *ends, simulation.returns[:, own], simulation.ticks, helpless / simulation.ticks, harm
    return ExploitResults(*(one.reshape(-1, len(specs)) for one in found))


ShowsFlaw = Callable[[Simulation], Array]  # [bouts]: whether each is a case of it

_ROUNDS, _MOST_PIECES = 14, 64


def minimal_replay(
    loaded: LoadedMonster,
    side: str,
    exploits: Sequence[Exploit],
    specs: Sequence[FightSpec],
    shows: ShowsFlaw,
) -> Recording:
    """As delta debugging does (Zeller 2002), it hands ever smaller stretches back to the script."""
    set_actions = _ExploitPlayer(loaded, side, exploits, len(specs))
    simulation = Simulation(loaded, specs, recorded=True).play(set_actions)
    number = set_actions.rivals.side
    row = int(np.lexsort((simulation.ticks, ~shows(simulation)))[0])
    best, pieces = simulation.recordings[row], 2
    if number == simulation.side:
        return best.with_info(forced=bool(exploits))
    inputs = np.array([one.others[number] if one.others else FREE for one in best.ticks])
    for _ in range(_ROUNDS):
        if not len(given := np.flatnonzero(inputs != FREE)):
            break
        cuts = np.array_split(given, min(pieces, len(given)))
        tried = np.array(
            [np.where(np.isin(np.arange(len(inputs)), cut), FREE, inputs) for cut in cuts]
        )
        simulation = Simulation(loaded, [specs[row]] * len(tried), recorded=True)
        simulation.play(partial(_enter, number, tried), partial(_cut_off, len(inputs)))
        if (works := shows(simulation)).any():
            least = int(np.lexsort((simulation.ticks, ~works))[0])
            best, inputs = simulation.recordings[least], tried[least, : simulation.ticks[least]]
        elif pieces >= len(given) or 2 * pieces > _MOST_PIECES:
            break
        else:
            pieces *= 2
    return best


def _enter(side: int, inputs: Array, simulation: Simulation, asked: Array) -> None:
    asked[:, side] = inputs[:, simulation.ticks.max()]


def _cut_off(most: int, simulation: Simulation) -> None:
    simulation.active &= simulation.ticks < most
