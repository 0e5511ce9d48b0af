"""The part of a file of scenarios that training never plays."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.running import ROOT
from tests.toy_games import DECLARATION, ladder
from tiltyard.core.errors import BadInput
from tiltyard.monsters.game.declaration import read_declaration
from tiltyard.monsters.game.scenarios import ScenarioFile, held_out_part

TRAINING = """places: {shed: {top: 3}, tower: {top: [20, 21]}}
players: {few: {birds: 1}, flock: {birds: 9}}
"""
WHOLE = read_declaration(DECLARATION)
REAL = read_declaration(DECLARATION.replace("100], whole: true", "100]"))


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    path = tmp_path_factory.mktemp("scenarios") / "scenarios.yaml"

    def write(text):
        path.write_text(text)
        return path

    return write


def drawn(path, **kwargs):
    """Return the top and the birds of many fights."""
    env = ladder(100, scenarios=path, **kwargs).unwrapped
    env.reset(seed=0)
    return set(map(tuple, env.match.game.game.fights[:, 3:].tolist()))


def test_the_held_out_part_is_played_only_on_request(write):
    path = write(
        TRAINING + "held_out: {places: {barn: {top: 7}}, players: {some: {birds: [4, 5]}}}"
    )
    assert drawn(path) == {(top, birds) for top in (3, 20, 21) for birds in (1, 9)}
    assert drawn(path, held_out=True) == {(7, 4), (7, 5)}


def test_what_is_not_held_out_is_as_in_training(write):
    listed = "scenarios: [{players: flock}]\n"
    path = write(TRAINING + listed + "held_out: {places: {barn: {top: 7}}}")
    assert drawn(path, held_out=True) == {(7, 9)}


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ("held_out: {places: {barn: {top: [21, 25]}}}", "line 3: barn is not held out.* of tower"),
        ("held_out: {players: {some: {birds: [0, 4]}}}", "some is not held out.* of few"),
        ("held_out: {players: {some: {}}}", "some is not held out"),  # The lesson has 0 to 3.
        ("held_out: {places: {barn: {top: 7}}}\ndifficulties: {tall: {top: 9}}", "barn is not"),
        ("held_out: {places: {barn: {tops: 7}}}", "line 3.*Did you mean top"),
        ("held_out: {places: {}}", "held_out needs places or players"),
    ],
)
def test_a_wrong_held_out_part_is_refused_in_training_too(write, more, cause):
    with pytest.raises(BadInput, match=cause):
        ladder(scenarios=write(TRAINING + more))


def test_asking_for_a_part_that_is_not_there_says_so(write):
    with pytest.raises(BadInput, match=r"scenarios\.yaml has none"):
        ladder(scenarios=write(TRAINING), held_out=True)
    with pytest.raises(BadInput, match="no file is given"):
        ladder(held_out=True)
    with pytest.raises(BadInput, match="true or false"):
        ladder(held_out="barn")


def test_a_key_that_would_bring_back_the_fights_of_training_is_pointed_out(write):
    path = write(TRAINING + "held_out: {places: {barn: {top: 7}}}")
    with pytest.raises(BadInput, match="would change nothing in low"):
        ladder(scenarios=path, held_out=True, lesson="low")
    with pytest.warns(UserWarning, match="replaces top in the held-out scenarios"):
        assert drawn(path, held_out=True, settings={"top": 3}) == {(3, 1), (3, 9)}
    assert drawn(path, held_out=True, lesson="High", settings={"birds": 2}) == {(7, 2)}


def is_refused(write, trained, held, declaration):
    values = {"players": {"old": trained}, "held_out": {"players": {"new": held}}}
    try:
        ScenarioFile.read(write(json.dumps(values))).combinations(declaration)
    except BadInput as error:
        return "new is not held out" in str(error)
    return False


SPAN = st.lists(st.integers(1, 5), min_size=2, max_size=2).map(sorted)
GROUP = st.fixed_dictionaries({"top": SPAN, "birds": SPAN})


@given(GROUP, GROUP)
def test_a_group_is_refused_exactly_if_some_fight_could_be_in_both(write, trained, held):
    def fights(group):
        tops, birds = (range(low, high + 1) for low, high in (group["top"], group["birds"]))
        return {(top, count) for top in tops for count in birds}

    assert is_refused(write, trained, held, WHOLE) == bool(fights(trained) & fights(held))


def test_ranges_of_real_numbers_may_touch(write):
    assert not is_refused(write, {"birds": [1, 2]}, {"birds": [2, 3]}, REAL)
    assert is_refused(write, {"birds": [1, 2]}, {"birds": [1.9, 3]}, REAL)
    assert is_refused(write, {"birds": 2}, {"birds": 2}, REAL)


@pytest.mark.parametrize(
    ("example", "game"), [("mine", "examples/mine"), ("vampire", "tiltyard/monsters/arena")]
)
def test_the_examples_hold_out_both_places_and_players(example, game):
    file = held_out_part(ScenarioFile.read(ROOT / "examples" / example / "scenarios.yaml"))
    assert file.held_out_groups == ["places", "players"]
    assert file.combinations(read_declaration((ROOT / game / "game.yaml").read_text()))
