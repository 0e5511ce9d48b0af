"""A game, and the terms on which it is played: enough for any process to fight in it."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

from tiltyard.core.errors import BadInput, wrap_user_errors
from tiltyard.envs.finding import find_source
from tiltyard.envs.probe import with_rules
from tiltyard.envs.source import EnvConfig, EnvSource
from tiltyard.monsters.game import contract
from tiltyard.monsters.game.declaration import Declaration, SettingsSampler, Side
from tiltyard.monsters.game.env import GameEnvBase
from tiltyard.monsters.game.match import Match, MatchConfig
from tiltyard.monsters.game.outline import GameLayout
from tiltyard.monsters.game.scenarios import Situation, default_groups
from tiltyard.monsters.game.source import GameSource
from tiltyard.monsters.rules.file import RuleFile, RulesConfig


class Scenario(NamedTuple):
    """One fight to be played. Its seed draws the settings, and then the game's own dice."""

    name: str
    seed: int
    settings: dict[str, float]


@dataclass(frozen=True)
class GameSpec:
    source: GameSource
    match_config: MatchConfig
    declaration: Declaration
    side: Side
    outline: GameLayout
    species: str
    family: str
    files: Mapping[str, str]  # the text of each of `env.kwargs` that names one
    default_lore: Path | None

    @classmethod
    def find(cls, env: EnvConfig, rules: RulesConfig) -> Self:
        with wrap_user_errors("game"):
            return cls.of(with_rules(find_source(env), rules))

    @classmethod
    def of(cls, source: EnvSource) -> Self:
        if not issubclass(source.built_in, GameEnvBase) or source.wrappers:
            raise BadInput(
                f"A language model plays a game, with no env.wrappers: give env.id="
                f"tiltyard/Arena-v0 or tiltyard/Game-v0, not {source.name}."
            )
        game = source.kwargs["game"]
        match_config = MatchConfig.from_kwargs(source.kwargs)
        for key in ("flat", "scripted", "lesson", "max_episode_steps", "exploits", "noise"):
            if source.kwargs.get(key):
                raise BadInput(f"A language model plays the full game: drop env.kwargs.{key}.")
        with closing(game.open(1)) as opened:
            match = Match(opened, match_config)
        name, side = list(match.declaration.sides.items())[match.side]
        species, family = source.built_in.character(source.kwargs) or (name, name)
        return cls(
            source=game,
            match_config=match_config,
            declaration=match.declaration,
            side=side,
            outline=match.observer.outline,
            species=species,
            family=family,
            files=source.built_in.files_to_keep(source.kwargs),
            default_lore=source.built_in.default_lore(source.kwargs),
        )

    def require_restoring(self) -> None:
        """Refuse a game in which a step cannot be tried in a copy, or a plan be played again."""
        purpose = "The planner and its language models need to restore and replay fights"
        contract.require(self.source, self.match_config, contract.PLANNING_CHECKS, purpose)

    def with_lore(self, text: str | None) -> Self:
        """Its behaviours, as a rule file. Those of `env.kwargs.lore` stand."""
        if self.match_config.lore or not text:
            return self
        match_config = self.match_config._replace(lore=RuleFile.of(text, "the lore"))
        return replace(self, match_config=match_config, files={**self.files, "lore": text})

    @property
    def files_to_keep(self) -> dict[str, str]:
        """What a run keeps a copy of."""
        return {
            **self.files,
            **({"rules": self.match_config.rules.text} if self.match_config.rules else {}),
        }

    def open(self, count: int) -> Match:
        game = self.source.open(count)
        try:
            return Match(game, self.match_config)
        except BaseException:
            game.close()
            raise

    @cached_property
    def situations(self) -> list[Situation]:
        """In the order in which `SettingsSampler` has them."""
        if self.match_config.scenarios:
            return [one for one, _ in self.match_config.scenarios.combinations(self.declaration)]
        (place,), (difficulty,), _ = default_groups(self.declaration).values()
        opponents = self.declaration.lessons[place].opponents or ("any",)
        return [Situation(place, difficulty, players) for players in opponents]

    @cached_property
    def _draws(self) -> SettingsSampler:
        return self.match_config.settings_sampler(self.declaration)

    def situation(self, seed: int) -> Situation:
        return self.situations[self._draws.option(self.declaration.last_lesson, seed)]

    def scenario(self, seed: int) -> Scenario:
        """The fight that this seed begins in the environment too."""
        settings = self._draws(self.declaration.last_lesson, seed)
        return Scenario(f"{'/'.join(self.situation(seed))}#{seed}", seed, settings)
