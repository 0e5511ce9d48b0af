"""`make scores` for a shipped monster: int8, difficulty, a staged release, and retraining."""

import argparse
import json
import shutil
import sys
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks import output
from benchmarks.players import simulated_release
from benchmarks.scores import run_tiltyard
from benchmarks.vampire import FOLDER, KEY, vampire
from tiltyard.export.onnx import SMALL_MODEL, open_session
from tiltyard.monsters.bundles.game_setup import GameSetup, Origin, evaluate_monster
from tiltyard.monsters.releases.evidence import Margins
from tiltyard.monsters.releases.registry import ModelRegistry, register
from tiltyard.monsters.releases.release import Release
from tiltyard.monsters.runtime.bundle import Bundle
from tiltyard.monsters.runtime.difficulty import Player
from tiltyard.monsters.runtime.monster import Monster
from tiltyard.monsters.runtime.runtime import Runtime

FIGHTS = range(2**30, 2**30 + 2000)
SKILLS = {"low": 0.1, "middle": 0.5, "high": 0.9}
PLAYERS, SETTLING, COUNTED = 40, 10, 20  # of each kind; and each one's fights
RELEASES = 200
DRIFT = {"players": 4, "style": "rusher", "skill": [0.4, 1], "might": 0.95}  # players find a way


def _setup(bundle: Path, **settings: object) -> GameSetup:
    return Origin.of(Bundle.read(bundle), {"env.kwargs.settings": settings}).setup


def _afresh(name: str) -> Path:
    shutil.rmtree(FOLDER / name, ignore_errors=True)
    return FOLDER / name


def int8(bundle: Path) -> bool:
    plain, small = (Monster.of(Bundle.read(bundle)) for _ in range(2))
    session, choose, alike = open_session(bundle / SMALL_MODEL), small.network.choose, []

    def choose_in_int8(logits, features, masks):
        (actions,) = session.run(None, {"observation": features, "action_mask": np.float32(masks)})
        alike.append(actions == choose(logits, features, masks))
        return actions

    small.network.choose = choose_in_int8
    scores = [evaluate_monster(one, _setup(bundle), FIGHTS) for one in (plain, small)]
    wins, same = [one["success_rate"] for one in scores], np.concatenate(alike).mean()
    figures = (f"{one:.4%}" for one in (same, *wins, scores[0]["fallback_rate"]))
    output.show(
        "int8", ("", "the same actions", "float32 wins", "int8", "fallbacks"), [["", *figures]]
    )
    return same >= 0.98 and abs(wins[0] - wins[1]) <= 0.02


def difficulty(bundle: Path) -> bool:
    runtime, targets = (
        Runtime(bundle, any_signer=True),
        Monster.of(Bundle.read(bundle)).difficulty.targets,
    )
    setups, kinds = (
        {one: _setup(bundle, skill=SKILLS[one]) for one in SKILLS},
        list(product(SKILLS, targets)),
    )
    players, wins = [Player("", setting) for _, setting in kinds for _ in range(PLAYERS)], []
    for fight in range(SETTLING + COUNTED):
        firsts = FIGHTS.start + len(players) * fight + PLAYERS * np.arange(len(kinds))
        specs = [
            spec
            for (skill, _), first in zip(kinds, firsts.tolist(), strict=True)
            for spec in setups[skill].fight_specs(range(first, first + PLAYERS))
        ]
        results = setups["low"].play(runtime, specs, list(map(runtime.begin, players)))
        wins.append([one.outcome == "lost" for one in results])
        for player, has_won in zip(players, wins[-1], strict=True):
            runtime.record(player, has_won)
    shares = np.reshape(wins[SETTLING:], (COUNTED, len(SKILLS), len(targets), -1)).mean((0, 3))
    lines = [
        [skill, *(f"{one:.1%}" for one in row)] for skill, row in zip(SKILLS, shares, strict=True)
    ]
    output.show(
        "players' wins", ("", *(f"{one}, for {targets[one]:.0%}" for one in targets)), lines
    )
    return (abs(shares - list(targets.values())) <= 0.1).all() and (np.diff(shares) < 0).all()


def release(bundle: Path) -> bool:
    registry, rng, lines = ModelRegistry(_afresh("releases")), np.random.default_rng(0), []
    (stable := _afresh("stable")).mkdir()
    facts = register(registry, bundle)
    old, new = (
        registry.add(
            "boss",
            one * 12,
            stable,
            facts | {"version": one, "id": one * 12, "name": "boss"},
            force=True,
        )
        for one in "ab"
    )
    own, shares = Release(registry, "boss"), []
    for loss, wanted in ((0.1, [10, 0]), (0, [10, 25, 50, 100])):
        ends, players = [], []
        for _ in range(RELEASES):
            begun = len(own.start(new, old, Margins())["history"]) - 1
            players.append(simulated_release(own, loss, rng)[10])
            ends.append([one["percent"] for one in own.state()["history"][begun:]] == wanted)
        shares.append(np.mean(ends))
        lines.append(
            [f"{loss:.0%} worse", f"{sum(ends)} of {RELEASES}", f"{np.median(players):,.0f}"]
        )
    output.show("releases", ("", "ended rightly", "players at the first step"), lines)
    return min(shares) >= 0.95


def retraining(bundle: Path) -> bool:
    registry, logs, out = (
        ModelRegistry(place := _afresh("registry")),
        _afresh("telemetry"),
        _afresh("child"),
    )
    parent, setups = (
        register(registry, bundle),
        {"old": _setup(bundle), "drifted": _setup(bundle, **DRIFT)},
    )
    for setup, count in zip(setups.values(), (1500, 500), strict=True):
        setup.play(
            Runtime(bundle, any_signer=True, telemetry=logs), setup.fight_specs(range(count))
        )
    options = f"--registry={place}", f"--telemetry={logs}", f"--out={out}", f"--key={KEY}"
    found = json.loads(
        run_tiltyard("retrain", parent["version"], *options, "--force", "--json").stdout
    )
    wins = {
        name: [
            evaluate_monster(Monster.of(Bundle.read(one)), setup, FIGHTS)["success_rate"]
            for one in (bundle, out / "bundle")
        ]
        for name, setup in setups.items()
    }
    lines = [[name, *(f"{one:.1%}" for one in both)] for name, both in wins.items()]
    output.show(f"{found['drifted']} of {found['fights']} drifted", ("", "parent", "child"), lines)
    return wins["old"][1] >= wins["old"][0] - 0.05 and wins["drifted"][1] >= 0.8


if __name__ == "__main__":
    parts = {part.__name__: part for part in (int8, difficulty, release, retraining)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    held = [parts[name](vampire()) for name in parser.parse_args().parts]
    sys.exit(not all(held))
