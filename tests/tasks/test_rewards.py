import asyncio
import json
import math
import os
import threading
from contextlib import closing

import psutil
import pytest

from tests import toy_text
from tiltyard.core.errors import BadInput, RunFailed
from tiltyard.core.references import reference_to
from tiltyard.tasks import step_rewards
from tiltyard.tasks.config import TaskConfig
from tiltyard.tasks.interface import Episode, Example, Problem, Reply, SolutionStep
from tiltyard.tasks.rewards import ExactReward, JsonReward, MathReward
from tiltyard.tasks.task import TextTask

EXAMPLE = Example("Q", answer="4", columns={"Level": 2})
ATTACK = {"type": "attack", "target": "a", "params": {"x": 1, "y": 2}, "timing": 0, "metadata": {}}


def task(**keys):
    config = TaskConfig.read({"data": "", "timeout": None} | keys, "task")
    return closing(TextTask(config).open())


def outcomes(texts, examples=None, **keys):
    with task(**keys) as one:
        pairs = zip(examples or [EXAMPLE] * len(texts), texts, strict=True)
        episodes = [
            Episode(Problem(e), one.initial_messages(e), [Reply(text, [7])]) for e, text in pairs
        ]
        return one.score_outcomes(episodes)


def step_score(reply, expert, cut_off=False, **keys):
    example = Example(
        "Q", steps=(SolutionStep('{"type": "wait"}'), SolutionStep(expert)), columns={"cap": 0.5}
    )
    with task(**keys) as one:
        return one.score_steps([Episode(Problem(example, 1), [], [Reply(reply, cut_off=cut_off)])])[
            0
        ]


def acting(action):
    return f"<think>hm</think><action>{json.dumps(action)}</action>"


def test_similarity_scores_the_step_and_not_the_thought():
    score = step_score("<think>abcd</think>\nabxy", "abcd")
    assert (score.reward, score.action_start) == (0.5, 20)
    assert score.metrics == {"well_formed": 1, "similarity": 0.5, "exact_match": 0}


@pytest.mark.parametrize(
    "reply",
    ["abcd", "<think>abcd", "<think></think> ", "x<think></think>abcd", "<think></think>a</think>"],
)
def test_a_bad_format_earns_minus_1_and_no_similarity(reply):
    score = step_score(reply, "abcd")
    assert (score.reward, score.metrics.get("similarity")) == (-1, None)


def test_a_step_that_is_cut_off_is_a_bad_format():
    assert step_score("<think></think>abcd", "abcd", cut_off=True).reward == -1


def test_long_texts_that_are_nearly_equal_score_nearly_1():
    assert step_rewards.text_similarity("x" + "ab " * 100, "ab " * 100) > 0.99


def test_the_composite_reward_by_worked_numbers():
    def rules(action, steps, cap):
        return cap * (steps == [{"type": "wait"}] and action["target"] == "b")

    action = ATTACK | {"target": "b", "params": {"y": 2, "x": 9}}
    canonical = len(json.dumps(ATTACK, separators=(",", ":")))
    likeness = ((canonical - 2) / canonical + (0.3 + 0.2 / 2 + 0.15 + 0.1)) / 2
    given = acting(action), json.dumps(ATTACK)
    checks = {"rule_check": reference_to(rules), "state_check": reference_to(lambda: 1)}
    checked = step_score(*given, reward="composite", **checks)
    assert checked.reward == pytest.approx(0.4 * likeness + 0.3 * 0.5 + 0.2 + 0.1)
    assert checked.metrics["exact_match"] == 0
    assert step_score(*given, reward="composite").reward == pytest.approx(
        (0.4 * likeness + 0.2) / 0.6
    )


@pytest.mark.parametrize(
    ("reply", "reward"),
    [
        (acting(dict(reversed(ATTACK.items()))), 1),
        (acting(ATTACK).partition("</think>")[2], 0.4 / 0.6),
        (acting([1]), 0),
        ("<think></think><action>" + '{"a":' * 5000, 0),
    ],
)
def test_the_composite_rewards_format(reply, reward):
    assert step_score(reply, json.dumps(ATTACK), reward="composite").reward == pytest.approx(reward)


def test_an_outcome_is_mixed_with_the_mean_step_reward_only_when_asked():
    worked = Example("Q", steps=(SolutionStep("abcd"), SolutionStep("efgh")), answer="4")
    texts = ["abcd\nefxy\n#### 4", "<think>efgh</think>abcd\n#### 5", "#### 4"]
    for reward, rewards in [("exact", [1, 0, 1]), ("tests.toy_text:zero", [0, 0, 0])]:
        scores = outcomes(texts, [worked, worked, EXAMPLE], reward=reward)
        assert [score.reward for score in scores] == rewards
    scores = outcomes(texts, [worked, worked, EXAMPLE], reward="exact", step_weight=0.2)
    assert [score.reward for score in scores] == pytest.approx([0.8 + 0.2 * 0.75, 0.2 * 0.5, 1])
    assert [score.metrics["success_rate"] for score in scores] == [1, 0, 1]


