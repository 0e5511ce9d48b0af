"""Loads a monster from a bundle or a run, and plays it in its game.

A `Simulation` has hooks that can take over any side and record each tick. `GameSetup.play` is the
loop that scores a monster. It goes through the runtime and training's `Match`, so it has staggered
clocks and rule penalties, and no side can be taken over.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Self

import numpy as np

from tiltyard.core.errors import BadInput, wrap_user_errors
from tiltyard.core.payloads import Array
from tiltyard.core.plugins import declared
from tiltyard.monsters.bundles import game_setup
from tiltyard.monsters.bundles.description import DECLARATION, describe_monster, plain_weights
from tiltyard.monsters.bundles.exporting import NO_RULES, has_game_network
from tiltyard.monsters.bundles.game_setup import FightSpec, GameSetup, Origin, StrPath
from tiltyard.monsters.game.contract import find_breach
from tiltyard.monsters.game.declaration import Declaration, Side, read_declaration
from tiltyard.monsters.game.interface import Game
from tiltyard.monsters.game.match import WIN_REWARD
from tiltyard.monsters.playtest.map_layout import MapLayout
from tiltyard.monsters.playtest.recordings import FightInfo, Recording, Tick
from tiltyard.monsters.rules.file import RuleFile
from tiltyard.monsters.rules.rulebook import Rulebook
from tiltyard.monsters.runtime.bundle import MANIFEST, ORIGIN, RULES, Bundle
from tiltyard.monsters.runtime.monster import Decisions, Monster
from tiltyard.monsters.runtime.network import one_thread
from tiltyard.monsters.runtime.observations import StateBatch
from tiltyard.monsters.workloads.config import GameRun
from tiltyard.runs.approval_gate import approved_config, refusal_source
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.store import list_entries, local_folder, location_of
from tiltyard.training.keys import Keys, read_overrides
from tiltyard.training.stored import open_run
from tiltyard.workloads.control.agent import load_eval_mode

FREE = Game.SCRIPT  # As the monster's action, this lets it choose for itself.
SetActions = Callable[["Simulation", Array], None]
_OnStep = Callable[["Simulation"], None]
_MayRead = Callable[[Path], bool]


@dataclass(eq=False)
class LoadedMonster:
    """A trained monster with its rules and its game's declaration. Its game opens on first use."""

    monster: Monster
    declaration: Declaration
    side_name: str
    rules: RuleFile
    find_origin: Callable[[], Origin]  # This raises for a players' copy, which has no game.
    pipeline: Path | None = None  # This run has the plans that the monster was taught from.

    @cached_property
    def setup(self) -> GameSetup:
        """The game that the monster plays in."""
        return self.find_origin().setup

    @cached_property
    def replay_breach(self) -> str | None:
        """How one seed of the game gives two different fights, or None if it never does."""
        return find_breach(self.setup.source, self.setup.match_config, ["seeds"])

    @cached_property
    def can_restore(self) -> bool:
        """Whether a fight goes on from a save just as it would have without one."""
        return not find_breach(self.setup.source, self.setup.match_config, ["saving"])

    @cached_property
    def layout(self) -> MapLayout:
        """The columns of a state that hold positions, health and sides."""
        return MapLayout(self.side)

    @cached_property
    def rulebook(self) -> Rulebook:
        """The monster's rules, compiled for its features and actions."""
        return Rulebook(self.rules, self.monster.outline)

    @property
    def side(self) -> Side:
        """The declaration of the monster's side."""
        return self.declaration.sides[self.side_name]

    @property
    def side_number(self) -> int:
        """The index of the monster's side in the game's arrays."""
        return self.declaration.number(self.side_name)

    @property
    def species(self) -> str:
        """The name of the monster's species."""
        return str(self.monster.described["species"])

    @property
    def stem(self) -> str:
        """The species in a form that is safe in a file name."""
        return re.sub(r"[^\w-]+", "-", self.species)[:60]

    @cached_property
    def actions(self) -> list[str]:
        """The label of each action, such as `Hunt/Approach`."""
        return self.monster.outline.tree.labels


def load_monster(
    source: StrPath, keys: Keys | None = None, may_read: _MayRead = lambda _: True
) -> LoadedMonster:
    """Load a bundle's or a run's monster. `may_read` limits the files that its config may name."""
    is_bundle = MANIFEST in list_entries(location_of(source))
    return (_from_bundle if is_bundle else _from_run)(source, read_overrides(keys), may_read)


