"""A search over tactics of a few clauses, such as a player would tell a friend."""

import random
from collections.abc import Callable, Sequence

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.monsters.bundles.field import Bout
from tiltyard.monsters.game.exploits import Exploit, TacticClause
from tiltyard.monsters.game.observations import Observer
from tiltyard.monsters.studio.sparring import Sparring
from tiltyard.monsters.studio.subject import Subject

Tactic = tuple[TacticClause, ...]
# From tactics and a number of bouts, to each one's fitness and kind.
Measure = Callable[[Sequence[Tactic], int], tuple[Array, Sequence[str]]]

_MOST_CLAUSES, _ELITES = 4, 8  # the latter of each kind
_IN_A_ROUND = 12  # bouts
_SIFTED = 5  # single clauses, for each tactic that the rounds will try
_PLAINNESS = 0.002  # what a clause costs


def as_exploits(tactics: Sequence[Tactic]) -> list[Exploit]:
    return [Exploit(id=str(number), tactic=one) for number, one in enumerate(tactics)]


class Vocabulary:
    """A side's actions, and for each feature the values that part what it sees in play."""

    def __init__(
        self, subject: Subject, side: str, bouts: Sequence[Bout], rng: random.Random
    ) -> None:
        observer = Observer(subject.declaration, side, None, len(bouts), flat=True)
        self._rng = rng
        number, seen = subject.declaration.number(side), []
        dice = np.random.default_rng(rng.getrandbits(32))
        held = np.zeros(len(bouts), int)
        self.actions = observer.outline.tree.labels

        def steer(played: Sparring, asked: Array) -> None:
            seen.append(observer.abstraction.observe(played.game.state(number))[played.going])
            is_due = dice.random(len(held)) < 0.15
            held[is_due] = dice.integers(len(self.actions), size=is_due.sum())
            held[::2] = played.game.SCRIPT
            asked[:, number] = held

        Sparring(subject, bouts).play(steer)
        own = range(observer.outline.own.start, observer.abstraction.past.start)
        features = np.concatenate(seen)
        self._cuts: dict[str, list[float]] = {}
        for column in (*range(observer.outline.entity_width), *own):
            quantiles = np.quantile(features[:, column], np.linspace(0, 1, 13), method="nearest")
            values = np.unique(quantiles[np.isfinite(quantiles)])
            if len(values) > 1:
                midpoints = (values[1:] + values[:-1]) / 2
                self._cuts[observer.outline.features[column]] = midpoints.tolist()

    def singles(self) -> list[Tactic]:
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

    def varied(self, tactic: Tactic) -> Tactic:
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


def search(
    words: Vocabulary, measure: Measure, rounds: int, size: int, rng: random.Random
) -> list[Tactic]:
    """Single clauses are sifted by successive halving. Then the fittest of each kind breed, so
    that one flaw does not hide another. Returns the last of those."""
    singles, bouts = words.singles(), 2
    elites = rng.sample(singles, min(len(singles), _SIFTED * rounds * size))
    while len(elites) > size:
        order = _ranked(measure(elites, bouts)[0])
        elites = [elites[one] for one in order[: max(len(elites) // 6, size)]]
        bouts = bouts + 4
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


def shorter(tactic: Tactic) -> list[Tactic]:
    """Every choice of its clauses, the fewest first."""
    masks = sorted(range(1, 2 ** len(tactic)), key=int.bit_count)
    return [tuple(one for n, one in enumerate(tactic) if mask >> n & 1) for mask in masks]
