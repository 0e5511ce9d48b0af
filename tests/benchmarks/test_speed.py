from benchmarks import speed
from benchmarks.contenders import Contender, Peer, Recipe, Stop
from benchmarks.measures import MemorySample, Trial, Update

RECIPE = Recipe("bench-wide")
SLOW, FAST = Peer("sb3", "wide", "numpy", 1), Peer("sb3", "wide", "numpy", 2)
OURS = Contender("tiltyard", (RECIPE,))
THEIRS = Contender("sb3", (SLOW, FAST), target=2)


def trial_at(rate: int) -> Trial:
    return Trial([Update(rate, 1, None), Update(2 * rate, 2, None)], 3, [MemorySample(0, 400)])


def entry(contender: Contender, *rates: int) -> speed.Entry:
    return speed.Entry(contender, contender.setups[0], [trial_at(rate) for rate in rates])


def test_runs_interleave_and_a_peer_keeps_its_fastest_setup(monkeypatch):
    order = []

    def run_trial(setup, seed, stop, out):
        if stop.seconds:
            order.append((setup, seed))
        return trial_at({RECIPE: 900, SLOW: 100, FAST: 200}[setup])

    monkeypatch.setattr(speed, "run_trial", run_trial)
    _, theirs = speed.race("wide", [OURS, THEIRS], runs=2, stop=Stop(seconds=1))
    assert order == [(RECIPE, 0), (SLOW, 0), (FAST, 0), (RECIPE, 1), (FAST, 1)]
    assert theirs.rates == [200, 200]


def test_a_target_is_judged_on_medians():
    ours = entry(OURS, 100, 600, 700)
    _, beaten = speed.summarise([ours, entry(THEIRS, 200, 190, 900)])
    _, missed = speed.summarise([ours, entry(THEIRS, 400, 410, 10)])
    assert (beaten.ratio, beaten.holds) == (3, True)
    assert (missed.ratio, missed.holds) == (1.5, False)


def test_a_peer_alone_has_no_verdict():
    (result,) = speed.summarise([entry(THEIRS, 200)])
    assert (result.rate, result.ratio, result.holds) == (200, None, None)
