import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from PIL import Image

import tiltyard
from tests.running import cli_here, column, make_plan, train
from tiltyard.actors.collector import _EpisodeTally
from tiltyard.envs.atari import find_fire
from tiltyard.envs.probe import probe
from tiltyard.envs.source import EnvConfig

FOR_LEARNING = {"episodic_life": True, "reward_clipping": True}
NOOP, FIRE = 0, 1


def played(name, action, kwargs, *, restarts=True):
    """Return the outcome of each step of one game."""
    batch = probe(EnvConfig(id=name, kwargs=kwargs), 0).open(1, 0)
    batch.restarts = restarts
    batch.reset(0)
    outcomes = [batch.step(np.float32([[action]]))]
    while not len(outcomes[-1].over):
        outcomes.append(batch.step(np.float32([[action]])))
    return outcomes


def own_games(num_envs, **kwargs):
    from ale_py.vector_env import AtariVectorEnv

    return gymnasium.vector.VectorWrapper(AtariVectorEnv("space_invaders", num_envs, **kwargs))


@pytest.mark.parametrize("name", ["ALE/SpaceInvaders-v5", f"{__name__}:own_games"])
def test_lives_end_episodes_for_learning_and_the_score_is_the_whole_games(name):
    outcomes = played(name, FIRE, FOR_LEARNING | {"repeat_action_probability": 0})
    bare = gymnasium.make_vec(
        "ale_py:ALE/SpaceInvaders-v5", 1, reward_clipping=False, repeat_action_probability=0
    )
    bare.reset(seed=0)
    steps = [bare.step(np.array([FIRE]))[1:3] for _ in outcomes]
    paid = np.concatenate([reward for reward, _ in steps])

    assert steps[-1][1]
    assert paid.max() > 1
    assert _EpisodeTally(1).add(outcomes) == ([paid.sum()], [len(steps)])
    assert [outcome.rewards[0] for outcome in outcomes] == np.sign(paid).tolist()
    endings = [outcome for outcome in outcomes if outcome.terminated[0]]
    assert [len(outcome.ending_observations) for outcome in endings] == [1, 1, 1]
    assert all(outcome.valid[0] for outcome in outcomes)


def test_a_policy_that_never_fires_still_plays_breakout_to_its_end():
    limit = {"max_episode_steps": 250}
    outcomes = played("ALE/Breakout-v5", NOOP, FOR_LEARNING | limit, restarts=False)
    assert [step for step in outcomes if step.terminated[0]] == outcomes[-1:]
    stalled = played("ALE/Breakout-v5", NOOP, limit | {"use_fire_reset": False})
    assert (len(stalled), stalled[-1].truncated[0]) == (250, True)


@pytest.mark.parametrize(("game", "place"), [("pong", 1), ("backgammon", 0), ("freeway", None)])
def test_fire_is_found_among_a_games_own_actions(game, place):
    assert find_fire(game, full_action_space=False) == place


class Preprocessing(gymnasium.Wrapper):
    """Gymnasium's own needs OpenCV."""

    def __init__(self, env, terminal_on_life_loss):
        super().__init__(env)
        self.terminal_on_life_loss = terminal_on_life_loss


@pytest.mark.parametrize("ends", [True, False])
def test_a_wrapper_that_ends_a_game_at_its_first_life_is_warned_of(ends):
    plan = make_plan(
        {"env.wrappers": {f"{__name__}:Preprocessing": {"terminal_on_life_loss": ends}}}
    )
    assert any("points of one life" in note for note in plan.notes) == ends


def test_an_id_without_frameskip_gets_the_standard_preprocessing():
    found = make_plan({"env.id": "PongNoFrameskip-v4", "env.kwargs": FOR_LEARNING}).environment
    assert found.spaces.observation.space.shape == (4, 84, 84)
    assert (found.stack_size, found.source.step_limit) == (4, 27_000)  # DQN stores a frame once.
    assert found.source.registered_by is None


def test_a_wrapped_game_stays_single_and_raw():
    config = EnvConfig(id="ALE/Pong-v5", wrappers=[{"TimeLimit": {"max_episode_steps": 5}}])
    assert probe(config, 0).spaces.observation.space.shape == (210, 160, 3)


