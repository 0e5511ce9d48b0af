"""Sets a finished run's stages beside random play, the planner, the ceiling and plain PPO.

If the scenarios have a part that is held out, every one of them plays it here, for the first time.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import Field

from tiltyard.core import seeds
from tiltyard.core.config import Section
from tiltyard.core.payloads import Metrics, Tally
from tiltyard.loop.stopping import raise_on_signal
from tiltyard.monsters.game.spec import GameSpec
from tiltyard.monsters.pipeline.comparison_page import Row, write_comparison
from tiltyard.runs.approval_gate import approved_config
from tiltyard.runs.folder import RunFolder
from tiltyard.training.configure import policy_keys
from tiltyard.training.console import Console
from tiltyard.training.keys import Keys, key_head, merge
from tiltyard.training.launch import Site, launch
from tiltyard.training.recipe import find_recipe, read_recipe
from tiltyard.training.stage_status import best_scores
from tiltyard.training.stored import evaluate

BASELINE, CEILING = SIDE_RUNS = "baseline", "ceiling"  # These folders lie beside the stages.
_RANDOM_FIGHTS = 1024  # at most
REFINING = "ppo-lagrangian"
_TRAINING_KEYS = ("init", "stop.", "collect.", "curriculum.enabled", "env.count", "eval.every")


class CompareConfig(Section):
    """The keys `compare.*`."""

    recipe: str | None = None  # trained in a run that goes from generate to a network
    run: str | None = None  # one that is trained already, in its place
    ceiling: bool = False
    episodes: int | None = Field(None, ge=1, le=1_000_000)  # The default is `eval.episodes`.

    def check(self) -> None:
        """Refuse a baseline that is missing, before any stage has run."""
        if self.run:
            other = RunFolder.existing(self.run)
            approved_config(other.checkpoints.choose("best").config, other)
        elif self.recipe:
            find_recipe(self.recipe)


@dataclass(frozen=True)
class Comparison:
    """Trains what a run is compared with, and then scores them all on the same fights."""

    config: CompareConfig
    folder: RunFolder
    stage: Mapping[str, Any]  # the stored config of the stage whose game is played
    game: GameSpec
    keys: Keys  # that stage's game, `seed` and `eval.episodes`
    limits: Keys  # the user's keys of `stop`, which apply to whatever is trained here
    console: Console

    def run(self, site: Site) -> list[str]:
        """Write the run's status and report, and return the lines of the table."""
        others: list[tuple[str, str]] = []
        if self.config.ceiling and not self.game.match_config.lore:
            self.console.log_event("warning", "There is no ceiling: the lore has no behaviours.")
        elif self.config.ceiling:
            self._train(CEILING, CEILING, self._refining_keys(), site)
            others.append((CEILING, CEILING))
        if self.config.recipe:
            self.train_baseline(site)
            others.append((find_recipe(self.config.recipe).stem, BASELINE))
        with raise_on_signal():
            rows = list(self._rows(others))
        self.console.clear()
        return write_comparison(self.folder, rows, self._held_out)

    def train_baseline(self, site: Site) -> None:
        """Train `compare.recipe`, unless there is none or it has finished."""
        if self.config.recipe:
            self._train(BASELINE, self.config.recipe, {}, site)

    @property
    def _held_out(self) -> list[str]:
        scenarios = self.game.match_config.scenarios
        return scenarios.held_out_groups if scenarios else []

    @property
    def _episodes(self) -> int:
        return int(self.config.episodes or self.keys["eval.episodes"])

    def _refining_keys(self) -> Keys:
        """Return how the last stage refined its network, so that the ceiling trains as long."""
        last = self.folder.stage(self.folder.stage_names()[-1])
        keys = merge(last.read_config())
        if keys.get("policy.name") != REFINING:
            return {}
        if keys.get("init"):
            keys["init"] = last.beside(keys["init"])  # The run may have moved.
        shared = policy_keys({"policy.name": "ppo"}) - {"policy.name"}
        return {
            key: value
            for key, value in keys.items()
            if key.startswith(_TRAINING_KEYS) or key_head(key) in shared
        }

    def _train(self, name: str, recipe: str, keys: Keys, site: Site) -> None:
        path, folder = find_recipe(recipe), self.folder.stage(name)
        if folder.read_status().get("state") == "finished":
            return
        given = self.limits if folder.has_begun() else self.keys | self.limits | keys
        self.console.log_event("note", f"\nTo compare with: {path.stem}")
        with folder.claim(resume=folder.has_begun()):
            callbacks, site.callbacks = site.callbacks, ()  # They are for the stages.
            launch(read_recipe(path).with_overrides(given), folder, self.console, site)
            site.callbacks = callbacks

    def _rows(self, others: Sequence[tuple[str, str]]) -> Iterator[Row]:
        game = self.game.held_out() if self._held_out else self.game
        scores = _score_random_play(game, self.keys["seed"], self._episodes)
        yield {"name": "random", "kind": "random"} | scores
        for name in self.folder.stage_names():
            if row := self._stage_row(name):
                yield {"name": name, "kind": "stage", "page": f"{name}/report.html", **row}
        for name, kind in others:
            scores = self._score_side_run(self.folder.stage(kind))
            yield {"name": name, "kind": kind, "page": f"{kind}/report.html"} | scores
        if run := self.config.run:
            other = RunFolder.existing(run)
            yield {"name": other.path.name, "kind": BASELINE} | self._score_in_this_game(other)

    def _stage_row(self, name: str) -> Row | None:
        """Return a stage's scores, or None if it has nothing that plays."""
        folder = self.folder.stage(name)
        config, episodes = folder.read_config(), self._episodes
        if "generate" in config:  # A planner may be a costly model, so a few plans get few fights.
            most = self.config.episodes or config["generate"]["scenarios"]
            scores = self._score(folder, min(episodes, most))
            return scores | {"name": "planner", "kind": "planner", "reward": scores["mean_return"]}
        if "policy" not in config:
            return None
        scores = self._score(folder, episodes)
        if "task" in config:  # Its return is the verifier's reward.
            return scores | {"reward": scores.get("mean_return")}
        # A network writes no text, so only its move can be alike.
        return scores | {"similarity": None, "same_move": scores.get("similarity")}

    def _score_side_run(self, run: RunFolder) -> dict[str, Any]:
        if _plays_same_game(run.read_config(), self.stage):
            return self._score(run, self._episodes)
        warning = f"The game has changed since {run.location} began. To train it again, remove it."
        self.console.log_event("warning", warning)
        return self._score_in_this_game(run)

    def _score_in_this_game(self, run: RunFolder) -> dict[str, Any]:
        return dict(evaluate(run.location, self.keys | self._fights(self._episodes)).metrics())

    def _score(self, run: RunFolder, episodes: int) -> dict[str, Any]:
        """Play the fights of the comparison, unless the run was evaluated on them in training."""
        if not self._held_out and (stored := best_scores(run)).get("episodes") == episodes:
            return stored
        self.console.show_status(f"Comparing: {run.path.name} plays {episodes:,} fights")
        return dict(evaluate(run.location, self._fights(episodes)).metrics())

    def _fights(self, episodes: int) -> Keys:
        keys = {"seed": self.keys["seed"], "eval.episodes": episodes}
        if self._held_out:
            keys["env.kwargs.scenarios"] = self.keys["env.kwargs.scenarios"]
            keys["env.kwargs.held_out"] = True
        return keys


