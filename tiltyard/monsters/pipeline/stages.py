"""A monster's pipeline, whose stages hand on a game, data, weights or a teacher.

At the end, it sets the stages beside random play, the planner and plain PPO.
"""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from tiltyard.core.errors import BadInput, Stopped
from tiltyard.loop.local import Globals
from tiltyard.monsters.game.spec import GameSpec
from tiltyard.monsters.pipeline.comparison import REFINING, SIDE_RUNS, CompareConfig, Comparison
from tiltyard.monsters.pipeline.families import FamiliesConfig, FamilyStore, folder_name
from tiltyard.monsters.pipeline.generate import GenerateStage
from tiltyard.monsters.pipeline.lore_stage import LoreStage
from tiltyard.monsters.pipeline.planner_stages import CurateStage, PlannerStage
from tiltyard.monsters.policy.game_task import read_card
from tiltyard.monsters.teachers.trajectories import FILE
from tiltyard.monsters.workloads.config import GameConfig
from tiltyard.monsters.workloads.text import GameLanguageModel, GameTextRun
from tiltyard.policies.lm.blueprint import trained_shapes
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.paths import join_location
from tiltyard.training import pipeline
from tiltyard.training.configure import (
    configure,
    kept_file_names,
    policy_keys,
    relocate_stage_inputs,
)
from tiltyard.training.console import Console
from tiltyard.training.keys import Keys, key_head, merge, nest
from tiltyard.training.launch import Site, check_observers
from tiltyard.training.pipeline import CheckedStage, Pipeline, PreviousStage, Stage, stage_of
from tiltyard.training.recipe import Recipe
from tiltyard.training.stage_status import best_scores
from tiltyard.workloads.base import Workload, find_manifest
from tiltyard.workloads.estimate import Estimate

_PLANNER_STAGES: dict[str, type[PlannerStage]] = {
    "generate": GenerateStage,
    "curate": CurateStage,
    "lore": LoreStage,  # This is last, since generate's config has a section of this name too.
}
_TEXT, _CONTROL = _TRAINING = "text", "control"
# These kinds of stage take a key or a section. Every kind takes the others.
_TAKERS = {
    **dict.fromkeys(("lore", "teachers"), ("generate", "lore")),
    "generate": ("generate",),
    **dict.fromkeys(("seed", "eval.episodes"), ("generate", *_TRAINING)),
    **dict.fromkeys(("policy", "collect", "learner", "eval", "checkpoint", "stop"), _TRAINING),
    **dict.fromkeys(("task", "policy.model", "policy.model_kwargs", "eval.samples"), (_TEXT,)),
    **dict.fromkeys(("curriculum", "eval.max_steps"), (_CONTROL,)),
    **dict.fromkeys(("targets", "callbacks", "track"), _TRAINING),
    "samples": (_TEXT,),
    "curate": ("curate",),
    "families": (),  # These two are the whole run's.
    "compare": (),
}
# Each kind of stage takes this key from a stage of that kind. For control, only distil does.
_INPUTS = {
    "curate": ("curate.data", "generate"),
    _TEXT: ("task.data", "curate"),
    _CONTROL: ("policy.teacher", _TEXT),
}
_GAME_KEYS = ("env.id", "env.module", "env.kwargs.", "rules.file", "rules.penalty")
_FIGHT_KEYS = (*_GAME_KEYS, "seed")
_USUAL_POLICIES = ("sft", "srl", "rlvr", "expert-iteration", "distil", REFINING)


def make_monster_pipeline(recipe: Recipe) -> Pipeline:
    """Return a `MonsterPipeline` if the recipe has stages of several kinds, even if few run now."""
    kinds = {_kind(stage_of(recipe, name)) for name in recipe.stage_names()}
    is_mixed = len(kinds) > 1 or {*kinds, *recipe.listed_stages()} & _PLANNER_STAGES.keys()
    return MonsterPipeline(recipe) if is_mixed else Pipeline(recipe)


