"""An evolutionary search over tactics: a few `when`/`do` clauses, which a player could pass on."""

import random
from collections.abc import Callable, Sequence
from itertools import product

import numpy as np

from tiltyard.core import seeds
from tiltyard.core.payloads import Array
from tiltyard.monsters.bundles.game_setup import FightSpec
from tiltyard.monsters.game.exploits import Exploit, TacticClause
from tiltyard.monsters.game.observations import Observer
from tiltyard.monsters.playtest.loading import LoadedMonster
from tiltyard.monsters.playtest.recordings import Recording
from tiltyard.monsters.playtest.simulation import Simulation
from tiltyard.monsters.redteam.config import RedTeamConfig
from tiltyard.monsters.redteam.trials import (
    ExploitResults,
    ShowsFlaw,
    minimal_replay,
    play_exploits,
)

_Tactic = tuple[TacticClause, ...]
# Both callables return each tactic's fitness and kind. `_Measure` takes a number of fights.
_Measure = Callable[[Sequence[_Tactic], int], tuple[Array, Sequence[str]]]
_MOST_CLAUSES, _ELITES_PER_KIND = 4, 8
_ROUND_FIGHTS = 12
_SINGLES_PER_TACTIC = 5  # The search first tries this many single clauses for each later tactic.
_CLAUSE_COST = 0.002  # in fitness
_Fitness = Callable[[ExploitResults], tuple[Array, list[str]]]
_SELECTION_FIGHTS, _MOST_REPLAYED = 64, 32  # fights
_SHORTENING_TOLERANCE = 0.03  # A shorter tactic may lose this much fitness.


class TacticSearch:
    """Searches for tactics of one side, and compares them with that side's `usual` play.

    The search plays fresh fights each time, and `evaluate` always plays the same held-out ones.
    """

    def __init__(self, loaded: LoadedMonster, side: str, config: RedTeamConfig) -> None:
        self._loaded = loaded
        self._config = config
        self._rng = random.Random(config.seed)
        self.side, self.side_number = side, loaded.declaration.number(side)
        self._held_out = loaded.setup.fight_specs(config.held_out("red team"))
        self.usual = self.evaluate([])

    def evaluate(self, exploits: Sequence[Exploit]) -> ExploitResults:
        """Play the exploits on the held-out fights."""
        return play_exploits(self._loaded, self.side, exploits, self._held_out)

    def fresh_fights(self, count: int = _SELECTION_FIGHTS) -> list[FightSpec]:
        """Draw new fights from training's seeds."""
        return self._loaded.setup.fight_specs(self._rng.sample(range(seeds.TRAINING_SEEDS), count))

    def search(self, rounds: int, fitness_of: _Fitness) -> list[Exploit]:
        """Return the fittest tactic of each kind, without the clauses that it does not need."""

        def measure(tactics: Sequence[_Tactic], count: int) -> tuple[Array, list[str]]:
            specs = self.fresh_fights(count)
            return fitness_of(play_exploits(self._loaded, self.side, _as_exploits(tactics), specs))

        if not rounds:
            return []
        space = _TacticSpace(self._loaded, self.side, self.fresh_fights(), self._rng)
        elites = _evolve(space, measure, rounds, self._config.tactics, self._rng)
        tactics = []
        fitness, kinds = measure(elites, _SELECTION_FIGHTS)
        for kind, best in {kinds[i]: elites[i] for i in fitness.argsort()}.items():
            fitness, option_kinds = measure(options := _sub_tactics(best), _SELECTION_FIGHTS)
            is_same_kind = np.array(option_kinds) == kind
            is_as_good = (fitness >= fitness[-1] - _SHORTENING_TOLERANCE) & is_same_kind
            tactics.append(options[is_as_good.argmax()] if is_as_good.any() else best)
        return _as_exploits(tactics)

    def replay(
        self,
        exploits: Sequence[Exploit],
        results: ExploitResults,
        cases: Array,
        shows_flaw: ShowsFlaw,
    ) -> Recording:
        """Return a minimal replay. `cases` flags the fights of `results` that show the flaw."""
        shortest = np.lexsort((results.ticks[0], ~cases))[: min(cases.sum(), _MOST_REPLAYED)]
        specs = [self._held_out[i] for i in shortest]
        return minimal_replay(self._loaded, self.side, exploits, specs, shows_flaw)


