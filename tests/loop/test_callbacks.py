import json
import os
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest

import tiltyard
from tests.running import column, rows, status, told, toy, train_text, untimed
from tests.toy_callbacks import Diary, Signature, fail, stop, train
from tiltyard import BadInput, NotApproved, RunFailed
from tiltyard.core.errors import ActorLost
from tiltyard.learner.learner import Learner

STEADY = {"policy.lr": 1e-3, "stop.updates": 8, "eval.every": 4, "checkpoint.every": 3}


def ends(run):
    return [json.loads(line) for line in Path(run, "ends.jsonl").read_text().splitlines()]


def set_rate(rate):
    return lambda run: run.set({"policy.lr": rate})


def test_a_callback_is_given_each_row_evaluation_and_checkpoint_in_order(run):
    train(run, STEADY, callbacks=[diary := Diary()])
    assert diary.given("update") == rows(run)
    assert diary.given("evaluation") == [rows(run)[5], rows(run)[7]]
    assert diary.given("checkpoint") == ["last-00000003", "last-00000006", "last-00000008"]
    assert [(name, update) for name, update, _ in diary.calls if update in (6, 8)] == [
        *(("update", 6), ("evaluation", 6), ("checkpoint", 6)),
        *(("update", 8), ("evaluation", 8), ("checkpoint", 8), ("end", 8)),
    ]
    assert diary.given("end") == ["finished"]


def test_a_callback_that_only_watches_changes_nothing(tmp_path):
    class Meddler(tiltyard.Callback):
        def on_update(self, run, metrics):
            metrics.clear()

        def on_checkpoint(self, run, path):
            tiltyard.evaluate(run, checkpoint="last")

    keys = toy("GlobalDice") | STEADY
    watched = train(tmp_path / "a", keys, callbacks=[Meddler(), diary := Diary()])
    assert untimed(watched) == untimed(train(tmp_path / "b", keys))
    assert diary.given("update") == rows(watched)


@pytest.mark.parametrize("method", ["update", "checkpoint"])
def test_a_stop_ends_the_run_as_a_limit_at_that_update_would(tmp_path, method):
    diary = Diary({(method, 3): stop})
    stopped = train(tmp_path / "a", STEADY, callbacks=[diary])
    assert untimed(stopped) == untimed(train(tmp_path / "b", STEADY | {"stop.updates": 3}))
    assert diary.given("evaluation") == rows(stopped)[-1:]
    assert stopped.best_return == rows(stopped)[-1]["eval/mean_return"]
    assert (status(stopped)["checkpoint"], status(stopped)["state"]) == (3, "finished")
    assert train(stopped, STEADY | {"stop.updates": 4}, resume=True).updates == 4


@pytest.mark.parametrize("max_lag", [0, 2])
def test_the_evaluation_at_which_a_callback_stops_stays_in_the_last_row(run, max_lag):
    diary = Diary({("evaluation", 6): stop})
    train(run, STEADY | {"collect.max_lag": max_lag}, callbacks=[diary])
    assert diary.given("evaluation") == rows(run)[5:]
    assert rows(run)[-1]["eval/update"] == status(run)["best"]["update"] == 4


def test_with_lag_a_stop_waits_for_at_most_one_more_update(run):
    keys = STEADY | {"collect.max_lag": 3, "eval.every": None, "checkpoint.every": None}
    result = train(run, keys, callbacks=[diary := Diary({("update", 3): stop})])
    assert result.updates in (3, 4)
    assert len(diary.given("update")) == rows(run)[-1]["eval/update"] == result.updates


def test_a_setting_changes_at_the_next_update_and_a_seed_still_repeats(tmp_path):
    def steered(out):
        changes = {"policy.epsilon": 0.25, "policy": {"lr": 0.5e-3}}
        actions = {("update", 2): lambda run: run.set(changes), ("update", 4): set_rate(None)}
        keys = STEADY | {"policy.epsilon": 1, "policy.warmup_steps": 16, "stop.updates": 5}
        return train(out, keys, "dqn", callbacks=[Diary(actions)])

    first = steered(tmp_path / "a")
    assert column(first, "settings/epsilon") == [1, 1, 0.25, 0.25, 0.25]
    assert column(first, "settings/lr") == [1e-3, 1e-3, 0.5e-3, 0.5e-3, 1e-3]
    assert told(first, "set")[0] == "policy.epsilon=0.25, policy.lr=0.0005, by a callback"
    assert untimed(first) == untimed(steered(tmp_path / "b"))


@pytest.mark.parametrize("max_lag", [0, 2])
def test_a_schedule_of_ones_own_fills_neither_the_folder_nor_the_events(run, max_lag):
    rates = [update / 1e5 for update in range(1, 26)]
    actions = {("update", update): set_rate(rate) for update, rate in enumerate(rates, 1)}
    keys = {"stop.updates": 25, "collect.max_lag": max_lag, "policy.lr": 0, "eval.every": None}
    train(run, keys, callbacks=[Diary(actions)])
    used = column(run, "settings/lr")[2:]
    allowed = [rates[first + (not max_lag) : first + 2] for first in range(23)]
    assert all(rate in choices for rate, choices in zip(used, allowed, strict=True))
    assert len(told(run, "set")) == 20
    assert not (run / "requests").exists()


def test_a_change_is_kept_or_undone_with_its_checkpoint_and_yields_to_an_override(run):
    actions = {("update", 3): set_rate(3e-3), ("update", 4): set_rate(4e-3)}
    train(run, STEADY | {"stop.updates": 5}, callbacks=[Diary(actions)])
    shutil.rmtree(run / "checkpoints/last-00000005")
    tiltyard.train(out=run, resume=True, local=True, quiet=True)
    train(run, STEADY | {"stop.updates": 6, "policy.lr": 6e-3}, resume=True)
    assert column(run, "settings/lr") == [1e-3, 1e-3, 1e-3, 3e-3, 3e-3, 6e-3]