class MonsterPipeline(Pipeline):
    """Runs generate, curate, a language model's stages and a network's, and then compares them."""

    def __init__(self, recipe: Recipe) -> None:
        self._kinds = {name: _kind(stage_of(recipe, name)) for name in recipe.stage_names()}
        super().__init__(recipe)
        values = nest(recipe.keys)
        self._families = FamiliesConfig.read(values.get("families", {}), "families")
        self._compare = CompareConfig.read(values.get("compare", {}), "compare")
        self._store = FamilyStore(self._families.store) if self._families.store else None
        self._folder: RunFolder | None = None
        self._texts = [name for name, kind in self._kinds.items() if kind == _TEXT]

    def run(
        self, folder: RunFolder, console: Console, site: Site, only: str | None = None
    ) -> dict[str, Any]:
        self._folder = None if only else folder  # A stage that runs alone trains no baseline.
        return super().run(folder, console, site, only)

    def workloads(self) -> list[Workload[Any]]:
        if len(self.stages) > 1 or self._kinds[self.names[0]] in _PLANNER_STAGES:
            raise BadInput("Sweep one training stage of it, as in stages=[rlvr] init=RUN/srl.")
        nowhere = RunFolder(os.devnull)
        return [configure(self._hand_over(self.stages[0], None, nowhere).recipe, nowhere)[0]]

    def _split_stages(self) -> list[Stage]:
        """A common key skips the stages of a kind, or with a policy, that has no use for it."""
        stages = [stage_of(self.recipe, name) for name in self._kinds]
        trained = [stage for stage in stages if self._kinds[stage.name] in _TRAINING]
        known = {stage.name: policy_keys(stage.recipe.keys) for stage in trained}
        usual = (policy_keys({"policy.name": name}) for name in _USUAL_POLICIES)
        anywhere = set().union(*known.values(), *usual)
        written = self.recipe.own | self.recipe.overrides
        pruned = []
        for stage in stages:
            kind, lacking = self._kinds[stage.name], anywhere - known.get(stage.name, set())
            keys = stage.recipe.keys
            others = {key for key in keys if key_head(key) in lacking or not _takes(kind, key)}
            for key in (key for key in others if f"stages.{stage.name}.{key}" in written):
                raise BadInput(f"The stage {stage.name} takes no {key}.")
            pruned.append(pipeline.without_keys(stage, lacking | set(map(key_head, others))))
        return pruned

    def _shared_config(self, configs: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
        if self._families.start and not self._store:
            raise BadInput("families.start needs families.store, the folder that has the families.")
        if self._store and self._texts and self._texts[-1] in configs:
            self._store.check(configs[self._texts[-1]]["policy"], self._families.start)
        for name in (name for name in SIDE_RUNS if name in configs):
            raise BadInput(f"{name} is the folder of a run to compare with: rename that stage.")
        self._compare.check()
        return {"families": self._families.model_dump(), "compare": self._compare.model_dump()}

    def _hand_over(self, stage: Stage, previous: PreviousStage | None, folder: RunFolder) -> Stage:
        """Add what the stage takes from its `init`, or else from the stage before it.

        The user's keys win. A stage that has begun has all of this in its own config.
        """
        keys, kind = stage.recipe.keys, self._kinds[stage.name]
        recipe = stage.recipe.without(lambda key: key == "init")
        # Lore that has just been read takes the place of the lore of an `init`.
        read = _game_keys(previous) if previous and _stored_kind(previous.config) == "lore" else {}
        if not folder.has_begun() and keys.get("init"):
            previous = PreviousStage.at(RunFolder.existing(str(keys["init"])))
        if folder.has_begun() or previous is None:
            return Stage(stage.name, recipe)
        if kind == "generate":
            raise BadInput("It comes first, and takes no init. For weights, give families.start.")
        if kind == "lore":
            raise BadInput("It comes first, and takes no init. Give stages.refine.init.")
        handed = _input_keys(kind, keys, previous) | _game_keys(previous) | read
        if any(keys.get(f"env.kwargs.{key}") for key in ("command", "game", "listen")):
            handed.pop("env.kwargs.species", None)
        recipe, earlier = recipe.with_defaults(handed), _stored_kind(previous.config)
        is_taught = earlier == _TEXT and keys.get("policy.name") == "distil"
        if earlier in _TRAINING and kind in _TRAINING and not is_taught:
            recipe = recipe.with_overrides({"init": str(previous.folder.location)})
        return Stage(stage.name, recipe)

    def _as_planned(self, stage: Stage, previous: PreviousStage | None, folder: RunFolder) -> Stage:
        return self._hand_over(stage, previous, folder)

    def _check_stage(
        self, place: int, first: int, previous: PreviousStage | None, folder: RunFolder, site: Site
    ) -> CheckedStage:
        stage = self._hand_over(self.stages[place], previous, folder)
        if planner_stage := self._checked_planner_stage(stage, folder):
            return CheckedStage(planner_stage.config.to_values())
        if place == first and (previous or "init" in stage.recipe.keys):  # Its lore has been read.
            stage = _with_plain_ppo(stage) if _lacks_lore(stage, folder) else stage
        workload = configure(stage.recipe, folder)[0]
        if place == first:
            return pipeline.check_run(workload, folder, site)
        # Its inputs are still to be made, so only its config, game and model can be checked.
        config = workload.config
        check_observers(config)
        if not isinstance(config, GameTextRun):
            return CheckedStage(config.to_values())
        with Globals().in_use():
            game = GameSpec.find(config.env, config.rules)
            if not {"generate", _TEXT} & {self._kinds[name] for name in self.names[first:place]}:
                game.require_restoring()  # The first stage of those kinds checks it for them all.
            shapes = trained_shapes(GameLanguageModel.of(config, game).spec.model, config.policy)
        return CheckedStage(config.to_values(), (shapes, config.policy.lora_alpha))

    def _estimate_stage(
        self, stage: Stage, earlier: Sequence[Estimate], folder: RunFolder
    ) -> Estimate:
        if planner_stage := self._checked_planner_stage(stage, folder):
            return planner_stage.estimate()
        return super()._estimate_stage(stage, earlier, folder)

    def _checked_planner_stage(self, stage: Stage, folder: RunFolder) -> PlannerStage | None:
        if not (build := _PLANNER_STAGES.get(self._kinds[stage.name])):
            return None
        planner_stage = build(stage.recipe, folder)
        planner_stage.check()
        return planner_stage

    def _takes_weights(self, stage: Stage, earlier: Stage) -> bool:
        is_same_kind = self._kinds[stage.name] == self._kinds[earlier.name]
        return is_same_kind and super()._takes_weights(stage, earlier)

    def _uses(self, stage: Stage, key: str) -> bool:
        is_curating = key.removeprefix(f"stages.{stage.name}.").startswith("curate.")
        return super()._uses(stage, key) and (is_curating or self._kinds[stage.name] != "curate")

    def _run_stage(
        self, stage: Stage, folder: RunFolder, console: Console, site: Site
    ) -> dict[str, Any]:
        if build := _PLANNER_STAGES.get(self._kinds[stage.name]):
            with folder.claim(resume=folder.has_begun()):
                planner_stage = build(stage.recipe, folder)
                if isinstance(planner_stage, GenerateStage) and self._trains_baseline_early(site):
                    train = partial(self._train_baseline, folder, console, site)
                    planner_stage.while_practising = train
                return planner_stage.run(console, site)
        if self._store and [stage.name] == self._texts[:1] and not folder.has_begun():
            stage = self._start_from_family(self._store, stage, console)
        if _lacks_lore(stage, folder):
            note = "The lore has no behaviours, so this stage trains only to win."
            console.log_event("note", note)
            stage = _with_plain_ppo(stage)
        status = super()._run_stage(stage, folder, console, site)
        if self._store and [stage.name] == self._texts[-1:]:
            _keep_family(self._store, folder, console)
        return status

    def _trains_baseline_early(self, site: Site) -> bool:
        """Say whether the baseline can train on the cores that practice leaves idle."""
        first, last = (
            {key: value for key, value in stage.recipe.keys.items() if key.startswith(_FIGHT_KEYS)}
            for stage in (self.stages[0], self.stages[-1])
        )
        return bool(self._folder) and site.has_collectors_here and first == last

    def _train_baseline(self, generate: RunFolder, console: Console, site: Site) -> None:
        assert self._folder
        self._comparison(PreviousStage.at(generate), self._folder, console).train_baseline(site)
        if site.signal:  # It came as the baseline ended.
            raise Stopped(site.signal)

    def _start_from_family(self, store: FamilyStore, stage: Stage, console: Console) -> Stage:
        start, keys = self._families.start, stage.recipe.keys
        if not start or keys.get("init"):
            return stage
        family, moves = _open_game(keys).family, read_card(keys["task.data"])["moves"]
        if (path := store.start(start, family, moves)) is None:
            note = "The store has no family yet, so this one starts from nothing."
            console.log_event("note", note)
            return stage
        console.log_event("note", f"Starting from the family {path.name}.")
        return Stage(stage.name, stage.recipe.with_overrides({"init": str(path)}))

    def _finish(self, folder: RunFolder, console: Console, site: Site) -> None:
        last = PreviousStage.at(folder.stage(self.names[-1]))
        if site.signal or "eval" not in last.config or not last.config.get("env"):
            return super()._finish(folder, console, site)
        try:
            comparison = self._comparison(last, folder, console)
        except BadInput:  # Its stages play no game.
            return super()._finish(folder, console, site)
        return console.show_summary(folder, comparison.run(site))

    def _comparison(self, stage: PreviousStage, folder: RunFolder, console: Console) -> Comparison:
        """Return the run's comparison, in the game that `stage` plays."""
        stored, kinds = stage.config, list(self._kinds.values())
        keys = _game_keys(stage) | {"eval.episodes": stored["eval"]["episodes"]}
        keys |= {"seed": stored["seed"], "python_path": stored["python_path"]}
        given = self.recipe.overrides
        limits = {key: given[key] for key in given if key.startswith("stop.")}
        config, is_whole = self._compare, kinds[0] in ("generate", "lore") and kinds[-1] == _CONTROL
        if config.run or not is_whole:
            config = config.model_copy(update={"recipe": None})
        return Comparison(config, folder, stored, _open_game(keys), keys, limits, console)


def _kind(stage: Stage) -> str:
    """Return generate, curate, lore, text or control."""
    if stage.name in _PLANNER_STAGES and not stage.has_own_policy:
        return stage.name
    return _TEXT if find_manifest(nest(stage.recipe.keys))[1] == _TEXT else _CONTROL


def _stored_kind(config: Mapping[str, Any]) -> str:
    trained = _TEXT if "task" in config else _CONTROL
    return next((kind for kind in _PLANNER_STAGES if kind in config), trained)


def _takes(kind: str, key: str) -> bool:
    names = ".".join(key.split(".")[:2]), key.partition(".")[0]
    return kind in next((_TAKERS[name] for name in names if name in _TAKERS), [kind])


def _game_keys(stage: PreviousStage) -> Keys:
    """Return a stage's game, by its own copies of the files, which nobody goes on editing."""
    stored = relocate_stage_inputs(merge(dict(stage.config)), stage.folder)
    keys = {key: value for key, value in stored.items() if key.startswith(_GAME_KEYS) and value}
    for key, name in kept_file_names(stored).items():
        if stage.folder.kept(name):
            keys[key] = str(join_location(stage.folder.location, f"{name}.yaml"))
    return keys


def _input_keys(kind: str, keys: Keys, previous: PreviousStage) -> Keys:
    """Return what the stage before has made, or else what that stage worked from itself."""
    if kind == _CONTROL and keys.get("policy.name") != "distil":
        return {}
    (key, maker), folder = _INPUTS[kind], previous.folder
    if _stored_kind(previous.config) == maker:
        location = folder.location
        return {key: str(join_location(location, FILE) if maker == "generate" else location)}
    if its_input := relocate_stage_inputs(merge(dict(previous.config)), folder).get(key):
        return {key: its_input}
    if key in keys:
        return {}
    wanted = "a language model's" if maker == _TEXT else f"the stage {maker}"
    raise BadInput(f"It follows {wanted}, and not {folder.path.name}. Or give {key}.")


def _lacks_lore(stage: Stage, folder: RunFolder) -> bool:
    """Say whether a stage is to keep a monster in character, and has no behaviour to keep to."""
    if stage.recipe.keys.get("policy.name") != REFINING:
        return False
    keys = merge(folder.read_config()) if folder.has_begun() else stage.recipe.keys
    return not keys.get("env.kwargs.lore")


def _with_plain_ppo(stage: Stage) -> Stage:
    recipe = stage.recipe.without(lambda key: key.startswith("policy.lore_"))
    return Stage(stage.name, recipe.with_overrides({"policy.name": "ppo"}))


def _keep_family(store: FamilyStore, folder: RunFolder, console: Console) -> None:
    game = _open_game(_game_keys(PreviousStage.at(folder)))
    moves = read_card(folder.read_config()["task"]["data"])["moves"]
    card = {"species": game.species, "game": game.declaration.name}
    earlier = store.list().get(folder_name(game.family))
    path = store.add(game.family, folder, card | {"scores": best_scores(folder), "moves": moves})
    console.log_event("note", f"The adapter of the family {game.family} is in {path}.")
    if earlier and earlier["species"] != game.species:
        lost = f"the {earlier['species']}'s, which is still in {earlier['run']}"
        console.log_event("warning", f"It takes the place of {lost}.")


def _open_game(keys: Keys) -> GameSpec:
    values = nest(merge(keys))
    config = GameConfig.read({"env": values["env"], "rules": values.get("rules", {})}, "")
    return GameSpec.find(config.env, config.rules)
