"""One side, played in other ways than its usual one."""

import random
from collections.abc import Callable, Sequence

import numpy as np

from tiltyard.core import seeds
from tiltyard.core.payloads import Array
from tiltyard.monsters.bundles.field import Bout
from tiltyard.monsters.game.exploits import Exploit
from tiltyard.monsters.redteam.config import RedTeamConfig
from tiltyard.monsters.redteam.shrinking import Shows, replay_of
from tiltyard.monsters.redteam.tactics import Tactic, Vocabulary, as_exploits, search, shorter
from tiltyard.monsters.redteam.trials import Trial, put_to_test
from tiltyard.monsters.studio.recordings import Recording
from tiltyard.monsters.studio.subject import Subject

Judge = Callable[[Trial], tuple[Array, list[str]]]  # each exploit's fitness and kind

_TO_CHOOSE, _MOST_REPLAYED = 64, 32  # bouts
_AS_GOOD = 0.03  # what a shorter tactic may lose


class Contest:
    """A search plays fresh fights at every turn, and `test` always the same held-out ones."""

    def __init__(self, subject: Subject, side: str, config: RedTeamConfig) -> None:
        self._subject = subject
        self._config = config
        self._rng = random.Random(config.seed)
        self.side, self.number = side, subject.declaration.number(side)
        self._held_out = subject.field.bouts(config.held_out("red team"))
        self.usual = self.test([])

    def test(self, exploits: Sequence[Exploit]) -> Trial:
        return put_to_test(self._subject, self.side, exploits, self._held_out)

    def fresh(self, count: int = _TO_CHOOSE) -> list[Bout]:
        return self._subject.field.bouts(self._rng.sample(range(seeds.TRAINING_SEEDS), count))

    def search(self, rounds: int, judge: Judge) -> list[Exploit]:
        """The best of each kind, without the clauses that it does not need."""

        def measure(tactics: Sequence[Tactic], count: int) -> tuple[Array, list[str]]:
            bouts = self.fresh(count)
            return judge(put_to_test(self._subject, self.side, as_exploits(tactics), bouts))

        if not rounds:
            return []
        words = Vocabulary(self._subject, self.side, self.fresh(), self._rng)
        elites = search(words, measure, rounds, self._config.tactics, self._rng)
        found = []
        fitness, kinds = measure(elites, _TO_CHOOSE)
        for kind, best in {kinds[one]: elites[one] for one in fitness.argsort()}.items():
            fitness, signs = measure(options := shorter(best), _TO_CHOOSE)
            is_as_good = (fitness >= fitness[-1] - _AS_GOOD) & (np.array(signs) == kind)
            found.append(options[is_as_good.argmax()] if is_as_good.any() else best)
        return as_exploits(found)

    def replay(
        self, exploits: Sequence[Exploit], trial: Trial, cases: Array, shows: Shows
    ) -> Recording:
        """`cases` are the trial's fights that show it."""
        shortest = np.lexsort((trial.ticks[0], ~cases))[: min(cases.sum(), _MOST_REPLAYED)]
        bouts = [self._held_out[one] for one in shortest]
        return replay_of(self._subject, self.side, exploits, bouts, shows)
