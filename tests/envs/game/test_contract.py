import pytest

from tests.toy_games import LADDER
from tiltyard.api import game_check


@pytest.fixture(autouse=True)
def _hardly_timed(monkeypatch):
    monkeypatch.setattr(game_check, "_TIMED_SECONDS", 0.01)


def checked(**options):
    return game_check.check_game(LADDER | {"env.kwargs.options": options})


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
