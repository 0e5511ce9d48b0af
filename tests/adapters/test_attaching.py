"""Editors in C++ and C# that attach over TCP, and play each tick on later frames."""

import gc
import hmac
import json
import os
import signal
import socket
import subprocess
import threading
import time
import warnings
from contextlib import ExitStack, closing
from functools import cache
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import tiltyard
from tests.running import ROOT, as_arguments, cli_here, column, rows, status, told, wait_until
from tests.toy_games import need
from tiltyard.envs.watchdog import watchdog
from tiltyard.monsters.game.protocol import pack_block, pack_ints
from tiltyard.monsters.game.source import GameSource
from tiltyard.monsters.game.tcp import listener
from tiltyard.monsters.game.tcp.handshake import GREETING, TOKEN_VARIABLE, Introduction, Token

FLAGS = "-std=c++17", "-Wall", "-Wextra", "-Werror", f"-I{ROOT / 'adapters/cpp'}"
HERE = Path(__file__).parent
SMALL = {"env.count": 4, "collect.steps": 8, "policy.minibatch": 32, "policy.hidden": [8]}
SMALL |= {"eval.every": 1, "eval.episodes": 2}
LANGUAGES = pytest.mark.parametrize("language", ["C++", "C#"])


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    @cache
    def built(language):
        program = tmp_path_factory.mktemp("editor") / "editor"
        if language == "C++":
            need("g++")
            subprocess.run(
                ["g++", *FLAGS, HERE / "countdown_editor.cpp", "-o", program], check=True
            )
            return [program]
        need("mcs", "mono")
        sources = *(ROOT / "adapters/csharp").glob("*.cs"), HERE / "Countdown.cs"
        subprocess.run(
            ["mcs", "-warnaserror", "-d:EDITOR", f"-out:{program}", *sources], check=True
        )
        return ["mono", program]

    return built


@pytest.fixture
def port(monkeypatch):
    monkeypatch.delenv(TOKEN_VARIABLE, raising=False)
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@pytest.fixture
def play(programs, port):
    """Gives a function that presses Play in a new editor."""
    with ExitStack() as editors:

        def start(name="Ada", *more, most=0, language="C++", **variables):
            command = [*programs(language), str(port), str(most), name, *more]
            options = {"env": os.environ | variables, "stderr": subprocess.PIPE, "text": True}
            editor = editors.enter_context(subprocess.Popen(command, **options))
            editors.callback(editor.kill)
            return editor

        yield start


@pytest.fixture
def said(monkeypatch):
    monkeypatch.setattr(listener, "_say", (messages := []).append)
    return messages


def stop(editor):
    editor.kill()
    editor.wait()


def fights(port, count):
    return closing(gymnasium.make_vec("tiltyard/Game-v0", count, listen=port, settings={"heap": 5}))


def read_block(connection):
    size = int.from_bytes(connection.recv(4, socket.MSG_WAITALL), "little")
    return connection.recv(size, socket.MSG_WAITALL)


def test_one_play_with_one_fight_trains_evaluates_and_exports(
    play, port, run, tmp_path, said, monkeypatch
):
    monkeypatch.setattr("tiltyard.loop.recorder.STALL_SECONDS", 0)
    editor = play(most=1)  # It aborts if it is ever asked for more.
    keys = SMALL | {"env.kwargs.listen": port, "stop.updates": 3}
    tiltyard.train("game", keys, out=run, local=True, quiet=True)
    assert "env.count=1 and collect.steps=32" in told(run, "warning")[0]
    notes = "\n".join(told(run, "note"))
    assert notes.count("Ada (127.0.0.1) has attached.") == 1
    assert "No update for 0 s. The run waits for as long as its game is stopped" in notes
    assert column(run, "eval/success_rate") == [None, 1, 1]
    assert set(column(run, "train/crash_rate")) == {0}  # Taking turns is no crash.
    assert tiltyard.evaluate(run, baseline="script").details["success_rate"] == 1
    tiltyard.export_model(run, tmp_path / "bundle")
    scores = json.loads((tmp_path / "bundle/manifest.json").read_text())["scores"]
    assert (scores["episodes"], scores["success_rate"]) == (16, 1)
    assert editor.poll() is None
    files = filter(Path.is_file, tmp_path.rglob("*"))
    assert not any(Token.find().secret in file.read_bytes() for file in files)
    assert Token.find().secret.decode() not in "".join(said)

    with pytest.MonkeyPatch.context() as elsewhere:
        elsewhere.setenv("XDG_CONFIG_HOME", str(tmp_path / "another user"))
        with pytest.raises(tiltyard.BadInput, match=rf"(?s)not approved.*listen={port}"):
            tiltyard.evaluate(run)


