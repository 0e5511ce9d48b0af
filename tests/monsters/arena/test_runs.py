import json
import shutil

import gymnasium
import pytest
from PIL import Image

import tiltyard
from tests.running import ROOT, cli_here, rows, told, train
from tiltyard.monsters.arena.species import SHIPPED, read_species
from tiltyard.monsters.game.declaration import read_declaration
from tiltyard.monsters.rules.file import RuleFile

TINY = {"env.id": "tiltyard/Arena-v0", "stop.updates": 1, "policy.hidden": [8], "policy.epochs": 1}
TINY |= {"env.kwargs.max_episode_steps": 20}


def test_a_run_keeps_its_species_and_is_scored_and_filmed(run, tmp_path):
    species = shutil.copy(SHIPPED["lich"], tmp_path / "mine.yaml")
    keys = TINY | {"env.kwargs.species": species}
    train(run, keys)
    species.write_text(species.read_text().replace("speed: 4.6", "speed: 0"))
    found = json.loads(cli_here("eval", run, "--json", "--video", tmp_path / "fight.gif"))
    assert found["mean_return"] == pytest.approx(rows(run)[-1]["eval/mean_return"])
    assert (found["violation_rate"], found["time_to_kill"]) == (0, None)
    assert sum(found[key] for key in found if key.startswith("intent/")) == pytest.approx(1)
    assert Image.open(tmp_path / "fight.gif").n_frames == 20
    assert "intent/Burst                        1.000" in cli_here("eval", run, "--baseline=script")

    train(run, keys | {"stop.updates": 2}, resume=True)
    assert "env.files=" in told(run, "resume")[0]
    assert read_species(run / "species.yaml").speed == 0


def test_the_players_can_be_the_ones_who_learn(run):
    train(run, TINY | {"env.kwargs.side": "players"})
    assert "eval/intent/TakeAltar" in rows(run)[-1]
    assert "settings/lesson" not in rows(run)[-1]


def test_a_policy_that_cannot_hear_soft_rules_is_warned_of(run):
    train(run, TINY | {"policy.model": "lstm"})
    assert "Soft rules steer only" in told(run, "warning")[0]


def test_what_was_stored_in_format_1_opens_whole(tmp_path):
    shutil.unpack_archive(ROOT / "tests/fixtures/format-1/arena.tar.xz", tmp_path)
    run, stored = tmp_path / "run", rows(tmp_path / "run")
    assert RuleFile.read(run / "rules.yaml", str(tmp_path / "studio.pub")).version == "1"
    assert read_declaration((tmp_path / "game.yaml").read_text()).sides["troll"].tree.depth == 3
    assert tiltyard.evaluate(run).mean_return == pytest.approx(stored[-1]["eval/mean_return"], 0.05)
    files = {"rules.file": run / "rules.yaml", "rules.trusted_key": tmp_path / "studio.pub"}
    tiltyard.train(None, files | {"stop.updates": 3}, out=run, resume=True, local=True, quiet=True)
    assert [row["settings/lesson"] for row in rows(run)] == [1, 2, 3]

    env = gymnasium.make("tiltyard/Arena-v0", species=run / "species.yaml").unwrapped
    env.restore(saved := json.loads((tmp_path / "fight.json").read_text()))
    assert env.save() == saved
