"""The engines' thin layers against stand-ins, and the example game with a release."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

import tiltyard
from benchmarks.replay import ADAPTERS, build_csharp
from tests.running import ROOT
from tests.toy_bundles import (
    QUICK,
    altered,
    ladder_bundle,
    on_the_ladder,
    own_key,
    released_registry,
    runtime_of,
    same_fight,
)
from tests.toy_games import build_mine, need
from tiltyard.monsters.releases.evidence import Margins, read_fights
from tiltyard.monsters.releases.registry import ModelRegistry, register
from tiltyard.monsters.releases.release import Release
from tiltyard.monsters.runtime.bundle import arm_of
from tiltyard.monsters.runtime.difficulty import Player

STAND_INS = Path(__file__).with_name("stand_ins")
GCC = "g++", "-std=c++17", "-Wall", "-Wextra", "-Werror", f"-I{ADAPTERS / 'cpp'}"


def unity(folder):
    need("mcs", "mono")
    layer = (ADAPTERS / "unity/Runtime").glob("*.cs")
    return build_csharp(folder, *layer, STAND_INS / "Unity.cs")


def unreal(folder):
    need("g++")
    module = ADAPTERS / "unreal/Source/TiltyardMonsters"
    sources = "".join(path.read_text() for path in module.glob("P*/*"))
    for name in re.findall(r'#include "((?!tiltyard|Monster\w+\.h).*)"', sources):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text('#include "unreal.h"\n')
    folders = (f"-I{one}" for one in (folder, STAND_INS, module / "Public", module / "Private"))
    files = "-o", folder / "level", STAND_INS / "level.cpp", "-lcrypto"
    subprocess.run([*GCC, *folders, *files], check=True)
    return [folder / "level"]


def lines_of(path):
    return list(map(json.loads, path.read_text().splitlines()))


@pytest.fixture(scope="module", params=[unity, unreal])
def play(request, tmp_path_factory):
    """Plays one fight on the machine whose files are in `home`, and returns what was printed."""
    program = request.param(tmp_path_factory.mktemp("engine"))

    def start(home, folder, key, any_signer=False, device="device"):
        home.mkdir(exist_ok=True)
        command = [*program, folder, key, "any" if any_signer else "one"]
        variables = os.environ | {"DEVICE_ID": device}
        return subprocess.check_output(command, cwd=home, env=variables, text=True)

    return start


def test_a_controller_acts_and_logs_as_python_does(play, tmp_path):
    said = play(tmp_path, ladder_bundle(), own_key())
    runtime = runtime_of(
        ladder_bundle(), telemetry=(fights := []).append, recording=(recorded := []).append
    )
    npc = runtime.begin(Player("device"), level=1)
    states = (on_the_ladder(legal=[1, 1, tick != 1, 1, 1, 1]) for tick in range(3))
    assert said.split() == [runtime.act({npc: state})[npc] for state in states]
    runtime.end(npc, "won", rating=5)
    files = {path.parent.name.lower(): path for path in tmp_path.rglob("*.jsonl")}
    same_fight(*fights, *lines_of(files["telemetry"]))
    assert lines_of(files["recordings"]) == recorded


def test_a_director_needs_a_key_but_for_a_plain_load_from_any_signer(play, tmp_path):
    channel = released_registry(tmp_path)[0] / "releases/climber"
    assert "Loading a bundle needs a trusted key" in play(tmp_path, ladder_bundle(), "")
    assert "Following a release needs a trusted key" in play(tmp_path, channel, "", any_signer=True)
    assert "Climb/" in play(tmp_path, ladder_bundle(), "", any_signer=True)


def test_where_devices_have_no_id_each_installation_keeps_one_of_its_own(play, tmp_path):
    registry, key = released_registry(tmp_path / "released")
    for home, device in (("first", "n/a"), ("first", ""), ("second", "n/a")):
        play(tmp_path / home, registry / "releases/climber", key, device=device)
    first, second = (
        [
            line["player"]
            for path in tmp_path.glob(f"{home}/**/?elemetry/*")
            for line in lines_of(path)
        ]
        for home in ("first", "second")
    )
    assert (len(first), len(set(first)), len({*first, *second, None})) == (2, 1, 3)


def test_unity_has_a_meta_file_of_its_own_for_everything_in_the_package():
    files = set((ADAPTERS / "unity").rglob("*"))
    metas = {path for path in files if path.suffix == ".meta"}
    assert metas == {Path(f"{path}.meta") for path in files - metas}
    assert len({re.search(r"guid: \w{32}", path.read_text())[0] for path in metas}) == len(metas)


def test_the_example_game_runs_a_released_bundle_and_follows_a_rollback(tmp_path, run):
    recipe = Path(build_mine(tmp_path)).with_name("recipe.yaml")
    files = "-o", tmp_path / "play", ROOT / "examples/mine/play.cpp", "-lcrypto"
    subprocess.run([*GCC, *files], check=True)
    keys = QUICK | {"stop.updates": 1, "eval.episodes": 4, "targets.success_rate": None}
    tiltyard.train(recipe, keys, out=run, local=True, quiet=True)
    first = tiltyard.export_model(run, tmp_path / "first", format="onnx")
    release = Release(registry := ModelRegistry(tmp_path / "registry"), "troll")
    for path in (first, altered(first, tmp_path / "second", data={"other": 1})):
        state = release.start(register(registry, path), None, Margins())
    player = next(one for one in map(str, range(99)) if arm_of(state, one)[0] == state["candidate"])

    (logs := tmp_path / "logs").mkdir()
    command = [tmp_path / "play", own_key(), release.channel]
    command += [logs / "fights.jsonl", tmp_path / "live.jsonl"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as game:
        for arm in ("candidate", "stable"):
            print(player, file=game.stdin, flush=True)
            assert game.stdout.readline().split()[-1] == state[arm]
            *_, tick, ending = lines_of(tmp_path / "live.jsonl")  # while the game runs on
            assert (tick["bundle"], "outcome" in ending) == (state[arm], True)
            release.roll_back()
    assert [one.bundle for one in read_fights(logs)] == [state["candidate"], state["stable"]]
