"""The registry and staged releases, from the command line, in a folder and on S3."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import tiltyard
from benchmarks.players import simulated_release
from tests.running import ROOT, cli_here, train, train_text
from tests.s3_server import serving_s3
from tests.toy_bundles import altered, ladder_bundle, on_the_ladder, runtime_of, sitting
from tiltyard import BadInput
from tiltyard.cli.main import app
from tiltyard.monsters.releases.evidence import Margins, confidence_radius, read_fights
from tiltyard.monsters.releases.registry import ModelRegistry, register
from tiltyard.monsters.releases.release import Release
from tiltyard.monsters.rules.signing import make_keys
from tiltyard.monsters.runtime.bundle import Bundle, arm_of
from tiltyard.monsters.runtime.difficulty import Player
from tiltyard.monsters.runtime.runtime import Runtime


@pytest.fixture(params=["folder", "s3"])
def place(request, tmp_path):
    if request.param == "folder":
        yield str(tmp_path / "registry")
        return
    with serving_s3() as s3:
        yield s3.address("registry")


@pytest.fixture
def lazy(tmp_path):
    return altered(
        ladder_bundle(), tmp_path / "lazy", sitting, parent=Bundle.read(ladder_bundle()).id
    )


@pytest.fixture
def release(tmp_path, lazy):
    """With the lazy one at 10%."""
    own = Release(registry := ModelRegistry(tmp_path / "registry"), "climber")
    for path in (ladder_bundle(), lazy):
        own.start(register(registry, path), None, Margins())
    return own


def said(place, *arguments):
    return json.loads(cli_here(*arguments, "--registry", place, "--json"))


def test_versions_are_added_listed_shown_fetched_and_released(place, lazy, tmp_path):
    first, second = (said(place, "registry", "add", one) for one in (ladder_bundle(), lazy))
    assert said(place, "registry", "add", ladder_bundle()) == first
    assert said(place, "registry", "list")["versions"] == [first, second]
    assert said(place, "registry", "show", "Climber") == second
    assert (second["parent"], first["rules"]["version"]) == (first["version"], "1.10")
    assert "success_rate" in cli_here(
        "registry", "show", first["version"][:12], "--registry", place
    )
    said(place, "registry", "get", first["version"], "--out", tmp_path / "got")
    assert Bundle.read(tmp_path / "got").id == first["id"]
    assert (tmp_path / "got/.gitattributes").read_text() == "* -text\n"

    assert said(place, "release", "start", first["version"])["percent"] == 100
    assert said(place, "release", "start", "climber", "wins=0.03")["margins"]["wins"] == 0.03
    assert said(place, "release", "step", "climber", "--telemetry", tmp_path)["decision"] == "wait"
    assert said(place, "release", "rollback", "climber")["percent"] == 0
    assert "is rolled back" in cli_here("release", "status", "climber", "--registry", place)


def test_what_misses_its_targets_is_refused_unless_forced(tmp_path):
    poor = altered(ladder_bundle(), tmp_path / "poor", scores={"success_rate": 0.5})
    with pytest.raises(BadInput, match=r"success_rate is 0\.5, under 0\.9"):
        register(registry := ModelRegistry(tmp_path / "registry"), poor)
    assert registry.entries() == []
    assert register(registry, poor, force=True)["missed"]


def test_an_adapter_comes_back_as_a_run_and_is_held_to_its_targets(run, tmp_path):
    train_text(run, "sft", {"targets.mean_return.max": -100, "policy.lora_rank": 2})
    with pytest.raises(BadInput, match=r"mean_return is .*, over -100"):
        register(registry := ModelRegistry(tmp_path / "registry"), run)
    got = registry.fetch(entry := register(registry, run, "Sums", force=True), tmp_path / "got")
    assert (entry["name"], entry["kind"]) == ("sums", "adapter")
    assert tiltyard.load(got).generate("1+2") == tiltyard.load(run).generate("1+2")
    (tmp_path / "peft").mkdir()
    (tmp_path / "peft/adapter_config.json").write_text("{}")
    assert list(register(registry, tmp_path / "peft")["files"]) == ["adapter_config.json"]
    with pytest.raises(BadInput, match="--format onnx"):
        register(registry, train(tmp_path / "control").path)


def test_a_stored_file_that_has_changed_is_not_handed_out(tmp_path):
    entry = register(registry := ModelRegistry(tmp_path), ladder_bundle())
    next(tmp_path.rglob("model.onnx")).write_text("other")
    with pytest.raises(BadInput, match="has been changed"):
        registry.fetch(entry, tmp_path / "got")


@given(st.text())
def test_a_player_who_has_the_candidate_keeps_it(player):
    release = {"salt": "a", "stable": "0", "candidate": "1", "label": ""}
    arms = [arm_of(release | {"percent": one}, player).bundle for one in (0, 10, 25, 50, 100)]
    assert (arms[0], arms[-1], sorted(arms)) == ("0", "1", arms)


def test_the_interval_by_hand():
    assert confidence_radius(0.0025, 0.05) == pytest.approx(np.sqrt(0.005 * np.log(800)))


def fight_once(channel, telemetry, players, **ending):
    runtime, had = runtime_of(telemetry=telemetry), []
    for player in players:
        runtime.follow(channel, player)
        npc = runtime.begin(Player(player), level=1)
        is_climbing = runtime.act({npc: on_the_ladder()})[npc].startswith("Climb")
        runtime.end(npc, "won" if is_climbing else "died", **ending)
        had.append(runtime.id)
    return had


def test_a_bad_version_reaches_a_tenth_and_is_taken_back_by_itself(release, lazy, tmp_path):
    players, logs, bad = list(map(str, range(1000))), tmp_path / "logs", Bundle.read(lazy).id
    fight_once(release.channel, logs, players[:100])
    assert release.step(read_fights(logs))["decision"] == "wait"
    assert fight_once(release.channel, logs, players).count(bad) == pytest.approx(100, abs=45)
    options = ["--telemetry", str(logs), "--watch=1", "--registry", str(tmp_path / "registry")]
    told = CliRunner().invoke(app, ["release", "step", "climber", *options])
    assert (told.exit_code, "because it missed wins at 10%" in told.stdout) == (3, True)
    assert bad not in fight_once(release.channel, logs, players)
    assert not list(release.channel.rglob("origin"))


def test_ten_points_worse_ends_at_a_tenth_and_the_same_goes_through_every_step(release):
    rng, (stable, candidate) = np.random.default_rng(0), release._registry.entries()
    for loss, steps in [(0.1, [10, 0]), (0, [10, 25, 50, 100])]:
        release.roll_back()
        begun = len(release.start(candidate, stable, Margins())["history"]) - 1
        simulated_release(release, loss, rng)
        assert [one["percent"] for one in release.state()["history"][begun:]] == steps


def test_telemetry_that_is_torn_or_sent_twice_counts_once(release, tmp_path):
    fight_once(release.channel, logs := tmp_path / "logs", "abc")
    text = next(logs.iterdir()).read_text()
    (logs / "again.JSONL").write_text(
        "\ufeff" + text.replace("\n", "\r\n\n") + text[:50], newline=""
    )
    with pytest.warns(UserWarning, match="skipped: 1, from .*again.JSONL, line 7"):
        assert len(list(read_fights(logs))) == 3
    cli_here(
        "lore",
        "add",
        next(logs.glob("fights*")),
        "--embedder=none",
        "--store",
        tmp_path / "lore.sqlite",
    )
    found = json.loads(
        cli_here("lore", "dossier", "climber", "--store", tmp_path / "lore.sqlite", "--json")
    )
    assert "outcome: " in found["encounters"][0]["text"]  # which one depends on the player's arm


def test_a_release_refuses_what_games_would(release, tmp_path):
    foreign = altered(
        ladder_bundle(), tmp_path / "foreign", key=make_keys(tmp_path / "other")[0], data={"a": 1}
    )
    entry = register(release._registry, foreign)
    with pytest.raises(BadInput, match="is being tested"):
        release.start(entry, None, Margins())
    release.roll_back()
    with pytest.raises(BadInput, match="with the same --key"):
        release.start(entry, None, Margins())


def test_what_was_stored_in_format_1_opens_whole(tmp_path):
    shutil.unpack_archive(ROOT / "tests/fixtures/format-1/registry.tar.xz", tmp_path)
    release = Release(registry := ModelRegistry(tmp_path / "registry"), "climber")
    state = release.step(read_fights(tmp_path / "telemetry"))
    assert (state["percent"], state["arms"]["stable"]["fights"] > 0) == (10, True)
    first = registry.entries()[0]
    (runtime := Runtime(trusted_key=first["signer"])).follow(release.channel, "ana")
    assert runtime.id == state["stable"]
    tiltyard.approve(got := registry.fetch(first, tmp_path / "got"))
    score = tiltyard.evaluate(got)
    assert score.mean_return == pytest.approx(first["scores"]["mean_return"])
