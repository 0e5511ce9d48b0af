"""A picklable description of a game and how it is played, from which any process can open it."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

from tiltyard.core.errors import BadInput, wrap_user_errors
from tiltyard.envs.source import EnvConfig, EnvSource, find_source
from tiltyard.monsters.game import contract
from tiltyard.monsters.game.declaration import Declaration, Side
from tiltyard.monsters.game.env import GameEnvBase, game_class, with_rules
from tiltyard.monsters.game.match import Match, MatchConfig
from tiltyard.monsters.game.observations import Observer
from tiltyard.monsters.game.outline import GameLayout
from tiltyard.monsters.game.scenarios import (
    SettingsSampler,
    Situation,
    default_groups,
    held_out_part,
)
from tiltyard.monsters.game.source import GameSource
from tiltyard.monsters.rules.file import RuleFile, RulesConfig


class Scenario(NamedTuple):
    """One fight to be played. Its seed drew its settings, and also seeds the game."""

    name: str
    seed: int
    settings: dict[str, float]


@dataclass(frozen=True)
class GameSpec:
    """A game, with the side, species, rules and lore that a run's config chooses in it."""

    source: GameSource
    match_config: MatchConfig
    declaration_text: str
    declaration: Declaration
    side_name: str
    observer: Observer
    species: str
    family: str
    files: Mapping[str, str]  # the text of each of `env.kwargs` that names one
    default_lore: Path | None

    @classmethod
    def find(cls, env: EnvConfig, rules: RulesConfig) -> Self:
        """Return the game that the keys `env.*` and `rules.*` name."""
        with wrap_user_errors("game"):
            return cls.of(with_rules(find_source(env), rules))

    @classmethod
    def of(cls, source: EnvSource) -> Self:
        """Open an environment's game, read its declaration, and close it again."""
        cls._check_source(source)
        env_class, kwargs = game_class(source), source.kwargs
        match_config = MatchConfig.from_kwargs(kwargs)
        with closing(kwargs["game"].open(1)) as game:
            match, declaration_text = Match(game, match_config), game.declare()
        side = list(match.declaration.sides)[match.side]
        defaults = env_class.defaults(kwargs)
        return cls(
            source=kwargs["game"],
            match_config=match_config,
            declaration_text=declaration_text,
            declaration=match.declaration,
            side_name=side,
            observer=match.observer,
            species=defaults.species or side,
            family=defaults.family or side,
            files=env_class.files_to_keep(kwargs),
            default_lore=defaults.lore,
        )

    @staticmethod
    def _check_source(source: EnvSource) -> None:
        """Refuse what a planner or a language model cannot play. A network's game allows more."""
        if not issubclass(source.built_in, GameEnvBase) or source.wrappers:
            raise BadInput(
                f"A language model plays a game, with no env.wrappers: give env.id="
                f"tiltyard/Arena-v0 or tiltyard/Game-v0, not {source.name}."
            )
        easing = "flat", "scripted", "lesson", "max_episode_steps", "hard_lore"
        for key in (*easing, "exploits", "noise"):
            if source.kwargs.get(key):
                raise BadInput(f"A language model plays the full game: drop env.kwargs.{key}.")

    @property
    def side(self) -> Side:
        """The declaration of the monster's side."""
        return self.declaration.sides[self.side_name]

    @property
    def outline(self) -> GameLayout:
        """The layout of that side's observations and actions."""
        return self.observer.outline

    def require_restoring(self) -> None:
        """Refuse a game in which a step cannot be tried in a copy, or a plan be played again."""
        purpose = "The planner and its language models need to restore and replay fights"
        contract.require(self.source, self.match_config, contract.PLANNING_CHECKS, purpose)

    def with_lore(self, text: str | None) -> Self:
        """Return the spec with these behaviours, unless `env.kwargs.lore` has given some."""
        if self.match_config.lore or not text:
            return self
        match_config = self.match_config._replace(lore=RuleFile.of(text, "the lore"))
        return replace(self, match_config=match_config, files={**self.files, "lore": text})

    def held_out(self) -> Self:
        """Return the spec that plays the held-out part of its scenarios."""
        scenarios = held_out_part(self.match_config.scenarios)
        return replace(self, match_config=self.match_config._replace(scenarios=scenarios))

    @property
    def files_to_keep(self) -> dict[str, str]:
        """The texts that a run keeps a copy of, by their keys."""
        rules = self.match_config.rules
        return {**self.files, **({"rules": rules.text} if rules else {})}

    def open(self, count: int) -> Match:
        """Start the game, and return a match of `count` fights."""
        return Match.owning(self.source.open(count), self.match_config)

    @cached_property
    def situations(self) -> list[Situation]:
        """Every situation, in the order in which `SettingsSampler` numbers them."""
        if scenarios := self.match_config.scenarios:
            return [situation for situation, _ in scenarios.combinations(self.declaration)]
        (place,), (difficulty,), _ = default_groups(self.declaration).values()
        opponents = self.declaration.lessons[place].opponents or ("any",)
        return [Situation(place, difficulty, players) for players in opponents]

    @cached_property
    def _sampler(self) -> SettingsSampler:
        return self.match_config.settings_sampler(self.declaration)

    def situation(self, seed: int) -> Situation:
        """Return the situation that a seed draws."""
        return self.situations[self._sampler.option(self.declaration.last_lesson, seed)]

    def scenario(self, seed: int) -> Scenario:
        """Return the fight that a seed begins, which is the same as in the environment."""
        settings = self._sampler(self.declaration.last_lesson, seed)
        return Scenario(f"{'/'.join(self.situation(seed))}#{seed}", seed, settings)
