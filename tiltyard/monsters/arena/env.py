"""The arena as Gymnasium's environments."""

from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.monsters.arena.game import Arena
from tiltyard.monsters.arena.species import read_species
from tiltyard.monsters.game.env import GameEnv, GameVectorEnv, Played
from tiltyard.monsters.game.hosting import GameSource


class _InTheArena(Played):
    """A `command` or a `game` takes its place, so that any recipe for it serves other games too."""

    game_arguments = ("species", *Played.game_arguments)

    @classmethod
    def default_rules(cls, kwargs: dict[str, Any]) -> Path | None:
        is_monster = str(kwargs.get("side") or "monster").lower() == "monster"
        is_ours = is_monster and kwargs["game"].maker is Arena
        return Path(__file__).with_name("rules.yaml") if is_ours else None

    @classmethod
    def files_to_keep(cls, kwargs: dict[str, Any]) -> dict[str, str]:
        source = kwargs["game"]
        own = {"species": source.options["species"].to_yaml()} if source.maker is Arena else {}
        return own | super().files_to_keep(kwargs)

    @classmethod
    def character(cls, kwargs: dict[str, Any]) -> tuple[str, str] | None:
        species = kwargs["game"].options["species"] if cls.default_rules(kwargs) else None
        return species and (species.name, species.family)

    @classmethod
    def default_lore(cls, kwargs: dict[str, Any]) -> Path | None:
        return Path(__file__).with_name("lore.md") if cls.default_rules(kwargs) else None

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
