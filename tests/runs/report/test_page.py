import re
import sys

import pytest

from tests.runs.report.pages import render_report

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

KEYS = ("train/mean_return", "train/loss", "eval/mean_return", "eval/std_return", "settings/lr")
HUGE = sys.float_info.max


def render(rows=(), events=(), **status):
    return render_report(
        name="run", config_text="seed: 0", status=status, rows=iter(rows), events=iter(events)
    )


def text_of(page):
    return " ".join(re.sub(r"(?s)<(style|script)>.*?</\1>|<[^>]*>", " ", page).split())


def test_the_headline_says_what_ran_and_how_it_went():
    page = render(
        [{"update": 50, "steps": 204_800, "seconds": 80.0}],
        state="finished",
        reason="reached stop.return",
        policy="ppo",
        env="CartPole-v1",
        startup_seconds=6.25,
        best={"update": 40, "steps": 163_840, "mean_return": 487.25},
        actors=[{"role": "collector", "pid": pid, "node": "a"} for pid in (1, 2)],
    )
    assert (
        "finished ppo on CartPole-v1 · reached stop.return "
        "Best evaluation 487.25 at update 40 Steps 204.8k in 50 updates "
        "Time 1 min 20 s plus 6.25 s to start Steps per second 2,560 with 2 collectors"
    ) in text_of(page)


def test_the_return_chart_places_scores_spread_and_goal():
    rows = [
        {"steps": 50, "eval/steps": 25, "eval/mean_return": 10, "eval/std_return": 10},
        {"steps": 100, "eval/steps": 75, "eval/mean_return": 40, "eval/std_return": 20},
    ]
    page = render(rows, goal=80)
    assert '<polyline points="25.0,87.5 75.0,50.0"/>' in page
    assert '<polygon points="25.0,75.0 75.0,25.0 75.0,75.0 25.0,100.0"/>' in page
    assert '<line class="goal" x2="100%" y1="0.0%" y2="0.0%"/>' in page


def test_a_series_gets_a_chart_a_table_row_or_nothing():
    rows = [{"steps": n, "train/mine": n, "settings/lr": 3e-4, "train/gone": None} for n in (1, 2)]
    page = render(rows)
    assert re.findall(r'aria-label="(.*) against steps"', page) == ["train/mine"]
    assert "Constants settings/lr 0.0003" in text_of(page)
    assert "train/gone" not in page


def test_a_spike_puts_a_small_chart_on_a_log_scale():
    rows = [{"steps": n, "train/loss": loss} for n, loss in enumerate([1, 2, 900, 1])]
    assert "log scale" in render(rows)
    assert "log scale" not in render(rows[:2])


def test_a_flood_of_events_is_counted_and_hides_no_warning():
    notes = [{"update": n, "kind": "note", "message": f"note {n}."} for n in range(5000)]
    text = text_of(render(events=[{"update": 1, "kind": "warning", "message": "KL"}, *notes]))
    assert "update 1 warning KL 4,994 earlier" in text
    assert "note 4999." in text
    assert "note 100." not in text


@pytest.mark.parametrize(
    "values",
    [
        [],
        [3.0],
        [None, None],
        [0.0, 0.0],
        [-7.0] * 1000,
        [HUGE, -HUGE, HUGE],
        [5e-324, 1e-320, HUGE],
        [1e-300, 2e-300],
        [1.0, 1.0 + 1e-8],
        [float("nan"), float("inf"), 1.0],
    ],
    ids=lambda values: str(values[:3]),
)
def test_awkward_series_stay_inside_their_charts(values):
    rows = [
        {"update": n, "steps": n, "seconds": 0.0, "time/loop": 0.0} | dict.fromkeys(KEYS, value)
        for n, value in enumerate(values)
    ]
    page = render(rows, state="running", reason=None, goal=None, best=None, startup_seconds=None)
    assert not re.search(r"\b(nan|inf|NaN|Infinity|None)\b", page)
    for points in re.findall(r'points="([^"]*)"', page):
        assert all(0 <= float(place) <= 100 for place in re.split("[ ,]", points))


@pytest.mark.parametrize(("update", "is_undone"), [(5, False), (8, True)])
def test_a_best_from_before_going_back_is_named_so_and_not_drawn(update, is_undone):
    rows = [{"update": 5, "steps": 50, "seconds": 1.0, "train/mean_return": 3.0}]
    page = render(rows, update=5, best={"update": update, "steps": 10 * update, "mean_return": 9})
    assert ("before it went back" in page, 'class="best"' in page) == (is_undone, not is_undone)
