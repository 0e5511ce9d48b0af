"""A game as a Gymnasium environment, and as a vector one."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.core.seeds import TRAINING_SEEDS
from tiltyard.core.spaces.layouts import MASK_KEY
from tiltyard.envs.instances import Copier
from tiltyard.envs.source import BuiltIn, EnvSource
from tiltyard.monsters.game.exploits import ExploitFile
from tiltyard.monsters.game.match import Match, MatchConfig, restore_fight, save_fight
from tiltyard.monsters.game.scenarios import ScenarioFile, held_out_part
from tiltyard.monsters.game.source import GameSource, ReplayableGame
from tiltyard.monsters.rules.file import RuleFile, RulesConfig
from tiltyard.runs.store import local_copy

_Info = dict[str, Any]
_FILES: dict[str, Any] = {"scenarios": ScenarioFile, "lore": RuleFile, "exploits": ExploitFile}
_OTHER_ARGUMENTS = ("held_out", "max_episode_steps", "render_mode")


class GameDefaults(NamedTuple):
    """What a built-in game comes with. A user's own game has none of it."""

    rules: Path | None = None
    lore: Path | None = None
    species: str | None = None
    family: str | None = None


class GameEnvBase(BuiltIn):
    """What the single and the vector environment share. A subclass may override `find_game`."""

    metadata: _Info
    game_arguments: tuple[str, ...] = ("game", "command", "options", "listen")

    @classmethod
    def find_game(cls, kwargs: dict[str, Any]) -> GameSource:
        """Return the game that the environment's arguments name."""
        return GameSource.find(*map(kwargs.get, GameEnvBase.game_arguments))

    @classmethod
    def defaults(cls, kwargs: dict[str, Any]) -> GameDefaults:
        """Return what the game comes with, for the side that the arguments name."""
        return GameDefaults()

    @classmethod
    def files_to_keep(cls, kwargs: dict[str, Any]) -> dict[str, str]:
        """Return the text of each argument's file, which a run keeps a copy of."""
        return {key: kwargs[key].text for key in _FILES if kwargs.get(key)}

    @classmethod
    def read_files(cls, kwargs: dict[str, Any]) -> dict[str, Any]:
        known = [*cls.game_arguments, *MatchConfig._fields, *_OTHER_ARGUMENTS]
        if isinstance(kwargs.get("game"), GameSource):
            return kwargs
        cls.refuse_others(kwargs, known)
        others = {key: value for key, value in kwargs.items() if key not in cls.game_arguments}
        for key in (key for key in _FILES if others.get(key) is not None):
            if not isinstance(others[key], str | os.PathLike):
                raise BadInput(f"{key} should name one YAML file.")
            others[key] = _FILES[key].read(local_copy(others[key]))
        if (held_out := others.pop("held_out", None)) not in (None, 0, 1):
            raise BadInput("env.kwargs.held_out should be true or false.")
        if held_out:
            others["scenarios"] = held_out_part(others.get("scenarios"))
        return others | {"game": cls.find_game(kwargs)}

    def _open(self, count: int, kwargs: dict[str, Any], *, saves: bool) -> None:
        kwargs = dict(self.read_files(kwargs))
        rules = kwargs.get("rules", self.defaults(kwargs).rules)
        source = kwargs.pop("game")
        limit = kwargs.pop("max_episode_steps", None)
        self.render_mode = kwargs.pop("render_mode", None)
        if isinstance(rules, str | os.PathLike):
            rules = RuleFile.read(rules)
        flags = "flat", "stagger", "scripted", "hard_lore"
        for flag in (key for key in flags if kwargs.get(key) not in (None, 0, 1)):
            raise BadInput(f"env.kwargs.{flag} should be true or false.")
        config = MatchConfig(**kwargs)._replace(rules=rules)
        self.most_envs = source.most_fights()
        game = source.open(count)
        self.match = Match.owning(ReplayableGame(game) if saves else game, config)
        self.match.max_steps = min(self.match.max_steps, limit or self.match.max_steps)
        self.outline, self.metrics = self.match.observer.outline, self.match.metrics
        self.opponent_draw = self.match.perturbations and self.match.perturbations.draw
        # Only the first side has a curriculum: in the first lesson, the others may be absent.
        is_fixed = kwargs.get("lesson") or self.match.side
        self.lessons = () if is_fixed else tuple(game.declaration.lessons)
        self.metadata = self.metadata | {"render_fps": 1000 / game.declaration.tick_ms}
        actions: Any = Discrete(len(self.outline.tree.paths))
        self._spaces: tuple[Any, Any] = self.match.observer.abstraction.space, actions

    def set_lessons(self, names: Sequence[str]) -> None:
        """Set the lesson of each environment's next fights."""
        self.match.lessons = list(names)

    def rest(self) -> None:
        self.match.game.rest()

    def _picture(self) -> Array | None:
        if self.render_mode != "rgb_array":
            return None
        if (picture := self.match.game.picture(0)) is None:
            raise BadInput("This game draws nothing. Only a tiltyard.Game with `picture` does.")
        return picture

    def close(self, **_: Any) -> None:
        """Close the game."""
        if hasattr(self, "match"):  # Gymnasium also closes one that failed to open.
            self.match.game.close()


