import pytest

from tests.running import make_plan, toy
from tests.toy_envs import Counting
from tiltyard import Evaluation


def evaluate(keys, times=1):
    plan = make_plan(keys)
    evaluator, broadcast = plan.evaluator().build(), plan.learners()[0].build().broadcast()
    return [evaluator.evaluate(broadcast) for _ in range(times)]


def test_short_episodes_get_no_more_say_than_long_ones():
    def of_two_lengths(index):
        return Counting(length=1 if index % 2 == 0 else 4)

    (score,) = evaluate({"env.id": of_two_lengths, "env.count": 2, "eval.episodes": 5})
    assert score == Evaluation(4.6, pytest.approx(4.40908), 2.2, 5, 0)  # returns 1, 10, 1, 10, 1


def test_endless_episodes_are_capped_and_counted():
    (score,) = evaluate(toy("Counting", ending="never") | {"eval.max_steps": 4})
    assert score == Evaluation(10, 0, 4, 2, 2)


def test_there_is_a_limit_by_default():
    (score,) = evaluate(toy("Counting", ending="never") | {"eval.episodes": 1})
    assert (score.mean_length, score.capped_episodes) == (10_000, 1)


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "tests.toy_envs:GlobalDice"])
def test_the_same_weights_score_the_same(name):
    first, second = evaluate({"env.id": name, "eval.episodes": 9}, times=2)
    assert first == second
    assert first.std_return > 0
