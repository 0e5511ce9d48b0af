"""Bundles that take seconds to make, each once in a process."""

import json
import os
import shutil
import subprocess
import tarfile
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load, save

import tiltyard
from tests.running import ROOT
from tests.toy_games import DECLARATION, LADDER, need, write_rules
from tiltyard.monsters.bundles.game_setup import Origin
from tiltyard.monsters.rules.signing import key_name, signing_key
from tiltyard.monsters.runtime.bundle import MONSTER, WEIGHTS, Bundle, json_bytes, sign_bundle
from tiltyard.monsters.runtime.runtime import Runtime

TEMPERED = DECLARATION.replace(
    "    hold_ms", "    difficulty: {aggressive: [Up], risky: [Jump]}\n    hold_ms"
)
NO_JUMPS_IN_A_GALE = {"when": "world.wind > 0.8", "never": "Jump"}
QUICK = {"env.count": 32, "collect.steps": 32, "policy.minibatch": 256, "eval.every": None}
# Every operation, and hard ones that can leave nothing.
ARENA_RULES = (
    {"when": "world.sunlight or entity2.distance / (self.minions * 2) < 1", "never": "Summon"},
    {"when": "count(entity.foe and entity.distance - 1 <= 3) >= 2", "only": ["Burst", "Retreat"]},
    {
        "when": "all(entity.health + 0.25 > 1) and not entity3.foe != 1",
        "avoid": "Kite",
        "weight": 1.5,
    },
    {"when": "self.health < 90% and recent.Approach == 0.3", "prefer": "Flank", "weight": 2},
    {"when": "any(entity.stunned) or clock.intent > 0.75", "only": "Special"},
    {"when": "0 / self.minions", "never": "Patrol"},
)

_scratch = cache(tempfile.TemporaryDirectory)


def _exported(name, recipe, keys, rules):
    (folder := Path(_scratch().name, name)).mkdir()
    keys = QUICK | keys | {"rules.file": write_rules(folder, *rules)}
    tiltyard.train(recipe, keys, out=folder / "run", local=True, quiet=True)
    return tiltyard.export_model(folder / "run", folder / "bundle", format="onnx")


@cache
def ladder_bundle():
    """It has learned to climb."""
    keys = LADDER | {"env.kwargs.options": {"declaration": TEMPERED}, "policy.lr": 3e-3}
    keys |= {"stop.updates": 12, "eval.episodes": 32, "curriculum.enabled": False}
    keys |= {"targets.success_rate": {"min": 0.9}}
    return _exported("ladder", "game", keys, [NO_JUMPS_IN_A_GALE])


@cache
def arena_bundle():
    """It has learned next to nothing."""
    keys = {"stop.updates": 2, "eval.episodes": 4, "policy.lr": 1e-2, "curriculum.enabled": False}
    with pytest.warns(match="r5 never fires"):
        return _exported("arena", "arena", keys, ARENA_RULES)


def own_key():
    """The name of the key that signs the tests' bundles."""
    return key_name(signing_key(None))


def runtime_of(bundle=None, **options):
    """A runtime that trusts the tests' key."""
    return Runtime(bundle, trusted_key=own_key(), **options)


def setup_of(bundle, **keys):
    return Origin.of(Bundle.read(bundle), keys).setup


def altered(bundle, out, change=lambda described, weights: None, key=None, **facts):
    """A copy, signed anew."""
    old = Bundle.read(bundle)
    shutil.copytree(bundle, out, ignore=shutil.ignore_patterns("manifest.*"))
    described, weights = json.loads(old.files[MONSTER]), load(old.files[WEIGHTS])
    change(described, weights)
    (out / MONSTER).write_bytes(json_bytes(described))
    (out / WEIGHTS).write_bytes(save(weights))
    sign_bundle(out, old.manifest | facts, signing_key(key))
    return out


def sitting(described, weights):
    """A change, after which it does nothing else. No two nodes tie, for rounding to decide."""
    weights["layer2.weight"][:] = 0
    weights["layer2.bias"][:] = np.where(np.isin(np.arange(11), [1, 9]), 9, -np.arange(11) / 4)


def on_the_ladder(height=0, wind=0.5, birds=(), **others):
    entities = [{"distance": one, "number": 0} for one in birds]
    return {
        "self": {"height": height},
        "world": {"time": 0, "wind": wind},
        "entities": entities,
    } | others


def tamperings(bundle, folder):
    """A copy for each of its files with a bit flipped, and for each with the file gone."""
    for number, name in enumerate(sorted(one.name for one in bundle.glob("[!.]*.*"))):
        content = np.frombuffer((bundle / name).read_bytes(), np.uint8).copy()
        content[len(content) // 2] ^= 1
        (shutil.copytree(bundle, folder / f"flipped{number}") / name).write_bytes(content)
        (shutil.copytree(bundle, folder / f"gone{number}") / name).unlink()
        yield from (folder / f"flipped{number}", folder / f"gone{number}")


def released_registry(folder):
    """The registry that 0.1.0 stored, with the climber's channel, and the key that signed it."""
    with tarfile.open(ROOT / "tests/fixtures/format-1/registry.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "registry", next(folder.rglob("manifest.sig")).read_text()[:64]


def checked_out(folder, clone, autocrlf="true"):
    """Commits the folder as git does on Windows, and returns a clone of it."""
    need("git")
    variables = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    git = "git", "-C", folder, "-c", "user.name=A", "-c", "user.email=a@example.invalid"
    for command in (
        ("init",),
        ("-c", "core.autocrlf=true", "add", "."),
        ("commit", "--message=Add the monster"),
        ("clone", "--config", f"core.autocrlf={autocrlf}", ".", clone),
    ):
        subprocess.run([*git, *command], env=variables, check=True, capture_output=True)
    return clone


def same_fight(ours, theirs):
    """But for the time that it took."""
    assert ours.keys() == theirs.keys()
    for key in (key for key in ours if "latency" not in key):
        is_exact = not isinstance(ours[key], float | dict)
        assert theirs[key] == (ours[key] if is_exact else pytest.approx(ours[key], 2e-3, 1e-4)), key