@pytest.mark.parametrize(
    ("reward", "text", "answer", "score"),
    [
        (ExactReward(None), " Paris. ", "Paris", 1),
        (ExactReward(None), "<think>Paris</think>Rome", "Paris", 0),
        (ExactReward(None), "#### 8/2", "4", 0),
        (ExactReward(None), "\\boxed{18}\n#### Done", "18", 1),
        (MathReward(None), "\\boxed{2\\sqrt{3}\\text{ units}}", "2", 0),
        (MathReward(None), "\\boxed{2\\sqrt{3}\\text{ units}}", "2\\sqrt{3}", 1),
        (MathReward(None), "\\boxed{\\text{Evelyn}}", "Evelyn", 1),
        (MathReward(None), "The answer is 72 clips in 2 months.", "72", 1),
        (MathReward(None), "The answer is \\(\\frac{1}{2}\\).", "0.5", 1),
        (MathReward(None), "Answer: **72**", "72", 1),
        (MathReward(None), "#### 4.0", "4", 1),
        (MathReward(None), "So she has $1,234 left.", "1234", 1),
        (MathReward(None), "The answer is 72 clips.", "72", 1),
        (MathReward(None), "\\boxed{0.5}", "\\frac{1}{2}", 1),
        (MathReward(None), "\\boxed{2\\sqrt{2}}", "$\\sqrt{8}$", 1),
        (MathReward(None), "It is 72.\n#### 73", "72", 0),
        (MathReward(None), "#### 63\nThat took 2 steps.", "63", 1),
        (MathReward(None), "#### 61\nI first thought of 63.", "63", 0),
        (MathReward(None), "#### 61\nPerhaps the answer is 63.", "63", 0),
        (MathReward(None), "#### $63 in all\n\nThat took 2 steps.", "63", 1),
        (MathReward(None), "#### 63 Apples\nThat took 2 steps.", "63", 1),
        (MathReward(None), "#### 61 Apples\nI first thought of 63.", "63", 0),
        (MathReward(None), "####\n61\nI first thought of 63.", "63", 0),
        (MathReward(None), "**Final Answer**\n\n63\n\nThat took 2 steps.", "63", 1),
        (MathReward(None), "#### 2.1 Add Them\nSo there are 63.", "63", 1),
        (ExactReward(None), "The answer is **B**.", "B", 1),
        (ExactReward(None), "**Answer: B**", "B", 1),
        (ExactReward(None), "#### kwargs", "**kwargs", 0),
        (MathReward(None), "#### Step 2\nSo there are 63.", "63", 1),
        (MathReward(None), "#### 2. Add Them\nSo there are 63.", "63", 1),
        (MathReward(None), "The answer is:\n63\nThat took 2 steps.", "63", 1),
        (ExactReward(None), "#### Paris\nThat was easy.", "Paris", 1),
        (ExactReward(None), "#### Paris\nThe answer is Rome", "Paris", 0),
        (ExactReward(None), "0.00005", "5e-05", 1),
        (MathReward(None), "<think>72", "72", 0),
        (MathReward(r"=> (.*)"), "72", "72", 0),
        (JsonReward({"required": ["a"]}), '```json\n{"a": 1}\n```', None, 1),
        (JsonReward({"required": ["a"]}), '{"b": 1}', None, 0),
        (JsonReward({}), "NaN", None, 0),
    ],
)
def test_built_in_rewards(reward, text, answer, score):
    assert reward(text, answer) == score


@pytest.mark.parametrize(
    ("said", "answer", "score"),
    [
        ("1.6e-19", "9.1e-31", 0),
        ("1.6E-19", "9.1E-31", 0),
        ("1.6 \\times 10^{-19}", "9.1 \\times 10^{-31}", 0),
        ("0.0000004", "0.0000001", 0),
        ("0.0000014", "0.000001", 0),
        ("1.0000004", "1.0000001", 0),
        ("0", "1e-30", 0),
        ("\\frac{1}{2^{99}}", "\\frac{1}{2^{98}}", 0),
        ("\\frac{\\sqrt{2}}{10^{30}}", "\\frac{\\sqrt{3}}{10^{30}}", 0),
        ("x = 0.0000004", "0.0000001", 0),
        ("(2, 0.0000004)", "(2, 0.0000001)", 0),
        ("1.6e-19 coulombs", "1.6", 0),
        ("3 000", "0", 0),
        ("0.33", "\\frac{1}{3}", 0),
        ("100000000000000000001", "1e20", 0),
        ("0.00005", "5e-05", 1),
        ("\\frac{1}{20000}", "5e-05", 1),
        ("1.6 \\times 10^{-19}", "1.6e-19", 1),
        ("1.6 x 10^-19 coulombs", "1.6e-19", 1),
        ("1.6\N{MULTIPLICATION SIGN}10⁻¹⁹", "1.60E-19", 1),
        ("\\frac{16}{10^{20}}", "1.6e-19", 1),
        ("10^{-7}", "1e-07", 1),
        ("6.022e23", "6.022\\cdot10^{23}", 1),
        ("x = 4e-7", "0.0000004", 1),
        ("3 000", "3000", 1),
        ("0.333333", "\\frac{1}{3}", 1),
        ("0.033333", "\\frac{1}{30}", 1),
        ("1.414214", "\\sqrt{2}", 1),
        ("0.3", "0.30000000000000004", 1),
        ("0.0", "0", 1),
        ("12.5\\%", "0.125", 1),
        ("2e-1", "-1 + 2e", 1),
        ("(-\\infty, 0.5)", "(-\\infty, \\frac12)", 1),
        ("\\begin{pmatrix}0.5\\\\1\\end{pmatrix}", "\\begin{pmatrix}1/2\\\\1\\end{pmatrix}", 1),
    ],
)
def test_math_holds_at_every_scale_and_in_every_notation(said, answer, score):
    assert MathReward(None)(f"#### {said}", answer) == score


