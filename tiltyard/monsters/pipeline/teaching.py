"""Runs `generate` or `curate` in a claimed folder, as `launch` runs a stage that trains."""

import reprlib
from dataclasses import asdict
from functools import partial
from typing import Any

from tiltyard.core.errors import BadInput, Cancelled
from tiltyard.monsters.lore.dossier import (
    dossier_warnings,
    load_decisions,
    open_lore,
    reading_lines,
)
from tiltyard.monsters.lore.statements import DOSSIER_SECTIONS
from tiltyard.monsters.pipeline.config import CurateRun, GenerateRun
from tiltyard.monsters.pipeline.generating import Generation, has_planned
from tiltyard.monsters.pipeline.planners import Planners
from tiltyard.monsters.pipeline.record import Record
from tiltyard.monsters.policy.game_spec import GameSpec
from tiltyard.monsters.teachers.curation import card_summary, curate
from tiltyard.runs.folder import RunFolder
from tiltyard.training.console import Console, duration
from tiltyard.training.keys import merge, nest
from tiltyard.training.resuming import Resume
from tiltyard.training.site import Site
from tiltyard.training.stages import Stage

_SETTLED = (  # once it has planned
    *("seed", "env.id", "env.files", "rules.used", "lore.species", "lore.reader"),
    *("generate.variants", "generate.revisions", "generate.most_steps", "generate.practice"),
    *(f"teachers.{role}.{key}" for role in ("lore", "planner") for key in ("model", "adapter")),
)


def configure_function(stage: Stage, folder: RunFolder) -> tuple[Any, dict[str, Any]]:
    """Its config, and its origin for run.json."""
    recipe, overrides, keys = stage.recipe, stage.overrides, stage.keys
    if folder.has_begun():
        resume = Resume(folder, recipe, overrides)
        recipe, overrides, keys = resume.recipe, resume.all_overrides, resume.keys
    config = (GenerateRun if stage.kind == "generate" else CurateRun).build(nest(keys))
    return config, {"recipe": asdict(recipe), "overrides": overrides, "settings": {}}


def check_function(config: GenerateRun | CurateRun, folder: RunFolder) -> None:
    """What can be refused without asking any model."""
    if isinstance(config, CurateRun):
        if not config.curate.data:
            raise BadInput("Give curate.data=FILE, or init=RUN/generate.")
    elif has_planned(folder):
        before = merge(folder.read_config())
        now = merge(Generation.of(config, folder).config.to_values())
        for keys in (before, now):  # the plans depend on the rules' text, whoever signed it
            keys["rules.used"] = (keys.get("rules.used") or {}).get("sha256")
        for key in (key for key in _SETTLED if before.get(key) != now.get(key)):
            old, new = reprlib.repr(before.get(key)), reprlib.repr(now.get(key))
            raise BadInput(f"A resume cannot change {key}, from {old} to {new}. Start another run.")
    else:
        world = GameSpec.find(config.env, config.rules)
        world.require_restoring()
        with open_lore(config, world):
            load_decisions(config, world)


def launch_function(
    stage: Stage, folder: RunFolder, console: Console, site: Site
) -> dict[str, Any]:
    """Returns its status."""
    config, origin = configure_function(stage, folder)
    if isinstance(config, CurateRun):
        folder.write_config(config.to_values(), origin)
        return _curate(config, Record(folder, "curate", console))
    generation = Generation.of(config, folder, partial(console.tell, "note"))
    folder.write_config(generation.config.to_values(), origin)
    generation.keep(folder)
    world, planner = generation.world, config.teachers.planner.model or "search"
    console.beginning(f"Planning for the {world.species} by {planner}", folder, site.local)
    return _generate(generation, Record(folder, "generate", console), console, site)


def _generate(
    generation: Generation, record: Record, console: Console, site: Site
) -> dict[str, Any]:
    world = generation.world
    record.shown |= {"dossier": generation.dossier, "parts": DOSSIER_SECTIONS}
    record.note(policy="planner", env=f"the {world.species} in {world.declaration.name}")
    with site.signals(console.stopping) as signals, record.running():
        if not has_planned(record.folder):
            _tell_of_lore(generation.dossier, record)
        try:
            with site.backend(signals) as backend:
                roles = generation.roles(local=site.local)
                told = record.tell, lambda actors: record.note(actors=actors)
                generation.run(Planners(backend, roles, signals, *told), record)
        except Cancelled:
            raise signals.stopped() from None
        finally:
            console.clear()
    site.signal, status = signals.received, record.status
    made, scores = status["made"], status["scores"]
    console.tell(
        "note",
        f"Planned {status['steps']:,} steps in {status['scenarios']:,} scenarios and "
        f"{duration(status['seconds'])}. {made['acceptance_rate']:.1%} of the proposals were "
        f"accepted, {made['revision_rate']:.1%} of the steps were revised, and "
        f"{made['given_up_rate']:.1%} of the fights were given up.\n"
        f"The planner wins {scores['success_rate']:.1%} of {scores['episodes']:,} held-out fights.",
    )
    return status


def _tell_of_lore(dossier: dict[str, Any], record: Record) -> None:
    """A misread sentence shows now, and not after the training."""
    for kind, line in reading_lines(dossier):
        record.display.tell(kind, line)
    for caution in dossier_warnings(dossier):
        record.tell("warning", caution)


def _curate(config: CurateRun, record: Record) -> dict[str, Any]:
    with record.running():
        record.shown["card"] = card = curate(config.curate, record.folder.path)
        record.note(steps=card["rows"]["train"], version=card["version"])
        record.score(card["held_out_scores"])
    record.display.tell("note", card_summary(card))
    return record.status
