"""The recipe `monster`, made small enough to train on the ladder in seconds."""

import json
from pathlib import Path

import pytest

import tiltyard
from tests.toy_games import DECLARATION, LADDER
from tiltyard.envs.source import EnvConfig
from tiltyard.monsters.game.spec import GameSpec
from tiltyard.monsters.rules.file import RulesConfig

JUMPER = "# Climber\n\n## Habits\n\nIt jumps.\n"
PLODDER = "# Climber\n\n## Habits\n\nIt never jumps.\n"
TAUGHT = DECLARATION.replace(
    "    hold_ms: {intent: 600, tactic: 200}",
    """    hold_ms: {intent: 200, tactic: 200}
    briefing: {facts: [self.height, world.wind], stakes: [self.height]}
    glossary:
      circumstances: [{when: world.wind > 0.5, words: [wind, gale], if_feared: [Rash]}]""",
)
GAME = LADDER | {"env.kwargs.options": {"declaration": TAUGHT}}
SMALL = GAME | {
    "policy.model_kwargs": {"width": 64, "layers": 1},
    "policy.lora_rank": 16,
    "policy.lora_alpha": 32,
    "lore.reader": "none",
    "generate.scenarios": 40,
    "generate.practice": 150_000,
    "eval.episodes": 16,
    "eval.every": None,
    "compare.recipe": None,
    "collect.steps": 16,
    "stop.updates": 2,
    **{
        f"stages.{stage}.policy.{key}": value
        for stage in ("srl", "rlvr")
        for key, value in {"practice": 64, "head_start": 0, "lr": 1e-5}.items()
    },
}
LEARNING = {
    "stages.sft.policy.lr": {"start": 1e-2, "end": 0, "updates": 150},
    "stages.sft.stop.updates": 150,
    "stages.distil.env.count": 32,
    "stages.distil.stop.updates": 8,
}


def train_monster(out, keys=(), lore=None, recipe="monster", **options):
    if lore:
        keys = {"lore.store": Path(out).with_suffix(".md"), **dict(keys)}
        keys["lore.store"].write_text(lore)
    options = {"local": True, "quiet": True} | options
    return tiltyard.train(recipe, SMALL | dict(keys), out=out, **options)


def plan(out, keys=(), lore=None, **options):
    train_monster(out, {"stages": ["generate"], **dict(keys)}, lore, **options)
    return planned(out)


def planned(run):
    lines = (Path(run) / "generate/trajectories.jsonl").read_text().splitlines()
    return list(map(json.loads, lines))


def actions(trajectories):
    replies = (step["reply"] for one in trajectories for step in one["steps"])
    return [json.loads(one.partition("<action>")[2].removesuffix("</action>")) for one in replies]


def ladder_world(rules=None, lore=None, **options):
    kwargs = {"game": LADDER["env.kwargs.game"], "options": {"declaration": TAUGHT, **options}}
    env = EnvConfig(id=LADDER["env.id"], kwargs=kwargs | ({"lore": str(lore)} if lore else {}))
    return GameSpec.find(env, RulesConfig(file=rules and str(rules)))


def arena_world():
    return GameSpec.find(EnvConfig(id="tiltyard/Arena-v0"), RulesConfig())


def need_model(name):
    from huggingface_hub import try_to_load_from_cache

    if not isinstance(try_to_load_from_cache(name, "model.safetensors"), str):
        pytest.skip(f"{name} is not on this machine: `make setup` fetches it")
    return str(Path(try_to_load_from_cache(name, "model.safetensors")).parent)
