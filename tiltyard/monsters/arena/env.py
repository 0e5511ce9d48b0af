"""The arena as a `Game`, and as Gymnasium environments."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.monsters.arena import simulator, state
from tiltyard.monsters.arena.behaviour import Order, tabulate_actions
from tiltyard.monsters.arena.species import read_species
from tiltyard.monsters.arena.state import FIGHT, UNIT, UNITS, Scene, tabulate_fighters
from tiltyard.monsters.game.declaration import read_declaration
from tiltyard.monsters.game.env import GameDefaults, GameEnv, GameEnvBase, GameVectorEnv
from tiltyard.monsters.game.interface import Game, GameState
from tiltyard.monsters.game.source import GameSource


class Arena(Game):
    """The built-in game, in which a monster of any species fights up to four players."""

    def __init__(self, count: int, species: Any = "vampire") -> None:
        self.species = read_species(species)
        self._side = read_declaration(self.declare()).sides["monster"]
        self._actions = tabulate_actions(self._side.actions)
        self.fights = np.zeros(count, FIGHT)
        self.units = np.zeros((count, UNITS), UNIT)
        self.fights["outcome"], self.units["most_health"] = Game.DRAW, 1
        self._tables = self.fights, self.units, *tabulate_fighters(self.species)
        features = self._side.features
        self._state = GameState(
            np.zeros((count, len(features.own_ranges)), np.float32),
            np.zeros((count * UNITS, len(features.entity)), np.float32),
            np.zeros(count, np.int32),
        )

    def declare(self) -> str:
        return Path(__file__).with_name("game.yaml").read_text("utf-8")

    def reset(self, fights: Array, seeds: Array, settings: Sequence[Mapping[str, float]]) -> None:
        self.fights[fights], self.units[fights] = np.zeros((), FIGHT), np.zeros((), UNIT)
        values = np.array([[row[name] for name in simulator.SETTINGS] for row in settings], float)
        simulator.reset(self._tables, fights.astype(np.int64), seeds.astype(np.int64), values)

    def state(self, side: int) -> GameState:
        total = simulator.observe(self._tables, side, *self._state)
        return self._state._replace(entities=self._state.entities[:total])

    def legal(self, side: int) -> Array:
        if side:
            return np.ones((len(self.fights), len(Order)), bool)
        legal = np.empty((len(self.fights), len(self._actions)), bool)
        simulator.find_legal(self._tables, self._actions, legal)
        return legal

    def step(self, actions: Array) -> tuple[Array, Array]:
        taken = actions.astype(np.int32)
        rewards = np.zeros(actions.shape, np.float32)
        if taken.min() < Game.WAIT or taken[:, 0].max() >= len(self._actions):
            raise BadInput(
                f"The monster's actions are numbered from 0 to {len(self._actions) - 1}."
            )
        simulator.step(self._tables, self._actions, taken, rewards)
        return taken, rewards

    def outcome(self) -> Array:
        return self.fights["outcome"]

    def save(self, fight: int) -> bytes:
        return state.fight_to_json(self.species.name, self.fights[fight], self.units[fight])

    def restore(self, fight: int, saved: bytes) -> None:
        species, *records = state.fight_from_json(saved)
        if species != self.species.name:
            raise BadInput(f"That fight is a {species!s:.80}'s, not a {self.species.name}'s.")
        self.fights[fight], self.units[fight] = records

    def copy_from(self, other: Self, fights: Array) -> bool:
        for ours, theirs in ((self.fights, other.fights), (self.units, other.units)):
            as_bytes = [table.view(np.uint8).reshape(len(table), -1) for table in (ours, theirs)]
            as_bytes[0][: len(fights)] = as_bytes[1][fights]  # Copying by field is far slower.
        return True

    def edit(self, fight: int, side: int, entity: int, feature: str, value: float) -> bool:
        return side == 0 and state.edit_feature(self._scene(fight), entity, feature, value)

    def scenery(self, fight: int) -> Sequence[tuple[str, float, float, float]]:
        pillars = self.fights["pillars"][fight, : self.fights["pillar_count"][fight]].tolist()
        return [("pillar", x, y, radius) for x, y, radius in pillars]

    def _scene(self, fight: int) -> Scene:
        return Scene(self.fights[fight], self.units[fight], *self._tables[2:])

    def picture(self, fight: int) -> Array:
        from tiltyard.monsters.arena.render import draw

        scene = self._scene(fight)
        action = scene.fight["action"]
        doing = self._side.actions[action] if 0 <= action < len(self._actions) else ()
        return draw(scene, self.species.name, doing)


class _ArenaEnvBase(GameEnvBase):
    """A `command` or a `game` replaces the arena, so that the arena's recipes serve any game."""

    game_arguments = ("species", *GameEnvBase.game_arguments)

    @classmethod
    def defaults(cls, kwargs: dict[str, Any]) -> GameDefaults:
        is_monster = str(kwargs.get("side") or "monster").lower() == "monster"
        if not is_monster or kwargs["game"].maker is not Arena:
            return GameDefaults()
        folder, species = Path(__file__).parent, kwargs["game"].options["species"]
        return GameDefaults(folder / "rules.yaml", folder / "lore.md", species.name, species.family)

    @classmethod
    def files_to_keep(cls, kwargs: dict[str, Any]) -> dict[str, str]:
        source = kwargs["game"]
        files = {"species": source.options["species"].to_yaml()} if source.maker is Arena else {}
        return files | super().files_to_keep(kwargs)

    @classmethod
    def find_game(cls, kwargs: dict[str, Any]) -> GameSource:
        if all(kwargs.get(key) is None for key in GameEnvBase.game_arguments):
            return GameSource(Arena, {"species": read_species(kwargs.get("species") or "vampire")})
        if kwargs.get("species") is not None:
            raise BadInput(
                "env.kwargs.species is the arena's. Another game has env.kwargs.options."
            )
        return super().find_game(kwargs)


class ArenaEnv(_ArenaEnvBase, GameEnv):
    """`tiltyard/Arena-v0`, with one fight at a time."""


class ArenaVectorEnv(_ArenaEnvBase, GameVectorEnv):
    """`tiltyard/Arena-v0` as a vector environment."""
