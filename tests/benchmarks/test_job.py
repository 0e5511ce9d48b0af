import math

from benchmarks.peers.job import Outcome, recent_returns, record
from benchmarks.trials import read_updates


def test_the_window_holds_the_last_hundred_episodes():
    assert recent_returns([1] * 100, [2] * 30) == [1] * 70 + [2] * 30


def test_the_window_widens_to_every_episode_of_an_update():
    assert recent_returns([1] * 100, [2] * 250) == [2] * 250


def test_a_peer_writes_rows_that_the_harness_reads(tmp_path):
    outcomes = iter([Outcome(10), Outcome(10, [1, 3]), Outcome(10, [8])])
    metrics = tmp_path / "metrics.jsonl"
    record(lambda: next(outcomes), metrics, max_steps=25, max_seconds=math.inf)
    rows = [(update.steps, update.mean_return) for update in read_updates(metrics)]
    assert rows == [(10, None), (20, 2), (30, 4)]
