import gymnasium
import pytest

from tests import toy_envs
from tiltyard import BadInput, RunFailed
from tiltyard.envs.batch import SerialBatch, VectorBatch
from tiltyard.envs.probe import probe
from tiltyard.envs.source import EnvConfig


def find(name, **kwargs):
    return probe(EnvConfig(id=name, kwargs=kwargs), index=0)


def test_the_vector_entry_point_is_used_where_there_is_one():
    assert isinstance(find("CartPole-v1").open(2, 0), VectorBatch)
    assert isinstance(find("Pendulum-v1").open(2, 0), SerialBatch)


def test_the_spec_gives_the_goal_and_the_time_limit():
    source = find("CartPole", max_episode_steps=9).source
    assert (source.goal, source.step_limit) == (475, 9)


def test_a_module_may_register_the_id(tmp_path, monkeypatch):
    registering = "import gymnasium\ngymnasium.register('Mine-v0', 'tests.toy_envs:Counting')"
    (tmp_path / "registers_mine.py").write_text(registering)
    monkeypatch.syspath_prepend(tmp_path)
    assert find("registers_mine:Mine-v0", length=2).spaces.observation.size == 2
    del gymnasium.registry["Mine-v0"]


def test_masks_are_noticed():
    assert find("Taxi-v3").spaces.masked
    assert not find("FrozenLake-v1").spaces.masked


@pytest.mark.parametrize(
    ("name", "kwargs", "cause"),
    [
        ("CartPol-v1", {}, "Did you mean CartPole-v1"),
        ("cartpole-v1", {}, "Did you mean CartPole-v1"),
        ("Pendulum-v0", {}, "Did you mean Pendulum-v1"),
        ("no_such_module:make", {}, "no module no_such_module"),
        ("envs/mine.py:make", {}, "write envs.mine, not"),
        ("tests.toy_envs:Countng", {}, "Did you mean Counting"),
        (
            "tests.toy_envs:Counting",
            {"lenght": 2},
            "takes no env.kwargs.lenght. Did you mean length",
        ),
        ("tests.toy_envs:Faulty", {}, "needs env.kwargs.fault"),
        ("tests.toy_envs:SPACES", {}, "class or function"),
        ("fractions:Fraction", {}, "not an environment"),
        ("tests.toy_envs:OldReset", {}, "takes no seed. It follows the old Gym"),
        ("tests.toy_envs:OldStep", {}, "does not return 5 values. It follows the old Gym"),
    ],
)
def test_refusals_name_the_cause(name, kwargs, cause):
    with pytest.raises(BadInput, match=cause):
        find(name, **kwargs)


@pytest.mark.parametrize("entry_point", [toy_envs.OldStep, toy_envs.OldReset, lambda: object()])
def test_old_gym_is_recognised_under_gymnasium_s_wrappers(monkeypatch, entry_point):
    spec = gymnasium.envs.registration.EnvSpec("Old-v0", entry_point, max_episode_steps=5)
    monkeypatch.setitem(gymnasium.registry, "Old-v0", spec)
    with pytest.raises(BadInput, match="old Gym"):
        find("Old-v0")


def test_a_user_s_failing_import_shows_their_traceback(tmp_path, monkeypatch):
    (tmp_path / "half_done.py").write_text("import not_installed_anywhere")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(RunFailed, match=r'last\):\n  File ".*half_done.py", line 1'):
        find("half_done:make")
