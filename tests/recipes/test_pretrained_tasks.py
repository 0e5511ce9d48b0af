"""The tasks of the recipes `lookup`, `sums` and `calculator`. `make scores` trains them."""

import re

import pytest

from tiltyard.recipes import calculator_task, lookup_task, sums_task
from tiltyard.tasks.config import TaskConfig
from tiltyard.tasks.dataset import load_splits
from tiltyard.tasks.interface import Episode, Problem, Reply
from tiltyard.tasks.task import TextTask, resolve_task_defaults
from tiltyard.training.keys import nest
from tiltyard.training.recipe import find_recipe, read_recipe


def test_a_lookups_answer_is_the_city_of_the_person_who_is_asked_about():
    rows = lookup_task.problems(200)
    places = set()
    for row in rows:
        *facts, question = row["prompt"].split(". ")
        assert question == f"Where does {row['person']} live?"
        places.add(facts.index(f"{row['person']} lives in {row['answer']}"))
    assert places == {0, 1, 2, 3}


def test_naming_several_cities_earns_nothing():
    completions = ["In Rome.", "Paris", "Rome or Paris", "I cannot say."]
    assert lookup_task.right_city(completions, ["Rome"] * 4) == [1, 0, 0, 0]


def test_sums_is_solved_only_by_the_last_step_and_not_by_a_thought():
    config = TaskConfig.read(nest(read_recipe(find_recipe("sums")).keys)["task"], "task")
    training, held_out, _ = load_splits(config)
    task = TextTask(resolve_task_defaults(config, training)).open()
    prompt = "x = 4 + 6 + 3\ny = x + 2 + 5"
    (example,) = [one for one in (*training, *held_out) if one.prompt == prompt]
    assert [step.text for step in task.expert_steps(example)] == ["x = 13", "y = 20"]
    solutions = [
        ["<think>a</think> x = 13", "<think>b</think> y = 20"],
        ["<think>a</think> x = 13", "<think>y = 20</think> y = 19"],
        ["<think>a</think> x = 20", "<think>b</think> x = 20"],
    ]
    episodes = [Episode(Problem(example), [], list(map(Reply, texts))) for texts in solutions]
    assert [score.reward for score in task.score_outcomes(episodes)] == [1, 0, 0]
    task.close()


def test_no_answer_of_sums_is_right_for_much_more_than_a_tenth():
    answers = [row["answer"] for row in sums_task.problems()]
    assert 0.1 < max(map(answers.count, set(answers))) / len(answers) < 0.101


def test_the_calculator_does_arithmetic_and_nothing_else():
    found = map(calculator_task.calculator, ["347 * 829", " (1 + 2) / -4", "0.1 + 0.2"])
    assert list(found) == ["287663", "-0.75", "0.3"]
    for expression in ("9 ** 9", "open('a')", "'a' * 3"):
        with pytest.raises(ValueError, match="use only numbers"):
            calculator_task.calculator(expression)


def operands(question):
    return tuple(sorted(map(int, re.findall(r"\d+", question))))


def test_the_calculators_held_out_problems_are_right_and_have_new_numbers():
    shown = [row["messages"][0]["content"] for row in calculator_task.demonstrations()]
    control = [row["prompt"] for row in calculator_task.demonstrations_without_tool()]
    assert control == shown
    trained = set(map(operands, [*shown, *(row["prompt"] for row in calculator_task.problems())]))
    for row in calculator_task.held_out_problems():
        small, large = operands(row["prompt"])
        is_product = re.search(r"\*|product|nails|seats", row["prompt"])
        is_quotient = re.search("/|go into|share|What times", row["prompt"])
        answer = small * large if is_product else large / small if is_quotient else large - small
        assert (int(row["answer"]), (small, large) in trained) == (answer, False)
