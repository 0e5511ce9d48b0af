"""The space of a side's tactics, and their evolution.

A tactic is a few `when`/`do` clauses, which one player could pass on to another.
"""

import random
from collections.abc import Callable, Sequence
from itertools import product

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.monsters.bundles.game_setup import FightSpec
from tiltyard.monsters.game.exploits import Exploit, TacticClause
from tiltyard.monsters.game.observations import Observer
from tiltyard.monsters.playtest.simulation import LoadedMonster, Simulation

Tactic = tuple[TacticClause, ...]
# This takes a number of fights, and returns each tactic's fitness and kind.
Measure = Callable[[Sequence[Tactic], int], tuple[Array, Sequence[str]]]
MOST_CLAUSES, _ELITES_PER_KIND = 4, 8
_ROUND_FIGHTS = 12
_SINGLES_PER_TACTIC = 5  # The search first tries this many single clauses for each later tactic.
_CLAUSE_COST = 0.002  # in fitness


class TacticSpace:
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

    def single_clauses(self) -> list[Tactic]:
        """Return each action always, and on either side of a low, middle and high threshold."""
        conditions = dict.fromkeys(
            f"{name} {sign} {cuts[len(cuts) * sixths // 6]:.3g}"
            for name, cuts in self._thresholds.items()
            for sixths in (0, 3, 5)
            for sign in "<>"
        )
        clauses = product(("always", *conditions), self.actions)
        return [(TacticClause(when=when, do=do),) for when, do in clauses]

    def random_condition(self, feature: str = "") -> str:
        """Return a comparison of that feature, or of any, with one of its thresholds."""
        if not self._thresholds:
            return "always"
        if feature not in self._thresholds:  # A tactic from elsewhere may name any feature.
            feature = self._rng.choice(list(self._thresholds))
        sign = self._rng.choice("<>")
        return f"{feature} {sign} {self._rng.choice(self._thresholds[feature]):.3g}"

    def random_clause(self) -> TacticClause:
        """Return a clause with any action, and usually a condition."""
        when = self.random_condition() if self._rng.random() < 0.65 else "always"
        return TacticClause(when=when, do=self._rng.choice(self.actions))

    def mutate(self, tactic: Tactic) -> Tactic:
        """Return the tactic with one clause added, removed or changed."""
        rng, clauses = self._rng, list(tactic)
        index, roll = rng.randrange(len(clauses)), rng.random()
        old = clauses[index]
        if roll < 0.35 and len(clauses) < MOST_CLAUSES:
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


def as_exploits(tactics: Sequence[Tactic]) -> list[Exploit]:
    """Return the tactics as exploits, with their indices as ids."""
    return [Exploit(id=str(number), tactic=tactic) for number, tactic in enumerate(tactics)]


def best_single_clauses(
    space: TacticSpace, measure: Measure, rounds: int, size: int, rng: random.Random
) -> list[Tactic]:
    """Return `size` tactics of one clause, which successive halving has chosen from thousands."""
    singles, fights = space.single_clauses(), 2
    best = rng.sample(singles, min(len(singles), _SINGLES_PER_TACTIC * rounds * size))
    while len(best) > size:
        order = _ranked(measure(best, fights)[0])
        best = [best[i] for i in order[: max(len(best) // 6, size)]]
        fights += 4
    return best


def evolve(
    space: TacticSpace,
    measure: Measure,
    elites: list[Tactic],
    rounds: int,
    size: int,
    rng: random.Random,
) -> list[Tactic]:
    """Return the elite tactics after `rounds` generations.

    The fittest of each kind breed, so that one flaw does not hide another.
    """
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


def sub_tactics(tactic: Tactic) -> list[Tactic]:
    """Return every non-empty subset of the clauses, the shortest first."""
    masks = sorted(range(1, 2 ** len(tactic)), key=int.bit_count)
    return [tuple(clause for n, clause in enumerate(tactic) if mask >> n & 1) for mask in masks]
