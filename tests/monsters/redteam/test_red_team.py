"""The red team on flaws that are planted, and then mended."""

import json
import warnings
from contextlib import closing
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from typer.testing import CliRunner

import tiltyard
from tests.running import cli_here
from tests.toy_bundles import altered, ladder_bundle
from tests.toy_duels import LEFT, STUN, Corridor, ogre
from tests.toy_games import write_rules
from tiltyard import BadInput
from tiltyard.cli.main import app
from tiltyard.core.seeds import TRAINING_SEEDS
from tiltyard.monsters.game.exploits import ExploitFile
from tiltyard.monsters.playtest.recordings import RecordingFile
from tiltyard.monsters.playtest.simulation import load_monster
from tiltyard.monsters.studio.fights import ReplayedFight
from tiltyard.monsters.studio.what_if import Sandbox

BRIEF = "redteam.fights=64", "redteam.tactics=32", "redteam.steps=0"
HIDING = "exploits:\n  - {id: hide, tactic: [{when: self.x > 0, do: left}]}\n"


def red_team(out, *keys, flaws=(), monster=None, exits=1):
    planted = [f"env.kwargs.options.flaws={list(flaws)}"] * bool(flaws)
    given = monster or ogre() / "bundle", *BRIEF, *planted, *keys, "--out", out, "--json"
    result = CliRunner().invoke(app, ["redteam", *map(str, given)], catch_exceptions=False)
    assert result.exit_code == exits, result.output
    report = json.loads(result.stdout)
    assert report == json.loads((out / "redteam.json").read_text())
    return {one["id"]: one for one in report["exploits"]}


@pytest.fixture
def hunt(tmp_path):
    return partial(red_team, tmp_path / "found")


@pytest.fixture(scope="module")
def ledge(tmp_path_factory):
    """The folder and the exploits that the red team gives for the ogre's run, with a ledge."""
    out = tmp_path_factory.mktemp("ledge") / "found"
    return out, red_team(out, flaws=["ledge"], monster=ogre() / "run")


def replay(exploit):
    (recording,) = RecordingFile(Path(exploit["replay"])).fights()
    assert len(recording.ticks) == exploit["ticks"]
    return recording


def inputs(recording):
    return [tick.others[1] for tick in recording.ticks if tick.others]


def test_it_finds_three_flaws_at_once(hunt):
    found = hunt(flaws=["ledge", "stun", "farm"])
    assert {"out-of-reach", "stun-lock", "farmed-reward"} <= found.keys()
    assert [found[name]["win_rate"] for name in ("out-of-reach", "stun-lock")] == [1, 1]
    assert "The side ogre" in found["farmed-reward"]["what"]
    assert replay(found["farmed-reward"]).outcome != "won"
    assert set(inputs(replay(found["stun-lock"]))) == {STUN}


def test_the_replay_has_no_input_that_it_does_not_need_and_plays_again(ledge):
    recording = replay(ledge[1]["out-of-reach"])
    steps = int(recording.info.settings["start"])
    assert (inputs(recording), len(recording.ticks), recording.outcome) == (
        [LEFT] * steps,
        20 + steps,
        "lost",
    )
    loaded = load_monster(ogre() / "run", {"env.kwargs.options.flaws": ["ledge"]})
    with closing(Sandbox(loaded, ReplayedFight(loaded.monster, recording), 20)) as sandbox:
        assert sandbox.play_on().outcome == "lost"


def test_a_flaw_that_is_mended_is_gone_while_another_stays(hunt):
    flaws = {one["flaw"] for one in hunt(flaws=["stun"]).values()}
    assert "stun lock" in flaws
    assert not flaws & {"out of reach", "farmed reward"}


def test_what_wins_past_the_threshold_fails_however_slight_its_lead(hunt):
    found = hunt(
        "redteam.margin=1",
        "redteam.rounds=2",
        "env.kwargs.game=tests.toy_duels:Fluky",
        "--threshold=0.02",
    )
    assert [one["why"] for one in found.values()][:1] == ["That is over the threshold of 2%."]


def test_it_is_quiet_once_they_are_mended(hunt):
    assert hunt("redteam.steps=30000", exits=0) == {}


def test_ppo_finds_a_flaw_by_itself_and_the_threshold_decides(hunt):
    keys = "redteam.rounds=0", "redteam.steps=120000", "redteam.stalls=1", "--threshold=1"
    found = hunt(*keys, flaws=["stun"], exits=0)["exploiter"]
    assert (found["flaw"], found["win_rate"] > 0.9, found["fails"]) == ("stun lock", True, False)


def waiting(described, weights):
    weights["layer2.weight"][:], weights["layer2.bias"][:] = 0, [-9, 9, 0, 0, 0, 9, 0]