class GameEnv(GameEnvBase, gymnasium.Env[Array, Any]):
    """`tiltyard/Game-v0`: one fight at a time of any game, with its action mask in `info`."""

    metadata: _Info = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, **kwargs: Any) -> None:
        self._open(1, kwargs, saves=True)
        self.observation_space, self.action_space = self._spaces

    def save(self) -> _Info:
        """Return the fight as it stands, as values that `json.dump` can write."""
        return save_fight(self.match, 0)

    def restore(self, saved: _Info) -> tuple[Array, _Info]:
        """Go back to a saved fight, and return the observation and `info`, as `reset` does."""
        restore_fight(self.match, 0, saved)
        return self._observe()

    def _observe(self) -> tuple[Array, _Info]:
        return self.match.observation.features[0].copy(), {MASK_KEY: self.action_masks()}

    def set_lesson(self, name: str) -> None:
        """Set the lesson of the next fights."""
        self.set_lessons([self.match.declaration.find("lesson", name)])

    def reset(
        self, *, seed: int | None = None, options: _Info | None = None
    ) -> tuple[Array, _Info]:
        super().reset(seed=seed)
        seed = int(self.np_random.integers(TRAINING_SEEDS)) if seed is None else seed
        self.match.begin([seed])
        return self._observe()

    def step(self, action: Any) -> tuple[Array, float, bool, bool, _Info]:
        rewards, terminated, truncated, info = self.match.step(np.array([action]))
        info = self.match.info_of(info, 0)
        observation, mask_info = self._observe()
        return observation, rewards.item(), terminated.item(), truncated.item(), info | mask_info

    def action_masks(self) -> Array:
        """Return which actions are allowed now, as sb3-contrib's `MaskablePPO` expects."""
        return np.array(self.match.observation.masks[0])

    def render(self) -> Any:
        return self._picture()


class GameVectorEnv(GameEnvBase, VectorEnv[Array, Array, Array]):
    """A batch of fights. After `reset(seed=s)`, row i plays as a `GameEnv` with seed s + i."""

    metadata: _Info = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(self, num_envs: int = 1, **kwargs: Any) -> None:
        self._open(num_envs, kwargs, saves=False)
        self.num_envs = num_envs
        self.single_observation_space, self.single_action_space = self._spaces
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._rngs = np.random.default_rng().spawn(num_envs)

    def reset(
        self, *, seed: int | None = None, options: _Info | None = None
    ) -> tuple[Array, _Info]:
        super().reset(seed=seed)
        rows = np.arange(self.num_envs)
        seeds = self._next_seeds(rows) if seed is None else range(seed, seed + self.num_envs)
        if seed is not None:
            self._rngs = list(map(np.random.default_rng, seeds))
        self.match.begin(seeds)
        return self.match.observation.features, {MASK_KEY: self.match.observation.masks.copy()}

    def _next_seeds(self, rows: Array) -> list[int]:
        return [int(self._rngs[row].integers(TRAINING_SEEDS)) for row in rows.tolist()]

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, _Info]:
        *results, info = self.match.step(np.asarray(actions), self._next_seeds(self.match.over))
        seen = self.match.observation
        return seen.features, *results, info | {MASK_KEY: seen.masks.copy()}  # type: ignore[return-value]

    def render(self) -> Any:
        return None if (picture := self._picture()) is None else (picture,)


def game_class(source: EnvSource) -> type[GameEnvBase]:
    """Return the class of a game's environment, and refuse any other environment."""
    if isinstance(source.maker, Copier):
        raise BadInput(
            "A run records a game's rules and files, so env.id cannot be an instance of one. "
            "Give its id, such as tiltyard/Arena-v0, and env.kwargs."
        )
    if not issubclass(source.built_in, GameEnvBase):
        raise BadInput(f"Rules are for a game, such as tiltyard/Arena-v0, not {source.name}.")
    return source.built_in


def with_rules(source: EnvSource, config: RulesConfig) -> EnvSource:
    """Return a game's source with the rules that `config` names, or else the game's own."""
    if not (issubclass(source.built_in, GameEnvBase) or config.file or config.trusted_key):
        return source  # Whoever needs a game will say that this is none.
    default = game_class(source).defaults(source.kwargs).rules
    if "rules" in source.kwargs:
        raise BadInput("Give the rules as rules.file, so that the run records them.")
    return replace(source, kwargs=source.kwargs | {"rules": config.read_file(default)})
