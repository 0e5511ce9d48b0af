"""A search over tactics of a few clauses, such as a player would tell a friend."""

import random
from collections.abc import Callable, Sequence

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
# From tactics and a number of bouts, to each one's fitness and kind.
_Measure = Callable[[Sequence[_Tactic], int], tuple[Array, Sequence[str]]]
_MOST_CLAUSES, _ELITES = 4, 8  # the latter of each kind
_IN_A_ROUND = 12  # bouts
_SIFTED = 5  # single clauses, for each tactic that the rounds will try
_PLAINNESS = 0.002  # what a clause costs
_Fitness = Callable[[ExploitResults], tuple[Array, list[str]]]  # each exploit's fitness and kind
_TO_CHOOSE, _MOST_REPLAYED = 64, 32  # bouts
_AS_GOOD = 0.03  # what a shorter tactic may lose


class TacticSearch:
    """A search plays fresh fights at every turn, and `test` always the same held-out ones."""

    def __init__(self, loaded: LoadedMonster, side: str, config: RedTeamConfig) -> None:
        self._loaded = loaded
        self._config = config
        self._rng = random.Random(config.seed)
        self.side, self.number = side, loaded.declaration.number(side)
        self._held_out = loaded.setup.fight_specs(config.held_out("red team"))
        self.usual = self.test([])

    def test(self, exploits: Sequence[Exploit]) -> ExploitResults:
        return play_exploits(self._loaded, self.side, exploits, self._held_out)

    def fresh(self, count: int = _TO_CHOOSE) -> list[FightSpec]:
        return self._loaded.setup.fight_specs(self._rng.sample(range(seeds.TRAINING_SEEDS), count))

    def search(self, rounds: int, judge: _Fitness) -> list[Exploit]:
        """The best of each kind, without the clauses that it does not need."""

        def measure(tactics: Sequence[_Tactic], count: int) -> tuple[Array, list[str]]:
            specs = self.fresh(count)
            return judge(play_exploits(self._loaded, self.side, _as_exploits(tactics), specs))

        if not rounds:
            return []
        words = _TacticSpace(self._loaded, self.side, self.fresh(), self._rng)
        elites = _evolve(words, measure, rounds, self._config.tactics, self._rng)
        found = []
        fitness, kinds = measure(elites, _TO_CHOOSE)
        for kind, best in {kinds[one]: elites[one] for one in fitness.argsort()}.items():
            fitness, signs = measure(options := _sub_tactics(best), _TO_CHOOSE)
            is_as_good = (fitness >= fitness[-1] - _AS_GOOD) & (np.array(signs) == kind)
            found.append(options[is_as_good.argmax()] if is_as_good.any() else best)
        return _as_exploits(found)

    def replay(
        self, exploits: Sequence[Exploit], trial: ExploitResults, cases: Array, shows: ShowsFlaw
    ) -> Recording:
        """`cases` are the trial's fights that show it."""
        shortest = np.lexsort((trial.ticks[0], ~cases))[: min(cases.sum(), _MOST_REPLAYED)]
        specs = [self._held_out[one] for one in shortest]
        return minimal_replay(self._loaded, self.side, exploits, specs, shows)


