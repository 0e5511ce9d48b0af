"""The red team's three ways of playing, and what each of them finds."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from tiltyard.core import seeds
from tiltyard.core.config import Section
from tiltyard.core.payloads import Array
from tiltyard.envs.game.exploits import Exploit
from tiltyard.envs.game.match import WIN_REWARD
from tiltyard.envs.game.rivals import other_side
from tiltyard.export.field import Bout
from tiltyard.studio.recordings import Recording
from tiltyard.studio.redteam import invariants
from tiltyard.studio.redteam.shrinking import replay_of
from tiltyard.studio.redteam.tactics import Tactic, Vocabulary, as_exploits, search, shorter
from tiltyard.studio.redteam.trials import OUT_OF_REACH, OUTPLAYED, STUN_LOCK, Trial, put_to_test
from tiltyard.studio.sparring import Sparring
from tiltyard.studio.subject import Subject

FARM = "farmed reward"
_BOUTS_IN_A_ROUND, _BOUTS_TO_CHOOSE, _MOST_REPLAYED = 8, 32, 32
_AS_GOOD = 0.03  # what a shorter tactic may lose
_HOW = {
    STUN_LOCK: "The monster is kept from acting.",
    OUT_OF_REACH: "The monster can act, and does next to no harm.",
    OUTPLAYED: "The monster fights, and loses.",
    invariants.ILLEGAL: "The game and the hard rules left it no action.",
    invariants.NOT_FINITE: "A feature, a reward or the network's output was no finite number.",
    invariants.STUCK: "It stayed as it was until time ran out, with somebody there.",
    invariants.LOOP: "It repeated itself to no end until time ran out.",
}


class RedTeamConfig(Section):
    seed: int = Field(0, ge=0)
    side: str | None = None  # the players': the first other than the monster's
    fights: int = Field(256, ge=16, le=10_000)  # that a win rate is measured on, and odd ones
    rounds: int = Field(12, ge=0, le=1000)  # of the search
    tactics: int = Field(64, ge=4, le=1024)  # in a round
    steps: int = Field(1_000_000, ge=0)  # that the exploiter trains for
    margin: float = Field(0.15, gt=0, le=1)  # over the script's win rate, to be an exploit
    stalls: float = Field(0.05, ge=0, le=1)  # of the odd fights, that may be stuck or loop


@dataclass
class Finding:
    way: str  # invariant, script, tactic or exploiter
    flaw: str
    what: str
    win_rate: float  # the players'
    replay: Recording
    share: float | None = None  # of the odd fights
    exploit: Exploit | None = None  # to train against

    def fails(self, threshold: float, stalls: float) -> bool:
        if self.flaw in (invariants.STUCK, invariants.LOOP):
            return (self.share or 0) > stalls
        return self.way == "invariant" or self.flaw == FARM or self.win_rate > threshold


class Hunt:
    """Whatever it finds is measured on fights that the search and the exploiter never saw."""

    def __init__(self, subject: Subject, config: RedTeamConfig) -> None:
        self._subject, self._config, self._rng = subject, config, random.Random(config.seed)
        has_players = len(subject.declaration.sides) > 1 or config.side
        self.players = (
            other_side(subject.declaration, subject.side_name, config.side) if has_players else None
        )
        self.best: dict[str, float] = {}  # each way's win rate, be it an exploit or not
        self.held_out = held_out(subject, config)
        sides = filter(None, (subject.side_name, self.players))
        self._usual = {side: put_to_test(subject, side, [], self.held_out) for side in sides}
        self.win_rates = {side: float(one.won.mean()) for side, one in self._usual.items()}

    def _fresh(self, count: int) -> list[Bout]:
        return self._subject.field.bouts(self._rng.sample(range(seeds.TRAINING_SEEDS), count))

    def odd_states(self) -> Iterator[Finding]:
        first, count = self.held_out[-1].seed + 1, self._config.fights
        for flaw, fights in invariants.breaches(self._subject, range(first, first + count)).items():
            lost = sum(one.outcome == "lost" for one in fights) / len(fights)
            least = min(fights, key=lambda one: len(one.ticks))
            what = f"{_HOW[flaw]} That was so in {len(fights)} of {count} odd fights."
            yield Finding("invariant", flaw, what, lost, least, len(fights) / count)

    def script(self) -> Finding:
        assert self.players
        return self._beaten("script", "The game's own script plays.", [], self._usual[self.players])

    def tactics(self) -> Iterator[Finding]:
        assert self.players
        usual = self._usual[self.players]

        def judge(trial: Trial) -> tuple[Array, list[str]]:
            shaping = np.tanh(trial.returns.mean(1) / (1 + np.abs(usual.returns).mean()))
            return trial.won.mean(1) + 0.1 * shaping, trial.signs(usual)

        found = [
            self._finding("tactic", _said(one), *as_exploits([one]))
            for one in self._search(self.players, self._config.rounds, judge)
        ]
        ranked = sorted(filter(None, found), key=lambda one: one.win_rate)
        yield from {one.flaw: one for one in ranked}.values()

    def exploiter(self, trained: Exploit) -> Iterator[Finding]:
        if found := self._finding(
            "exploiter", "A network that PPO trained against it plays.", trained
        ):
            yield found

    def farming(self) -> Iterator[Finding]:
        """By any side: more for not winning than its wins usually earn."""
        for side, usual in self._usual.items():
            wins = max(WIN_REWARD, usual.returns[usual.won].mean() if usual.won.any() else 0)
            rounds = -(-self._config.rounds // 3)
            best = self._search(
                side, rounds, lambda trial: (trial.farmed(), [FARM] * len(trial.won))
            )
            for tactic in [(), *best]:  # it may do so already
                exploits = as_exploits([tactic] if tactic else [])
                trial = (
                    put_to_test(self._subject, side, exploits, self.held_out) if tactic else usual
                )
                if (earned := trial.farmed()[0]) > wins:
                    yield self._farm(
                        side, exploits, trial, f"{earned:.3g}, where a win earns {wins:.3g}", wins
                    )
                    break

    def _farm(
        self, side: str, exploits: list[Exploit], trial: Trial, gains: str, wins: float
    ) -> Finding:
        number = list(self._subject.declaration.sides).index(side)

        def shows(played: Sparring) -> Array:
            return np.asarray((played.winners != number) & (played.returns[:, number] > wins))

        cases = (trial.returns * ~trial.won)[0] > wins
        replay = replay_of(self._subject, side, exploits, self._shortest(trial, cases), shows)
        how = _said(exploits[0].tactic) if exploits else "It does so as it is."
        what = f"Without winning, the side {side} earns {gains}. {how}"
        is_players = side == self.players
        return Finding(
            "tactic", FARM, what, float((trial.won if is_players else trial.lost).mean()), replay
        )

    def _search(
        self, side: str, rounds: int, judge: Callable[[Trial], tuple[Array, list[str]]]
    ) -> list[Tactic]:
        """The best of each kind, without the clauses that it does not need."""

        def measure(tactics: Sequence[Tactic], count: int) -> tuple[Array, list[str]]:
            return judge(put_to_test(self._subject, side, as_exploits(tactics), self._fresh(count)))

        if not rounds:
            return []
        words = Vocabulary(self._subject, side, self._fresh(_BOUTS_TO_CHOOSE), self._rng)
        elites = search(
            words,
            lambda some: measure(some, _BOUTS_IN_A_ROUND),
            rounds,
            self._config.tactics,
            self._rng,
        )
        fitness, kinds = measure(elites, _BOUTS_TO_CHOOSE)
        found = []
        for kind, best in {kinds[one]: elites[one] for one in fitness.argsort()}.items():
            fitness, signs = measure(options := shorter(best), _BOUTS_TO_CHOOSE)
            is_as_good = (fitness >= fitness[-1] - _AS_GOOD) & (np.array(signs) == kind)
            found.append(options[is_as_good.argmax()] if is_as_good.any() else best)
        return found

    def _finding(self, way: str, how: str, exploit: Exploit) -> Finding | None:
        assert self.players
        trial = put_to_test(self._subject, self.players, [exploit], self.held_out)
        self.best[way] = max(self.best.get(way, 0), float(trial.won.mean()))
        if trial.won.mean() < self.win_rates[self.players] + self._config.margin:
            return None
        return self._beaten(way, how, [exploit], trial)

    def _beaten(self, way: str, how: str, exploits: list[Exploit], trial: Trial) -> Finding:
        assert self.players
        usual, number = (
            self._usual[self.players],
            list(self._subject.declaration.sides).index(self.players),
        )
        cases = trial.won[0] & ~usual.won[0] if exploits else trial.won[0]
        bouts, (flaw,) = self._shortest(trial, cases), trial.signs(usual)
        replay = replay_of(
            self._subject, self.players, exploits, bouts, lambda one: one.winners == number
        )
        return Finding(
            way, flaw, f"{_HOW[flaw]} {how}", float(trial.won.mean()), replay, None, *exploits
        )

    def _shortest(self, trial: Trial, cases: Array) -> list[Bout]:
        return [
            self.held_out[one]
            for one in np.lexsort((trial.ticks[0], ~cases))[: min(cases.sum(), _MOST_REPLAYED)]
        ]


def held_out(subject: Subject, config: RedTeamConfig) -> list[Bout]:
    first = seeds.TRAINING_SEEDS + int(seeds.generator(config.seed, "red team").integers(2**29))
    return subject.field.bouts(range(first, first + config.fights))


def _said(tactic: Tactic) -> str:
    return f"Its tactic: {'; else '.join(map(str, tactic))}."
