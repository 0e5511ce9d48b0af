"""Plays exploits against a monster in one batch, and shrinks a fight to a minimal replay."""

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
_LOCKED_SHARE = 0.5  # A stun-locked monster is helpless in over this share of its ticks.
_HARMLESS_SHARE = 0.25  # A harmless monster earns under this share of its usual reward.
ShowsFlaw = Callable[[Simulation], Array]  # It returns a flag for each fight.
_ROUNDS, _MOST_PIECES = 14, 64


class ExploitResults(NamedTuple):
    """The results of the side that the exploits played. Each array is [exploits, fights]."""

    won: Array
    lost: Array
    returns: Array
    ticks: Array
    helpless: Array  # the share of the monster's ticks in which it had no choice, or was stunned
    harm: Array  # the sum of the monster's positive rewards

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
    player = _ExploitPlayer(loaded, side, exploits, len(specs))
    all_specs = list(specs) * max(len(exploits), 1)
    helpless, harm = np.zeros((2, len(all_specs)))
    stuns = [n for n, name in enumerate(loaded.layout.own) if name.lower().startswith("self.stun")]

    def on_step(simulation: Simulation) -> None:
        states = simulation.last[0]
        is_stunned = (states.own[:, stuns] > 0).any(1)
        helpless[simulation.stepped] += (states.legal.sum(1) <= 1) | is_stunned
        harm[:] += simulation.rewards[:, simulation.side].clip(0)

    simulation = Simulation(loaded, all_specs).play(player, on_step)
    number = player.opponents.side
    ends = simulation.winners == number, (simulation.winners >= 0) & (simulation.winners != number)
    ticks = simulation.ticks
    columns = *ends, simulation.returns[:, number], ticks, helpless / ticks, harm
    return ExploitResults(*(column.reshape(-1, len(specs)) for column in columns))


def minimal_replay(
    loaded: LoadedMonster,
    side: str,
    exploits: Sequence[Exploit],
    specs: Sequence[FightSpec],
    shows_flaw: ShowsFlaw,
) -> Recording:
    """Return the shortest fight that shows the flaw, without the inputs that it does not need.

    As in delta debugging (Zeller 2002), ever smaller stretches of the inputs are handed back to the
    game's script.
    """
    player = _ExploitPlayer(loaded, side, exploits, len(specs))
    simulation = Simulation(loaded, specs, recorded=True).play(player)
    number = player.opponents.side
    row = int(np.lexsort((simulation.ticks, ~shows_flaw(simulation)))[0])
    best, pieces = simulation.recordings[row], 2
    if number == simulation.side:
        return best.with_info(forced=bool(exploits))
    inputs = np.array([tick.others[number] if tick.others else FREE for tick in best.ticks])
    for _ in range(_ROUNDS):
        if not len(given := np.flatnonzero(inputs != FREE)):
            break
        cuts = np.array_split(given, min(pieces, len(given)))
        ticks = np.arange(len(inputs))
        tried = np.array([np.where(np.isin(ticks, cut), FREE, inputs) for cut in cuts])
        simulation = Simulation(loaded, [specs[row]] * len(tried), recorded=True)
        simulation.play(partial(_replay_inputs, number, tried), partial(_cut_off, len(inputs)))
        if (works := shows_flaw(simulation)).any():
            shortest = int(np.lexsort((simulation.ticks, ~works))[0])
            best = simulation.recordings[shortest]
            inputs = tried[shortest, : simulation.ticks[shortest]]
        elif pieces >= len(given) or 2 * pieces > _MOST_PIECES:
            break
        else:
            pieces *= 2
    return best


class _ExploitPlayer:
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


def _replay_inputs(side: int, inputs: Array, simulation: Simulation, actions: Array) -> None:
    actions[:, side] = inputs[:, simulation.ticks.max()]


def _cut_off(max_ticks: int, simulation: Simulation) -> None:
    simulation.active &= simulation.ticks < max_ticks
