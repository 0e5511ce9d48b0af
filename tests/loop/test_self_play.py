import tarfile

import numpy as np
import pytest
from pettingzoo.classic.connect_four.connect_four import raw_env

import tiltyard
from tests.running import ROOT, Roles, column, rows, told, train, untimed
from tests.toy_contests import Nim, contest, perfect
from tiltyard.actors.multi_agent.collector import MultiAgentCollector
from tiltyard.core.payloads import PoolDraw
from tiltyard.recipes.connect_four_opponents import look_ahead
from tiltyard.runs.folder import RunFolder

SELF_PLAY = {"self_play.every": 2, "self_play.size": 3, "env.count": 16, "eval.every": None}
SELF_PLAY |= {"policy.lr": 0.005, "policy.epochs": 4, "stop.updates": 10}


def stored_pool(run):
    pool = RunFolder(run).checkpoints.newest("last", with_state=True).state["pool"]
    return {member["name"]: member for member in pool["members"]}


@pytest.fixture
def sent(monkeypatch):
    """The versions of the members that each collector is sent."""
    versions, collect = {}, MultiAgentCollector.collect

    def noting(self, broadcast, settings, draw, *members):
        versions.setdefault(self, []).extend(member.version for member in members)
        return collect(self, broadcast, settings, draw, *members)

    monkeypatch.setattr(MultiAgentCollector, "collect", noting)
    return versions


def test_the_pool_is_bounded_sent_once_and_resumed_and_the_rating_rises(run, sent):
    train(run, contest("Nim") | SELF_PLAY)
    assert list(sent.values()) == [[0, 2, 4, 6, 8]] * 2
    assert column(run, "train/pool_size") == [1, 2, 2] + [3] * 7
    elo, pool = column(run, "train/elo"), stored_pool(run)
    assert abs(elo[0]) < 80 < elo[-1]
    assert (pool["0"]["rating"], pool["10"]["rating"]) == (0, elo[-1])
    assert "<h2>Elo rating</h2>" in (run / "report.html").read_text()

    sent.clear()
    tiltyard.train(None, {"stop.updates": 11}, out=run, resume=True, local=True, quiet=True)
    assert list(sent.values()) == [list(map(int, pool))] * 2
    for name, member in stored_pool(run).items():
        np.testing.assert_equal(member["weights"], pool[name]["weights"])
    assert column(run, "train/elo")[-1] == pytest.approx(elo[-1], abs=60)


def test_a_member_plays_with_its_own_weights_and_only_the_latest_side_is_learned_from():
    keys = contest("Quiz", sizes=[2] * 4, contest=True) | {"self_play.teams": ["red_*", "blue_*"]}
    roles = Roles(keys | {"policy.hidden": [], "collect.steps": 50})
    latest = roles.learner.broadcast()
    knowing = latest.weights | {"model.actor.layers.0.weight": 100 * np.eye(2, dtype=np.float32)}
    draw, member = PoolDraw({7: 1.0}, {7: {}}), type(latest)(7, knowing)
    envelope, _ = roles.collector.collect(latest, {}, draw, member)
    points, games = envelope.results.total("7")
    assert (games, envelope.steps, max(envelope.returns)) == (200, 400, 0)
    assert points / games == pytest.approx(
        0.125, abs=0.05
    )  # It draws if both of its own are right.


def test_ray_and_one_process_play_the_same_games(tmp_path):
    players = {"agents": {"first": "opener", "second": "answerer"}, "eval.opponent": perfect}
    keys = contest("Nim") | SELF_PLAY | players | {"stop.updates": 7, "collect.actors": 1}
    on_ray = untimed(train(tmp_path / "ray", keys, local=False))
    assert on_ray == untimed(train(tmp_path / "local", keys))
    assert on_ray[-1]["train/pool_size"] == 3


class Flaky(Nim):
    moves = 0

    def step(self, action):
        Flaky.moves += 1
        assert Flaky.moves != 2000
        return super().step(action)


def test_a_new_collector_is_sent_the_whole_pool(run, sent):
    train(run, {"env.id": f"{__name__}:Flaky"} | SELF_PLAY | {"stop.updates": 5})
    assert "Replacing collector" in told(run, "recovery")[0]
    assert list(sent.values()) == [[0, 2]] + [[0, 2, 4]] * 2


def test_a_stored_pool_and_named_policies_of_format_1_go_on(tmp_path):
    with tarfile.open(ROOT / "tests/fixtures/self-play-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    run = tmp_path / "run"
    assert list(stored_pool(run)) == ["0", "2"]
    assert tiltyard.evaluate(run).mean_return == rows(run)[-1]["eval/mean_return"]
    tiltyard.train(None, {"stop.updates": 4}, out=run, resume=True, local=True, quiet=True)
    assert list(stored_pool(run)) == ["0", "2", "4"]


def winning_columns(game, agent):
    """Drop a disc in each column of a copy, and ask PettingZoo whether it has won."""
    columns = set()
    for move in np.flatnonzero(game.last()[0]["action_mask"]).tolist():
        trial = type(game)()
        trial.reset()
        trial.board, trial.agent_selection = list(game.board), agent
        trial.step(move)
        trial.agent_selection = agent
        columns |= {move} if trial.check_for_winner() else set()
    return columns


def test_the_look_ahead_wins_or_else_blocks_or_else_plays_anywhere():
    game, rng, cases = raw_env(), np.random.default_rng(0), set()
    for _ in range(4):
        game.reset()
        while not game.last()[2]:
            seen, mover = game.last()[0], game.agent_selection
            (other,) = set(game.agents) - {mover}
            wins, blocks = winning_columns(game, mover), winning_columns(game, other)
            allowed = np.flatnonzero(seen["action_mask"]).tolist()
            assert {look_ahead(seen, rng) for _ in range(70)} == (wins or blocks or set(allowed))
            cases.add((bool(wins), bool(blocks)))
            game.step(rng.choice([each for each in allowed if each not in wins] or allowed))
    assert len(cases) == 4