def _plays_same_game(config: Mapping[str, Any], stage: Mapping[str, Any]) -> bool:
    """Say whether a run has the stage's files, rules and settings, which a resume may change."""

    def game_of(values: Mapping[str, Any]) -> Keys:
        env, used = values["env"], values.get("rules", {}).get("used") or {}
        # A species is written anew whenever it is read, so its copy has another digest.
        files = (env.get("files") or {}) | {"species": None}
        game = {"files": files, "settings": env["kwargs"].get("settings")}
        return merge(game) | {"rules": used.get("sha256"), "seed": values["seed"]}

    ours = game_of(config)
    return all(ours.get(key) == value for key, value in game_of(stage).items() if value)


def _score_random_play(game: GameSpec, seed: int, episodes: int) -> Metrics:
    """Score a random legal action at every tick, as `eval --baseline random` does."""
    count, first = min(episodes, _RANDOM_FIGHTS), seeds.first_evaluation_seed(seed)
    match, rng = game.open(count), seeds.generator(seed, "random play")
    tally, going = Tally(), np.ones(count, bool)
    with closing(match.game):
        match.begin(range(first, first + count))
        while going.any():
            masks = match.observation.masks
            turn = match.step((rng.random(masks.shape) * masks).argmax(1), [0] * len(match.over))
            for row in np.flatnonzero(going & (turn.terminated | turn.truncated)).tolist():
                tally.add(match.metrics_of(turn.info, row))
                going[row] = False
    return {"episodes": count, **tally.means()}
