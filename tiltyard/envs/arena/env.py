"""The arena as Gymnasium's environments."""

from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.envs.arena.game import Arena
from tiltyard.envs.arena.species import read_species
from tiltyard.envs.game.env import GameEnv, GameVectorEnv, Played
from tiltyard.envs.game.hosting import GameSource


class _InTheArena(Played):
    """A `command` or a `game` takes its place, so that any recipe for it serves other games too."""

    game_arguments = ("species", *Played.game_arguments)

    @classmethod
    def default_rules(cls, kwargs: dict[str, Any]) -> Path | None:
        return Path(__file__).with_name("rules.yaml") if kwargs["game"].maker is Arena else None

    @classmethod
    def find_game(cls, kwargs: dict[str, Any]) -> GameSource:
        if all(kwargs.get(key) is None for key in Played.game_arguments):
            return GameSource(Arena, {"species": read_species(kwargs.get("species") or "vampire")})
        if kwargs.get("species") is not None:
            raise BadInput(
                "env.kwargs.species is the arena's. Another game has env.kwargs.options."
            )
        return super().find_game(kwargs)


class ArenaEnv(_InTheArena, GameEnv):
    pass


class ArenaVectorEnv(_InTheArena, GameVectorEnv):
    pass
