"""The C++ and C# cores and the C interface, held to the Python runtime call by call."""

import json
import subprocess
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import pytest

from benchmarks.replay import Call, Recorder, build_csharp, replay
from tests.toy_bundles import (
    altered,
    arena_bundle,
    ladder_bundle,
    own_key,
    same_fight,
    setup_of,
    sitting,
    tamperings,
)
from tests.toy_games import JUMP, SIT, need
from tiltyard import BadInput
from tiltyard.monsters.releases.evidence import Margins
from tiltyard.monsters.releases.registry import ModelRegistry, register
from tiltyard.monsters.releases.release import Release
from tiltyard.monsters.rules.signing import make_keys

AT_THE_FOOT = np.array([[0, 0, 0.5]]), np.zeros((0, 2)), np.zeros(1, int)
ALL_LEGAL = np.ones((1, 6), bool)
on_every_path = pytest.mark.parametrize(
    "core", ["C++", "C", "C#", "C# without SIMD"], indirect=True
)


class Glitching(Recorder):
    """In a game that now and then sends rubbish."""

    rng = np.random.default_rng(0)

    def decide(self, npcs, state, legal=None):
        own, entities, counts = (one.copy() for one in state)
        for values in (own, entities):
            for rubbish in (np.nan, -np.inf, 1e6):
                values[self.rng.random(values.shape) < 2e-4] = rubbish
        strangers = self.rng.random(len(npcs)) < 0.002
        return super().decide(np.where(strangers, 10**6, npcs), (own, entities, counts), legal)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    def fickle(described, weights):  # so that it does all sorts of things
        weights["layer2.weight"] += Glitching.rng.normal(0, 1, weights["layer2.weight"].shape)

    runtime, setup = Glitching(trusted_key=own_key()), setup_of(arena_bundle())
    runtime.load(altered(arena_bundle(), tmp_path_factory.mktemp("fickle") / "bundle", fickle))
    npcs = [runtime.begin(level=level) for level in np.linspace(0, 1.5, 64)]
    for won in np.random.default_rng(0).random(32) < 0.5:
        npcs.append(runtime.begin(runtime.player))
        runtime.record(runtime.player, bool(won))
    setup.play(runtime, setup.fight_specs(range(len(npcs))), npcs)
    runtime.end(runtime.begin(), "died", rating=4.5, broken='fell "through"\nthe flöör')
    return runtime


def lines(said, kind):
    return [one.removeprefix(f"{kind} ") for one in said if one.startswith(kind)]


@on_every_path
def test_it_chooses_and_logs_as_python_does_on_ten_thousand_states(core, recorded):
    chosen = " ".join(lines(recorded.said, "chose")).split()
    assert (len(chosen) >= 10_000, len(set(chosen)) > 20) == (True, True)
    assert all(recorded.fallbacks[cause] for cause in ("missing", "nan", "far"))
    assert any(one["violations"] for one in recorded.fights)
    said = replay(core, recorded)
    assert [one for one in said if not one.startswith("fought")] == recorded.said
    for ours, theirs in zip(recorded.fights, lines(said, "fought"), strict=True):
        same_fight(ours, json.loads(theirs))


@on_every_path
@pytest.mark.parametrize(
    ("hidden", "activation"), [((), "relu"), ((5,), "tanh"), ((100, 33, 7), "relu")]
)
def test_a_network_of_any_shape_chooses_as_in_python(core, tmp_path, hidden, activation):
    def reshaped(described, weights):
        widths = len(weights["layer0.weight"]), *hidden, len(weights["layer2.bias"])
        described.update(layers=len(hidden) + 1, activation=activation)
        for number, shape in enumerate(pairwise(widths)):
            weights[f"layer{number}.weight"] = rng.standard_normal(shape, np.float32) / 4
            weights[f"layer{number}.bias"] = rng.standard_normal(shape[1], np.float32) / 4

    runtime, rng = Recorder(trusted_key=own_key()), np.random.default_rng(0)
    runtime.load(altered(ladder_bundle(), tmp_path / "reshaped", reshaped))
    npcs, counts = [runtime.begin() for _ in range(24)], np.arange(24) % 12
    for _ in range(8):
        state = rng.random((24, 3)), rng.random((counts.sum(), 2)), counts
        runtime.decide(npcs, state, rng.random((24, 6)) < 0.7)
    assert sum(runtime.fallbacks.values()) < 20
    assert replay(core, runtime) == runtime.said


