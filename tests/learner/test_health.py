import pytest

from tiltyard.learner.health import HealthMonitor

SIGNS = [
    ("entropy", 0.05, 0.5, "policy.entropy_coef"),
    ("action_std", 0.01, 0.5, "policy.initial_std"),
    ("kl", 0.2, 0.01, "policy.target_kl"),
    ("explained_variance", -0.5, 0.5, "policy.normalise_rewards"),
    ("grad_norm", 50, 1, "Scale the rewards"),
    ("clip_fraction", 0.5, 0.1, "policy.epochs"),
]


def warnings(
    metrics, returns=lambda update: 10, goal=100, episodes=lambda update: update, score=None
):
    health, found = HealthMonitor(goal), []
    for update in range(1, 61):
        row = {
            "train/mean_return": returns(update),
            "train/episodes": episodes(update),
            "eval/mean_return": score,
        }
        found += health.observe(
            row | {f"train/{name}": value for name, value in metrics(update).items()}
        )
    return found


@pytest.mark.parametrize(("name", "bad", "good", "advice"), SIGNS)
def test_a_lasting_sign_is_told_once_and_only_while_the_return_is_stuck(name, bad, good, advice):
    def lasting(update):
        return {name: bad}

    (message,) = warnings(lasting)
    assert advice in message
    assert warnings(lasting, goal=None) == [message]
    assert warnings(lambda update: {name: good}) == []
    assert warnings(lambda update: {name: bad if update % 2 else good}) == []
    assert warnings(lasting, returns=lambda update: update - 100) == []
    assert warnings(lasting, goal=10) == []
    assert warnings(lasting, score=100) == []


def test_continuous_actions_are_judged_by_their_spread():
    assert warnings(lambda update: {"entropy": -3, "action_std": 0.2}) == []


def test_updates_in_which_no_episode_ends_do_not_count():
    assert warnings(lambda update: {"kl": 1}, episodes=lambda update: 1 + update // 8) == []


def test_where_no_episode_ever_ends_the_evaluations_judge():
    assert (
        len(
            warnings(
                lambda update: {"kl": 1}, lambda update: None, episodes=lambda update: 0, score=5
            )
        )
        == 1
    )


def test_a_rising_return_with_a_failing_critic_is_told_even_past_the_goal():
    (message,) = warnings(
        lambda update: {"explained_variance": 1 - update / 15}, lambda update: update, goal=0
    )
    assert "rising (3 to 8) while explained variance falls (0.80 to 0.47)" in message


def test_a_critic_that_falls_but_is_still_good_is_no_cause():
    falling = warnings(
        lambda update: {"explained_variance": max(0.6, 1 - update / 20)}, lambda update: update
    )
    assert falling == []


def test_a_gap_between_collector_and_learner_is_told_at_once_unless_lag_explains_it():
    def told(gap, lag):
        health = HealthMonitor(None)
        row = {"train/mean_return": 1, "train/episodes": 1, "eval/mean_return": None}
        row |= {"train/log_prob_gap": gap, "policy_lag": lag}
        return health.observe(row) + health.observe(row)

    (message,) = told(0.5, lag=0)
    assert "differ by 0.5" in message
    assert told(0.5, lag=1) == told(0.03, lag=0) == []
