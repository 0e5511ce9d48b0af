"""The arena as Gymnasium's environments."""

from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.envs.arena.game import Arena
from tiltyard.envs.arena.species import read_species
from tiltyard.envs.game.env import GameEnv, GameVectorEnv, Played
from tiltyard.envs.game.hosting import GameSource


class _InTheArena(Played):
    game_arguments = ("species", "command")
    default_rules = Path(__file__).with_name("rules.yaml")

    @classmethod
    def find_game(cls, kwargs: dict[str, Any]) -> GameSource:
        if "command" in kwargs:
            raise BadInput(
                "A game of your own is env.id=tiltyard/Game-v0, which the recipe `game` trains."
            )
        return GameSource(Arena, {"species": read_species(kwargs.get("species", "vampire"))})


class ArenaEnv(_InTheArena, GameEnv):
    pass


class ArenaVectorEnv(_InTheArena, GameVectorEnv):
    pass
