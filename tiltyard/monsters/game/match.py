"""A match: a batch of fights that is played from one side, with the statistics of each fight.

Scripts or exploits play the other sides.
"""

import base64
import json
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Self

import numpy as np

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array, Metrics
from tiltyard.core.seeds import TRAINING_SEEDS
from tiltyard.envs.batch import info_of_env
from tiltyard.monsters.game.adherence import COMMITTED_COUNTS, LoreAdherence, LoreJudge
from tiltyard.monsters.game.declaration import Declaration
from tiltyard.monsters.game.exploits import ExploitFile, ExploitOpponents
from tiltyard.monsters.game.interface import Game, GameCrashed, GameLeft
from tiltyard.monsters.game.observations import REMEMBERED, GameObservation, Observer
from tiltyard.monsters.game.outline import ActionTree
from tiltyard.monsters.game.perturbations import Perturbations
from tiltyard.monsters.game.scenarios import ScenarioFile, SettingsSampler
from tiltyard.monsters.game.source import CheckedGame
from tiltyard.monsters.rules.file import RuleFile
from tiltyard.monsters.rules.rulebook import RuleJudgement

WIN_REWARD = 1.0
SAVE_FORMAT = 1
_COUNTS = ("steps", "violations", "occasions", "lapses")
_MOST_TURNS_CUT = 5
_NO_FIGHT_ENDS = (
    f"Fights have lost their place in an attached game {_MOST_TURNS_CUT} times in a row before any "
    "had ended, so training sees no wins. Attach another game, lower collect.actors, or raise "
    "collect.steps or eval.every."
)


class MatchConfig(NamedTuple):
    """How a game is to be played. The fields are keys of `env.kwargs`."""

    side: str | None = None  # The default is the first side.
    rules: RuleFile | None = None
    lesson: str | None = None  # The default is the last lesson.
    settings: Any = None  # These override the settings of any lesson.
    flat: bool = False
    stagger: bool = False  # Training fights have their first holds cut short, as in the runtime.
    scripted: bool = False  # The script plays this side too, whatever the actions.
    scenarios: ScenarioFile | None = None
    lore: RuleFile | None = None  # These behaviours are measured, and earn no reward.
    hard_lore: bool = False  # If so, the masks leave out every action that is out of character.
    exploits: ExploitFile | None = None
    exploit_share: float = 0.5  # the share of training fights that are against an exploit
    noise: float = 0.0  # the standard deviation, as a share of each feature's range

    @classmethod
    def from_kwargs(cls, kwargs: Mapping[str, Any]) -> Self:
        """Take the fields from an environment's arguments, and ignore the other keys."""
        return cls(**{key: value for key, value in kwargs.items() if key in cls._fields})

    def settings_sampler(self, declaration: Declaration) -> SettingsSampler:
        """Return what draws each fight's settings, from the scenarios if there are any."""
        listed = self.scenarios.combinations(declaration) if self.scenarios else []
        if self.scenarios and self.scenarios.is_held_out:
            self.scenarios.check_held_out_play(declaration, self.lesson, self.settings)
        return SettingsSampler(declaration, self.settings, [layers for _, layers in listed])


class MatchStep(NamedTuple):
    """The result of one tick in every fight, in the form of a Gymnasium vector environment."""

    rewards: Array
    terminated: Array
    truncated: Array
    info: dict[str, Any]


