"""`harden --rounds` on the ogre, whose ledge training can mend and whose stun lock it cannot."""

import json
import shutil
import signal

import numpy as np
import pytest
from typer.testing import CliRunner

import tiltyard
from tests.running import ROOT, column, told
from tests.toy_bundles import QUICK
from tests.toy_duels import CORRIDOR, ogre
from tests.toy_games import write_rules
from tiltyard.cli.main import app
from tiltyard.monsters.game.exploits import ExploitFile
from tiltyard.monsters.playtest.simulation import load_monster
from tiltyard.monsters.redteam.league import reason_to_set_aside
from tiltyard.monsters.redteam.league_folder import Round

LEDGE = "env.kwargs.options.flaws=[ledge]"
GLANCE = "redteam.fights=16", "redteam.steps=0", "redteam.rounds=0"
SEARCH = *GLANCE, "redteam.rounds=2", "redteam.tactics=16"
TRAINING = "env.count=32", "collect.steps=32", "policy.minibatch=256", "eval.episodes=8"
HIDING = "exploits:\n  - {id: hide, tactic: [{when: self.x > 0, do: left}]}\n"
STUNNING = "exploits:\n  - {id: stun, tactic: [{do: Stun}]}\n"


class Interrupter(tiltyard.Callback):
    def on_update(self, run, metrics):
        if run.updates == 5:
            signal.raise_signal(signal.SIGTERM)


def harden(*arguments, exits=0):
    given = ["harden", *map(str, arguments), "--local"]
    result = CliRunner().invoke(app, given, catch_exceptions=False)
    assert result.exit_code == exits, result.output
    return result


def league(*arguments, exits=0):
    return json.loads(harden(*arguments, "--json", exits=exits).stdout)


def written(folder, text):
    (path := folder / "known.yaml").write_text(text)
    return path


def is_same_monster(one, other):
    ours, theirs = (load_monster(each).monster.weights for each in (one, other))
    return all(np.array_equal(ours[name], theirs[name]) for name in ours)


@pytest.fixture(scope="module")
def mended(tmp_path_factory):
    """The folder and the result of a league that was stopped in its first training, and resumed."""
    out = tmp_path_factory.mktemp("league") / "hard"
    keys = LEDGE, *SEARCH, *TRAINING, "stop.updates=24", "policy.lr=3e-3"
    keys += (f"callbacks=[{__name__}:Interrupter]",)
    stopped = harden(ogre() / "bundle", *keys, "--rounds=3", "--out", out, exits=143)
    assert f"add --out {out} --resume" in stopped.stderr
    assert is_same_monster(out, ogre() / "bundle")
    resumed = harden(ogre() / "bundle", "--rounds=3", "--out", out, "--resume", "--json")
    assert resumed.stderr.count("odd fights.") == 1  # The first hunt is not made again.
    return out, json.loads(resumed.stdout)


def test_it_stops_at_the_first_hunt_that_passes(mended):
    out, result = mended
    first, last = result["rounds"]
    assert (result["passed"], result["round"]) == (True, 1)
    assert (first["failures"], last["failures"]) == (["out-of-reach"], [])
    assert len({0, first["seed"], last["seed"]}) == 3
    assert result["monster_wins"] == {"before": 1, "after": 1}
    assert result["exploits"] == [{"id": "hunt-0/out-of-reach", "before": 1, "after": 0}]
    assert json.loads((out / "hunt-1/redteam.json").read_text())["passed"]
    assert told(out / "round-1", "resume")[0].startswith("Resumed from update")
    assert column(out / "round-1", "update") == list(range(1, 25))


def test_it_trains_against_several_tactics_of_a_kind_and_keeps_them(mended):
    out, result = mended
    pool = ExploitFile.read(out / "round-1").listed
    assert len({exploit.tactic for exploit in pool}) == result["rounds"][1]["pool"] > 1
    assert set(pool) <= set(ExploitFile.read(out / "hunt-1/pool.yaml").listed)
    scores = [score for score in column(out / "round-1", "train/pool_score") if score is not None]
    assert scores[0] < scores[-1]


def test_the_folder_stands_for_the_monster_that_passed(mended, tmp_path):
    out = shutil.copytree(mended[0], tmp_path / "moved")
    assert is_same_monster(out, out / "round-1")
    assert not is_same_monster(out, out / "round-0")
    assert tiltyard.evaluate(out).details["success_rate"] == 1
    assert is_same_monster(tiltyard.export_model(out, tmp_path / "bundle", format="onnx"), out)
    with pytest.raises(tiltyard.BadInput, match="is a league"):
        tiltyard.train(out=out, resume=True, local=True)


