import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.running import rows, train
from tests.toy_envs import Counting
from tiltyard.envs.batch import MOST_NAMES, InfoTally


class Telling(Counting):
    def step(self, action):
        *outcome, _ = super().step(action)
        info = {
            "coins": 10 * self.count,
            "won": self.episode % 2 == 0,
            "boss": {"hits": np.int64(2)},
        }
        return *outcome, info | {"level": "cave", "map": np.ones(3), "odds": np.nan}


def telling_vector(num_envs, mode):
    return gymnasium.vector.SyncVectorEnv([Telling] * num_envs, autoreset_mode=mode)


@pytest.mark.parametrize("mode", [None, "NextStep", "SameStep", "Disabled"])
def test_numbers_at_an_episodes_end_become_metrics(tmp_path, mode):
    env = {"env.id": f"{__name__}:telling_vector", "env.kwargs.mode": mode} if mode else {}
    train(tmp_path, {"env.id": f"{__name__}:Telling", "collect.steps": 7, "stop.updates": 1} | env)
    found = {name: value for name, value in rows(tmp_path)[0].items() if "info/" in name}
    assert found == {
        "train/info/coins": 30,
        "train/info/won": 0.5,
        "train/info/boss/hits": 2,
        "eval/info/coins": 30,
        "eval/info/won": 1,
        "eval/info/boss/hits": 2,
    }


VALUES = st.none() | st.floats() | st.integers() | st.text() | st.lists(st.floats(), max_size=2)


@given(st.recursive(VALUES, lambda inner: st.dictionaries(st.text() | st.integers(), inner)))
def test_any_info_gives_finite_metrics(info):
    tally = InfoTally({})
    tally.add(info)
    assert np.isfinite(list(tally.take().means().values())).all()


def test_names_that_never_repeat_do_not_grow_without_bound():
    tally = InfoTally({})
    for episode in range(3 * MOST_NAMES):
        tally.add({f"episode {episode}": 1})
    assert len(tally.take().means()) == MOST_NAMES
