"""Plays exploits against a monster, and evolves tactics that beat it.

A tactic is a few `when`/`do` clauses, which one player could pass on to another.
"""

import random
from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from tiltyard.core import seeds
from tiltyard.core.payloads import Array
from tiltyard.monsters.bundles.game_setup import FightSpec
from tiltyard.monsters.game.exploits import Exploit, ExploitOpponents, TacticClause
from tiltyard.monsters.game.observations import Observer
from tiltyard.monsters.playtest.recordings import Recording
from tiltyard.monsters.playtest.simulation import FREE, LoadedMonster, SetActions, Simulation
from tiltyard.monsters.redteam.config import RedTeamConfig

_Tactic = tuple[TacticClause, ...]
# Both callables return each tactic's fitness and kind. `_Measure` takes a number of fights.
_Measure = Callable[[Sequence[_Tactic], int], tuple[Array, Sequence[str]]]
_Fitness = Callable[["ExploitResults"], tuple[Array, list[str]]]
_MOST_CLAUSES, _ELITES_PER_KIND = 4, 8
_ROUND_FIGHTS = 12
_SINGLES_PER_TACTIC = 5  # The search first tries this many single clauses for each later tactic.
_CLAUSE_COST = 0.002  # in fitness
_SELECTION_FIGHTS, _MOST_REPLAYED = 64, 32  # fights
_SHORTENING_TOLERANCE = 0.03  # A shorter tactic may lose this much fitness.
STUN_LOCK, OUT_OF_REACH, OUTPLAYED = "stun lock", "out of reach", "outplayed"
_LOCKED_SHARE = 0.5  # A stun-locked monster is helpless in over this share of its ticks.
_HARMLESS_SHARE = 0.25  # A harmless monster earns under this share of its usual reward.
_ShowsFlaw = Callable[[Simulation], Array]  # It returns a flag for each fight.
_SHRINK_ROUNDS, _MOST_PIECES = 14, 64


class ExploitResults(NamedTuple):
    """The results of the side that the exploits played. Each array is [exploits, fights]."""

    won: Array
    lost: Array
    returns: Array
    ticks: Array
    helpless: Array  # the share of the monster's ticks in which it had no choice, or was stunned
    harm: Array  # the sum of the monster's positive rewards

    @property
    def returns_without_wins(self) -> Array:
        """The returns, with 0 for each fight that was won."""
        return np.asarray(self.returns * ~self.won)

    def flaws(self, usual: "ExploitResults") -> list[str]:
        """Name the flaw that each exploit uses, by comparing it with the side's usual play."""
        limit = max(_LOCKED_SHARE, usual.helpless.mean() + _LOCKED_SHARE / 2)
        is_locked = self.helpless.mean(1) > limit
        is_harmless = self.harm.mean(1) < _HARMLESS_SHARE * usual.harm.mean()
        names = np.select([is_locked, is_harmless], [STUN_LOCK, OUT_OF_REACH], OUTPLAYED)
        return list(names.tolist())


def play_exploits(
    loaded: LoadedMonster, side: str, exploits: Sequence[Exploit], specs: Sequence[FightSpec]
) -> ExploitResults:
    """Let each exploit play `side` in all these fights. With no exploit, play the side as usual."""
    player = _exploit_player(loaded, side, exploits, len(specs))
    all_specs = list(specs) * max(len(exploits), 1)
    helpless, harm = np.zeros((2, len(all_specs)))
    stuns = [n for n, name in enumerate(loaded.layout.own) if name.lower().startswith("self.stun")]

    def on_step(simulation: Simulation) -> None:
        states = simulation.last[0]
        is_stunned = (states.own[:, stuns] > 0).any(1)
        helpless[simulation.stepped] += (states.legal.sum(1) <= 1) | is_stunned
        harm[:] += simulation.rewards[:, simulation.side].clip(0)

    simulation = Simulation(loaded, all_specs).play(player, on_step)
    number = loaded.declaration.number(side)
    ends = simulation.winners == number, (simulation.winners >= 0) & (simulation.winners != number)
    ticks = simulation.ticks
    columns = *ends, simulation.returns[:, number], ticks, helpless / ticks, harm
    return ExploitResults(*(column.reshape(-1, len(specs)) for column in columns))


def _exploit_player(
    loaded: LoadedMonster, side: str, exploits: Sequence[Exploit], each: int
) -> SetActions:
    """Let each exploit play `each` consecutive fights. With none, the side plays as usual."""
    rules = loaded.rules if side == loaded.side_name else None
    opponents = ExploitOpponents(loaded.declaration, side, max(len(exploits), 1) * each, rules)
    opponents.add(exploits)
    if exploits:
        opponents.assigned = np.arange(len(exploits)).repeat(each)

    def set_actions(simulation: Simulation, actions: Array) -> None:
        actions[:, opponents.side] = opponents.act(simulation.game, simulation.active)

    return set_actions


class TacticSearch:
    """Searches for tactics of one side, and compares them with that side's `usual` play.

    The search plays fresh fights each time, and `evaluate` always plays the same held-out ones.
    """

    def __init__(self, loaded: LoadedMonster, side: str, config: RedTeamConfig) -> None:
        self._loaded, self._config, self._rng = loaded, config, random.Random(config.seed)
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
        player = _exploit_player(self._loaded, self.side, exploits, len(specs))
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