def in_float32(line):
    """Python writes the fewest digits that give a float32 back, and the cores nine."""
    floats = {"own", "entities"} & line.keys()
    return line | {key: [one and np.float32(one) for one in line[key]] for key in floats}


def test_it_records_what_python_does(core):
    runtime, rng = Recorder(trusted_key=own_key()), np.random.default_rng(0)
    runtime.load(ladder_bundle())
    runtime.end(runtime.begin(), "left")
    ours = runtime.start_recording()
    npcs = [runtime.begin(level=0.333), 10**6, runtime.begin()]  # one is a stranger
    for rubbish in (0.1, np.nan, -np.inf, 3e38, 1e-30):
        own, entities = rng.random((3, 3)), rng.normal(size=(5, 2))
        own[0, 1] = entities[-1, 0] = rubbish
        runtime.decide(npcs, (own, entities, np.array([0, 2, 3])), rng.random((3, 6)) < 0.7)
    runtime.decide(npcs[:1], AT_THE_FOOT)
    runtime.decide(npcs[:1], AT_THE_FOOT, ~ALL_LEGAL)  # with no action, there is no line
    runtime.decide(npcs[:1], (np.ones((1, 2)), np.ones((1, 2)), np.ones(1, int)), ALL_LEGAL)
    runtime.end(npcs[0], "won")
    runtime.end(npcs[2], "died")
    assert (len(ours), ours[2]["own"][1], ours[-3]["entities"]) == (14, None, [])
    theirs = map(json.loads, lines(replay(core, runtime), "recorded"))
    assert list(map(in_float32, theirs)) == list(map(in_float32, ours))


def test_a_bundle_that_was_tampered_with_is_refused_and_the_old_one_stays(core, tmp_path):
    runtime = Recorder(trusted_key=own_key())
    runtime.load(ladder_bundle())
    npc, stranger = runtime.begin(), make_keys(tmp_path / "stranger")[0]
    others = altered(ladder_bundle(), tmp_path / "foreign", key=stranger), arena_bundle()
    for path in (refused := [*tamperings(ladder_bundle(), tmp_path), *others]):
        with pytest.raises(BadInput):
            runtime.load(path)
    runtime.decide([npc], AT_THE_FOOT, ALL_LEGAL)
    said = replay(core, runtime)
    assert (len(lines(said, "refused")), said[-1]) == (len(refused), runtime.said[-1])


@pytest.mark.parametrize(
    "change",
    [
        lambda described, weights: described.update(fallback=[99]),
        lambda described, weights: described.update(nodes=[]),
        lambda described, weights: described["rules"][0].update(when=["feature", 10**6]),
        lambda described, weights: weights.update({"layer1.weight": np.ones((3, 3), np.float32)}),
    ],
)
def test_tables_that_do_not_fit_are_refused_whoever_signed_them(core, tmp_path, change):
    runtime = Recorder(trusted_key=own_key())
    runtime.note(Call.load, altered(ladder_bundle(), tmp_path / "odd", change))
    assert replay(core, runtime) == ["refused Its tables do not fit together."]


def test_it_takes_the_same_arm_and_swaps_in_the_middle_of_a_fight(core, tmp_path):
    registry, runtime = ModelRegistry(tmp_path / "registry"), Recorder(trusted_key=own_key())
    release = Release(registry, "climber")
    for path in (ladder_bundle(), altered(ladder_bundle(), tmp_path / "lazy", sitting)):
        release.start(register(registry, path), None, Margins())
    runtime.follow(release.channel, "ana")
    npc = runtime.begin()
    for player in range(200):  # so many that some have the candidate, whatever the salt
        runtime.follow(release.channel, f"spïeler {player}")
        runtime.decide([npc], AT_THE_FOOT, ALL_LEGAL)
    runtime.end(npc, "won")
    runtime.end(runtime.begin(), "left")
    said = replay(core, runtime)
    assert (len(set(lines(said, "has"))), said[:-2]) == (2, runtime.said)
    assert [json.loads(one)["release"] for one in lines(said, "fought")] == [
        "",
        release.state()["label"],
    ]


