import json
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from tests.toy_games import LADDER, UP, Ladder, ladder
from tests.toy_monsters import TAUGHT, train_monster
from tiltyard import BadInput
from tiltyard.cli.main import app
from tiltyard.monsters.game import commands, contract
from tiltyard.monsters.game.match import MatchConfig
from tiltyard.monsters.game.source import GameSource

CLOCK = SimpleNamespace(now=0.0)


class Paced(Ladder):
    """It makes ten ticks a second by `CLOCK`, and hurries when it is behind, as it is at first."""

    def __init__(self, count):
        super().__init__(count)
        self.due = CLOCK.now - 0.3

    def step(self, actions):
        self.due += 0.1
        CLOCK.now = max(CLOCK.now, self.due)
        return super().step(actions)


class BadCopier(Ladder):
    def copy_from(self, other, fights):
        self.fights[: len(fights)] = other.fights[: len(fights)]
        return True


class Stormy(Ladder):
    """It ignores its seed only where there are many birds."""

    def reset(self, fights, seeds, settings):
        self.flaw = "unseeded" if settings[0]["birds"] > 3 else None
        super().reset(fights, seeds, settings)


@pytest.fixture(autouse=True)
def _hardly_timed(monkeypatch):
    monkeypatch.setattr(commands, "_TIMED_SECONDS", 0.01)


def checked(**options):
    return commands.check_game(LADDER | {"env.kwargs.options": options})


def test_a_sound_game_passes_whether_or_not_it_saves():
    assert checked()["ok"]
    found = checked(saves=False)
    assert found["ok"]
    assert "replaying it from its seed" in found["checks"][-1]["note"]


@pytest.mark.parametrize(
    ("flaw", "check", "breach"),
    [
        ("range", 0, "climber's world.time is 99 at tick 1 of lesson low, outside [0, 30]"),
        ("nan", 0, "world.time is nan at tick 0"),
        ("narrow", 0, "shaped (8, 2), where its declaration makes (8, 3)"),
        ("stuck", 1, "climber has no legal action at tick 0"),
        ("cheating script", 1, "chose Climb/Rash/Jump at tick 1 of lesson high: it is not legal"),
        ("unseeded", 2, "world.wind differs at tick 0 of two plays of a seed"),
        ("lucky", 2, "The reward differs at tick 1"),
        ("restless", 3, "after a step of WAIT"),
        ("resets all", 3, "world.time differs after the reset of another fight"),
        ("undead", 3, "after a step of a fight that had ended"),
        ("forgetful", 4, "world.wind differs 0 ticks after a restore"),
    ],
)
def test_each_flaw_is_found_and_placed(flaw, check, breach):
    found = checked(flaw=flaw)
    assert not found["ok"]
    assert breach in found["checks"][check]["breach"]
    assert all(bool(one["rules_out"]) == bool(one["breach"]) for one in found["checks"])


@pytest.mark.parametrize(
    ("flaw", "breach"), [("unseeded", "gives another fight"), ("restless", "disturb the others")]
)
def test_restoring_by_replay_is_not_ok_where_a_replay_goes_wrong(flaw, breach):
    options = f"env.kwargs.options={json.dumps({'flaw': flaw, 'saves': False})}"
    result = CliRunner().invoke(app, ["game", "check", LADDER["env.kwargs.game"], options])
    assert result.exit_code == 1
    *_, verdict, cause, consequence = result.stdout.splitlines()
    assert verdict.startswith("BROKEN  A restored")
    assert breach in cause
    assert "This rules out restoring a fight, and `monster`" in consequence


def test_a_wrong_copy_is_found_though_the_saves_are_right():
    found = commands.check_game({"env.kwargs.game": f"{__name__}:BadCopier"})
    assert "0 ticks after a copy" in found["checks"][-1]["breach"]


def test_a_game_is_checked_with_the_settings_that_it_is_played_with():
    stormy, many = {"env.kwargs.game": f"{__name__}:Stormy"}, {"birds": 5}
    assert commands.check_game(stormy)["ok"]
    assert not commands.check_game(stormy | {"env.kwargs.settings": many})["ok"]
    assert contract.find_breach(
        GameSource(Stormy), MatchConfig(settings=many), contract.REPLAY_CHECKS
    )


@pytest.mark.parametrize(
    ("flaw", "cause"),
    [("unseeded", "two plays of a seed"), ("restless", "WAIT"), ("forgetful", "after a restore")],
)
def test_monster_refuses_a_game_that_it_cannot_restore_before_it_plans(run, flaw, cause):
    options = {"env.kwargs.options": {"declaration": TAUGHT, "flaw": flaw}}
    with pytest.raises(BadInput, match=f"stage generate: .* restore and replay .*{cause}"):
        train_monster(run, options)
    assert not (run / "generate").exists()


def test_a_pipeline_that_begins_with_curation_refuses_the_game_before_it_curates(run):
    keys = {"stages": ["curate", "sft"], "curate.data": "plans.jsonl"}
    keys["env.kwargs.options"] = {"declaration": TAUGHT, "flaw": "unseeded"}
    with pytest.raises(BadInput, match=r"stage sft: .* two plays of a seed"):
        train_monster(run, keys)
    assert not (run / "curate").exists()


def test_a_replay_that_gives_another_fight_is_refused():
    env = ladder(saves=False)
    env.reset(seed=1)
    env.step(UP)
    saved = env.save()
    env.match.game.game.flaw = "unseeded"
    with pytest.raises(BadInput, match="replaying the seed gave another fight"):
        env.restore(saved)


def test_a_paced_game_has_its_true_rate_and_holds_up_no_stage_for_long(monkeypatch):
    clock = SimpleNamespace(perf_counter=lambda: CLOCK.now, monotonic=lambda: CLOCK.now)
    monkeypatch.setattr(commands, "time", clock)
    monkeypatch.setattr(commands, "_TIMED_SECONDS", 0.25)
    tall = {"top": 30}
    keys = {"env.kwargs.game": f"{__name__}:Paced", "env.kwargs.settings": tall}
    found = commands.check_game(keys)
    assert found["steps_per_second"] == 64 * 10
    monkeypatch.setattr(contract, "time", clock)
    monkeypatch.setattr(contract, "_BRIEF_SECONDS", 0.0)
    began = CLOCK.now
    assert (
        contract.find_breach(GameSource(Paced), MatchConfig(settings=tall), contract.REPLAY_CHECKS)
        is None
    )
    assert CLOCK.now - began < 1  # A whole fight takes 3 s.
