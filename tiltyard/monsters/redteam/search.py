"""The red team's four methods: odd fights, the game's script, tactics and an exploiter.

Odd fights fuzz the monster, and check the invariants that must hold in any state.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tiltyard.core.errors import count_noun
from tiltyard.core.payloads import Array
from tiltyard.monsters.bundles.game_setup import FightSpec
from tiltyard.monsters.game import contract
from tiltyard.monsters.game.exploits import Exploit, opposing_side
from tiltyard.monsters.game.match import WIN_REWARD
from tiltyard.monsters.playtest.recordings import Recording
from tiltyard.monsters.playtest.simulation import FREE, LoadedMonster, Simulation
from tiltyard.monsters.redteam.config import RedTeamConfig
from tiltyard.monsters.redteam.evolution import MOST_CLAUSES
from tiltyard.monsters.redteam.exploiter import train_exploiter
from tiltyard.monsters.redteam.playing import OUT_OF_REACH, OUTPLAYED, STUN_LOCK, ExploitResults
from tiltyard.monsters.redteam.tactics import TacticSearch
from tiltyard.monsters.runtime.monster import Cause

_ILLEGAL, _NOT_FINITE, _STUCK, _LOOP = "no legal action", "not finite", "stuck", "endless loop"
_FARMED = "farmed reward"
_DESCRIPTIONS = {
    STUN_LOCK: "The monster is kept from acting.",
    OUT_OF_REACH: "The monster can act, and does next to no harm.",
    OUTPLAYED: "The monster fights, and loses.",
    _ILLEGAL: "The game and the hard rules left the monster no action.",
    _NOT_FINITE: "A feature, a reward or the network's output was NaN or infinite.",
    _STUCK: "The monster stood still until time ran out, with somebody in sight.",
    _LOOP: "The monster repeated itself and gained nothing until time ran out.",
}
GAME_FLAWS = (STUN_LOCK, _FARMED, _ILLEGAL, _NOT_FINITE)  # No training mends these.
_SCREENING_FIGHTS = 32  # Each known exploit plays so many, to find the strongest.
_RECHECKED, _PARENTS = 4, 8  # So many of those play the held-out fights, and so many breed.
_EXTREME_CHANCE = 0.3  # This is the chance that a setting is put at an end of its range.
_STALL_SECONDS = 10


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
    """Tries every method against one monster. `win_rates` has the best that each method reached.

    It also tries the `known` exploits, and tactics that it breeds from them. Once it has searched,
    `known` is in the order of their wins against this monster.
    """

    def __init__(
        self,
        loaded: LoadedMonster,
        config: RedTeamConfig,
        threshold: float,
        known: Sequence[Exploit] = (),
    ) -> None:
        self.loaded, self.config, self.threshold = loaded, config, threshold
        self.known = list(known)
        setup, purpose = loaded.setup, "The red team needs to replay fights from their seeds"
        contract.require(setup.source, setup.match_config, contract.REPLAY_CHECKS, purpose)
        self.players = None
        if len(loaded.declaration.sides) > 1 or config.side:
            side = opposing_side(loaded.declaration, loaded.side_name, config.side)
            self.players = TacticSearch(loaded, side, config)
        self.win_rates: dict[str, float] = {}

    def find_weaknesses(self, log: Callable[[str], None]) -> Iterator[Weakness]:
        """Yield each weakness as it is found. `log` is told which method is running."""
        config, players = self.config, self.players
        log(f"Playing {config.fights:,} odd fights.")
        yield from self._broken_invariants()
        log("Searching for rewards that can be farmed.")
        yield from self._reward_farming(TacticSearch(self.loaded, self.loaded.side_name, config))
        if not players:
            return
        yield from self._reward_farming(players)
        yield from self._check_win_rate(players, "script", None, players.usual)
        log(f"Searching the tactics of the side {players.side}.")
        tactics, exploiters = players.search(config.rounds, _fitness_to_win(players)), []
        if config.steps:
            log(f"Training an exploiter for {config.steps:,} steps.")
            exploiters.append(train_exploiter(self.loaded, config, players))
        if self.known:  # They come last, so that the search above is the same as without them.
            log(f"Trying {count_noun(len(self.known), 'known exploit')}, and their like.")
            for exploit in self._revisit_known(players):
                (exploiters if exploit.network else tactics).append(exploit)
        yield from self._best_for_each_flaw(players, "tactic", tactics)
        yield from self._best_for_each_flaw(players, "exploiter", exploiters)

    def _broken_invariants(self) -> Iterator[Weakness]:
        count = self.config.fights
        seeds = self.config.held_out("odd fights")
        for flaw, cases in _fuzz_invariants(self.loaded, seeds).items():
            lost = sum(case.fight.outcome == "lost" for case in cases) / len(cases)
            what = f"{_DESCRIPTIONS[flaw]} That happened in {len(cases)} of {count} odd fights."
            if idle := sum(case.is_mutual for case in cases):
                what += f" In {idle} the others stood still too, which may be right for a guard."
            share = (len(cases) - idle) / count
            why = "That must never happen."
            if flaw in (_STUCK, _LOOP):
                most = self.config.stalls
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

        best = search.search(math.ceil(self.config.rounds / 6), fitness_of)
        for exploits in ([], best):  # The side's usual play may do so already.
            results = search.evaluate(exploits) if exploits else usual
            earned = results.returns_without_wins
            if earned.mean() > wins:
                how = _describe_player(exploits[0]) if exploits else "It does so in usual play."
                what = f"The side {search.side} earns {earned.mean():.3g} without winning"
                what += f", and {wins:.3g} by a win. {how}"
                replay = search.minimal_replay(exploits, results, earned[0] > wins, shows_flaw)
                rate = float((results.won if search is self.players else results.lost).mean())
                yield Weakness("tactic", _FARMED, what, rate, "Winning has to pay best.", replay)
                return

    def _revisit_known(self, players: TacticSearch) -> list[Exploit]:
        """Return the strongest known exploits, and the best tactics that evolve from the known."""
        rates = players.try_out(self.known, _SCREENING_FIGHTS).won.mean(1)
        self.known = [self.known[i] for i in np.argsort(-rates, kind="stable")]
        parents = [each.tactic for each in self.known if 0 < len(each.tactic) <= MOST_CLAUSES]
        rounds = math.ceil(self.config.rounds / 2) if parents else 0
        bred = players.search(rounds, _fitness_to_win(players), parents[:_PARENTS])
        return [*self.known[:_RECHECKED], *bred]

    def _best_for_each_flaw(
        self, players: TacticSearch, way: str, exploits: Sequence[Exploit]
    ) -> Iterator[Weakness]:
        if not exploits:
            return
        results = players.evaluate(exploits)
        flaws, order = results.flaws(players.usual), results.won.mean(1).argsort(kind="stable")
        for best in {flaws[i]: i for i in order.tolist()}.values():
            yield from self._check_win_rate(players, way, exploits[best], results.of(best))

    def _check_win_rate(
        self, players: TacticSearch, way: str, exploit: Exploit | None, results: ExploitResults
    ) -> Iterator[Weakness]:
        usual = players.usual
        exploits = [exploit] if exploit else []
        rate = float(results.won.mean())
        scripts_rate = self.win_rates.get("script", 0)
        self.win_rates[way] = max(self.win_rates.get(way, 0), rate)
        fails = rate > self.threshold
        fails_anew = fails and scripts_rate <= self.threshold
        beats_the_script = exploit and rate >= scripts_rate + self.config.margin
        if not (fails_anew or beats_the_script):
            return
        cases = results.won[0] & ~usual.won[0] if exploit else results.won[0]
        side = players.side_number
        replay = players.minimal_replay(exploits, results, cases, lambda s: s.winners == side)
        (flaw,) = results.flaws(usual)
        what = f"{_DESCRIPTIONS[flaw]} {_describe_player(exploit)}"
        why = f"That is over the threshold of {self.threshold:.0%}." if fails else ""
        yield Weakness(way, flaw, what, rate, why, replay, exploit=exploit)


def _fitness_to_win(players: TacticSearch) -> Callable[[ExploitResults], tuple[Array, list[str]]]:
    def fitness_of(results: ExploitResults) -> tuple[Array, list[str]]:
        shaping = np.tanh(results.returns.mean(1) / (1 + np.abs(players.usual.returns).mean()))
        return results.won.mean(1) + shaping, results.flaws(players.usual)

    return fitness_of


def _describe_player(exploit: Exploit | None) -> str:
    if not exploit:
        return "The game's own script plays."
    if exploit.network:
        return "A network that PPO trained against it plays."
    return f"The tactic: {'; else '.join(map(str, exploit.tactic))}."


class _InvariantFailure(NamedTuple):
    """A fight that broke an invariant, cut at the tick where that shows."""

    fight: Recording
    is_mutual: bool  # It was a stall in which nobody else did anything either.


def _fuzz_invariants(loaded: LoadedMonster, seeds: range) -> dict[str, list[_InvariantFailure]]:
    """Play one odd fight for each seed, and return the failures of each invariant.

    Settings go to their extremes, and the other sides mash or hold their buttons. The monster is
    first made to act at random, so that it reaches states which it would keep out of.
    """
    rng = np.random.default_rng(seeds.start)
    first_ticks: dict[tuple[str, int], int] = {}  # by invariant and fight
    specs = [_with_extreme_settings(loaded, spec, rng) for spec in loaded.setup.fight_specs(seeds)]
    sizes = np.array([len(side.actions) for side in loaded.declaration.sides.values()])
    held = rng.integers(-1, sizes, (len(specs), len(sizes)))
    change_chance = rng.choice([0, 0.02, 0.2, 1], held.shape)
    free_from = rng.integers(loaded.declaration.max_steps // 4 + 1, size=len(specs))
    free_from *= rng.random(len(specs)) < 0.5
    earned: list[Array] = []

    def set_actions(simulation: Simulation, actions: Array) -> None:
        is_due = rng.random(held.shape) < change_chance
        held[:] = np.where(is_due, rng.integers(-1, sizes, held.shape), held)
        actions[:] = held
        actions[simulation.ticks >= free_from, simulation.side] = FREE

    def on_step(simulation: Simulation) -> None:
        states, decided = simulation.last
        rewards = simulation.rewards[simulation.stepped]
        earned.append(simulation.rewards[:, simulation.side])
        is_legal = states.legal[np.arange(len(states.legal)), decided.actions]
        is_garbled = np.isin(decided.causes, (Cause.nan, Cause.invalid))
        broken = {
            _ILLEGAL: ~is_legal | (decided.violates & simulation.was_free),
            _NOT_FINITE: is_garbled | ~np.isfinite(rewards).all(1),
        }
        for name, flags in broken.items():
            for row in simulation.stepped[flags].tolist():
                first_ticks.setdefault((name, row), simulation.ticks[row])

    simulation = Simulation(loaded, specs, recorded=True).play(set_actions, on_step)
    rewards = np.array(earned)
    failures = defaultdict[str, list[_InvariantFailure]](list)
    for (name, row), end in first_ticks.items():
        failures[name].append(_InvariantFailure(_truncated(simulation.recordings[row], end), False))
    for row in np.flatnonzero(simulation.winners == simulation.game.PLAYING).tolist():
        fight = simulation.recordings[row]
        if stall := _find_stall(loaded, fight, free_from[row], rewards[:, row]):
            name, end, is_mutual = stall
            failures[name].append(_InvariantFailure(_truncated(fight, end), is_mutual))
    return failures


def _truncated(fight: Recording, end: int) -> Recording:
    return replace(fight, ticks=fight.ticks[:end])


def _with_extreme_settings(
    loaded: LoadedMonster, spec: FightSpec, rng: np.random.Generator
) -> FightSpec:
    odd = {
        name: float(np.float32(rng.choice(setting.ends)))
        for name, setting in loaded.declaration.settings.items()
        if rng.random() < _EXTREME_CHANCE
    }
    return FightSpec(spec.seed, {**spec.settings, **odd})


def _find_stall(
    loaded: LoadedMonster, fight: Recording, first: int, rewards: Array
) -> tuple[str, int, bool] | None:
    """Return the kind of stall in a fight that was cut off, its end, and whether it is mutual.

    A stall is a stretch with somebody in sight in which the monster gains nothing and repeats
    itself.
    """
    layout, ticks = loaded.layout, fight.ticks[first:]
    window = min(_STALL_SECONDS * 1000 // loaded.declaration.tick_ms, len(fight.ticks) // 2)
    if not 3 <= window <= len(ticks):
        return None
    if layout.entity and not all(len(tick.entities) for tick in ticks[-window:]):
        return None
    own = [n for n, name in enumerate(layout.own) if name.startswith("self.")]
    spans = np.ptp([layout.ranges[layout.own[i]] for i in own], axis=-1) if own else 1
    states = np.array([[*(tick.own[own] / spans), tick.action] for tick in ticks])
    for period in range(1, window // 3 + 1):
        differs = np.flatnonzero((np.abs(states[period:] - states[:-period]) > 1e-3).any(1))
        began = differs.max(initial=-1) + 1
        gained = rewards[-(window // period * period) :].sum()
        if began <= len(ticks) - window and gained <= 1e-6:
            is_still = np.ptp(states[-window:, :-1], axis=0).max(initial=0) <= 1e-3
            others = {tick.entities.tobytes() for tick in ticks[-window:]}
            is_mutual = is_still and len(others) == 1 and bool(layout.entity)
            return _STUCK if is_still else _LOOP, first + began + window, is_mutual
    return None