@pytest.mark.parametrize(
    ("answer", "delay_ms", "deadline_ms", "is_taken"),
    [
        (f'{{"actions": [{SIT}]}}', 0, 1e5, True),
        (f'{{"actions": [{SIT}]}}', 20, 1.0, False),
        (f'{{"actions": [{JUMP}]}}', 0, 1e5, False),  # against the rule
        ('{"actions": [99]}', 0, 1e5, False),
        ('{"actions": [', 0, 1e5, False),
        ("", 0, 1e5, False),
    ],
)
def test_a_remote_boss_is_obeyed_only_in_time_and_within_the_rules(
    core, answer, delay_ms, deadline_ms, is_taken
):
    runtime = Recorder(trusted_key=own_key())
    runtime.load(ladder_bundle())
    runtime.note(Call.remote, answer, delay_ms, deadline_ms)
    npc = runtime.begin(remote=True)
    runtime.decide([npc], (np.array([[0, 0, 0.9]]), *AT_THE_FOOT[1:]), ALL_LEGAL)
    runtime.end(npc, "won")
    said = replay(core, runtime)
    assert json.loads(*lines(said, "asked"))["action_masks"] == [[1, 1, 0, 1, 1, 1]]
    assert lines(said, "chose") == ([str(SIT)] if is_taken else lines(runtime.said, "chose"))
    assert lines(runtime.said, "chose") != [str(SIT)]
    assert json.loads(*lines(said, "fought"))["fallbacks"]["remote"] == (not is_taken)


def test_a_slow_boss_takes_none_of_the_others_time(core):
    runtime = Recorder(trusted_key=own_key())
    runtime.load(ladder_bundle())
    runtime.note(Call.remote, "", 600, 1e5)
    runtime.note(Call.deadline, 500.0)
    npcs = [runtime.begin(remote=True), runtime.begin()]
    runtime.decide(npcs, tuple(one.repeat(2, 0) for one in AT_THE_FOOT), ALL_LEGAL.repeat(2, 0))
    runtime.end(npcs[1], "won")
    assert not any(json.loads(*lines(replay(core, runtime), "fought"))["fallbacks"].values())


@on_every_path
def test_the_script_acts_past_the_deadline_and_for_weights_that_are_no_numbers(core, tmp_path):
    def spoiled(described, weights):
        weights["layer2.bias"][:] = np.nan

    runtime = Recorder(trusted_key=own_key())
    for path, deadline_ms in (
        (altered(ladder_bundle(), tmp_path / "nan", spoiled), 0.0),
        (ladder_bundle(), 1e-9),
    ):
        runtime.load(path)
        runtime.note(Call.deadline, deadline_ms)
        npcs = [runtime.begin() for _ in range(50)]
        runtime.decide(
            npcs, (np.zeros((50, 3)), np.zeros((0, 2)), np.zeros(50, int)), ALL_LEGAL.repeat(50, 0)
        )
        runtime.end(npcs[-1], "won")
    invalid, late = (json.loads(one)["fallbacks"] for one in lines(replay(core, runtime), "fought"))
    assert (invalid["invalid"], late["deadline"]) == (1, 1)


@pytest.mark.parametrize("core", ["C#"], indirect=True)
def test_csharp_allocates_nothing_in_a_frame(core):
    runtime, setup = Glitching(trusted_key=own_key()), setup_of(arena_bundle())
    runtime.load(arena_bundle())
    runtime.end = lambda npc, outcome: None
    setup.play(
        runtime, setup.fight_specs(range(4)), [runtime.begin(level=one) for one in (0, 0.5, 1, 1)]
    )
    runtime.note(Call.again, 500)
    assert replay(core, runtime)[-1] == "allocated 0"


def test_csharp_narrows_sets_of_more_actions_than_a_word_has_bits(tmp_path):
    need("mcs", "mono")
    rng, given, expected = np.random.default_rng(0), "", []
    for size, *shares in product((1, 63, 64, 65, 128, 200), (0.02, 0.5, 1), (0, 0.5, 1)):
        one, other = (rng.random(size) < share for share in shares)
        given += " ".join("".join(map(str, row.astype(int))) for row in (one, other)) + "\n"
        for narrowed in (one & other, one & ~other):
            expected.append(" ".join(map(str, np.flatnonzero(narrowed if narrowed.any() else one))))
    program = build_csharp(tmp_path, Path(__file__).with_name("ActionSets.cs"))
    assert subprocess.check_output(program, input=given, text=True).splitlines() == expected
