"""The red team's four methods: odd fights, the game's script, tactics and an exploiter."""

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
from tiltyard.monsters.redteam.exploiter import train_exploiter
from tiltyard.monsters.redteam.tactics import TacticSearch
from tiltyard.monsters.redteam.trials import OUT_OF_REACH, OUTPLAYED, STUN_LOCK, ExploitResults

_FARMED = "farmed reward"
_DESCRIPTIONS = {
    STUN_LOCK: "The monster is kept from acting.",
    OUT_OF_REACH: "The monster can act, and does next to no harm.",
    OUTPLAYED: "The monster fights, and loses.",
    invariants.ILLEGAL: "The game and the hard rules left the monster no action.",
    invariants.NOT_FINITE: "A feature, a reward or the network's output was NaN or infinite.",
    invariants.STUCK: "The monster stood still until time ran out, with somebody in sight.",
    invariants.LOOP: "The monster repeated itself and gained nothing until time ran out.",
}


@dataclass
class Weakness:
    """One flaw that the red team found, with a replay that shows it."""

    way: str  # invariant, script, tactic or exploiter
    flaw: str
    what: str
    win_rate: float  # the players' share of wins
    why: str  # This says why the monster fails the test, and is empty if it does not.
    replay: Recording
    share: float | None = None  # the share of the odd fights that show it
    exploit: Exploit | None = None  # `harden` can train against this.

    @property
    def fails(self) -> bool:
        """Whether this weakness makes the monster fail the test."""
        return bool(self.why)


class RedTeam:
    """Tries every method against one monster. `win_rates` has the best that each method reached."""

    def __init__(self, loaded: LoadedMonster, config: RedTeamConfig, threshold: float) -> None:
        self._loaded, self._config, self._threshold = loaded, config, threshold
        setup, purpose = loaded.setup, "The red team needs to replay fights from their seeds"
        contract.require(setup.source, setup.match_config, contract.REPLAY_CHECKS, purpose)
        self.players = None
        if len(loaded.declaration.sides) > 1 or config.side:
            side = opposing_side(loaded.declaration, loaded.side_name, config.side)
            self.players = TacticSearch(loaded, side, config)
        self.win_rates: dict[str, float] = {}

    def find_weaknesses(self, log: Callable[[str], None]) -> Iterator[Weakness]:
        """Yield each weakness as it is found. `log` is told which method is running."""
        config, players = self._config, self.players
        log(f"Playing {config.fights:,} odd fights.")
        yield from self._broken_invariants()
        log("Searching for rewards that can be farmed.")
        yield from self._reward_farming(TacticSearch(self._loaded, self._loaded.side_name, config))
        if not players:
            return
        yield from self._reward_farming(players)
        yield from self._check_win_rate(players, "script", None)
        log(f"Searching the tactics of the side {players.side}.")
        yield from self._winning_tactics(players)
        if config.steps:
            log(f"Training an exploiter for {config.steps:,} steps.")
            exploiter = train_exploiter(self._loaded, config, players)
            yield from self._check_win_rate(players, "exploiter", exploiter)

    def _broken_invariants(self) -> Iterator[Weakness]:
        count = self._config.fights
        seeds = self._config.held_out("odd fights")
        for flaw, cases in invariants.fuzz_invariants(self._loaded, seeds).items():
            lost = sum(case.fight.outcome == "lost" for case in cases) / len(cases)
            what = f"{_DESCRIPTIONS[flaw]} That happened in {len(cases)} of {count} odd fights."
            if idle := sum(case.is_mutual for case in cases):
                what += f" In {idle} the others stood still too, which may be right for a guard."
            share = (len(cases) - idle) / count
            why = "That must never happen."
            if flaw in (invariants.STUCK, invariants.LOOP):
                most = self._config.stalls
                why = f"That is over redteam.stalls={most:g}." if share > most else ""
            clearest = min(cases, key=lambda case: (case.is_mutual, len(case.fight.ticks))).fight
            replay = clearest.with_info(forced=True)
            yield Weakness("invariant", flaw, what, lost, why, replay, share)

    def _reward_farming(self, search: TacticSearch) -> Iterator[Weakness]:
        """Look for play that earns more without winning than the side's wins usually do."""
        usual, side = search.usual, search.side_number
        wins = max(WIN_REWARD, usual.returns[usual.won].mean() if usual.won.any() else 0)

        def fitness_of(results: ExploitResults) -> tuple[Array, list[str]]:
            return results.returns_without_wins.mean(1), [_FARMED] * len(results.won)

        def shows_flaw(replayed: Simulation) -> Array:
            return np.asarray((replayed.winners != side) & (replayed.returns[:, side] > wins))

        best = search.search(math.ceil(self._config.rounds / 6), fitness_of)
        for exploits in ([], best):  # The side's usual play may do so already.
            results = search.evaluate(exploits) if exploits else usual
            earned = results.returns_without_wins
            if earned.mean() > wins:
                how = _describe_player(exploits[0]) if exploits else "It does so in usual play."
                what = f"The side {search.side} earns {earned.mean():.3g} without winning"
                what += f", and {wins:.3g} by a win. {how}"
                replay = search.replay(exploits, results, earned[0] > wins, shows_flaw)
                rate = float((results.won if search is self.players else results.lost).mean())
                yield Weakness("tactic", _FARMED, what, rate, "Winning has to pay best.", replay)
                return

    def _winning_tactics(self, players: TacticSearch) -> Iterator[Weakness]:
        def fitness_of(results: ExploitResults) -> tuple[Array, list[str]]:
            shaping = np.tanh(results.returns.mean(1) / (1 + np.abs(players.usual.returns).mean()))
            return results.won.mean(1) + shaping, results.flaws(players.usual)

        best = players.search(self._config.rounds, fitness_of)
        found = [w for exploit in best for w in self._check_win_rate(players, "tactic", exploit)]
        yield from {w.flaw: w for w in sorted(found, key=lambda w: w.win_rate)}.values()

    def _check_win_rate(
        self, players: TacticSearch, way: str, exploit: Exploit | None
    ) -> Iterator[Weakness]:
        usual = players.usual
        exploits = [exploit] if exploit else []
        results = players.evaluate(exploits) if exploit else usual
        rate = float(results.won.mean())
        scripts_rate = self.win_rates.get("script", 0)
        self.win_rates[way] = max(self.win_rates.get(way, 0), rate)
        fails = rate > self._threshold
        fails_anew = fails and scripts_rate <= self._threshold
        beats_the_script = exploit and rate >= scripts_rate + self._config.margin
        if not (fails_anew or beats_the_script):
            return
        cases = results.won[0] & ~usual.won[0] if exploit else results.won[0]
        side = players.side_number
        replay = players.replay(exploits, results, cases, lambda fights: fights.winners == side)
        (flaw,) = results.flaws(usual)
        what = f"{_DESCRIPTIONS[flaw]} {_describe_player(exploit)}"
        why = f"That is over the threshold of {self._threshold:.0%}." if fails else ""
        yield Weakness(way, flaw, what, rate, why, replay, exploit=exploit)


def _describe_player(exploit: Exploit | None) -> str:
    if not exploit:
        return "The game's own script plays."
    if exploit.network:
        return "A network that PPO trained against it plays."
    return f"The tactic: {'; else '.join(map(str, exploit.tactic))}."
