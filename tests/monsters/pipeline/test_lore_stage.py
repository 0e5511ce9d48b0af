"""The recipe `monster-ppo`, on a ladder that cannot be saved or replayed."""

import json
from pathlib import Path

import pytest

import tiltyard
from tests.running import status
from tests.toy_games import LADDER
from tests.toy_monsters import PLODDER, TAUGHT, train_monster
from tiltyard.runs.folder import RunFolder

UNREPEATABLE = LADDER | {
    "env.kwargs.options": {"declaration": TAUGHT, "flaw": "unseeded", "saves": False}
}
QUICK = {"env.count": 32, "collect.steps": 16, "policy.minibatch": 256, "policy.lr": 3e-3}
QUICK |= {"eval.episodes": 16, "eval.every": None, "stop.updates": 1, "lore.reader": "none"}


def train(run, lore, keys=(), **options):
    (store := Path(run).with_suffix(".md")).write_text(lore)
    keys = UNREPEATABLE | QUICK | {"lore.store": store, **dict(keys)}
    tiltyard.train("monster-ppo", keys, out=run, local=True, quiet=True, **options)


def test_a_game_that_monster_refuses_is_sent_to_a_route_that_keeps_its_lore(run):
    with pytest.raises(tiltyard.BadInput, match="The recipe monster-ppo trains from lore"):
        train_monster(run, UNREPEATABLE, PLODDER)
    train(run, PLODDER, {"stop.updates": 30, "curriculum.enabled": False})
    compared = {row["name"]: row for row in status(run)["comparison"]}
    assert list(compared) == ["random", "refine"]
    assert compared["random"]["lore_adherence"] < 0.9
    # Jumping is the quickest way up, so only the lore speaks against it.
    assert (compared["refine"]["success_rate"], compared["refine"]["lore_adherence"]) == (1, 1)
    assert "It never jumps." in (run / "lore/report.html").read_text()
    with pytest.raises(tiltyard.BadInput, match="no weights, since lore trains none"):
        tiltyard.evaluate(run / "lore")


def test_lore_with_no_habit_is_refused_and_a_decision_mends_the_run(run):
    lore = "# Climber\n\n## Habits\n\nIt is fond of a view.\n"
    with pytest.raises(tiltyard.BadInput, match="no habit to be trained to keep"):
        train(run, lore)
    decision = {"game": "Ladder", "species": "climber", "sentence": "It is fond of a view."}
    decision |= {"decision": "corrected", "behaviours": [{"verb": "avoid", "actions": ["Down"]}]}
    decisions = json.dumps({"format": 1, "decisions": [decision]})
    run.with_suffix(".readings.yaml").write_text(decisions)
    train(run, lore, resume=True)
    assert "It is fond of a view." in (run / "refine/lore.yaml").read_text()

    edited = run.with_name("edited")
    train(edited, PLODDER, {"stages.refine.init": run})
    assert RunFolder(edited / "refine").read_config()["init"].startswith(str(run))
    assert "It never jumps." in (edited / "refine/lore.yaml").read_text()