def test_a_finished_league_shows_its_table_and_refuses_other_settings(mended):
    out = mended[0]
    again = out, "--rounds=3", "--out", out
    lines = [" ".join(line.split()) for line in harden(*again, "--resume").stdout.splitlines()]
    assert "0 0 100.0% 0.0% 100.0% fails: out-of-reach" in lines
    assert lines[-1] == f"{out} holds the monster of round 1. It passes."
    assert "Add --resume" in harden(*again, exits=2).stderr
    for change in ("--threshold=0.9", "redteam.fights=32"):
        assert "A resume cannot change" in harden(*again, change, "--resume", exits=2).stderr


def test_a_known_exploit_that_the_search_misses_fails_it_and_a_stun_lock_ends_it(tmp_path):
    given = ogre() / "run", written(tmp_path, STUNNING), "env.kwargs.options.flaws=[stun]", *GLANCE
    result = league(*given, "--rounds=3", "--out", tmp_path / "hard", exits=1)
    assert [each["failures"] for each in result["rounds"]] == [["stun-lock"]]
    assert "Training cannot mend the flaw 'stun lock'" in result["reason"]


def test_a_round_that_loses_its_ordinary_wins_is_not_handed_over(tmp_path):
    out, ruin = tmp_path / "hard", ("stop.updates=4", "policy.lr=0.1", "policy.entropy_coef=100")
    given = ogre() / "run", written(tmp_path, HIDING), LEDGE, *GLANCE, *TRAINING, *ruin
    result = league(*given, "--rounds=1", "--out", out, exits=1)
    assert (result["round"], result["rounds"][1]["hunt"]) == (0, None)
    assert "Its ordinary wins fell from 100.0%" in result["rounds"][1]["set_aside"]
    assert is_same_monster(out, ogre() / "run")
    assert (
        "Round 1 was set aside"
        in harden(*given, "--rounds=2", "--out", out, "--resume", exits=1).stdout
    )
    config = load_monster(out / "round-2").find_origin().config
    assert (config.init, config.env.kwargs["exploit_share"]) == (str(out / "round-0"), 0.25)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "Give the red team's folder, or --rounds"),
        (("found", "--resume"), "give --rounds"),
        (("--rounds=1", "policy.lrr=1"), "Did you mean"),
        (("--rounds=1", "--threshold=2"), "from 0 to 1"),
        (("--rounds=1", "--resume"), "no league to resume"),
        (("--rounds=1", "redteam.side=ogre"), "the monster's own side"),
    ],
)
def test_bad_input_leaves_nothing_behind(tmp_path, arguments, message):
    refused = harden(ogre() / "run", *arguments, "--out", tmp_path / "hard", exits=2)
    assert message in refused.stderr
    assert not (tmp_path / "hard").exists()


def test_a_monster_with_lore_trains_on_in_character(tmp_path):
    lore = write_rules(tmp_path, {"avoid": "Throw"})
    keys = QUICK | CORRIDOR | {"init": ogre() / "run", "env.kwargs.lore": lore, "stop.updates": 1}
    keys |= {"policy.lore_target": 0.9, "eval.episodes": 2}
    tiltyard.train("refine", keys, out=tmp_path / "run", local=True, quiet=True)
    given = tmp_path / "run", written(tmp_path, HIDING), LEDGE, *GLANCE, *TRAINING, "--rounds=1"
    result = league(*given, "stop.updates=3", "--out", tmp_path / "hard", exits=1)
    assert [each["lore_adherence"] for each in result["rounds"]] == [1, 1]
    policy = load_monster(tmp_path / "hard").find_origin().config.policy
    assert (result["round"], policy.name, policy.lore_target) == (1, "ppo-lagrangian", 0.9)
    assert column(tmp_path / "hard/round-1", "train/pool_lowest")[-1] < 0.5


@pytest.mark.parametrize(
    ("wins", "adherence", "target", "lost"),
    [
        (0.78, 0.93, 0.95, None),
        (0.76, 1.0, 0.95, "ordinary wins fell from 80.0% to 76.0%"),
        (0.9, 0.91, 0.95, "lore adherence fell from 100.0% to 91.0%"),
        (0.9, 0.5, None, None),
    ],
)
def test_what_a_round_may_lose(wins, adherence, target, lost):
    first = Round(round=0, pool=0, monster_wins=0.8, lore_adherence=1)
    played = Round(round=1, pool=1, monster_wins=wins, lore_adherence=adherence)
    reason = reason_to_set_aside(first, played, 0.03, target)
    assert lost in reason if lost else reason is None


def test_a_league_of_format_1_resumes(mended, tmp_path):
    out = shutil.copytree(mended[0], tmp_path / "stored")
    shutil.copy(ROOT / "tests/fixtures/league-1.json", out / "league.json")
    result = league(out, "--rounds=1", "--out", out, "--resume")
    assert [each["passed"] for each in result["rounds"]] == [False, True]
    assert (result["fights"], result["threshold"]) == (16, 0.5)