class Match:
    """A batch of fights with rules, clocks and statistics, which is what the environments step.

    `observation` is what to act on next. `raw_state` holds the game's state and legal actions, from
    which it was made.
    """

    survives_crashes = True

    def __init__(self, game: CheckedGame, config: MatchConfig) -> None:
        declaration, count = game.declaration, game.count
        self.game, self.declaration, sides = game, declaration, list(declaration.sides)
        side = declaration.find("side", config.side or sides[0])
        self.side, self._scripted = sides.index(side), config.scripted
        self._is_staggered = config.stagger
        self._draw = config.settings_sampler(declaration)
        lesson = declaration.find("lesson", config.lesson or declaration.last_lesson)
        self.lessons = [lesson] * count
        self.observer = observer = Observer(declaration, side, config.rules, count, config.flat)
        self.statistics = _FightStatistics(observer.outline.tree, declaration.tick_ms, count)
        judge = LoreJudge(config.lore, observer.outline, observer.rulebook) if config.lore else None
        self.lore = LoreAdherence(judge, count) if judge else None
        if config.hard_lore and not judge:
            raise BadInput("env.kwargs.hard_lore needs the behaviours, as env.kwargs.lore=FILE.")
        observer.hard_lore = judge if config.hard_lore else None
        self.metrics = self.statistics.metrics  # the metric that each key of `info` becomes
        if self.lore:
            self.metrics |= {name: name for name in self.lore.metrics}
        self.max_steps = declaration.max_steps
        self._rows = np.arange(count)
        self._seeds = np.zeros(count, np.int64)
        self._is_over = np.zeros(count, bool)
        self._turns_cut = 0  # since a fight last came to its end
        self.perturbations = None
        if (file := config.exploits) or config.noise:
            opponents = ExploitOpponents.from_file(file, declaration, side, count) if file else None
            self.perturbations = Perturbations(
                observer, opponents, config.exploit_share, config.noise
            )

    @classmethod
    def owning(cls, game: CheckedGame, config: MatchConfig) -> Self:
        """Return a match of a game that was just opened, and close the game if that fails."""
        try:
            return cls(game, config)
        except BaseException:
            game.close()
            raise

    def begin(self, seeds: Sequence[int], settings: Sequence[Mapping[str, float]] = ()) -> None:
        """Begin every fight anew. Without `settings`, the seeds draw them."""
        self._clear(self._rows, seeds)
        self._reset_all(settings)

    def _clear(self, rows: Array, seeds: Sequence[int]) -> None:
        self._seeds[rows] = [seed % 2**31 for seed in seeds]
        self.observer.clocks.forget(rows)
        self.statistics.begin(rows, [self.declaration.has_foes(self.lessons[row]) for row in rows])
        self._is_over[rows] = False
        if self.lore:
            self.lore.begin(rows)
        if self.perturbations:
            self.perturbations.begin(rows, self._seeds[rows])

    def _reset_all(self, settings: Sequence[Mapping[str, float]] = ()) -> None:
        while True:  # A game that keeps crashing raises another error.
            try:
                self._reset(self._rows, settings)
                return self.observe()
            except GameCrashed as crash:
                _warn_of_restart(crash)

    def _reset(self, rows: Array, settings: Sequence[Mapping[str, float]] = ()) -> None:
        seeds = self._seeds[rows]
        settings = settings or [
            self._draw(self.lessons[row], seed)
            for row, seed in zip(rows.tolist(), seeds.tolist(), strict=True)
        ]
        self.game.reset(rows, seeds, settings)

    def observe(self) -> None:
        """Read the game's state into `raw_state` and `observation`."""
        legal = self.game.legal(self.side)
        legal[self._is_over] = True  # A game need not give a mask for a fight that has ended.
        self.raw_state = self.game.state(self.side), legal
        self.observation = self.observer.observe(*self.raw_state)
        if self.perturbations:
            self.perturbations.add_noise(self.observation.features)
        if not legal[self.observation.rules_conflict].any(1).all():
            raise BadInput("The game allows no action in a fight that is going on.")

    def step(self, actions: Array, seeds: Sequence[int] = (), waiting: Any = False) -> MatchStep:
        """Play one tick of the fights that are not `waiting`. `seeds` restart those `over`."""
        count = self.observation.masks.shape[1]
        if actions.shape != self._rows.shape or not 0 <= actions.min() <= actions.max() < count:
            raise BadInput(f"Each fight takes one action, numbered from 0 to {count - 1}.")
        playing, before = ~(self._is_over | waiting), self.observation
        rows = self.over[: len(seeds)]
        try:
            result = self._play(actions, playing)
            if len(rows):
                self._clear(rows, seeds)
                self._reset(rows)
            self.observe()
        except GameCrashed as crash:
            if not self.survives_crashes:
                raise
            _warn_of_restart(crash)
            self._clear(rows, seeds)
            is_planned = isinstance(crash, GameLeft) and crash.is_planned
            self._turns_cut += is_planned
            if is_planned and self._turns_cut == _MOST_TURNS_CUT:
                warnings.warn(_NO_FIGHT_ENDS, stacklevel=1)
            return self._truncate(playing, before, is_planned)
        if self._turns_cut and self._is_over.any():
            self._turns_cut = 0
        return result

    def _truncate(self, lost: Array, last_seen: GameObservation, is_planned: bool) -> MatchStep:
        """End lost fights at their last observation. A planned loss counts as no crash."""
        self._is_over |= lost
        self._reset_all()
        for now, before in zip(self.observation, last_seen, strict=True):
            now[lost] = before[lost]
        none = np.zeros_like(lost)
        info = self.statistics.info(won=none, crashed=lost)
        info["crashed"] = none if is_planned else lost
        return MatchStep(rewards=np.zeros(len(lost)), terminated=none, truncated=lost, info=info)

    def _play(self, asked: Array, playing: Array) -> MatchStep:
        seen, sides = self.observation, len(self.declaration.sides)
        # An action outside the mask is judged as it was asked for, and never reaches the game.
        allowed, refused = asked.astype(np.int64), ~seen.masks[self._rows, asked]
        allowed[refused] = seen.masks[refused].argmax(1)
        actions = np.full((len(playing), sides), Game.SCRIPT, np.int32)
        actions[:, self.side] = Game.SCRIPT if self._scripted else allowed
        if self.perturbations:
            self.perturbations.play_exploits(self.game, playing, actions)
        actions[~playing] = Game.WAIT
        taken, rewards = self.game.step(actions)
        if self._scripted:
            asked = allowed = np.maximum(taken[:, self.side], 0).astype(np.int64)
        judgement = self.observer.rulebook.judge(seen.fires, seen.masks, asked.astype(np.int64))
        if self.lore:
            # Hard lore is judged before it narrows the masks, since it leaves no occasion in them.
            judge = self.lore.judge.judge
            verdict = self.observer.verdict or judge(seen.features, seen.masks, seen.fires)
            self.lore.add(verdict, allowed, playing, self.observer.clocks.memory["kept"] > 0)
        if self._is_staggered:
            self.observer.clocks.serials = np.where(self._seeds < TRAINING_SEEDS, self._seeds, 0)
        self.observer.clocks.tick(np.where(playing, allowed, -1))
        self.statistics.add(playing, allowed, judgement)

        outcome = self.game.outcome()
        won, terminated = outcome == self.side, playing & (outcome != Game.PLAYING)
        truncated = playing & ~terminated & (self.statistics.steps >= self.max_steps)
        ended = terminated | truncated
        self._is_over |= ended
        if self.perturbations and ended.any():
            self.perturbations.record(ended, won, (outcome >= 0) & ~won)
        earned = rewards[:, self.side] + WIN_REWARD * won - judgement.penalties
        info = self.info(won) if ended.any() else {}
        rewards = np.where(playing, earned, 0)
        return MatchStep(rewards=rewards, terminated=terminated, truncated=truncated, info=info)

    def info(self, won: Array) -> dict[str, Any]:
        """Return each fight's statistics so far, as a vector environment's `info`."""
        adherence = self.lore.info() if self.lore else {}
        return self.statistics.info(won, np.zeros_like(won)) | adherence

    def info_of(self, info: dict[str, Any], row: int) -> dict[str, Any]:
        """Return one fight's part of an `info`, as Python numbers."""
        return {key: value.item() for key, value in info_of_env(info, row, self.game.count).items()}

    def metrics_of(self, info: dict[str, Any], row: int) -> Metrics:
        """Return one fight's part of an `info`, under the names that training reports."""
        values = self.info_of(info, row)
        return {name: values[key] for key, name in self.metrics.items() if key in values}

    def memory(self) -> dict[str, Array]:
        """Return all the state that the match keeps outside the game, with a row for each fight."""
        clocks = self.observer.clocks.memory
        fields = {name: clocks[name] for name in ("recent", "count", "ticks_left")}
        fields |= self.lore.memory() if self.lore else {}
        return fields | self.statistics.memory() | {"seed": self._seeds, "is_over": self._is_over}

    @property
    def over(self) -> Array:
        """The indices of the fights that have ended."""
        return np.flatnonzero(self._is_over)


