"""The Godot addon in a real engine: `godot3-server`, or the program that GODOT names."""

import json
import os
import socket
import subprocess
import time
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import tiltyard
from benchmarks.godot import EXAMPLE, GODOT, free_port, playing
from tests.running import ROOT, cli_here, rows, wait_until
from tests.toy_games import need
from tiltyard.monsters.game.interface import Game
from tiltyard.monsters.game.protocol import pack_block, pack_ints
from tiltyard.monsters.game.source import GameSource
from tiltyard.monsters.runtime.bundle import Bundle
from tiltyard.runtime import Runtime

DROP = Path(__file__).with_name("godot_drop")
TOKEN = "0123456789" * 7  # HMAC hashes a key that is this long.


@contextmanager
def attaching(project, folder):
    need(GODOT)
    port = free_port()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILTYARD_GAME_TOKEN", TOKEN)
        with playing(project, folder, port):
            yield SimpleNamespace(port=port, folder=folder, log=(folder / "log").read_text)


@pytest.fixture(scope="module")
def drop(tmp_path_factory):
    with attaching(DROP, tmp_path_factory.mktemp("a drop")) as godot:
        yield godot


def begun(godot, frames, **options):
    game = GameSource.find(None, None, options, godot.port).open(len(frames), 60)
    fights = np.arange(len(frames))
    game.reset(fights, fights + 2**31 - 648, [{"frames": last} for last in frames])
    return closing(game)


def test_a_tick_is_six_frames_and_nothing_moves_between_ticks(drop):
    play, wait = [Game.SCRIPT, 0], [Game.WAIT] * 2
    with begun(drop, [300, 300, 6]) as game, begun(drop, [300]) as other:
        assert game.declaration.name == "Drop ✓"
        assert game.legal(0).tolist() == [[True, False]] * 3
        taken, rewards = game.step(np.array([play, wait, play]))
        assert (taken.tolist(), rewards.tolist()) == (
            [[1, 0], wait, [1, 0]],
            [[6, -6], [0, 0], [6, -6]],
        )
        assert game.outcome().tolist() == [Game.PLAYING, Game.PLAYING, 1]
        time.sleep(0.1)  # The trainer thinks for longer than Godot waits within a frame.
        for _ in range(5):
            other.step(np.array([play]))
        game.step(np.array([play] * 3))
        own, entities, counts = game.state(1)
        first = own[1, 1]  # A tick adds 1 m/s, but Godot 3 reports a new body two frames late.
        assert 0.66 < first < 1.01
        expected = [[12, first + 1, 9.8, 0, 1], [6, first, 9.9, 1, 1], [6, first, 9.9, 2, 1]]
        np.testing.assert_allclose(own, expected, atol=1e-3)
        assert (entities.tolist(), counts.tolist()) == ([[12], [6], [6]], [1, 1, 1])
        np.testing.assert_allclose(other.state(0).own, [[30, first + 4, 9.5, 0, 0]], atol=1e-3)
        game.reset(np.array([2]), np.array([7]), [{"frames": 6}])
        np.testing.assert_allclose(game.state(1).own, [*own[:2], [0, 0, 10, 7, 1]])
        assert game.save(0) is None
        assert not game.edit(0, 0, -1, "self.frames", 1)


@pytest.mark.parametrize(
    ("flaw", "cause"),
    [
        ("fails", "look should return a dictionary"),
        ("ragged", "an entity has both 1 and 2 values"),
        ("silent", "act should return an array"),
    ],
)
def test_a_faulty_fight_is_named(drop, flaw, cause):
    with begun(drop, [300], flaw=flaw) as game, pytest.raises(tiltyard.BadInput, match=cause):
        game.step(np.zeros((1, 2), int)) if flaw == "silent" else game.state(0)


def test_a_listener_that_does_not_know_the_token_is_left(tmp_path):
    with (
        attaching(DROP, tmp_path) as godot,
        socket.create_server(("127.0.0.1", godot.port)) as port,
    ):
        port.settimeout(60)
        with port.accept()[0] as link:
            link.settimeout(60)
            link.sendall(pack_block(b"TILTYARD" + pack_ints(1) + bytes(32)))
            assert link.recv(1024).endswith(b"Drop in Godot")
            link.sendall(pack_block(pack_ints(0) + bytes(32)))
            assert link.recv(1024) == b""
        wait_until(lambda: "does not know the token" in godot.log(), 60)


def telemetry_of_play(project, key):
    """Build the extension into the project, and play the scene that ships for 50 s of its time."""
    need("cmake", "g++")
    build, options = project.with_name("build"), (f"-DGODOT={GODOT}", "-DCMAKE_BUILD_TYPE=Debug")
    godot = GODOT, "--headless", "--path", project
    for command in (
        ["cmake", "-S", ROOT / "adapters/godot/extension", "-B", build, *options],
        ["cmake", "--build", build],
        ["cmake", "--install", build, "--prefix", project],
    ):
        subprocess.run(command, check=True)
    (project / ".godot").mkdir(exist_ok=True)  # The editor would write this list.
    listed = "res://addons/tiltyard/bin/tiltyard.gdextension"
    (project / ".godot/extension_list.cfg").write_text(listed)
    play = [*godot, "--fixed-fps", "30", "--quit-after", "1500", "play.tscn"]
    said = subprocess.check_output(play, env=os.environ | {"YETI_KEY": key}, text=True)
    return [json.loads(line) for line in said.splitlines() if line.startswith("{")]


def test_the_example_goes_from_lore_to_a_release_with_one_press_of_play(tmp_path, run):
    with attaching(EXAMPLE, tmp_path / "floe") as godot:
        declaration = godot.folder / "game.yaml"
        declaration.write_text(declaration.read_text().replace("max_seconds: 20", "max_seconds: 3"))
        quick = {"env.kwargs.listen": godot.port, "lore.reader": "none", "eval.episodes": 4}
        quick |= {"env.count": 16, "stop.steps": 1024, "targets.success_rate": None}
        quick |= {"targets.lore_adherence": None}
        tiltyard.train(godot.folder / "monster.yaml", quick, out=run, local=True, quiet=True)
        dossier = json.loads((run / "lore/dossier.json").read_text())
        assert (len(dossier["checkable"]), dossier["unread"]) == (3, [])
        assert rows(run / "refine")[-1]["eval/lore_adherence"] is not None

        key, bundle, registry = tmp_path / "studio", godot.folder / "yeti", tmp_path / "registry"
        cli_here("rules", "keygen", key)
        cli_here("export", run, "--format=onnx", f"--out={bundle}", f"--key={key}.key")
        assert "SCRIPT ERROR" not in godot.log()
    cli_here("registry", "add", bundle, f"--registry={registry}")
    cli_here("release", "start", "yeti", f"--registry={registry}")
    runtime = Runtime(trusted_key=f"{key}.pub")
    runtime.follow(registry / "releases/yeti", "robin")
    assert runtime.actions[-1] == "Guard/Stand/Roar"
    if "Godot Engine v4" in godot.log():
        fights = telemetry_of_play(godot.folder, Bundle.read(bundle).signer.hex())
        assert {fight["bundle"] for fight in fights} == {runtime.id}
        assert not any(fight["fallbacks"].get("missing") for fight in fights)
