import re

from tiltyard.runs.report.sweep_page import Standing, downsample, render_sweep

STATUS = {"state": "finished", "metric": "eval/mean_return", "mode": "max", "scheduler": "none"}


def trial(rank, values, score=None, state="finished", reason=None):
    curve = downsample([] if score is None else [(10, 0), (20, score)])
    return Standing(f"trial-{rank}", values, state, reason, score, 20, 20, 1.0, True, curve, rank)


def dots(page):
    return [(float(x), float(y)) for x, y in re.findall(r'cx="(\S+)%" cy="(\S+)%" r="4.5"', page)]


def test_each_key_is_drawn_on_its_own_kind_of_axis_with_the_best_on_top():
    values = [{"lr": 1e-2, "net": [8]}, {"lr": 1e-3, "net": None}, {"lr": 1e-4, "net": [8]}]
    trials = list(map(trial, [1, 2, 3], values, [4, 2, 0]))
    page = render_sweep("sweep", STATUS, trials, ["lr"])
    assert dots(page) == [(0, 100), (50, 50), (100, 0), (25, 100), (75, 50), (25, 0)]
    assert re.findall(r'href="(\S+)/report.html"', page) == ["trial-1", "trial-2", "trial-3"]


def test_a_large_sweep_lists_every_trial_and_draws_the_best():
    trials = [trial(rank, {"a": rank, "b": f"text {rank}"}, -rank) for rank in range(1, 101)]
    page = render_sweep("sweep", STATUS, trials, [])
    assert (page.count("report.html"), page.count("<polyline"), len(dots(page))) == (100, 16, 200)


def test_users_text_stays_text_even_with_nothing_to_rank():
    hostile = '"><script>alert(1)</script>'
    failed = trial(None, {hostile: hostile}, state="failed", reason=hostile)
    ranked = [trial(rank, {hostile: hostile}, 1) for rank in (1, 2)]
    for trials in ([failed], [*ranked, failed]):
        page = render_sweep(hostile, STATUS | {"metric": hostile}, trials, [])
        assert (page.count("<script>"), "&lt;script&gt;alert" in page) == (1, True)
