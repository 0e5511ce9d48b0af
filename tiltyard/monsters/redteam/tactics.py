"""Searches for tactics that beat a monster, and makes the shortest replay of each."""

import random
from collections.abc import Callable, Sequence

import numpy as np

from tiltyard.core import seeds
from tiltyard.core.payloads import Array
from tiltyard.monsters.bundles.game_setup import FightSpec
from tiltyard.monsters.game.exploits import Exploit
from tiltyard.monsters.playtest.recordings import Recording
from tiltyard.monsters.playtest.simulation import FREE, LoadedMonster, Simulation
from tiltyard.monsters.redteam.compiled_monster import with_compiled_monster
from tiltyard.monsters.redteam.config import RedTeamConfig
from tiltyard.monsters.redteam.evolution import (
    Tactic,
    TacticSpace,
    as_exploits,
    best_single_clauses,
    evolve,
    sub_tactics,
)
from tiltyard.monsters.redteam.playing import (
    ExploitPlayer,
    ExploitResults,
    copies_quickly,
    play_exploits,
)

_Fitness = Callable[[ExploitResults], tuple[Array, list[str]]]  # each tactic's fitness and kind
_SELECTION_FIGHTS, _MOST_REPLAYED = 64, 32  # fights
_SHORTENING_TOLERANCE = 0.03  # A shorter tactic may lose this much fitness.
_ShowsFlaw = Callable[[Simulation], Array]  # It returns a flag for each fight.
_SHRINK_ROUNDS, _MOST_PIECES = 14, 64


class TacticSearch:
    """Searches for tactics of one side, and compares them with that side's `usual` play.

    The search plays fresh fights each time, and `evaluate` always plays the same held-out ones.
    `tried` has the wins and the fights of each tactic that a search has played.
    """

    def __init__(self, loaded: LoadedMonster, side: str, config: RedTeamConfig) -> None:
        self._loaded, self._config, self._rng = loaded, config, random.Random(config.seed)
        self.side, self.side_number = side, loaded.declaration.number(side)
        self._held_out = loaded.setup.fight_specs(config.held_out("red team"))
        self.usual = self.evaluate([])
        self.tried: dict[Tactic, tuple[int, int]] = {}
        self._compiled, self._shrinks = with_compiled_monster(loaded), copies_quickly(loaded)

    def evaluate(self, exploits: Sequence[Exploit]) -> ExploitResults:
        """Play the exploits on the held-out fights."""
        return play_exploits(self._loaded, self.side, exploits, self._held_out)

    def fresh_fights(self, count: int = _SELECTION_FIGHTS) -> list[FightSpec]:
        """Draw new fights from training's seeds."""
        return self._loaded.setup.fight_specs(self._rng.sample(range(seeds.TRAINING_SEEDS), count))

    def try_out(self, exploits: Sequence[Exploit], count: int) -> ExploitResults:
        """Play the exploits on `count` new fights, against the monster's compiled form."""
        specs = self.fresh_fights(count)
        return play_exploits(self._compiled, self.side, exploits, specs, shrinks=self._shrinks)

    def search(
        self, rounds: int, fitness_of: _Fitness, start: Sequence[Tactic] = ()
    ) -> list[Exploit]:
        """Return the fittest tactic of each kind, without the clauses that it does not need.

        They evolve from `start`, or else from the best single clauses.
        """

        def measure(tactics: Sequence[Tactic], count: int) -> tuple[Array, list[str]]:
            results = self.try_out(as_exploits(tactics), count)
            for tactic, won in zip(tactics, results.won.sum(1).tolist(), strict=True):
                wins, fights = self.tried.get(tactic, (0, 0))
                self.tried[tactic] = wins + won, fights + count
            return fitness_of(results)

        if not rounds:
            return []
        size, rng = self._config.tactics, self._rng
        space = TacticSpace(self._compiled, self.side, self.fresh_fights(), rng)
        elites = list(start) or best_single_clauses(space, measure, rounds, size, rng)
        elites = evolve(space, measure, elites, rounds, size, rng)
        tactics = []
        fitness, kinds = measure(elites, _SELECTION_FIGHTS)
        for kind, best in {kinds[i]: elites[i] for i in fitness.argsort()}.items():
            fitness, option_kinds = measure(options := sub_tactics(best), _SELECTION_FIGHTS)
            is_same_kind = np.array(option_kinds) == kind
            is_as_good = (fitness >= fitness[-1] - _SHORTENING_TOLERANCE) & is_same_kind
            tactics.append(options[is_as_good.argmax()] if is_as_good.any() else best)
        return as_exploits(tactics)

    def minimal_replay(
        self,
        exploits: Sequence[Exploit],
        results: ExploitResults,
        cases: Array,
        shows_flaw: _ShowsFlaw,
    ) -> Recording:
        """Return the shortest fight that shows the flaw, without the inputs that it does not need.

        `cases` flags the fights of `results` that show the flaw.
        """
        shortest = np.lexsort((results.ticks[0], ~cases))[: min(cases.sum(), _MOST_REPLAYED)]
        specs = [self._held_out[i] for i in shortest]
        player = ExploitPlayer(self._loaded, self.side, exploits, len(specs))
        simulation = Simulation(self._loaded, specs, recorded=True).play(player)
        row = int(np.lexsort((simulation.ticks, ~shows_flaw(simulation)))[0])
        if self.side_number == simulation.side:
            return simulation.recordings[row].with_info(forced=bool(exploits))
        return self._shrink(simulation.recordings[row], specs[row], shows_flaw)

    def _shrink(self, fight: Recording, spec: FightSpec, shows_flaw: _ShowsFlaw) -> Recording:
        """Hand ever smaller stretches of input back to the script (Zeller's delta debugging)."""
        side, pieces = self.side_number, 2
        inputs = np.array([tick.others[side] if tick.others else FREE for tick in fight.ticks])
        for _ in range(_SHRINK_ROUNDS):
            if not len(forced := np.flatnonzero(inputs != FREE)):
                break
            cuts = np.array_split(forced, min(pieces, len(forced)))
            ticks = np.arange(len(inputs))
            tried = np.array([np.where(np.isin(ticks, cut), FREE, inputs) for cut in cuts])
            simulation = self._play_inputs(spec, tried)
            if (works := shows_flaw(simulation)).any():
                shortest = int(np.lexsort((simulation.ticks, ~works))[0])
                fight = simulation.recordings[shortest]
                inputs = tried[shortest, : simulation.ticks[shortest]]
            elif pieces >= len(forced) or 2 * pieces > _MOST_PIECES:
                break
            else:
                pieces *= 2
        return fight

    def _play_inputs(self, spec: FightSpec, inputs: Array) -> Simulation:
        """Play one fight for each row of `inputs`, which is [fights, ticks], until those end."""

        def set_actions(simulation: Simulation, actions: Array) -> None:
            actions[:, self.side_number] = inputs[:, simulation.ticks.max()]

        def cut_off(simulation: Simulation) -> None:
            simulation.active &= simulation.ticks < inputs.shape[1]

        simulation = Simulation(self._loaded, [spec] * len(inputs), recorded=True)
        return simulation.play(set_actions, cut_off)
