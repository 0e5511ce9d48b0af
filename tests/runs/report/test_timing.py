import pytest

from tiltyard.runs.report.history import read_history
from tiltyard.runs.report.page import WALL_CLOCK, describe_bottleneck, time_shares


def history_of(seconds, other=()):
    row = {"steps": 1, "policy_lag": 0, **dict(other)}
    return read_history([row | {f"time/{part}": value for part, value in seconds.items()}])


def test_the_wall_clock_leaves_out_the_collectors_own_time():
    shares = time_shares(
        history_of({"collect": 6, "learn": 3, "loop": 1, "environment": 5}), WALL_CLOCK
    )
    assert [share.fraction for share in shares] == [0.6, 0.3, 0, 0, 0.1]


@pytest.mark.parametrize(
    ("seconds", "other", "opening", "setting"),
    [
        ({"collect": 6, "learn": 4}, {}, "Collecting", "collect.max_lag=1"),
        ({"collect": 6, "learn": 4}, {"policy_lag": 1}, "Collecting", "collect.actors"),
        ({"collect": 9, "learn": 1, "environment": 8}, {}, "Collecting", "collect.actors"),
        ({"collect": 9, "learn": 1, "environment": 2}, {}, "Collecting", "collect.steps"),
        ({"collect": 4, "learn": 6}, {}, "Learning", "collect.max_lag=1"),
        ({"collect": 1, "learn": 9}, {"train/epochs": 4}, "Learning", "policy.epochs"),
        ({"collect": 1, "learn": 9}, {}, "Learning", "learner.device"),
        ({"collect": 1, "evaluate": 2}, {}, "Evaluation", "eval.every"),
        ({"collect": 1, "checkpoint": 2}, {}, "Checkpointing", "checkpoint.every"),
        ({"collect": 1, "loop": 2}, {}, "The loop", "collect.steps"),
    ],
)
def test_the_verdict_names_the_bound_and_a_setting(seconds, other, opening, setting):
    sentence = describe_bottleneck(history_of(seconds, other))
    assert sentence.startswith(opening)
    assert f"`{setting}`" in sentence


def test_no_time_gives_no_verdict():
    assert describe_bottleneck(history_of({"collect": 0, "learn": None})) is None