@pytest.mark.parametrize(("language", "most"), [("C++", 0), ("C#", 3)])
def test_an_attached_game_is_checked_and_played(play, port, language, most, tmp_path):
    (copy := tmp_path / "tiltyard/game-token").parent.mkdir()
    copy.write_bytes(f"\r\n{Token.find().secret.decode()}\r\n".encode("utf-16"))
    play(most=most, language=language, XDG_CONFIG_HOME=str(tmp_path), TILTYARD_GAME_TOKEN=" ")
    found = json.loads(cli_here("game", "check", f"env.kwargs.listen={port}", "--json"))
    assert found["ok"], found
    with fights(port, 2) as env:
        env.reset(seed=0)
        steps = [env.step(np.array(pair))[1].tolist() for pair in ([1, 1], [1, 0], [0, 0])]
    assert steps == [[0.25, 0.25], [0.25, 0.25], [1.25, 0.25]]
    if most:
        with pytest.raises(tiltyard.BadInput, match="at most 3 fights at once, and this needs 4"):
            fights(port, 4)


def test_editors_come_and_go(play, port, said, monkeypatch):
    monkeypatch.setattr(listener, "PATIENCE_SECONDS", 0.1)
    editor = play()
    with fights(port, 2) as env:
        for _ in range(6):
            before = env.reset(seed=0)[0].copy()
            stop(editor)
            editor = play()
            seen, rewards, terminated, truncated, info = env.step(np.zeros(2, int))
            np.testing.assert_array_equal(seen, before)
            assert (truncated.all(), terminated.any(), rewards.any()) == (True, False, False)
            assert (info["crashed"].all(), info["_success"].any()) == (True, False)
        assert sum("neither won nor lost" in message for message in said) == 6

        stop(editor)
        changed, small, refusals = play("Changed", "6"), play("Small", most=1), []

        def press_play_later():
            refusals.extend(one.stderr.readline() for one in (changed, small))
            time.sleep(0.6)
            play()

        (designer := threading.Thread(target=press_play_later)).start()
        with watchdog.limit(0.4):
            env.reset(seed=0)
        designer.join()
        assert env.step(np.zeros(2, int))[1].tolist() == [0.25, 0.25]
    for name, why, shown in zip(
        ("Changed", "Small"), ("declaration", "at most 1"), refusals, strict=True
    ):
        assert why in shown
        assert any(
            line.startswith(f"{name} (127.0.0.1) is turned") and why in line for line in said
        )
    assert said[-2].startswith(f"Waiting for a game to attach at 127.0.0.1:{port}.")


def test_turns_too_short_for_any_fight_to_end_are_warned_of(play, port):
    play(most=1)
    with fights(port, 1) as first, fights(port, 1) as second:

        def take_turns(count, ticks):
            for env in (first, second) * count:
                for _ in range(ticks):
                    env.step(np.zeros(1, int))
                env.unwrapped.rest()

        for env in (first, second):
            env.reset(seed=0)
            env.unwrapped.rest()
        with warnings.catch_warnings(action="error"):
            take_turns(6, ticks=8)
        with pytest.warns(UserWarning, match="before any had ended"):
            take_turns(6, ticks=3)


def test_a_paused_editor_is_waited_for_unless_answers_have_a_limit(play, port, said, monkeypatch):
    monkeypatch.setattr(listener, "SLOW_SECONDS", 0.1)
    source = GameSource.find(None, None, None, port)
    source.maker.ticket()
    editor, heap = play(), [{"heap": 5}]
    with closing(source.open(1)) as patient, closing(source.open(1, 0.2)) as hasty:
        editor.send_signal(signal.SIGSTOP)
        with pytest.raises(tiltyard.RunFailed, match=r"Ada \(127.0.0.1\) gave no answer for 0.2 s"):
            hasty.reset(np.arange(1), np.arange(1), heap)
        threading.Timer(0.5, editor.send_signal, [signal.SIGCONT]).start()
        with watchdog.limit(0.4):
            patient.reset(np.arange(1), np.arange(1), heap)
        assert patient.state(0).own.tolist() == [[5]]
    assert any(line.startswith("Waiting for Ada (127.0.0.1) to answer.") for line in said)


