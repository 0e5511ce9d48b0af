import pytest

import tiltyard
from tests.running import make_plan, train

OWN = {"policy.model": "tests.training.test_init:Scaled"}


@pytest.mark.parametrize(
    ("keys", "idle"),
    [
        (OWN | {"policy.hidden": [8]}, "hidden"),
        (OWN | {"policy.name": "dqn", "policy.duelling": False}, "duelling"),
        ({"policy.sequence": 8}, "sequence"),
        (
            {"policy.name": "dqn", "policy.target_tau": 0.1, "policy.target_every": 9},
            "target_every",
        ),
    ],
)
def test_an_override_with_no_effect_is_refused(run, keys, idle):
    with pytest.raises(tiltyard.BadInput, match=rf"policy\.{idle} would have no effect"):
        train(run, keys)
    assert not run.exists()


@pytest.mark.parametrize(("updates", "is_told"), [(7, True), (8, False), (None, False)])
def test_a_run_that_ends_within_its_warm_up_says_so(updates, is_told):
    notes = make_plan({"policy.name": "dqn", "stop.updates": updates}).notes  # 128 steps in each
    assert any("learns nothing" in note for note in notes) == is_told