def save_fight(match: Match, fight: int) -> dict[str, Any]:
    """Return one fight as JSON values: the game's own save, and the match's memory of it."""
    return {
        "format": SAVE_FORMAT,
        "game": match.declaration.name,
        "fight": _save_as_json(match.game.save(fight) or b""),
        "memory": {name: rows[fight].tolist() for name, rows in match.memory().items()},
    }


def restore_fight(match: Match, fight: int, snapshot: dict[str, Any]) -> None:
    """Replace one fight with what `save_fight` returned, or raise `BadInput`."""
    memory = match.memory()
    try:
        if (snapshot["format"], snapshot["game"]) != (SAVE_FORMAT, match.declaration.name):
            raise ValueError(f"it is of {snapshot['game']}, in format {snapshot['format']}")
        kept = {COMMITTED_COUNTS: 0 * memory[COMMITTED_COUNTS][fight]} if match.lore else {}
        kept |= snapshot["memory"]
        values = {
            name: np.array(kept[name], rows.dtype).reshape(rows.shape[1:])
            for name, rows in memory.items()
        }
        is_known = np.isin(values["recent"], np.arange(len(match.observer.outline.tree.paths)))
        if not (is_known.all() and 0 <= values["count"] <= REMEMBERED):
            raise ValueError("its recent actions are not this game's")
        saved = snapshot["fight"]
        saved = base64.b64decode(saved) if isinstance(saved, str) else json.dumps(saved).encode()
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        why = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise BadInput(f"That is no saved fight of {match.declaration.name}: {why}.") from None
    match.game.restore(fight, saved)
    for name, rows in memory.items():
        rows[fight] = values[name]
    match.observe()


