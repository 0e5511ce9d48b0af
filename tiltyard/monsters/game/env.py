"""A game as a Gymnasium environment, and as a vector one."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.core.seeds import TRAINING_SEEDS
from tiltyard.core.spaces.actions import MASK_KEY
from tiltyard.envs.built_in import BuiltIn
from tiltyard.envs.infos import one_of
from tiltyard.monsters.game import match
from tiltyard.monsters.game.exploits import ExploitFile
from tiltyard.monsters.game.match import Match, MatchConfig
from tiltyard.monsters.game.scenarios import ScenarioFile
from tiltyard.monsters.game.source import CheckedGame, GameSource, ReplayableGame
from tiltyard.monsters.rules.file import RuleFile
from tiltyard.runs.outputs import local_copy

_Info = dict[str, Any]

_FILES: dict[str, Any] = {"scenarios": ScenarioFile, "lore": RuleFile, "exploits": ExploitFile}


class GameEnvBase(BuiltIn):
    """What the two share. A subclass for one game names it in `find_game`."""

    metadata: _Info
    takes_rules = True
    game_arguments: tuple[str, ...] = ("game", "command", "options")

    @classmethod
    def find_game(cls, kwargs: dict[str, Any]) -> GameSource:
        return GameSource.find(*map(kwargs.get, GameEnvBase.game_arguments))

    @classmethod
    def character(cls, kwargs: dict[str, Any]) -> tuple[str, str] | None:
        """The species and its family, where the game knows of such things."""
        return None

    @classmethod
    def default_lore(cls, kwargs: dict[str, Any]) -> Path | None:
        return None

    @classmethod
    def files_to_keep(cls, kwargs: dict[str, Any]) -> dict[str, str]:
        return {key: kwargs[key].text for key in _FILES if kwargs.get(key)}

    @classmethod
    def read_files(cls, kwargs: dict[str, Any]) -> dict[str, Any]:
        known = [*cls.game_arguments, *MatchConfig._fields, "max_episode_steps", "render_mode"]
        if isinstance(kwargs.get("game"), GameSource):
            return kwargs
        cls.refuse_others(kwargs, known)
        others = {key: value for key, value in kwargs.items() if key not in cls.game_arguments}
        for key in (key for key in _FILES if others.get(key) is not None):
            if not isinstance(others[key], str | os.PathLike):
                raise BadInput(f"{key} should name one YAML file.")
            others[key] = _FILES[key].read(local_copy(others[key]))
        return others | {"game": cls.find_game(kwargs)}

    def _open(self, count: int, kwargs: dict[str, Any]) -> None:
        kwargs = dict(self.read_files(kwargs))
        rules = kwargs.get("rules", self.default_rules(kwargs))
        source = kwargs.pop("game")
        limit = kwargs.pop("max_episode_steps", None)
        self.render_mode = kwargs.pop("render_mode", None)
        if isinstance(rules, str | os.PathLike):
            rules = RuleFile.read(rules)
        for flag in (key for key in ("flat", "scripted") if kwargs.get(key) not in (None, 0, 1)):
            raise BadInput(f"env.kwargs.{flag} should be true or false.")
        game = self._host(source.open(count))
        try:
            self.match = Match(game, MatchConfig(**kwargs)._replace(rules=rules))
        except BaseException:
            game.close()
            raise
        self.match.max_steps = min(self.match.max_steps, limit or self.match.max_steps)
        self.outline, self.metrics = self.match.observer.outline, self.match.metrics
        # Lessons are the first side's: an empty arena has no players to teach.
        is_fixed = kwargs.get("lesson") or self.match.side
        self.lessons = () if is_fixed else tuple(game.declaration.lessons)
        self.metadata = self.metadata | {"render_fps": 1000 / game.declaration.tick_ms}
        actions: Any = Discrete(len(self.outline.tree.paths))
        self._spaces: tuple[Any, Any] = self.match.observer.abstraction.space, actions

    def _host(self, game: CheckedGame) -> CheckedGame:
        return game

    def set_lessons(self, names: Sequence[str]) -> None:
        """For each environment's next fights."""
        self.match.lessons = list(names)

    def _picture(self) -> Array | None:
        if self.render_mode != "rgb_array":
            return None
        if (picture := self.match.game.picture(0)) is None:
            raise BadInput("This game draws nothing: that takes a tiltyard.Game with a `picture`.")
        return picture

    def close(self, **_: Any) -> None:
        if hasattr(self, "match"):  # Gymnasium also closes one that failed to open
            self.match.game.close()


class GameEnv(GameEnvBase, gymnasium.Env[Array, Any]):
    metadata: _Info = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, **kwargs: Any) -> None:
        self._open(1, kwargs)
        self.observation_space, self.action_space = self._spaces

    def _host(self, game: CheckedGame) -> CheckedGame:
        return ReplayableGame(game)

    def save(self) -> _Info:
        """The fight as it stands, as values that `json.dump` can write."""
        return match.save_fight(self.match, 0)

    def restore(self, saved: _Info) -> tuple[Array, _Info]:
        """Returns what `reset` does."""
        match.restore_fight(self.match, 0, saved)
        return self._view()

    def _view(self) -> tuple[Array, _Info]:
        return self.match.observation.features[0].copy(), {MASK_KEY: self.action_masks()}

    def set_lesson(self, name: str) -> None:
        self.set_lessons([self.match.declaration.find("lesson", name)])

    def reset(
        self, *, seed: int | None = None, options: _Info | None = None
    ) -> tuple[Array, _Info]:
        super().reset(seed=seed)
        seed = int(self.np_random.integers(TRAINING_SEEDS)) if seed is None else seed
        self.match.begin([seed])
        return self._view()

    def step(self, action: Any) -> tuple[Array, float, bool, bool, _Info]:
        rewards, terminated, truncated, info = self.match.step(np.array([action]))
        told = {key: value.item() for key, value in one_of(info, 0, 1).items()}
        seen, told[MASK_KEY] = self.match.observation.features[0].copy(), self.action_masks()
        return seen, rewards.item(), terminated.item(), truncated.item(), told

    def action_masks(self) -> Array:
        return np.array(self.match.observation.masks[0])

    def render(self) -> Any:
        return self._picture()


class GameVectorEnv(GameEnvBase, VectorEnv[Array, Array, Array]):
    """Environment i of `reset(seed=s)` plays the fights that a `GameEnv` does with seed s + i."""

    metadata: _Info = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(self, num_envs: int = 1, **kwargs: Any) -> None:
        self._open(num_envs, kwargs)
        self.num_envs = num_envs
        self.single_observation_space, self.single_action_space = self._spaces
        self.observation_space, self.action_space = (
            batch_space(one, num_envs) for one in self._spaces
        )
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
        *found, info = self.match.step(np.asarray(actions), self._next_seeds(self.match.over))
        view = self.match.observation
        return view.features, *found, info | {MASK_KEY: view.masks.copy()}  # type: ignore[return-value]

    def render(self) -> Any:
        return None if (picture := self._picture()) is None else (picture,)
