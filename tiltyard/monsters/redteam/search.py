"""The red team's ways of playing, and what each of them finds."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.monsters.game import contract
from tiltyard.monsters.game.exploits import Exploit, opposing_side
from tiltyard.monsters.game.match import WIN_REWARD
from tiltyard.monsters.playtest.loading import LoadedMonster
from tiltyard.monsters.playtest.recordings import Recording
from tiltyard.monsters.playtest.simulation import Simulation
from tiltyard.monsters.redteam import invariants
from tiltyard.monsters.redteam.config import RedTeamConfig
from tiltyard.monsters.redteam.tactics import TacticSearch
from tiltyard.monsters.redteam.trials import OUT_OF_REACH, OUTPLAYED, STUN_LOCK, ExploitResults

FARM = "farmed reward"
_NO_FARM = "Winning has to pay best."
_HOW = {
    STUN_LOCK: "The monster is kept from acting.",
    OUT_OF_REACH: "The monster can act, and does next to no harm.",
    OUTPLAYED: "The monster fights, and loses.",
    invariants.ILLEGAL: "The game and the hard rules left it no action.",
    invariants.NOT_FINITE: "A feature, a reward or the network's output was no finite number.",
    invariants.STUCK: "It stayed as it was until time ran out, with somebody there.",
    invariants.LOOP: "It repeated itself to no end until time ran out.",
}


@dataclass
class Weakness:
    way: str  # invariant, script, tactic or exploiter
    flaw: str
    what: str
    win_rate: float  # the players'
    why: str  # it fails, or nothing
    replay: Recording
    share: float | None = None  # of the odd fights
    exploit: Exploit | None = None  # to train against

    @property
    def fails(self) -> bool:
        return bool(self.why)


class RedTeam:
    def __init__(self, loaded: LoadedMonster, config: RedTeamConfig, threshold: float) -> None:
        self._loaded, self._config, self._threshold = loaded, config, threshold
        purpose = "The red team needs to replay fights from their seeds"
        contract.require(
            loaded.setup.source, loaded.setup.match_config, contract.REPLAY_CHECKS, purpose
        )
        self.players = None
        if len(loaded.declaration.sides) > 1 or config.side:
            side = opposing_side(loaded.declaration, loaded.side_name, config.side)
            self.players = TacticSearch(loaded, side, config)
        self.win_rates: dict[str, float] = {}  # the best of each way, be it an exploit or not

    def findings(
        self, train: Callable[[TacticSearch], Exploit], tell: Callable[[str], None]
    ) -> Iterator[Weakness]:
        config, players = self._config, self.players
        tell(f"Playing {config.fights:,} odd fights.")
        yield from self._odd_states()
        tell("Searching for rewards that can be farmed.")
        yield from self._farming(TacticSearch(self._loaded, self._loaded.side_name, config))
        if not players:
            return
        yield from self._farming(players)
        yield from self._beating(players, "script", None)
        tell(f"Searching the tactics of the side {players.side}.")
        yield from self._tactics(players)
        if config.steps:
            tell(f"Training an exploiter for {config.steps:,} steps.")
            yield from self._beating(players, "exploiter", train(players))

    def _odd_states(self) -> Iterator[Weakness]:
        count = self._config.fights
        seeds = self._config.held_out("odd fights")
        for flaw, cases in invariants.fuzz_invariants(self._loaded, seeds).items():
            lost = sum(one.fight.outcome == "lost" for one in cases) / len(cases)
            what = f"{_HOW[flaw]} That was so in {len(cases)} of {count} odd fights."
            if idle := sum(one.is_mutual for one in cases):
                what += f" In {idle} the others stood still too, as may be right before a guard."
            share = (len(cases) - idle) / count
            why = "That may never happen."
            if flaw in (invariants.STUCK, invariants.LOOP):
                most = self._config.stalls
                why = f"That is over redteam.stalls={most:g}." if share > most else ""
            least = min(cases, key=lambda one: (one.is_mutual, len(one.fight.ticks))).fight
            yield Weakness("invariant", flaw, what, lost, why, least.with_info(forced=True), share)

    def _farming(self, contest: TacticSearch) -> Iterator[Weakness]:
        """More for not winning than its wins usually earn."""
        usual, number = contest.usual, contest.number
        rounds = math.ceil(self._config.rounds / 6)
        wins = max(WIN_REWARD, usual.returns[usual.won].mean() if usual.won.any() else 0)

        def shows(simulation: Simulation) -> Array:
            return np.asarray(
                (simulation.winners != number) & (simulation.returns[:, number] > wins)
            )

        best = contest.search(rounds, lambda trial: (trial.unwon.mean(1), [FARM] * len(trial.won)))
        for exploits in ([], best):  # it may do so already
            trial = contest.test(exploits) if exploits else usual
            if (earned := trial.unwon.mean()) > wins:
                how = _said(exploits[0]) if exploits else "It does so as it is."
                what = f"The side {contest.side} earns {earned:.3g} without winning"
                replay = contest.replay(exploits, trial, trial.unwon[0] > wins, shows)
                theirs = trial.won if contest is self.players else trial.lost
                yield Weakness(
                    "tactic",
                    FARM,
                    f"{what}, and {wins:.3g} by a win. {how}",
                    float(theirs.mean()),
                    _NO_FARM,
                    replay,
                )
                return

    def _tactics(self, players: TacticSearch) -> Iterator[Weakness]:
        def judge(trial: ExploitResults) -> tuple[Array, list[str]]:
            shaping = np.tanh(trial.returns.mean(1) / (1 + np.abs(players.usual.returns).mean()))
            return trial.won.mean(1) + shaping, trial.signs(players.usual)

        best = players.search(self._config.rounds, judge)
        found = [one for exploit in best for one in self._beating(players, "tactic", exploit)]
        yield from {one.flaw: one for one in sorted(found, key=lambda one: one.win_rate)}.values()

    def _beating(
        self, players: TacticSearch, way: str, exploit: Exploit | None
    ) -> Iterator[Weakness]:
        usual = players.usual
        exploits = [exploit] if exploit else []
        trial = players.test(exploits) if exploit else usual
        rate = float(trial.won.mean())
        scripts_rate = self.win_rates.get("script", 0)
        self.win_rates[way] = max(self.win_rates.get(way, 0), rate)
        fails = rate > self._threshold
        fails_anew = fails and scripts_rate <= self._threshold
        beats_the_script = exploit and rate >= scripts_rate + self._config.margin
        if not (fails_anew or beats_the_script):
            return
        cases = trial.won[0] & ~usual.won[0] if exploit else trial.won[0]
        replay = players.replay(exploits, trial, cases, lambda one: one.winners == players.number)
        (flaw,) = trial.signs(usual)
        what = f"{_HOW[flaw]} {_said(exploit)}"
        why = f"That is over the threshold of {self._threshold:.0%}." if fails else ""
        yield Weakness(way, flaw, what, rate, why, replay, exploit=exploit)


def _said(exploit: Exploit | None) -> str:
    if not exploit:
        return "The game's own script plays."
    if exploit.network:
        return "A network that PPO trained against it plays."
    return f"The tactic: {'; else '.join(map(str, exploit.tactic))}."