def test_a_wrong_setting_is_refused_where_it_is_given(run):
    diary = Diary({("update", 2): lambda run: run.set({"lr": 0.1})})
    with pytest.raises(BadInput, match=r"In the callback Diary.on_update: lr is not a setting"):
        train(run, STEADY, callbacks=[diary])
    assert status(run)["checkpoint"] == 2


@pytest.mark.parametrize(
    ("method", "update"),
    [("update", 2), ("evaluation", 6), ("checkpoint", 3), ("checkpoint", 8), ("end", 8)],
)
def test_one_that_raises_ends_the_run_after_a_checkpoint(run, method, update):
    broken, other = Diary({(method, update): fail}), Diary()
    with pytest.raises(RunFailed, match=rf"callback Diary.on_{method} raised") as caught:
        train(run, STEADY, callbacks=[broken, other])
    assert 'toy_callbacks.py", line' in str(caught.value).splitlines()[3]
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert (status(run)["state"], status(run)["checkpoint"]) == ("failed", update)
    assert other.given("update") == rows(run)
    assert other.given("checkpoint")[-1] == f"last-{update:08d}"
    assert (
        broken.given("end") == other.given("end") == ["finished" if method == "end" else "failed"]
    )
    if method == "update":
        assert train(run, STEADY, resume=True).updates == 8


def test_a_signal_and_an_environments_error_both_reach_on_end(tmp_path, capsys):
    diary = Diary({("update", 2): lambda run: signal.raise_signal(signal.SIGINT)})
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "a", STEADY, callbacks=[diary])
    assert diary.calls[-2:] == [("checkpoint", 2, "last-00000002"), ("end", 2, "stopped")]

    diary, keys = Diary({("end", 0): fail}), toy("Simulator", folder=str(tmp_path), fail_after=4)
    with pytest.raises(RunFailed, match="the simulator broke"):
        train(tmp_path / "b", keys, callbacks=[diary])
    assert diary.given("end") == ["failed"]
    assert "the callback broke" in capsys.readouterr().err


def test_a_stop_outlasts_a_lost_learner(run):
    def stop_and_lose_the_learner(live):
        def lose(*_):
            monkeypatch.undo()
            raise ActorLost("The learner died.")

        del diary.actions["update", 5]
        live.stop()
        monkeypatch.setattr(Learner, "state", lose)

    with pytest.MonkeyPatch.context() as monkeypatch:
        diary = Diary({("update", 5): stop_and_lose_the_learner})
        assert train(run, STEADY, callbacks=[diary]).updates == 5
    assert [row["update"] for row in diary.given("update")] == [1, 2, 3, 4, 5, 4, 5]


def test_a_slow_callback_is_no_stall(run, monkeypatch):
    clock, skipped = time.monotonic, []
    monkeypatch.setattr(time, "monotonic", lambda: clock() + sum(skipped))
    train(run, callbacks=[Diary({("update", 2): lambda run: skipped.append(1000)})])
    assert skipped
    assert told(run, "note") == told(run, "recovery") == []


@pytest.mark.parametrize(
    "given",
    ["tests.toy_callbacks:Signature", [Signature], Signature()],
    ids=["name", "class", "one"],
)
def test_the_key_lasts_across_a_resume_and_the_argument_does_not(run, given):
    train(run, {"callbacks": given}, callbacks=(diary := Diary()))
    tiltyard.train(None, ["stop.updates=5"], out=run, resume=True, local=True, quiet=True)
    assert ends(run) == [[os.getpid(), None, 4], [os.getpid(), None, 5]]
    assert len(diary.given("end")) == 1
    assert told(run, "resume") == ["Resumed from update 4, with stop.updates=5."]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("Signature", "should have the form module:name"),
        ("tests.toy_callbacks:Signatur", "Did you mean Signature"),
        ("tests.toy_callbacks:stop", "is not a tiltyard.Callback"),
        (stop, "stop is not a tiltyard.Callback"),
    ],
)
def test_what_is_no_callback_is_refused_before_any_stage_begins(run, given, cause):
    with pytest.raises(BadInput, match=cause):
        train(run, callbacks=[given])
    with pytest.raises(BadInput, match=f"In the stage b: .*{cause}"):
        train(run, {"stages": ["a", "b"], "stages.b.callbacks": [given]})
    assert not run.exists()


def test_each_stage_of_a_language_model_has_the_callbacks_and_a_stop_ends_one(run):
    stages = [{"name": name, "policy.name": "sft"} for name in ("first", "second")]
    keys = {"stages": stages, "stop.updates": 2, "callbacks": ["tests.toy_callbacks:Signature"]}
    diary = Diary({("update", 1): lambda live: live.stage == "first" and live.stop()})
    train_text(run, "sft", keys, callbacks=[diary])
    assert ends(run / "first") == [[os.getpid(), "first", 1]]
    assert ends(run / "second") == [[os.getpid(), "second", 2]]
    assert diary.given("end") == ["finished", "finished"]


def test_somebody_elses_callbacks_are_never_imported_unasked(run, tmp_path, monkeypatch):
    (tmp_path / "their_hooks.py").write_text("from tests.toy_callbacks import Signature\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "theirs"))
    train(run, {"callbacks": ["their_hooks:Signature"]})
    del sys.modules["their_hooks"]
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "mine"))
    tiltyard.evaluate(run)
    with pytest.raises(NotApproved, match='callbacks="their_hooks:Signature"'):
        tiltyard.train(out=run, resume=True, local=True, quiet=True)
    assert "their_hooks" not in sys.modules
