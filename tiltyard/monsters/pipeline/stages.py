"""What a monster's run does around its stages: its family's adapter, and those to compare with."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from tiltyard.core import seeds
from tiltyard.core.config import Section
from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Metrics, Tally
from tiltyard.envs.infos import one_of
from tiltyard.loop.config import InAnEnvironment
from tiltyard.monsters.pipeline.families import FamiliesConfig, FamilyStore, folder_name
from tiltyard.monsters.pipeline.hand_over import Before
from tiltyard.monsters.policy.game_spec import GameSpec
from tiltyard.monsters.policy.planner_dataset import read_card
from tiltyard.runs.approval_gate import approved_config
from tiltyard.runs.folder import RunFolder
from tiltyard.training.console import Console
from tiltyard.training.keys import Keys, merge, nest
from tiltyard.training.launch import launch
from tiltyard.training.recipe import Recipe, find_recipe, read_recipe
from tiltyard.training.site import Site
from tiltyard.training.stage_keys import TEXT
from tiltyard.training.stage_status import best_scores
from tiltyard.training.stages import Stage

BASELINE = "baseline"  # the folder of compare.recipe's run
_RANDOM_FIGHTS = 1024  # at most


class CompareConfig(Section):
    recipe: str | None = None  # trained after the last stage, where the first is generate
    run: str | None = None  # one that is trained already, in its place


class Pipeline:
    def __init__(self, recipe: Recipe, overrides: Keys, stages: Sequence[Stage]) -> None:
        values = nest(recipe.keys, overrides)
        self.families = FamiliesConfig.read(values.get("families", {}), "families")
        self.compare = CompareConfig.read(values.get("compare", {}), "compare")
        self._limits = {key: one for key, one in overrides.items() if key.startswith("stop.")}
        self._stages, self._texts = stages, [one.name for one in stages if one.kind == TEXT]
        self._store = FamilyStore(self.families.store) if self.families.store else None

    def to_values(self) -> dict[str, Any]:
        return {"families": self.families.model_dump(), "compare": self.compare.model_dump()}

    def check(self, configs: Mapping[str, Mapping[str, Any]]) -> None:
        if self.families.start and not self._store:
            raise BadInput("families.start needs families.store, the folder that has the families.")
        if self._store and self._texts and self._texts[-1] in configs:
            self._store.check(configs[self._texts[-1]]["policy"], self.families.start)
        if BASELINE in configs:
            raise BadInput(f"{BASELINE} is the folder of compare.recipe: rename that stage.")
        if self.compare.run:
            other = RunFolder.existing(self.compare.run)
            approved_config(other.checkpoints.choose("best").config, other)
        elif self.compare.recipe:
            find_recipe(self.compare.recipe)

    def started(self, stage: Stage, console: Console) -> Stage:
        """The first language model, from a family's adapter."""
        start, keys = self.families.start, stage.keys
        if not (self._store and start and [stage.name] == self._texts[:1]) or keys.get("init"):
            return stage
        family, moves = _world(keys).family, read_card(keys["task.data"])["moves"]
        if (path := self._store.start(start, family, moves)) is None:
            console.tell("note", "The store has no family yet, so this one starts from nothing.")
            return stage
        console.tell("note", f"Starting from the family {path.name}.")
        return replace(stage, overrides=stage.overrides | {"init": str(path)})

    def keep_family(self, name: str, folder: RunFolder, console: Console) -> None:
        """After the last language model's stage."""
        if not (self._store and [name] == self._texts[-1:]):
            return
        world, data = _world(Before.at(folder).game()), folder.read_config()["task"]["data"]
        card = {"species": world.species, "game": world.declaration.name}
        rest = {"scores": best_scores(folder), "moves": read_card(data)["moves"]}
        earlier = self._store.list().get(folder_name(world.family))
        path = self._store.add(world.family, folder, card | rest)
        console.tell("note", f"The adapter of the family {world.family} is in {path}.")
        if earlier and earlier["species"] != world.species:
            lost = f"the {earlier['species']}'s, which is still in {earlier['run']}"
            console.tell("warning", f"It takes the place of {lost}.")

    def others(self, parent: RunFolder, console: Console, site: Site) -> list[dict[str, Any]]:
        """Rows for the comparison: random play, and then any baseline."""
        last = Before.at(parent.stage(self._stages[-1].name))
        if "eval" not in last.config or not (last.config.get("env") and last.folder.read_status()):
            return []
        episodes, seed = last.config["eval"]["episodes"], last.config["seed"]
        keys = last.game() | {"seed": seed, "eval.episodes": episodes}
        keys |= {"python_path": last.config["python_path"]}
        try:
            rows = [{"name": "random"} | _random_play(_world(keys), seed, episodes)]
        except BadInput:  # its stages play no game
            return []
        is_whole = self._stages[0].kind == "generate" and self._stages[-1].kind == "control"
        if self.compare.run:
            from tiltyard.training.stored import evaluate

            name = RunFolder.existing(self.compare.run).path.name
            return [*rows, {"name": name} | evaluate(self.compare.run, keys).metrics()]
        if not (self.compare.recipe and is_whole):
            return rows
        path, folder = find_recipe(self.compare.recipe), parent.stage(BASELINE)
        if folder.read_status().get("state") != "finished":
            console.tell("note", f"\nTo compare with: {path.stem}")
            with folder.claim(resume=folder.has_begun()):
                given = {} if folder.has_begun() else keys
                launch(read_recipe(path), given | self._limits, folder, console, site)
        return [*rows, {"name": path.stem, "page": f"{BASELINE}/report.html"} | best_scores(folder)]


def _world(keys: Keys) -> GameSpec:
    values = nest(merge(keys))
    played = InAnEnvironment.read({"env": values["env"], "rules": values.get("rules", {})}, "")
    return GameSpec.find(played.env, played.rules)


def _random_play(world: GameSpec, seed: int, episodes: int) -> Metrics:
    """Any legal action at every tick, as `eval --baseline random` takes."""
    count, first = min(episodes, _RANDOM_FIGHTS), seeds.first_evaluation_seed(seed)
    match, rng = world.open(count), seeds.generator(seed, "random play")
    tally, going = Tally(), np.ones(count, bool)
    with closing(match.game):
        match.begin(range(first, first + count))
        while going.any():
            masks = match.observation.masks
            turn = match.step((rng.random(masks.shape) * masks).argmax(1), [0] * len(match.over))
            for row in np.flatnonzero(going & (turn.terminated | turn.truncated)).tolist():
                told, going[row] = one_of(turn.info, row, count), False
                tally.add(
                    {name: told[key].item() for key, name in match.metrics.items() if key in told}
                )
    return {"episodes": count, **tally.means()}