class _TacticSpace:
    """A side's actions, and for each feature the thresholds that split the values seen in play."""

    def __init__(
        self, loaded: LoadedMonster, side: str, specs: Sequence[FightSpec], rng: random.Random
    ) -> None:
        observer = Observer(loaded.declaration, side, None, len(specs), flat=True)
        self._rng = rng
        number, seen = loaded.declaration.number(side), []
        action_rng = np.random.default_rng(rng.getrandbits(32))
        held = np.zeros(len(specs), int)
        self.actions = observer.outline.tree.labels

        def set_actions(simulation: Simulation, actions: Array) -> None:
            state = simulation.game.state(number)
            seen.append(observer.abstraction.observe(state)[simulation.active])
            is_due = action_rng.random(len(held)) < 0.15
            held[is_due] = action_rng.integers(len(self.actions), size=is_due.sum())
            held[::2] = simulation.game.SCRIPT
            actions[:, number] = held

        Simulation(loaded, specs).play(set_actions)
        own = range(observer.outline.own.start, observer.abstraction.past.start)
        features = np.concatenate(seen)
        self._thresholds: dict[str, list[float]] = {}
        for column in (*range(observer.outline.entity_width), *own):
            quantiles = np.quantile(features[:, column], np.linspace(0, 1, 13), method="nearest")
            values = np.unique(quantiles[np.isfinite(quantiles)])
            if len(values) > 1:
                midpoints = (values[1:] + values[:-1]) / 2
                self._thresholds[observer.outline.features[column]] = midpoints.tolist()

    def single_clauses(self) -> list[_Tactic]:
        """Return each action always, and on either side of a low, middle and high threshold."""
        conditions = dict.fromkeys(
            f"{name} {sign} {cuts[len(cuts) * sixths // 6]:.3g}"
            for name, cuts in self._thresholds.items()
            for sixths in (0, 3, 5)
            for sign in "<>"
        )
        clauses = product(("always", *conditions), self.actions)
        return [(TacticClause(when=when, do=do),) for when, do in clauses]

    def random_condition(self, feature: str | None = None) -> str:
        if not self._thresholds:
            return "always"
        feature = feature or self._rng.choice(list(self._thresholds))
        sign = self._rng.choice("<>")
        return f"{feature} {sign} {self._rng.choice(self._thresholds[feature]):.3g}"

    def random_clause(self) -> TacticClause:
        when = self.random_condition() if self._rng.random() < 0.65 else "always"
        return TacticClause(when=when, do=self._rng.choice(self.actions))

    def mutate(self, tactic: _Tactic) -> _Tactic:
        rng, clauses = self._rng, list(tactic)
        index, roll = rng.randrange(len(clauses)), rng.random()
        old = clauses[index]
        if roll < 0.35 and len(clauses) < _MOST_CLAUSES:
            clauses.insert(rng.choice([0, index, len(clauses)]), self.random_clause())
        elif roll < 0.42 and len(clauses) > 1:
            del clauses[index]
        elif roll < 0.8 and old.when != "always":
            feature = old.when.split()[0]
            clauses[index] = TacticClause(when=self.random_condition(feature), do=old.do)
        elif roll < 0.9:
            clauses[index] = TacticClause(when=self.random_condition(), do=old.do)
        else:
            clauses[index] = TacticClause(when=old.when, do=rng.choice(self.actions))
        return tuple(clauses)


def _as_exploits(tactics: Sequence[_Tactic]) -> list[Exploit]:
    return [Exploit(id=str(number), tactic=tactic) for number, tactic in enumerate(tactics)]


def _evolve(
    space: _TacticSpace, measure: _Measure, rounds: int, size: int, rng: random.Random
) -> list[_Tactic]:
    """Return the elite tactics after `rounds` generations.

    Single clauses are first narrowed by successive halving. Then the fittest of each kind breed, so
    that one flaw does not hide another.
    """
    singles, fights = space.single_clauses(), 2
    elites = rng.sample(singles, min(len(singles), _SINGLES_PER_TACTIC * rounds * size))
    while len(elites) > size:
        order = _ranked(measure(elites, fights)[0])
        elites = [elites[i] for i in order[: max(len(elites) // 6, size)]]
        fights += 4
    for _ in range(rounds):
        children = (space.mutate(rng.choice(elites)) for _ in range(4 * size))
        tried = list(dict.fromkeys([*elites, *children]))[: max(size, len(elites) + size // 2)]
        fitness, kinds = measure(tried, _ROUND_FIGHTS)
        order = _ranked(fitness - _CLAUSE_COST * np.array(list(map(len, tried))))
        by_kind = ([i for i in order if kinds[i] == kind] for kind in sorted(set(kinds)))
        elites = [tried[i] for indices in by_kind for i in indices[:_ELITES_PER_KIND]]
    return elites


def _ranked(fitness: Array) -> list[int]:
    """Return indices, the fittest first. Ties come last, since most such tactics never acted."""
    is_first = np.isin(np.arange(len(fitness)), np.unique(fitness, return_index=True)[1])
    return list(np.lexsort((-fitness, ~is_first)).tolist())


def _sub_tactics(tactic: _Tactic) -> list[_Tactic]:
    """Return every non-empty subset of the clauses, the shortest first."""
    masks = sorted(range(1, 2 ** len(tactic)), key=int.bit_count)
    return [tuple(clause for n, clause in enumerate(tactic) if mask >> n & 1) for mask in masks]