def _from_run(source: StrPath, keys: Keys, may_read: _MayRead) -> LoadedMonster:
    origin = _readable_origin(source, keys, may_read)
    setup = origin.setup
    model = load_eval_mode(origin.config, origin.saved, str(source)).network.model
    return LoadedMonster(
        monster=Monster(describe_monster(setup, model), plain_weights(model)),
        declaration=setup.declaration,
        side_name=setup.side_name,
        rules=setup.match_config.rules or RuleFile.of(NO_RULES, RULES),
        find_origin=lambda: origin,
        pipeline=_pipeline_folder(origin.run, may_read),
    )


def _from_bundle(source: StrPath, keys: Keys, may_read: _MayRead) -> LoadedMonster:
    bundle = Bundle.read(local_folder(source))
    monster, run = Monster.of(bundle), bundle.path / ORIGIN
    if run.is_dir():  # Its game starts only when it is needed, which is too late to refuse it.
        with refusal_source(source):
            approved_config(RunFolder(run).checkpoints.choose("best").config, RunFolder(run), keys)

    @cache
    def find_origin() -> Origin:
        origin = _readable_origin(game_setup.origin_folder(bundle), keys, may_read)
        if origin.setup.observer.outline.to_json() != monster.described["outline"]:
            raise BadInput(f"The game's features or actions have changed since {source} was made.")
        return replace(origin, parent_lessons=bundle.manifest["lessons"])

    declaration = read_declaration(bundle.files[DECLARATION].decode())
    return LoadedMonster(
        monster=monster,
        declaration=declaration,
        side_name=_side_name(monster, declaration),
        rules=RuleFile.of(bundle.files[RULES].decode(), RULES),
        find_origin=find_origin,
        pipeline=_pipeline_folder(RunFolder(run), may_read) if run.is_dir() else None,
    )


def _side_name(monster: Monster, declaration: Declaration) -> str:
    """Return the first side that has the monster's actions and features."""
    sides = [(side.actions, *side.features.own_ranges) for side in declaration.sides.values()]
    index = sides.index((monster.outline.tree.paths, *monster.encoder.own_names))
    return list(declaration.sides)[index]


def _readable_origin(run: StrPath, keys: Keys, may_read: _MayRead) -> Origin:
    workload, stored = open_run(run, keys)
    config = workload.config
    if not (isinstance(config, GameRun) and has_game_network(config, stored.checkpoint)):
        raise BadInput(f"{run} is not a monster: it has not trained a game's own network.")
    config = config.with_kept_files(stored.source, keys)
    files = config.rules.file, *map(config.env.kwargs.get, declared("kept_arguments"))
    for file in filter(None, files):
        is_a_path = "/" in str(file) or Path(str(file)).exists()  # A species may be a plain name.
        if is_a_path and ("://" in str(file) or not may_read(Path(str(file)))):
            raise BadInput(f"{run} has lost its copy of {file}, which the studio may not read.")
    return Origin.from_stored(stored, config)


def _pipeline_folder(run: RunFolder, may_read: _MayRead) -> Path | None:
    """Return the run that has the monster's teacher, or else the stage that it went on from."""
    config = run.read_config()
    teacher = (config.get("policy") or {}).get("teacher")
    if not isinstance(source := teacher or config.get("init"), str) or "://" in source:
        return None
    candidates = run.path.parent / Path(source).name, Path(source)
    found = (p for p in candidates if may_read(p.parent) and p.is_dir())
    return next((p.parent for p in found if teacher or RunFolder(p).stage_name()), None)


