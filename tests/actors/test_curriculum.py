import shutil

import gymnasium
import numpy as np
import pytest

import tiltyard
from tests.running import Roles, cli_here, column, make_plan, rows, told, train
from tests.toy_games import LADDER, write_rules
from tiltyard.actors.collector import draw_lessons
from tiltyard.actors.command import Curriculum, CurriculumConfig
from tiltyard.core.payloads import Tally


def played(lesson, episodes, success, compliance=None):
    tally = Tally()
    for _ in range(episodes):
        marks = {"episodes": 1, "success_rate": success, "compliance": compliance}
        tally.add({f"lesson/{lesson}/{name}": mark for name, mark in marks.items()})
    return tally


def curriculum(state=()):
    return Curriculum(CurriculumConfig(), list("abcd"), 8, dict(state))


@pytest.mark.parametrize(
    ("episodes", "success", "compliance", "kl", "is_promoted"),
    [
        (100, 0.81, 0.91, 0.099, True),
        (100, 1, None, 0, True),
        (100, 0.79, 1, 0, False),
        (100, 1, 0.89, 0, False),
        (100, 1, 1, 0.1, False),
        (99, 1, 1, 0, False),
    ],
)
def test_promotion_needs_all_three_marks(episodes, success, compliance, kl, is_promoted):
    news = curriculum().observe(played("a", episodes, success, compliance), kl)
    assert ("is mastered after 100 episodes" in news) if is_promoted else news is None


def test_each_lesson_ends_with_its_budget_across_resumes():
    state, ends = {}, []
    for lesson, budget in zip("abcd", (1000, 2000, 3000, 5000), strict=True):
        for episodes in (budget - 1, 1):
            resumed = curriculum(state)
            assert resumed.observe(played("other", 500, 1), 0) is None
            ends.append(resumed.observe(played(lesson, episodes, 0), 0))
            state = resumed.state()
    assert ends[::2] == [None] * 4
    assert ends[3].startswith("Lesson 2, b, has used its budget of 2,000 episodes (success 0,")
    assert ends[7].endswith("It is the last, so training stays there.")


def test_earlier_lessons_stay_in_the_mix():
    drawn = draw_lessons({"lesson": 3, "review": 0.25}, 10_000, np.random.default_rng(0))
    assert np.bincount(drawn) / 10_000 == pytest.approx([0.125, 0.125, 0.75], abs=0.015)


class School(gymnasium.Env):
    """No game at all. An episode is as long as its lesson's name, and only `a` is ever passed."""

    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(2)
    lessons = ("a", "bb", "ccc")

    def set_lesson(self, name):
        self.next = name

    def reset(self, *, seed=None, options=None):
        self.lesson, self.steps = getattr(self, "next", "ccc"), 0
        return 0, {}

    def step(self, action):
        self.steps += 1
        return 0, 0.0, self.steps == len(self.lesson), False, {"is_success": self.lesson == "a"}


def test_any_environment_with_lessons_goes_through_them_and_resumes(run):
    keys = {"env.id": School, "collect.actors": 2, "collect.max_lag": 0, "policy.epochs": 1}
    keys |= {"curriculum.window": 10, "curriculum.episodes": [100], "stop.updates": 2}
    train(run, keys)
    train(run, keys | {"stop.updates": 6}, resume=True)
    assert column(run, "settings/lesson") == [1, 2, 2, 3, 3, 3]
    assert column(run, "train/mean_length")[0] == 1
    assert [news.split(" after")[0].split(" of")[0] for news in told(run, "lesson")] == [
        "Lesson 1, a, is mastered",
        "Lesson 2, bb, has used its budget",
    ]
    last = rows(run)[-1]
    for source in ("train", "eval"):
        assert [last[f"{source}/lesson/{one}/success_rate"] for one in School.lessons] == [
            1,
            0,
            0,
        ]
    assert last["eval/mean_length"] == 3


class Taught(gymnasium.Wrapper):
    """A wrapper with the lessons. It tells of one episode in four, each time of a success."""

    lessons, episodes = ("easy", "hard"), 0

    def set_lesson(self, name):
        self.lesson = name

    def step(self, action):
        self.episodes += 1
        info = {"success": True} if self.episodes % 4 == 0 else {}
        return self.env.step(action)[0], 0.0, True, False, info


def test_a_wrappers_lessons_count_and_an_episode_that_tells_no_success_has_failed():
    keys = {"env.wrappers": ["tests.actors.test_curriculum:Taught"], "curriculum.review": 0}
    roles = Roles(keys | {"policy.epochs": 1})
    roles.update()
    assert roles.orders.metrics["lesson/easy/success_rate"] == 0.25
    assert (roles.orders.lesson_message, roles.orders.collect["lesson"]) == (None, 1)


def test_lessons_inside_a_vector_environment_are_not_passed_over():
    def schools(num_envs):
        return gymnasium.vector.SyncVectorEnv([School] * num_envs)

    with pytest.raises(tiltyard.BadInput, match="a method set_lessons"):
        make_plan({"env.id": schools})


def test_a_run_records_its_rules_and_is_judged_by_them_later(run, tmp_path):
    rules = write_rules(tmp_path, {"never": "Rest"})
    cli_here("rules", "keygen", tmp_path / "studio")
    keys = LADDER | {"rules.file": rules, "rules.trusted_key": tmp_path / "studio.pub"}
    keys |= {"stop.updates": 1, "policy.epochs": 1}
    with pytest.raises(tiltyard.BadInput, match="is not signed"):
        train(run, keys)
    signer = cli_here("rules", "sign", rules, "--key", tmp_path / "studio.key").split()[-1]
    train(run, keys)
    assert told(run, "rules")[0].startswith("Under the rules of version 1.10")
    assert told(run, "rules")[0].endswith(signer)

    shutil.move(write_rules(tmp_path, {"never": "Climb"}), tmp_path / "new.yaml")
    others = {"rules.file": tmp_path / "new.yaml"}
    with pytest.raises(tiltyard.BadInput, match="is not signed"):
        tiltyard.evaluate(run, others)
    for changes, resting in (({}, 0), (others | {"rules.trusted_key": None}, 1)):
        for baseline in (None, "random"):
            found = tiltyard.evaluate(run, changes, baseline=baseline).details
            assert (found["intent/Rest"], found["violation_rate"]) == (resting, 0)
    assert found["time_to_kill"] is None
    (run / "rules.yaml").write_text((run / "rules.yaml").read_text().replace("Rest", "Jump"))
    with pytest.raises(tiltyard.BadInput, match="lost the signature"):
        tiltyard.evaluate(run)
