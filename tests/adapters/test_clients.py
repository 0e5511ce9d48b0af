"""Real games in other processes: the C++ example, and a C# one."""

import json
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest

import tiltyard
from tests.running import ROOT, cli_here, is_running, wait_until
from tests.toy_games import build_mine, named, need
from tiltyard.monsters.game.interface import Game
from tiltyard.monsters.game.source import GameSource

REST = 6  # of the troll's actions


@pytest.fixture(scope="module")
def mine(tmp_path_factory):
    return build_mine(tmp_path_factory.mktemp("a mine"))


def processes_of(program):
    children = filter(is_running, psutil.Process().children(recursive=True))
    return [one for one in children if one.name() == Path(program).name]


def test_the_cpp_example_keeps_the_contract_and_learns(mine, run):
    assert json.loads(cli_here("game", "check", mine, "--json"))["ok"]
    quick = {"env.count": 64, "collect.steps": 32, "policy.minibatch": 512, "eval.every": None}
    quick |= {"policy.lr": 3e-3, "stop.steps": 100_000, "curriculum.enabled": False}
    tiltyard.train(Path(mine).with_name("recipe.yaml"), quick, out=run, local=True, quiet=True)
    trained, chance, script = (
        tiltyard.evaluate(run, {"seed": 1}, episodes=64, baseline=one).details["success_rate"]
        for one in (None, "random", "script")
    )
    assert trained > max(chance, script) + 0.3
    assert processes_of(mine) == []


def two_fights(command, **settings):
    game = GameSource.find(None, command, None).open(2).game
    game.reset(np.arange(2), np.zeros(2, int), [settings] * 2)
    return closing(game)


def test_the_mine_is_edited_within_its_shaft_and_accounts_for_its_gold(mine):
    with two_fights([mine], goblins=3, haste=0.5) as game:
        while game.state(0).counts[1] < 3:
            game.step(np.tile([REST, Game.SCRIPT], (2, 1)))
        before = game.state(0)
        for entity, feature, value, is_set in (
            (-1, "self.position", 4, True),
            (-1, "self.stamina", 15, True),
            (0, "entity.offset", -1, True),
            (1, "entity.offset", 99, True),
            (2, "entity.offset", -99, True),
            (-1, "world.gold", 1, True),
            (0, "entity.carrying", 1, True),
            (1, "entity.carrying", 1, False),  # no gold is left to take
            (-1, "world.gold", 0, False),  # some is being carried
            (0, "entity.carrying", 0, True),
            (1, "entity.carrying", 1, True),
            (3, "entity.offset", 0, False),
            (-1, "entity.offset", 0, False),
            (-1, "self.stamina", np.nan, False),
            (-1, "world.goblins_left", 1, False),
        ):
            assert game.edit(1, 0, entity, feature, value) == is_set, (entity, feature, value)
        assert not game.edit(1, 1, -1, "world.gold", 2)
        own, entities, _ = game.state(0)
        assert own.tolist() == [before.own[0].tolist(), [4, 15, 1, 3]]
        assert entities[:3].tolist() == before.entities[:3].tolist()
        assert entities[3:].tolist() == [[1, -1, 0], [6, 6, 1], [14, -14, 0]]
        assert game.edit(0, 0, -1, "world.gold", 0)
        assert game.outcome().tolist() == [1, Game.PLAYING]


def test_a_crash_cuts_the_fights_off_and_the_game_is_started_again(mine):
    with closing(gymnasium.make_vec("tiltyard/Arena-v0", 3, command=mine)) as env:
        env.reset(seed=0)
        before = env.step(np.zeros(3, int))[0].copy()
        (process,) = processes_of(mine)
        process.kill()
        with pytest.warns(UserWarning, match=r"mine died \(Killed\)"):
            seen, rewards, terminated, truncated, info = env.step(np.zeros(3, int))
        np.testing.assert_array_equal(seen, before)
        assert (truncated.all(), terminated.any(), rewards.any()) == (True, False, False)
        assert (info["crashed"].all(), info["_success"].any()) == (True, False)
        env.step(np.zeros(3, int))
        assert named(env, env.step(np.zeros(3, int))[0][0])["self.position"] == pytest.approx(-0.4)
    assert processes_of(mine) == []


def test_a_game_that_keeps_crashing_is_given_up(mine):
    def crash_and_reset():
        processes_of(mine)[0].kill()
        wait_until(lambda: not processes_of(mine))
        env.reset(seed=0)

    with closing(gymnasium.make("tiltyard/Game-v0", command=mine)) as env:
        for _ in range(4):
            with pytest.warns(UserWarning, match="started again"):
                crash_and_reset()
        with pytest.raises(tiltyard.RunFailed, match="5 crashes in quick succession"):
            crash_and_reset()


def answering(*numbers):
    frame = np.array(numbers, "<i4").tobytes()
    pipe = "open(__import__('os').environ['TILTYARD_{}'], '{}b', 0)".format
    return f"out = {pipe('OUT', 'w')}; out.write({frame}); {pipe('IN', 'r')}.read()"


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("raise SystemExit('no licence')", r"(?s)exited with code 1.*no licence"),
        ("import time; time.sleep(0.6)", "no answer for 0.2 s"),
        (answering(8, 0, 7), "speaks protocol 7"),
        (answering(12, 0, 1, 99), "shorter than it should be"),
        (answering(2**30), "the limit is 256 MiB"),
    ],
)
def test_a_program_that_is_no_game_is_named(code, cause):
    source = GameSource.find(None, [sys.executable, "-S", "-c", code], None)
    with pytest.raises((tiltyard.BadInput, tiltyard.RunFailed), match=cause):
        source.open(1, 0.2 if "sleep" in code else None)


def test_the_csharp_client_speaks_the_protocol(tmp_path):
    need("mcs", "mono")
    sources = ROOT / "adapters/csharp/TiltyardGame.cs", Path(__file__).with_name("Countdown.cs")
    program = tmp_path / "countdown.exe"
    subprocess.run(["mcs", "-warnaserror", f"-out:{program}", *sources], check=True)
    found = json.loads(cli_here("game", "check", f"mono {program}", "--json"))
    assert (found["ok"], found["name"]) == (True, "Countdown ✓")

    game = {"command": ["mono", str(program)], "settings": {"heap": 1}}
    with closing(gymnasium.make("tiltyard/Game-v0", **game, options={"extra": 2})) as env:
        assert named(env, env.reset(seed=0)[0])["self.heap"] == 3
        assert [env.step(action)[1:3] for action in (1, 0)] == [(0.25, False), (1.25, True)]
    with two_fights(game["command"], heap=5) as heaps:
        assert (heaps.edit(0, 0, -1, "self.heap", 2), heaps.edit(1, 0, -1, "self.heap", 0)) == (
            True,
            True,
        )
        assert not heaps.edit(0, 0, 1, "entity.distance", 9)
        assert heaps.outcome().tolist() == [Game.PLAYING, 0]
        assert heaps.state(0).own.tolist() == [[2], [0]]
    with pytest.raises(tiltyard.BadInput, match=r"refused hello: System\.FormatException"):
        gymnasium.make("tiltyard/Game-v0", **game, options={"extra": "many"})
