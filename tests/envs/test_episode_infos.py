import gymnasium
import pytest

from tests.running import make_plan, rows, train
from tests.toy_envs import Counting

KEYS = {"env.info_mean": ["speed", "boss/Hits", "never"], "env.info_sum": ["speed", "boss/Hits"]}


class Reporting(Counting):
    """Step k has a speed of 10 k, and odd steps have k hits. It reuses one dict, as some do."""

    def __init__(self):
        super().__init__(length=4)
        self.info = {}

    def reset(self, **options):
        self.info.clear()
        self.info["speed"] = 1000
        return super().reset(**options)[0], self.info

    def step(self, action):
        *outcome, _ = super().step(action)
        self.info.clear()
        self.info["speed"] = 10 * self.count
        if self.count % 2:
            self.info["boss"] = {"Hits": self.count}
        return *outcome, self.info


def reporting_vector(num_envs, mode):
    return gymnasium.vector.SyncVectorEnv([Reporting] * num_envs, autoreset_mode=mode)


def found(row, prefix):
    names = ("speed/mean", "speed/sum", "boss/Hits/mean", "boss/Hits/sum", "never/mean")
    return [row[f"{prefix}/info/{name}"] for name in names]


@pytest.mark.parametrize("mode", [None, "NextStep", "SameStep", "Disabled"])
def test_means_and_sums_span_rollouts_and_leave_out_resets(run, mode):
    env = {"env.id": reporting_vector, "env.kwargs.mode": mode} if mode else {"env.id": Reporting}
    train(run, env | KEYS | {"collect.steps": 3, "stop.updates": 3, "eval.episodes": 5})
    first, *_, last = rows(run)
    assert found(first, "train") == [None] * 5
    assert found(last, "train") == found(last, "eval") == [25, 100, 2, 4, None]
    assert last["train/info/speed"] == 40


def test_an_episode_that_is_cut_off_counts_each_step_once(run):
    train(run, {"env.id": Reporting, "eval.max_steps": 2, "stop.updates": 1} | KEYS)
    assert found(rows(run)[0], "eval") == [15, 30, 1, 1, None]


def test_nothing_is_kept_unless_it_is_asked_for():
    assert make_plan({"env.id": Reporting}).environment.open(1, 0).episode_infos is None