def test_a_run_on_ray_waits_for_play_and_stops_cleanly(play, port, launch, run, shared_workers):
    def await_line(text):
        while text not in (line := process.stdout.readline()):
            assert line, "the run has ended"

    def await_rows():
        wanted = len(rows(run)) + 4
        wait_until(lambda: len(rows(run)) >= wanted or process.poll() is not None)

    first = play(most=2)
    keys = SMALL | {"env.kwargs.listen": port, "collect.actors": 2, "stop.steps": None}
    process = launch("game", *as_arguments(keys | {"policy.lr": 1e-3}), until_rows=2)
    second = play("Bob", most=2)
    await_line("Bob (127.0.0.1) has attached")
    await_rows()
    stop(second)
    await_line("Bob (127.0.0.1) has gone. Its fights are cut off")  # So it had taken work.
    await_rows()
    stop(first)
    await_line("Waiting for a game to attach")
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    assert (status(run)["state"], status(run)["checkpoint"]) == ("stopped", len(rows(run)))
    assert told(run, "recovery") == []
    assert told(run, "note")[-1].startswith("Waiting for a game to attach")


@LANGUAGES
def test_both_ends_must_know_the_token(play, port, language):
    token = "longer than a block of SHA-256".replace(" ", "-") * 3
    with socket.create_server(("127.0.0.1", port)) as server:
        server.settimeout(60)
        for reply, shown in (
            (pack_ints(0) + bytes(32), "is not the expected Tiltyard"),
            (pack_ints(1) + pack_block(b"Not today."), "Not today."),
        ):
            editor = play(most=7, language=language, TILTYARD_GAME_TOKEN=f" {token}\r\n")
            with server.accept()[0] as connection:
                connection.sendall(pack_block(GREETING + b"c" * 32))
                answer = read_block(connection)
                proof = hmac.digest(token.encode(), b"game" + b"c" * 32 + answer[:32], "sha256")
                assert answer[32:] == proof + pack_ints(7) + pack_block(b"Ada")
                connection.sendall(pack_block(reply) + pack_block(pack_ints(1, 1, 1, 1, 0)))
                assert connection.recv(1) == b""  # It does not answer that hello.
            assert shown in editor.stderr.readline()


def test_strangers_are_limited_and_keep_no_game_out(play, port, said, monkeypatch):
    monkeypatch.setattr(listener, "MOST_STRANGERS", 4)
    source = GameSource.find(None, None, None, port)
    source.maker.ticket()
    with ExitStack() as opened:

        def stranger():
            connection = opened.enter_context(socket.create_connection(("127.0.0.1", port), 5))
            return connection, read_block(connection)

        guesser, greeting = stranger()
        guesser.sendall(pack_block(Introduction.make(b"a guess", greeting, 0).pack()))
        assert b"token is not" in read_block(guesser)
        for content in (pack_ints(1025), pack_block(b"short"), b"GET / HTTP/1.1\r\n\r\n"):
            (rude := stranger()[0]).sendall(content)
            assert rude.recv(1) == b""
        silent = [stranger()[0] for _ in range(5)]
        assert silent[0].recv(1) == b""
        play()
        assert source.fit(9) == 9
        monkeypatch.setattr(listener, "HANDSHAKE_SECONDS", 0.05)
        assert stranger()[0].recv(1) == b""
    assert said[0].startswith("A game at 127.0.0.1 is refused, since its token is not the one in")


def test_the_port_is_on_loopback_and_is_given_back(port, monkeypatch):
    monkeypatch.setattr(listener, "LINGER_SECONDS", 0)
    with (
        socket.create_server(("127.0.0.1", port)),
        pytest.raises(tiltyard.BadInput, match="another run or program is using that port"),
    ):
        fights(port, 1)
    source = GameSource.find(None, None, None, str(port))
    assert source.maker.ticket().bound == ("127.0.0.1", port)
    del source
    gc.collect(0)
    wait_until(lambda: ("127.0.0.1", port) not in listener._listeners)
    socket.create_server(("127.0.0.1", port)).close()


def test_the_cpp_client_builds_for_windows(tmp_path):
    need(compiler := "x86_64-w64-mingw32-g++-posix")
    source, program = ROOT / "examples/mine/editor.cpp", tmp_path / "editor.exe"
    subprocess.run([compiler, *FLAGS, source, "-o", program, "-lws2_32"], check=True)
    assert b"WS2_32.dll" in program.read_bytes()
