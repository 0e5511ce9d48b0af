"""No single line and no single player decides a release, with 6,000 and 3,000 players."""

import json
import math

import numpy as np
import pytest
from typer.testing import CliRunner

from benchmarks.players import BEST, WORST, empty_release
from tests.toy_telemetry import both_arms, line, players, write
from tiltyard.cli.main import app
from tiltyard.monsters.releases import evidence as invariants
from tiltyard.monsters.releases.evidence import TelemetryRecord, read_fights


@pytest.fixture
def release(tmp_path):
    return empty_release(tmp_path)


@pytest.fixture
def command(tmp_path):
    def run(verb, lines, *options):
        places = ["--registry", tmp_path / "registry", "--telemetry", write(tmp_path / "t", lines)]
        return CliRunner().invoke(app, ["release", verb, "boss", *map(str, places), *options])

    return run


def weighed(release, lines):
    return release.weigh(release.state(), (TelemetryRecord(**one) for one in lines))


def decision(release, lines):
    found = weighed(release, lines)
    return "roll back" if found["causes"] else "wait" if found["waits_for"] else "advance"


def meeting(state, arm, many, **values):
    return [line(state, arm, f"{arm}-{n}", **values or {"violations": 1}) for n in range(many)]


def test_a_slow_candidate_is_rolled_back_whatever_one_more_line_says(release, command):
    state = release.state()
    lines = [*both_arms(state, latency_ms=50), line(state, "candidate", "x", latency_ms=60_000)]
    evidence = (
        "missed latency_ms at 10%: the candidate's mean is 50 over 3,001 players, "
        "the stable version's is 2 over 6,000"
    )
    result = command("step", lines)
    assert (result.exit_code, evidence in result.stdout) == (3, True)
    assert evidence in release.state()["history"][-1]["why"]
    assert command("step", []).exit_code == 0


def test_ten_broken_rules_roll_it_back_though_one_stable_player_met_one_too(release, command):
    state = release.state()
    lines = both_arms(state) + meeting(state, "candidate", 10) + meeting(state, "stable", 1)
    result = command("step", lines, "--json")
    found = json.loads(result.stdout)
    assert (result.exit_code, found["decision"], found["percent"]) == (3, "roll back", 0)
    why = found["history"][-1]["why"]
    assert "for 10 of 3,000 candidate players, and for 1 of 6,000 stable ones" in why
    assert "fights.jsonl, line 9001 (player candidate-0, violations: 1)" in why


def test_one_reported_violation_is_shown_and_stops_nothing(release, command):
    state = release.state()
    result = command("step", [*both_arms(state), line(state, "candidate", None, violations=1)])
    assert (result.exit_code, release.state()["percent"]) == (0, 25)
    assert "fights.jsonl, line 9001 (no player, violations: 1)" in result.stdout


@pytest.mark.parametrize(
    ("stable", "candidate"), [(6000, 3000), (40, 40), (0, 0)], ids=["many", "few", "none"]
)
def test_a_flood_from_one_sender_changes_no_decision(release, stable, candidate):
    """The sender claims both arms, under one id, under none and under what stands for none."""
    state = release.state()
    for worse in ({}, {"latency_ms": 50}, {"outcome": "died"}):
        honest = players(state, "stable", stable) + players(state, "candidate", candidate, **worse)
        old, new = (WORST, BEST) if worse else (BEST, WORST)
        names = ["forger", None, "", "n/a"] * 100
        forged = [line(state, "stable", name, **old) for name in names]
        forged += [line(state, "candidate", name, **new) for name in names]
        wanted = "roll back" if worse and stable else "advance" if stable > 40 else "wait"
        assert decision(release, honest + forged) == wanted, worse


def test_values_that_no_fight_has_are_skipped(release, tmp_path):
    state = release.state()
    odd = [{"latency_ms": one} for one in (math.nan, math.inf, -1, 1e300, "fast")]
    odd += [{"violations": -1}, {"level": 2}, {"rating": math.nan}, {"fallbacks": {"nan": -5}}]
    folder = write(tmp_path / "t", [line(state, "candidate", "x", **one) for one in odd])
    with pytest.warns(UserWarning, match="skipped: 9"):
        assert not list(read_fights(folder))


def test_an_open_objective_beyond_its_margin_holds_the_release(release):
    state = release.state()
    lines = players(state, "stable", 2000) + players(state, "candidate", 2000)
    for old, new, holds in [
        ([5] * 10, [1] * 10, True),
        ([5, 5], [1, 2], True),
        ([5] * 10, [1], False),  # In each of these, one player alone puts it beyond.
        ([5] * 10, [1, 5], False),
        ([3, 5], [3] * 10, False),
    ]:
        rated = [
            line(state, arm, f"{arm}-{number}", rating=one)
            for arm, ratings in (("stable", old), ("candidate", new))
            for number, one in enumerate(ratings)
        ]
        found = weighed(release, lines + rated)
        assert found["objectives"]["rating"]["verdict"] == "open"
        assert found["waits_for"] == ["rating"] * holds, (old, new)


def test_a_step_says_when_the_telemetry_is_of_another(release, command):
    state = release.state()
    said = f"no fight of this step, whose `release` is {state['label']}"
    assert said in command("step", players(state | {"label": "other/10"}, "stable", 3)).stdout
    assert said not in command("step", players(state, "stable", 3)).stdout


def test_a_few_machines_that_slept_hide_no_slowness_and_a_few_slow_players_count(release):
    state = release.state()
    asleep = [line(state, "stable", f"asleep-{n}", latency_ms=60_000) for n in range(100)]
    assert decision(release, both_arms(state, latency_ms=8) + asleep) == "roll back"
    slow = [line(state, "candidate", f"slow-{n}", latency_ms=500) for n in range(150)]
    assert decision(release, both_arms(state) + slow) == "roll back"


@pytest.mark.parametrize(
    "breach", [{"violations": 1}, {"fallbacks": {"invalid": 1}}, {"broken": "it left the map"}]
)
def test_an_invariant_is_judged_against_the_stable_version(release, breach):
    state = release.state()
    lines = players(state, "stable", 600) + players(state, "candidate", 300)
    for old, new, wanted in [(0, 1, "kept"), (0, 3, "open"), (1, 10, "missed"), (60, 30, "kept")]:
        met = meeting(state, "stable", old, **breach) + meeting(state, "candidate", new, **breach)
        (found,) = weighed(release, lines + met)["invariants"].values()
        assert found["verdict"] == wanted, (old, new)


def test_the_likelihood_ratio_by_hand(monkeypatch):
    monkeypatch.setattr(invariants, "_RISKS", np.array([2.0, 4.0]))
    ratios = [2**2 / 1.5**3, 4**2 / 2.5**3]
    assert invariants.log_likelihood_ratio([0.5], [0.5, 0.5]) == pytest.approx(
        np.log(np.mean(ratios))
    )


def test_late_evidence_takes_a_release_back_from_any_step(release):
    first = release.state()
    while (state := release.state())["percent"] < 100:
        assert (
            release.step(TelemetryRecord(**one) for one in both_arms(state))["decision"]
            == "advance"
        )
    late = players(first, "stable", 100) + players(first, "candidate", 100, outcome="died")
    assert decision(release, late) == "roll back"
    forced = players(state, "candidate", 500, violations=1)
    assert decision(release, forced) != "roll back"  # Nothing says that the stable one does better.
    halfway = state | {"label": f"{state['salt']}/50"}
    assert decision(release, forced + players(halfway, "stable", 500)) == "roll back"