class Simulation:
    """A batch of fights, with one row in each array for each fight.

    After a step, `stepped` has the rows that took part, and `last` has their states and the
    monster's decisions.
    """

    def __init__(
        self,
        loaded: LoadedMonster,
        specs: Sequence[FightSpec],
        level: float = 1,
        recorded: bool = False,
    ) -> None:
        self.loaded, self.side, count = loaded, loaded.side_number, len(specs)
        self.npcs = loaded.monster.new_npcs(count, level)
        self.active, self.ticks = np.ones(count, bool), np.zeros(count, int)
        self.winners = np.full(count, Game.PLAYING)  # It stays so if the fight is cut off.
        self.returns = np.zeros((count, len(loaded.declaration.sides)))
        self._start_game(specs)
        self.recordings: list[Recording] = []
        for row, spec in enumerate(specs if recorded else ()):
            scene = {"settings": dict(spec.settings), "scenery": list(self.game.scenery(row))}
            info = FightInfo(bundle=loaded.monster.id, level=level, seed=spec.seed, **scene)
            self.recordings.append(Recording(info))

    def _start_game(self, specs: Sequence[FightSpec]) -> None:
        self.game, self._specs = self.loaded.setup.source.open(len(specs)), specs
        seeds, settings = zip(*specs, strict=True)
        self.game.reset(np.arange(len(specs)), np.array(seeds), settings)

    def default_actions(self) -> Array:
        """Return [fights, sides] actions that leave the monster free and the others scripted."""
        return np.full(self.returns.shape, Game.SCRIPT, np.int32)

    def play(self, set_actions: SetActions | None = None, on_step: _OnStep | None = None) -> Self:
        """Step until no fight is `active`, and then close the game.

        `set_actions` may overwrite the actions before each step, and `on_step` is called after it.
        """
        with wrap_user_errors("game"), ExitStack() as ending, one_thread():
            ending.callback(lambda: self.game.close())  # `keep_only` may replace the game.
            while self.active.any():
                actions = self.default_actions()
                if set_actions:
                    set_actions(self, actions)
                self.step(actions)
                if on_step:
                    on_step(self)
        return self

    def keep_only(self, rows: Array) -> None:
        """Go on with these fights alone, in a smaller game. It must be one that can copy them."""
        with closing(self.game) as whole:
            self._start_game([self._specs[row] for row in rows])
            self.game.copy_from(whole, rows)
        self.npcs, self.active, self.ticks = self.npcs[rows], self.active[rows], self.ticks[rows]
        self.winners, self.returns = self.winners[rows], self.returns[rows]
        self.recordings = [self.recordings[row] for row in rows] if self.recordings else []

    def step(self, actions: Array, states: StateBatch | None = None) -> None:
        """Play one tick. An illegal action is replaced with the side's default."""
        self.stepped = rows = np.flatnonzero(self.active)
        for side in np.flatnonzero((actions >= 0).any(0)).tolist():
            is_legal = self.game.legal(side)[np.arange(len(actions)), actions[:, side]]
            actions[~is_legal, side] = Game.SCRIPT
        states = states or observe(self.game, self.side).of_rows(self.active)
        npcs = self.npcs[rows]
        self.was_free = actions[rows, self.side] == FREE
        decided = decide(self.loaded.monster, npcs, states, actions[rows, self.side])
        self.last = states, decided
        self.npcs[rows] = npcs
        actions[rows, self.side] = decided.actions
        actions[~self.active] = Game.WAIT
        self.taken, rewards = self.game.step(actions)
        self.rewards = rewards * self.active[:, None]
        self.returns += self.rewards
        self.ticks[rows] += 1
        self.winners[rows] = self.game.outcome()[rows]
        is_cut_off = self.ticks >= self.loaded.declaration.max_steps
        self.active = self.active & (self.winners == Game.PLAYING) & ~is_cut_off
        won = rows[self.winners[rows] >= 0]
        self.returns[won, self.winners[won]] += WIN_REWARD
        if self.recordings:
            self._record(actions)

    def _record(self, actions: Array) -> None:
        states, decided = self.last
        entities = np.split(states.entities, states.counts.cumsum())
        is_scripted = (actions >= 0).sum(1) == 1
        for index, row in enumerate(self.stepped.tolist()):
            seen = states.own[index], entities[index].ravel(), states.legal[index]
            others = () if is_scripted[row] else actions[row].tolist()
            self.recordings[row].ticks.append(Tick(*seen, int(decided.actions[index]), others))
            if not self.active[row]:
                self.recordings[row].outcome = game_setup.outcome_for(self.side, self.winners[row])


def decide(monster: Monster, npcs: Array, states: StateBatch, forced: Array) -> Decisions:
    """Let the monster decide. An action that is forced on it is remembered as its own."""
    is_forced = (forced != FREE)[:, None]
    legal = np.where(is_forced, np.arange(states.legal.shape[1]) == forced[:, None], states.legal)
    legal[~legal.any(1)] = True  # This is the game's fault, and the red team reports it.
    with np.errstate(all="ignore"):
        return monster.decide(npcs, states._replace(legal=legal), np.inf, None)


def observe(game: Game, side: int) -> StateBatch:
    """Return what one side sees in every fight of the game."""
    own, entities, counts = game.state(side)
    return StateBatch(own, entities, counts, game.legal(side), np.zeros(len(own), bool))
