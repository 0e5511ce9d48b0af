"""Whom the studio answers, and what it will read."""

import json
import re
import shutil
import signal
import subprocess
from itertools import product

import psutil
import pytest

from tests.running import COMMAND, ROOT
from tests.studios import Studio, studio_in
from tests.toy_duels import ogre
from tiltyard import BadInput
from tiltyard.monsters.studio import server
from tiltyard.monsters.studio.server import routes_for


@pytest.fixture
def studio(tmp_path):
    shutil.copytree(ogre(), tmp_path / "outside")
    shutil.copytree(ogre(), tmp_path / "inside")
    with studio_in(tmp_path / "inside") as studio:
        yield studio


def test_the_command_listens_on_loopback_alone_and_ends_on_a_signal(tmp_path):
    command = [*COMMAND, "studio", tmp_path, "--port=0"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        try:
            studio = Studio(tmp_path, re.search(r"http\S+", process.stdout.readline())[0])
            assert studio.ask("contents")["monsters"] == []
            sockets = psutil.Process(process.pid).net_connections()
            assert [tuple(one.laddr) for one in sockets if one.status == "LISTEN"] == [
                ("127.0.0.1", studio.port)
            ]
            with pytest.raises(BadInput, match="--port 0"), server.listen(studio.port):
                pass
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "http://example.invalid"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Host": "example.invalid"}, 403),
        ({"Content-Type": "text/plain"}, 415),
    ],
)
def test_another_origin_is_refused(studio, headers, status):
    change = json.dumps({"path": "run", "name": "lr", "value": "1"}).encode()
    assert studio.request("api/set", change, **headers)[0] == status
    assert not (studio.folder / "run/requests").exists()
    assert studio.request("api/set", change, Origin=studio.origin[:-1])[0] == 200


def test_every_route_needs_the_token(studio):
    methods = (dir(routes) for group in routes_for(studio.folder, None) for routes in group)
    names = {name for some in methods for name in some if not name.startswith("_")}
    assert names >= {"contents", "set", "save_rules"}
    with studio_in(studio.folder) as other:
        wrong = ["", "token ", "token é", f"token {other.token}", f"token {studio.token[:-1]}"]
    for name, given in product(names, wrong):
        status, answer = studio.request(f"api/{name}", b"{}", Authorization=given)
        assert (status, "Open the whole address" in answer) == (401, True), name
    assert {studio.request(f"api/{name}", Authorization="")[0] for name in names} == {405}
    assert studio.request(f"api/contents?token={studio.token}", b"{}", Authorization="")[0] == 200
    assert studio.token not in studio.request("", Authorization="")[1]


def test_nothing_outside_the_folder_is_read_or_written(studio, tmp_path):
    inside, outside = studio.folder, tmp_path / "outside"
    for name in ("bundle", "ogre.yaml"):
        (inside / f"linked-{name}").symlink_to(outside / name)
    (inside / "rules").symlink_to(outside)
    assert "linked" not in json.dumps(studio.ask("contents"))
    for name in ("../outside/bundle", str(outside / "bundle"), "linked-bundle"):
        assert "outside the studio's folder" in studio.refusal("monster", monster=name)
    for route, given in (
        ("rules", {"file": "linked-ogre.yaml"}),
        ("fight", {"fight": "file/0/../outside/ogre.yaml"}),
        (
            "save_rules",
            {
                "file": "",
                "version": "2",
                "draft": studio.ask("rules", monster="bundle", file="")["draft"],
            },
        ),
    ):
        assert "outside the studio's folder" in studio.refusal(route, monster="bundle", **given)
    assert studio.request("../server.py")[0] == studio.request("%2e%2e/server.py")[0] == 404

    (inside / "run/rules.yaml").unlink()
    assert "may not read" in studio.refusal("monster", monster="run")
    (inside / "run/rules.yaml").symlink_to(outside / "ogre.yaml")
    assert "leads out" in studio.refusal("monster", monster="run")


def test_bad_requests_get_a_message(studio):
    assert studio.request("api/fight", b"[")[0] == 400
    assert studio.request("api/fight", b" " * 2**22)[0] == 413
    assert "fight" in studio.refusal("fight", monster="bundle")
    assert "no fight" in studio.refusal("fight", monster="bundle", fight="seed/1/2")
    assert "no tick 99" in studio.refusal("explain", monster="bundle", fight="seed/1/1", tick=99)
    assert "nothing was approved" in studio.refusal("approve", source="run", code="0")
    assert "outside" in studio.refusal("approve", source="../outside/run", code="0")
    assert "not a run folder" in studio.refusal("monster", monster=".")


def test_a_players_copy_is_explained_without_its_game(studio):
    studio.ask("save_fight", monster="bundle", fight="seed/1/1")
    shutil.copytree(
        studio.folder / "bundle", studio.folder / "copy", ignore=shutil.ignore_patterns("origin")
    )
    given = {"monster": "copy", "fight": "file/0/fights/ogre-1.jsonl", "tick": 0}
    found = studio.ask("explain", **given)["explanation"]
    assert (found["action"], found["examples"], "players' copy" in found["note"]) == (
        "Hunt/Approach",
        [],
        True,
    )
    assert "players' copy" in studio.refusal("play_on", **given, edits=[])
    assert studio.ask("heat", monster="copy", source="recorded")["fights"] == 1


def test_what_is_damaged_hides_nothing_else(studio):
    folder = studio.folder
    (folder / "ours.JSON").write_text(json.dumps({"Rules": [], "version": 3}), "utf-16")
    (folder / "recipe.yaml").write_text("rules: {file: ours.JSON}\nversion: 1\nseed: 1\n")
    shutil.copytree(folder / "run", folder / "torn")
    (folder / "torn/status.json").write_text("null")
    (folder / "run/events.jsonl").write_text("{\n")
    for name in ("versions", "history"):
        (folder / "registry" / name).mkdir(parents=True)
    (folder / "registry/history/ogre.json").write_text("{")
    assert studio.ask("contents")["rules"] == ["ogre.yaml", "ours.JSON"]
    assert len(studio.ask("run", path="run")["curves"]["train/loss"]["points"]) == 10
    assert "ogre is damaged" in studio.ask("telemetry")["notes"][0]


def test_another_monsters_fights_are_not_counted(studio):
    saved = studio.folder / studio.ask("save_fight", monster="bundle", fight="seed/1/1")["file"]
    assert studio.ask("heat", monster="run", source="recorded")["fights"] == 1  # the same species
    saved.write_text(re.sub(r'"(bundle|monster)": "', r"\g<0>other", saved.read_text()))
    assert studio.ask("heat", monster="bundle", source="recorded")["fights"] == 0