@pytest.mark.filterwarnings("ignore:.*counts as wrong")
def test_math_is_verified_off_the_main_thread_and_a_tower_of_powers_is_just_wrong():
    found = []
    texts = ["#### 2+2", "\\boxed{9^{9^{9^{9^9}}}}", "#### 8/2"]
    thread = threading.Thread(
        target=lambda: found.extend(outcomes(texts, reward="math", timeout=1))
    )
    thread.start()
    thread.join()
    assert [score.reward for score in found] == [1, 0, 1]


def test_a_schema_is_read_from_a_file_and_checked(tmp_path):
    (tmp_path / "s.json").write_text('{\n\t"type": "array"\n}')
    scores = outcomes(["[]", "{}"], reward="json", schema=str(tmp_path / "s.json"))
    assert [score.reward for score in scores] == [1, 0]
    with pytest.raises(BadInput, match="not a JSON Schema"):
        task(reward="json", schema={"type": "list"})


def test_trls_form_gets_aligned_columns_and_messages_for_a_conversation():
    seen = {}

    async def reward(prompts, completions, level, **others):
        seen.update(others, prompts=prompts, completions=completions)
        return level

    chat = Example([{"role": "user", "content": "R"}], columns={"Level": 3})
    scores = outcomes(["a", "b"], [EXAMPLE, chat], reward=reference_to(reward))
    assert [score.reward for score in scores] == [2, 3]
    assert seen["completions"] == ["a", [{"role": "assistant", "content": "b"}]]
    assert (seen["prompts"], seen["completion_ids"]) == (["Q", chat.prompt], [[7], [7]])


@pytest.mark.parametrize("timeout", [None, 60])
def test_async_rewards_keep_one_event_loop_from_batch_to_batch(tmp_path, monkeypatch, timeout):
    name = f"judging_{timeout}"
    (tmp_path / f"{name}.py").write_text(
        "import asyncio\n"
        "limit = asyncio.Semaphore(1)\n"
        "async def one(solution_str):\n"
        "    async with limit:\n"
        "        await asyncio.sleep(0)\n"
        "    return len(solution_str)\n"
        "async def batch(completions):\n"
        "    return await asyncio.gather(*map(one, completions))\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    episodes = [Episode(Problem(EXAMPLE), [], [Reply(text)]) for text in ("a", "bb", "ccc")]
    with task(reward=[f"{name}:batch", f"{name}:one"], timeout=timeout) as judged:

        async def as_in_a_notebook():
            return judged.score_outcomes(episodes)

        for scores in (judged.score_outcomes(episodes), asyncio.run(as_in_a_notebook())):
            assert [score.reward for score in scores] == [2, 4, 6]


def test_verls_form():
    def compute_score(data_source, solution_str, ground_truth, extra_info=None):
        assert (data_source, extra_info) == ("sums", {"split": "train"})
        return {"score": float(int(solution_str) == ground_truth), "note": "any"}

    row = {
        "data_source": "sums",
        "reward_model": {"ground_truth": 4},
        "extra_info": {"split": "train"},
    }
    scores = outcomes(
        ["4", "5"], [Example("Q", columns=row)] * 2, reward=reference_to(compute_score)
    )
    assert [score.reward for score in scores] == [1, 0]


def test_rewards_are_weighted_and_each_is_logged():
    def odd(completions):
        return [None, 1.0]

    first, second = outcomes(["4", "5"], reward={"exact": 2, reference_to(odd): 0.5})
    assert (first.reward, second.reward) == (2, 0.5)
    assert list(second.metrics.items()) == [
        ("success_rate", 0),
        ("reward/exact", 0),
        ("reward/odd", 1),
    ]


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda completions: [math.nan], "returned nan"),
        (lambda completions: ["good"], "returned 'good'"),
        (lambda completions: 1.0, "one number for each of 1"),
        (lambda completions: [1 / 0], "ZeroDivisionError"),
        (lambda completions, absent: [1], "takes absent"),
        (lambda completions: os._exit(3), "crashed"),
        (toy_text.hangs, r"no answer in 1 s \(task.timeout\)"),
    ],
)
def test_a_faulty_reward_is_named_and_leaves_no_process(function, cause):
    before = psutil.Process().children()
    with pytest.raises((RunFailed, BadInput), match=cause) as caught:
        outcomes(["a"], reward=reference_to(function), timeout=1)
    assert reference_to(function) in str(caught.value)
    assert psutil.Process().children() == before