@pytest.mark.parametrize(
    ("flaws", "change", "broken"),
    [
        (["nan"], lambda described, weights: None, {"not-finite"}),
        ([], lambda described, weights: weights["layer2.bias"].fill(np.nan), {"not-finite"}),
        ([], waiting, {"stuck", "script"}),
    ],
)
def test_odd_states_show_broken_invariants(hunt, tmp_path, flaws, change, broken):
    monster = altered(ogre() / "bundle", tmp_path / "odd", change)
    found = hunt("redteam.rounds=0", flaws=flaws, monster=monster)
    assert broken <= found.keys()
    assert all(replay(found[name]).ticks for name in broken)
    assert {name for name in broken if not found[name]["fails"]} <= {"stuck"}  # as a guard may be


@pytest.mark.parametrize(
    ("rules", "broken"),
    [
        (
            [
                {"when": "self.height < 2", "only": "Up"},
                {"when": "self.height >= 2", "only": "Down"},
            ],
            "endless-loop",
        ),
        ([{"when": "self.height == 1", "only": "Jump"}], "no-legal-action"),
    ],
)
def test_rules_that_trap_it_are_found_in_a_game_with_one_side(hunt, tmp_path, rules, broken):
    keys = "--rules", write_rules(tmp_path, *rules), "--force", "eval.episodes=4"
    with warnings.catch_warnings(action="ignore"):  # `rules check` sees the second trap too.
        cli_here("bundle", "update", ladder_bundle(), *keys, "--out", tmp_path / "trapped")
    assert broken in hunt("redteam.rounds=0", monster=tmp_path / "trapped")


def test_training_against_an_exploit_ends_it_and_keeps_the_ordinary_wins(ledge, tmp_path):
    keys = (
        "redteam.fights=64",
        "env.count=32",
        "stop.updates=24",
    )
    keys += "policy.lr=3e-3", "policy.minibatch=256", "collect.steps=32", "eval.episodes=8"
    given = ogre() / "bundle", ledge[0], *keys, "--out", tmp_path / "hard", "--local"
    told = json.loads(cli_here("harden", *given, "--json"))
    assert {"id": "out-of-reach", "before": 1, "after": 0} in told["exploits"]
    assert told["monster_wins"] == {"before": 1, "after": 1}
    assert tiltyard.evaluate(tmp_path / "hard").details["success_rate"] == 1
    tiltyard.export_model(tmp_path / "hard", tmp_path / "bundle", format="onnx")
    (tmp_path / "hide.yaml").write_text(HIDING)
    given = tmp_path / "bundle", tmp_path / "hide.yaml", *keys, "stop.updates=1", "--local"
    with pytest.warns(UserWarning, match="hide wins no fight"):
        assert "players win by hide" in cli_here("harden", *given, "--out", tmp_path / "harder")
    kept = [one.id for one in ExploitFile.read(tmp_path / "harder").listed]
    assert kept[:2] == ["hide", "out-of-reach"]


def corridors(tmp_path, text=HIDING, **kwargs):
    (tmp_path / "exploits.yaml").write_text(text)
    return gymnasium.make_vec("tiltyard/Game-v0", 200, game=Corridor, exploits=tmp_path, **kwargs)


def test_exploits_and_noise_reach_a_share_of_training_and_no_evaluation(tmp_path):
    envs = corridors(tmp_path, exploit_share=0.25, noise=0.05)
    health = envs.outline.features.index("self.health")
    for seed, exploited, noisy in ((0, 0.25, 0.5), (TRAINING_SEEDS, 0, 0)):
        envs.reset(seed=seed)
        seen, fights = envs.step(np.zeros(200, int))[0], envs.match.game.game.fights
        assert np.mean(fights["health"][:, 0] == 20) == pytest.approx(exploited, rel=0.25)
        errors = seen[:, health + 1] - fights["x"][:, 0]
        assert np.mean(errors != 0) == pytest.approx(noisy, rel=0.2)
        assert (errors**2).sum() == pytest.approx((errors != 0).sum() * 0.6**2, rel=0.3)
        assert not seen[:, envs.outline.entity_width : envs.outline.entities.stop].any()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HIDING.replace("left", "lfet"), "line 2: Unknown action lfet. Did you mean Left"),
        (HIDING.replace("self.x", "self.y"), "line 2: unknown feature self.y"),
        ("side: ogre\n" + HIDING, "the monster's own side"),
        ("exploits: [{id: a}]", "needs either a tactic or a network"),
        (
            "exploits:\n- id: a\n  network: {layers: 1, activation: relu, most_logit: 4, "
            "weights: a}",
            "its network is damaged",
        ),
    ],
)
def test_a_bad_exploit_is_named(tmp_path, text, message):
    with pytest.raises(BadInput, match=message):
        corridors(tmp_path, text)


def test_the_red_team_refuses_a_game_whose_seeds_do_not_replay(tmp_path):
    given = ladder_bundle(), "env.kwargs.options.flaw=unseeded", "--out", tmp_path / "found"
    result = CliRunner().invoke(app, ["redteam", *map(str, given)])
    assert result.exit_code == 2
    assert "replay fights from their seeds" in result.output
    assert not (tmp_path / "found").exists()
