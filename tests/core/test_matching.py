"""Whether trained weights may meet another environment's spaces."""

import json

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import given
from hypothesis import strategies as st

from tiltyard import BadInput
from tiltyard.core.spaces import ActionLayout, ObservationLayout, Spaces

FIELDS = {
    "a": Box(-1, 1, (2,)),
    "b": Discrete(3),
    "c": Box(0, 5, (1,)),
    "d": MultiDiscrete([2, 4]),
}
PLAIN = Discrete(2)


def spaces_of(observation=PLAIN, action=PLAIN):
    return Spaces(ObservationLayout(observation), ActionLayout(action))


def nested(order):
    inner = Dict([(key, FIELDS[key]) for key in order])
    return Dict([(key, Tuple([inner]) if key == "a" else FIELDS[key]) for key in order])


@given(st.permutations(list(FIELDS)), st.permutations(list(FIELDS)), st.integers(0, 99))
def test_fields_in_any_order_give_the_same_features_and_actions(first, second, seed):
    trained = spaces_of(nested(first), nested(first))
    offered = spaces_of(nested(second), nested(second))
    arranged = offered.arranged_as(trained, "the run")
    assert offered.meanings() == trained.meanings()

    offered.observation.space.seed(seed)
    observation = offered.observation.space.sample()
    features = np.empty((2, trained.observation.size), np.float32)
    trained.observation.encode(observation, features[0])
    arranged.observation.encode(observation, features[1])
    assert features[0].tolist() == features[1].tolist()

    row = np.random.default_rng(seed).integers(2, size=(1, trained.action.width)).astype(np.float32)
    np.testing.assert_equal(arranged.action.decode(row), trained.action.decode(row))


def test_a_mask_in_the_environments_order_reaches_the_right_options():
    parts = [("move", Discrete(3)), ("fire", Discrete(2))]
    trained, offered = (spaces_of(action=Dict(order)) for order in (parts, parts[::-1]))
    arranged = offered.arranged_as(trained, "the run")
    stored = Spaces.from_json(json.loads(json.dumps(arranged.to_json())))
    for mask in ([0, 1, 1, 0, 0], ([0, 1], [1, 0, 0]), {"move": [1, 0, 0], "fire": [0, 1]}):
        for layout in (arranged.action, stored.action):
            assert layout.encode_masks(mask, 1).tolist() == [[True, False, False, False, True]]

    seen = Dict({"action_mask": MultiBinary(5)})
    with pytest.raises(BadInput, match="which the observation's action_mask follows"):
        spaces_of(seen, Dict(parts[::-1])).arranged_as(spaces_of(seen, Dict(parts)), "the run")


@pytest.mark.parametrize(
    ("kind", "trained", "offered", "cause"),
    [
        ("observation", Dict(x=PLAIN), Dict(y=PLAIN), r"observation\['x'\], where .* has .*'y'"),
        ("observation", Dict(x=PLAIN), Dict(x=PLAIN, y=PLAIN), r"no observation\['y'\]"),
        ("observation", Dict(x=PLAIN, y=PLAIN), Dict(x=PLAIN), "which this environment lacks"),
        ("observation", Box(0, 1, (2, 3)), Box(0, 1, (3, 2)), r"\(2, 3\).*\(3, 2\)"),
        ("observation", Box(0, 1, (3,)), Discrete(3), r"has Discrete\(3\)"),
        ("observation", Discrete(3), Discrete(3, start=1), "start=1"),
        ("observation", MultiDiscrete([2, 3]), MultiDiscrete([3, 2]), r"\[3 2\]"),
        ("observation", Box(0, 255, (4,), np.uint8), Box(0, 255, (4,)), "uint8.*float32"),
        ("observation", Tuple([PLAIN, FIELDS["a"]]), Tuple([FIELDS["a"], PLAIN]), r"\[0\] in Disc"),
        ("action", Box(-1, 1, (2,)), Box(-2, 2, (2,)), r"action in Box\(-1.0.*Box\(-2.0"),
        ("action", Box(0, 9, (2,)), Box(0, 9, (2,), np.int64), "int64"),
        ("action", Discrete(3), Discrete(3, start=-1), "start=-1"),
        ("action", Dict(x=PLAIN), Dict(y=PLAIN), r"action\['x'\]"),
    ],
)
def test_a_difference_in_what_a_number_means_is_refused(kind, trained, offered, cause):
    trained, offered = spaces_of(**{kind: trained}), spaces_of(**{kind: offered})
    assert trained.meanings() != offered.meanings()
    with pytest.raises(BadInput, match=f"The weights of the run were trained with .*{cause}"):
        offered.arranged_as(trained, "the run")


@pytest.mark.parametrize(
    ("kind", "trained", "offered"),
    [
        ("observation", Box(0, 5, (2,)), Box(0, 9, (2,), np.float64)),
        ("observation", Box(0, 5, (2,)), Box(0, 5, (2, 1))),
        ("action", Box(-0.4, 0.3, (2,)), Box(-0.4, 0.3, (2,), np.float64)),
        ("action", MultiBinary(2), MultiDiscrete([2, 2])),
    ],
)
def test_a_difference_that_changes_no_meaning_is_accepted(kind, trained, offered):
    arranged = spaces_of(**{kind: offered}).arranged_as(spaces_of(**{kind: trained}), "the run")
    assert getattr(arranged, kind).space == offered


@pytest.mark.parametrize(
    ("space", "value", "cause"),
    [
        (Box(0, 255, (12, 8, 3), np.uint8), np.zeros((8, 12, 3), np.uint8), r"is \(8, 12, 3\)"),
        (Box(0, 1, (2, 3)), np.zeros(6), r"its shape is \(6,\)"),
        (MultiDiscrete(np.full((2, 3), 2)), np.zeros((3, 2), int), r"its shape is \(3, 2\)"),
        (Box(0, 255, (6, 6), np.uint8), np.full((6, 6), 0.5), "0.5 lies outside it"),
        (Discrete(3), 1.5, "1.5 lies outside it"),
        (Discrete(3), np.nan, "nan lies outside it"),
    ],
)
def test_an_observation_of_the_right_size_alone_is_refused(space, value, cause):
    layout = ObservationLayout(space)
    with pytest.raises(BadInput, match=cause):
        layout.encode(value, np.empty(layout.size, np.float32))


def test_a_batch_with_its_environments_on_another_axis_is_refused():
    with pytest.raises(BadInput, match=r"its shape is \(4, 8\), not \(8, 4\)"):
        ObservationLayout(Box(0, 1, (4,))).encode_batch(np.zeros((4, 8)), 8)
    with pytest.raises(BadInput, match="needs 4 flags"):
        ActionLayout(Discrete(4)).encode_masks(np.ones((4, 8)), 8)
