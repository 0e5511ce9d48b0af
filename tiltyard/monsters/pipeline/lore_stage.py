"""The stage `lore`, which reads lore as `generate` does, but never restores or replays a fight."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from tiltyard.core.errors import BadInput, count_noun
from tiltyard.loop.config import StageConfig
from tiltyard.monsters.bundles.game_setup import GameSetup
from tiltyard.monsters.lore import dossier
from tiltyard.monsters.lore.dossier import LoreConfig
from tiltyard.monsters.lore.readings import default_decisions_path
from tiltyard.monsters.pipeline.generate import DOSSIER
from tiltyard.monsters.pipeline.planner_stages import PlannerStage, StageRecorder
from tiltyard.monsters.teachers.questions import TeachersConfig
from tiltyard.monsters.workloads.config import GameConfig
from tiltyard.runs.files import to_json, write_atomically
from tiltyard.runs.folder import RunFolder
from tiltyard.training.console import Console
from tiltyard.training.launch import Site
from tiltyard.workloads.estimate import Duration, Estimate

_READING_SECONDS = 120  # This is a guess, for estimates.


class LoreRun(GameConfig, StageConfig):
    """The config of the stage `lore`."""

    lore: LoreConfig
    teachers: TeachersConfig


class LoreStage(PlannerStage):
    """Reads the lore into a dossier, and hands its behaviours to the next stage."""

    config_type = LoreRun
    config: LoreRun

    def check(self) -> None:
        self._checked_game()

    def _checked_game(self) -> GameSetup:
        self.config.refuse_held_out()
        game = GameSetup.find(self.config.env, self.config.rules)
        with dossier.open_lore(self.config.lore, game):
            dossier.load_decisions(self.config.lore, game)
        return game

    def run(self, console: Console, site: Site) -> dict[str, Any]:
        config, folder, game = self.config, self._folder, self._checked_game()
        notify = partial(console.log_event, "note")
        contents = dossier.build_dossier(config.lore, config.teachers, game, notify)
        game = game.with_lore(contents["as_rules"])
        rules, behaviours = game.match_config.rules, game.match_config.lore
        folder.write_config(config.with_digests(game.files, rules).to_values(), self._origin)
        write_atomically(folder.path / DOSSIER, to_json(contents, indent=1))
        for name, text in game.files_to_keep.items():
            folder.keep(name, text)
        recorder = StageRecorder(folder, "lore", console)
        recorder.page_values |= {"dossier": contents, "parts": dossier.DOSSIER_SECTIONS}
        recorder.update(policy="lore", env=f"the {game.species} in {game.declaration.name}")
        with recorder.running():
            for kind, line in dossier.reading_lines(contents):
                console.log_event(kind, line)
            for caution in dossier.dossier_warnings(contents):
                recorder.log_event("warning", caution)
            if not behaviours:
                raise BadInput(
                    f"The {game.species} has no habit to be trained to keep. Give lore.store, "
                    "reword the lore, or add its words to the game's glossary, and then resume."
                )
        notify(f"The {game.species} has {count_noun(len(behaviours.rules), 'habit')} to keep.")
        return recorder.status

    def estimate(self) -> Estimate:
        rules = self._checked_game().match_config.rules
        decisions = default_decisions_path(self.config.lore.store)  # A job looks in the same place.
        return _LoreEstimate(
            config=self.config,
            rules_version=rules.version if rules else None,
            side_files={"lore.readings": str(decisions)} if decisions.is_file() else {},
        )


@dataclass(frozen=True, kw_only=True)
class _LoreEstimate(Estimate):
    def is_as_fast_as(self, stored: Mapping[str, Any]) -> bool:
        return "lore" in stored and "generate" not in stored

    def duration(self, gpus: int, like: RunFolder | None) -> Duration:
        return Duration(_READING_SECONDS, "guessed")
