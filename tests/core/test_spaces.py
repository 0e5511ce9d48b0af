import json

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate
from hypothesis import given
from hypothesis import strategies as st

from tests.toy_envs import SPACES
from tiltyard import BadInput, Spaces
from tiltyard.core.spaces import ActionLayout, ObservationLayout

TREES = st.recursive(
    st.sampled_from(list(SPACES.values())),
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("abc"), inner, min_size=1).map(spaces.Dict)
    ),
    max_leaves=4,
)


def encode(layout, observation):
    row = np.full(layout.size, np.nan, np.float32)
    layout.encode(observation, row)
    return row


def test_a_worked_observation():
    space = spaces.Tuple(
        [spaces.Discrete(3, start=5), spaces.Box(0, 255, (2,), np.uint8), spaces.Box(-9, 9, (1, 2))]
    )
    layout = ObservationLayout(space)
    row = encode(layout, (6, [255, 51], [[-3, 4]]))
    assert row.tolist() == pytest.approx([0, 1, 0, 1, 0.2, -3, 4])
    assert layout.measured().tolist() == [False] * 5 + [True] * 2
    assert layout.unflatten(row[None])[2].tolist() == [[[-3, 4]]]


def test_a_worked_action():
    box = spaces.Box(np.float32([0, -np.inf, -1]), np.float32([10, np.inf, 1]))
    layout = ActionLayout(spaces.Dict({"a": box, "b": spaces.Discrete(3, start=5)}))
    (action,) = layout.decode(np.float32([[2, 0.5, 7, -4]]))
    assert (layout.choices, layout.continuous, layout.size) == ((3,), 3, 6)
    assert action["a"].tolist() == [7.5, 7, -1]
    assert (action["b"], type(action["b"])) == (7, int)


@given(TREES)
def test_a_batch_encodes_as_its_members_do(space):
    layout, batched = ObservationLayout(space), batch_space(space, 3)
    batched.seed(0)
    batch = batched.sample()
    one_by_one = [encode(layout, one) for one in iterate(batched, batch)]
    assert np.array_equal(layout.encode_batch(batch, 3), one_by_one)


@given(TREES)
def test_every_decoded_action_lies_in_its_space(space):
    layout, rng = ActionLayout(space), np.random.default_rng(0)
    actions = rng.normal(0, 3, (4, layout.width)).astype(np.float32)
    for column, count in enumerate(layout.choices):
        actions[:, column] = rng.integers(count, size=4)
    decoded = layout.decode(actions)
    assert all(map(space.contains, decoded))
    assert batch_space(space, 4).contains(layout.decode_batch(actions))


@given(TREES)
def test_spaces_survive_strict_json(space):
    stored = Spaces(ObservationLayout(space), ActionLayout(space)).to_json()
    assert Spaces.from_json(json.loads(json.dumps(stored, allow_nan=False))).action.space == space


@pytest.mark.parametrize(
    "mask",
    [
        [1, 0, 0, 1, 1],
        ([1, 0], [0, 1, 1]),
        [np.int8([1, 0]), np.int8([0, 1, 1])],
        np.bool_([1, 0, 0, 1, 1]),
    ],
)
def test_a_mask_is_flat_or_one_for_each_choice(mask):
    layout = ActionLayout(spaces.MultiDiscrete([2, 3]))
    assert layout.encode_masks(mask, 1).tolist() == [[True, False, False, True, True]]


def test_a_dead_end_is_one_choice_without_options():
    layout = ActionLayout(spaces.MultiDiscrete([2, 3]))
    assert layout.dead_ends(np.bool_([[1, 0, 0, 0, 1], [1, 1, 0, 0, 0]])).tolist() == [False, True]


def test_misfits_are_named():
    layout = ObservationLayout(spaces.Dict({"a": spaces.Box(0, 1, (2,)), "b": spaces.Discrete(2)}))
    with pytest.raises(BadInput, match=r"observation\['a'\] does not fit"):
        encode(layout, {"a": [1.0], "b": 0})
    with pytest.raises(BadInput, match="2 lies outside"):
        encode(layout, {"a": [1, 1], "b": 2})
    with pytest.raises(BadInput, match="'b' is missing"):
        encode(layout, {"a": [1, 1]})
    with pytest.raises(BadInput, match="needs 2 flags"):
        ActionLayout(spaces.Discrete(2)).encode_masks([1, 1, 1], 1)
    with pytest.raises(BadInput, match="Text space"):
        ObservationLayout(spaces.Text(5))