class _TacticSpace:
    """A side's actions, and for each feature the values that part what it sees in play."""

    def __init__(
        self, loaded: LoadedMonster, side: str, specs: Sequence[FightSpec], rng: random.Random
    ) -> None:
        observer = Observer(loaded.declaration, side, None, len(specs), flat=True)
        self._rng = rng
        number, seen = loaded.declaration.number(side), []
        dice = np.random.default_rng(rng.getrandbits(32))
        held = np.zeros(len(specs), int)
        self.actions = observer.outline.tree.labels

        def set_actions(simulation: Simulation, asked: Array) -> None:
            seen.append(
                observer.abstraction.observe(simulation.game.state(number))[simulation.active]
            )
            is_due = dice.random(len(held)) < 0.15
            held[is_due] = dice.integers(len(self.actions), size=is_due.sum())
            held[::2] = simulation.game.SCRIPT
            asked[:, number] = held

        Simulation(loaded, specs).play(set_actions)
        own = range(observer.outline.own.start, observer.abstraction.past.start)
        features = np.concatenate(seen)
        self._cuts: dict[str, list[float]] = {}
        for column in (*range(observer.outline.entity_width), *own):
            quantiles = np.quantile(features[:, column], np.linspace(0, 1, 13), method="nearest")
            values = np.unique(quantiles[np.isfinite(quantiles)])
            if len(values) > 1:
                midpoints = (values[1:] + values[:-1]) / 2
                self._cuts[observer.outline.features[column]] = midpoints.tolist()

    def singles(self) -> list[_Tactic]:
        """Each action: always, and either side of a low, a middling and a high value."""
        conditions = dict.fromkeys(
            f"{name} {sign} {cuts[len(cuts) * sixths // 6]:.3g}"
            for name, cuts in self._cuts.items()
            for sixths in (0, 3, 5)
            for sign in "<>"
        )
        return [
            (TacticClause(when=when, do=do),)
            for when in ("always", *conditions)
            for do in self.actions
        ]

    def condition(self, feature: str | None = None) -> str:
        if not self._cuts:
            return "always"
        feature = feature or self._rng.choice(list(self._cuts))
        return f"{feature} {self._rng.choice('<>')} {self._rng.choice(self._cuts[feature]):.3g}"

    def clause(self) -> TacticClause:
        when = self.condition() if self._rng.random() < 0.65 else "always"
        return TacticClause(when=when, do=self._rng.choice(self.actions))

    def varied(self, tactic: _Tactic) -> _Tactic:
        rng, clauses = self._rng, list(tactic)
        place, way = rng.randrange(len(clauses)), rng.random()
        old = clauses[place]
        if way < 0.35 and len(clauses) < _MOST_CLAUSES:
            clauses.insert(rng.choice([0, place, len(clauses)]), self.clause())
        elif way < 0.42 and len(clauses) > 1:
            del clauses[place]
        elif way < 0.8 and old.when != "always":
            clauses[place] = TacticClause(when=self.condition(old.when.split()[0]), do=old.do)
        elif way < 0.9:
            clauses[place] = TacticClause(when=self.condition(), do=old.do)
        else:
            clauses[place] = TacticClause(when=old.when, do=rng.choice(self.actions))
        return tuple(clauses)


def _as_exploits(tactics: Sequence[_Tactic]) -> list[Exploit]:
    return [Exploit(id=str(number), tactic=one) for number, one in enumerate(tactics)]


def _evolve(
    words: _TacticSpace, measure: _Measure, rounds: int, size: int, rng: random.Random
) -> list[_Tactic]:
    """Single clauses are sifted by successive halving. Then the fittest of each kind breed, so
    that one flaw does not hide another. Returns the last of those."""
    singles, specs = words.singles(), 2
    elites = rng.sample(singles, min(len(singles), _SIFTED * rounds * size))
    while len(elites) > size:
        order = _ranked(measure(elites, specs)[0])
        elites = [elites[one] for one in order[: max(len(elites) // 6, size)]]
        specs = specs + 4
    for _ in range(rounds):
        young = (words.varied(rng.choice(elites)) for _ in range(4 * size))
        tried = list(dict.fromkeys([*elites, *young]))[: max(size, len(elites) + size // 2)]
        fitness, kinds = measure(tried, _IN_A_ROUND)
        order = _ranked(fitness - _PLAINNESS * np.array(list(map(len, tried))))
        by_kind = ([n for n in order if kinds[n] == kind][:_ELITES] for kind in sorted(set(kinds)))
        elites = [tried[one] for some in by_kind for one in some]
    return elites


def _ranked(fitness: Array) -> list[int]:
    """The fittest first. Those that tie with another come last: most of them never acted."""
    is_first = np.isin(np.arange(len(fitness)), np.unique(fitness, return_index=True)[1])
    return list(np.lexsort((-fitness, ~is_first)).tolist())


def _sub_tactics(tactic: _Tactic) -> list[_Tactic]:
    """Every choice of its clauses, the fewest first."""
    masks = sorted(range(1, 2 ** len(tactic)), key=int.bit_count)
    return [tuple(one for n, one in enumerate(tactic) if mask >> n & 1) for mask in masks]