def _save_as_json(saved: bytes) -> Any:
    """Keep a JSON object readable if it writes back to the same bytes, and otherwise use base64."""
    with suppress(ValueError):
        if isinstance(values := json.loads(saved), dict) and json.dumps(values).encode() == saved:
            return values
    return base64.b64encode(saved).decode()


class _FightStatistics:
    """Counts what happens in each fight, and turns the counts into metrics."""

    def __init__(self, tree: ActionTree, tick_ms: int, count: int) -> None:
        self._shares = [f"intent/{name}" for name in tree.intents]
        same = "violation_rate", "compliance", "time_to_kill", *self._shares
        self.metrics = {"success": "success_rate", **{k: k for k in same}, "crashed": "crash_rate"}
        self._intent_of = tree.intent_of
        self._seconds = tick_ms / 1000
        self._counts = np.zeros((len(_COUNTS), count), np.int64)
        self.steps: Array = self._counts[0]  # a view of each fight's length so far, in ticks
        self._intents = np.zeros((count, len(tree.intents)), np.int64)
        self._has_foes = np.ones(count, bool)

    def memory(self) -> dict[str, Array]:
        """Return views of the counts, with a row for each fight, for saving and copying."""
        counts = dict(zip(_COUNTS, self._counts, strict=True))
        return counts | {"intents": self._intents, "has_foes": self._has_foes}

    def begin(self, rows: Array, has_foes: list[bool]) -> None:
        """Clear the counts of fights that begin anew."""
        self._counts[:, rows] = self._intents[rows] = 0
        self._has_foes[rows] = has_foes

    def add(self, playing: Array, actions: Array, judgement: RuleJudgement) -> None:
        """Count one tick of the fights that are `playing`."""
        self._counts += playing * np.array(
            [playing, judgement.violations > 0, judgement.occasions, judgement.lapses]
        )
        self._intents[np.arange(len(actions)), self._intent_of[actions]] += playing

    def info(self, won: Array, crashed: Array) -> dict[str, Any]:
        """Return each fight's statistics. As in Gymnasium, `_key` says which rows have `key`."""
        steps, violations, occasions, lapses = self._counts
        shares = self._intents.T / np.maximum(steps, 1)
        columns = {
            "success": (won, ~crashed),
            "violation_rate": (violations / np.maximum(steps, 1), steps > 0),
            "compliance": (1 - lapses / np.maximum(occasions, 1), occasions > 0),
            "time_to_kill": (steps * self._seconds, won & self._has_foes),
            **{key: (row, steps > 0) for key, row in zip(self._shares, shares, strict=True)},
            "crashed": (crashed, np.ones_like(won)),
        }
        info = {key: values for key, (values, _) in columns.items()}
        return info | {f"_{key}": is_present for key, (_, is_present) in columns.items()}


def _warn_of_restart(crash: GameCrashed) -> None:
    if not isinstance(crash, GameLeft):  # The listener speaks of attached games.
        warnings.warn(f"{crash}\nIt has been started again.", stacklevel=1)