@pytest.mark.parametrize(
    ("name", "kwargs", "words"),
    [
        ("ALE/Pongg-v5", {}, "Did you mean ALE/Pong-v5"),
        ("ALE/Pong-v5", {"episodic_lives": True}, "Did you mean episodic_life"),
        ("ALE/Pong-v5", {"frameskip": 0}, "frameskip should be"),
    ],
)
def test_a_slip_is_named(name, kwargs, words):
    with pytest.raises(tiltyard.BadInput, match=words):
        probe(EnvConfig(id=name, kwargs=kwargs), 0)


@pytest.mark.parametrize(
    ("name", "extra"),
    [
        ("ALE/Unregistered-v5", "atari"),
        ("minigrid:MiniGrid-Unregistered-v0", "minigrid"),
        ("MinAtar/Unregistered-v1", "minatar"),
        ("envpool:Pong-v5", "envpool"),
    ],
)
def test_a_missing_suite_gives_the_install_line(name, extra, monkeypatch):
    monkeypatch.setattr("tiltyard.core.errors.find_spec", lambda name: None)
    with pytest.raises(tiltyard.BadInput, match=rf'pip install "\.\[{extra}\]"'):
        probe(EnvConfig(id=name), 0)


def test_the_recipe_trains_films_and_loads(run, tmp_path):
    keys = {"env.id": "ALE/Breakout-v5", "env.count": 1, "collect.steps": 8, "stop.updates": 1}
    train(run, keys | {"eval.episodes": 1, "eval.max_steps": 10, "policy.epochs": 1}, "atari")
    assert column(run, "eval/capped_episodes") == [1]

    cli_here("eval", run, "--video", film := tmp_path / "game.gif")
    with Image.open(film) as picture:
        assert (picture.size, picture.n_frames > 1) == ((160, 210), True)
    assert tiltyard.load(run).act(np.zeros((4, 84, 84), np.uint8)) in range(4)


def test_a_command_ends_with_no_report_of_leaked_emulators():
    program = (
        "import ale_py; from tiltyard.cli.main import main\n"
        "cycle = [ale_py.ALEInterface()]; cycle.append(cycle); main()"
    )
    ended = subprocess.run([sys.executable, "-c", program, "--help"], capture_output=True)
    assert (ended.returncode, b"leaked" in ended.stderr) == (0, False)


def test_envpools_atari_also_scores_whole_games_unclipped():
    kwargs = FOR_LEARNING | {"max_episode_steps": 200}
    outcomes = played("envpool:SpaceInvaders-v5", FIRE, kwargs)
    own = np.concatenate([outcome.own_rewards for outcome in outcomes])
    assert own.max() > 1
    assert [outcome.rewards[0] for outcome in outcomes] == np.sign(own).tolist()
    assert any(outcome.terminated[0] for outcome in outcomes[:-1])
    assert _EpisodeTally(1).add(outcomes) == ([own.sum()], [200])


def pool_factory(num_envs):
    import envpool

    return envpool.make_gymnasium("CartPole-v1", num_envs=num_envs, seed=1)


@pytest.mark.parametrize("name", ["envpool:CartPole-v1", f"{__name__}:pool_factory"])
def test_every_environment_of_a_pool_gets_its_own_seed_from_the_runs(name):
    def first_observations(seed):
        plan = make_plan({"env.id": name, "seed": seed, "collect.actors": 2})
        *collectors, evaluator = (
            role.build(cancelled=lambda: False) for role in (*plan.collectors(), plan.evaluator())
        )
        evaluator._envs.reset(evaluator._first_seed)
        return [tuple(row) for role in (*collectors, evaluator) for row in role._envs.observations]

    seen = first_observations(0)
    assert seen == first_observations(0)
    assert len({*seen, *first_observations(1)}) == 2 * len(seen) == 12


def test_a_pool_brings_its_goal_and_its_time_limit():
    source = probe(EnvConfig(id="envpool:make", kwargs={"task_id": "CartPole-v1"}), 0).source
    assert (source.goal, source.step_limit) == (475, 500)


@pytest.mark.parametrize(
    ("name", "kwargs", "words"),
    [
        ("envpool:Pongg-v5", {}, "Did you mean Pong-v5"),
        ("envpool:CartPole-v1", {"seed": 3}, "Leave out env.kwargs.seed"),
        ("envpool:CartPole-v1", {"reward_clipping": True}, "no env.kwargs.reward_clipping"),
    ],
)
def test_a_slip_with_a_pool_is_named(name, kwargs, words):
    with pytest.raises(tiltyard.BadInput, match=words):
        probe(EnvConfig(id=name, kwargs=kwargs), 0)
