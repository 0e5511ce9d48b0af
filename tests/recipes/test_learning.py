"""Real learning on one seed. `make scores` runs three, on Ray, and the longer recipes."""

import pytest

import tiltyard
from tests.running import toy


@pytest.mark.parametrize(("recipe", "goal"), [("cartpole", 475), ("cartpole-dqn", 475)])
def test_a_shipped_recipe_reaches_its_goal_without_a_warning(run, recipe, goal, capsys):
    assert tiltyard.train(recipe, out=run, local=True, quiet=True).best_return >= goal
    assert tiltyard.evaluate(run, {"seed": 100}, episodes=100).mean_return >= goal
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("recipe", "keys", "goal"),
    [
        ("ppo", {"env.id": "Acrobot-v1"}, -100),
        ("ppo", {"env.id": "InvertedPendulum-v5", "eval.episodes": 4, "eval.every": 2}, 300),
        ("ppo", toy("Masked") | {"eval.every": 2}, 5),
        ("dqn", toy("Masked"), 5),
    ],
)
def test_the_general_recipes_learn_other_environments(run, recipe, keys, goal):
    limits = {"stop.return": goal, "stop.steps": 150_000}
    assert (
        tiltyard.train(recipe, keys | limits, out=run, local=True, quiet=True).best_return >= goal
    )


def test_ppo_learns_from_rollouts_that_lag(run):
    assert (
        tiltyard.train(
            "cartpole", {"collect.max_lag": 2}, out=run, local=True, quiet=True
        ).best_return
        >= 475
    )
