import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiltyard.tasks.solutions import find_answer, split_steps


@pytest.mark.parametrize(
    ("solution", "source", "steps"),
    [
        ("a\n\n b \n#### 7", "auto", ["a", "b"]),
        ("1. **A**: x\nmore\n2) y\n5. z", "auto", ["1. **A**: x\nmore", "2) y\n5. z"]),
        ("Intro\n## Step 1: x\n## step 2: y", "auto", ["Intro\n## Step 1: x", "## step 2: y"]),
        ("1. x\nmore\n2. y", "lines", ["1. x", "more", "2. y"]),
        ("1.5 is x\n2.5 is y\nz", "auto", ["1.5 is x", "2.5 is y", "z"]),
        ("So\n\\[\nx\n\\]\nThen $$a\nb$$\nc", "auto", ["So\n\\[\nx\n\\]", "Then $$a\nb$$", "c"]),
        ("a\nb\n \nc", "paragraphs", ["a\nb", "c"]),
        ("So 24/4 = <<24/4=6>>6.\n$<<.5*(2+1)=1.5>>1.5", "auto", ["So 24/4 = 6.", "$1.5"]),
        (
            "cout << a = b >> c;\n1 << 2 == 16 >> 2",
            "auto",
            ["cout << a = b >> c;", "1 << 2 == 16 >> 2"],
        ),
        ("no\nheadings", "headings", []),
        ("<think>a\nb</think>c\nd", "auto", ["c", "d"]),
        (
            "<action>{\n}</action>\n<action>1</action>",
            "auto",
            ["<action>{\n}</action>", "<action>1</action>"],
        ),
    ],
)
def test_steps(solution, source, steps):
    assert [step.text for step in split_steps(solution, source)] == steps


@pytest.mark.parametrize(
    ("text", "pattern", "answer"),
    [
        ("so 3\n#### 1,234", None, "1,234"),
        ("#### A heading\nso \\boxed{1} or \\boxed{\\frac{1}{2}}.", None, "\\frac{1}{2}"),
        ("so $\\boxed 2$", None, "2"),
        ("<answer>a < b</answer>", None, "a < b"),
        ("The answer is 4.\nBye", None, "4."),
        ("**Answer:** B", None, "B"),
        ("#### 4\nBye", None, "4"),
        ("#### 1. Add\n#### Step 2\nBye", None, None),
        ("<think>#### 4", None, None),
        ("\\boxed{open", None, None),
        ("=> 1\n=> 2 it is", r"=> (\d+)", "2"),
        ("#### 4", r"=> (\d+)", None),
    ],
)
def test_answers(text, pattern, answer):
    assert find_answer(text, pattern) == answer


PIECES = ["1. ", "2. ", "Step 1", "\n", "x", " ", "####", "\\boxed{", "}", "<answer>", "</answer>"]


@given(st.lists(st.sampled_from(PIECES)).map("".join), st.sampled_from(["auto", "lines"]))
def test_steps_lose_nothing_but_the_answers_line(solution, source):
    kept = "".join("".join(step.text for step in split_steps(solution, source)).split())
    whole = "".join(solution.split())
    assert whole.startswith(kept)
    assert whole == kept or whole[len(kept) :].startswith("####")
    assert (find_answer(solution, None) or "") in solution
