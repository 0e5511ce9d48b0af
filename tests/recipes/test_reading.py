import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiltyard import BadInput
from tiltyard.api.stage_keys import stages_of
from tiltyard.loop.config import RunConfig
from tiltyard.recipes.keys import nest, read_overrides
from tiltyard.recipes.reading import find_recipe, read_recipe
from tiltyard.recipes.shipped import shipped_recipes
from tiltyard.teachers.stages.config import CurateRun, GenerateRun


def build(recipe, *overrides):
    return RunConfig.build(nest(read_recipe(find_recipe(recipe)).keys, read_overrides(overrides)))


@pytest.mark.parametrize("name", shipped_recipes())
def test_every_shipped_recipe_is_valid_and_survives_being_stored(name):
    recipe = read_recipe(find_recipe(name))
    control, text = {"env.id": "any"}, {"policy.model": "any", "task.data": "any"}
    wanted = {"ppo": control, "dqn": control, "distil": {"policy.teacher": "any"}, None: {}}
    stages = [(stage.kind, stage.keys) for stage in stages_of(recipe, {})]
    for kind, keys in stages or [("", recipe.keys)]:
        build = {"generate": GenerateRun, "curate": CurateRun}.get(kind, RunConfig).build
        config = build(nest(wanted.get(keys.get("policy.name"), text), keys))
        assert build(config.to_values()) == config


def test_later_layers_win_key_by_key(tmp_path):
    (tmp_path / "base.yaml").write_text(
        "extend: cartpole\nenv: {kwargs: {a: 1, B: 2}}\npolicy: {lr: 1e-4}"
    )
    (tmp_path / "top.yaml").write_text(
        "Extend: base.yaml\nENV.kwargs.a: 3\nPolicy:\n  Name: PPO\nstop:"
    )
    config = build(tmp_path / "top.yaml", "policy.epochs=2", "stop.return=null", "stop.steps=1e4")
    assert config.env.kwargs == {"a": 3, "B": 2}
    assert (config.policy.lr, config.policy.epochs, config.policy.normalise_rewards) == (
        1e-4,
        2,
        True,
    )
    assert (config.stop.goal, config.stop.steps) == (None, 10_000)


def test_a_dot_in_the_name_of_a_user_s_argument_is_kept():
    assert build("cartpole", "env.kwargs={a.b: 1}").env.kwargs == {"a.b": 1}


def test_a_schedule_is_replaced_whole_or_edited_in_part():
    assert build("cartpole-dqn", "policy.epsilon.end=0.2").policy.epsilon.steps == 20_000
    assert (
        build("cartpole-dqn", "policy.epsilon={start: 1, end: 0, updates: 5}").policy.epsilon.steps
        is None
    )


def test_relative_paths_are_resolved_where_they_were_typed(tmp_path, monkeypatch):
    for folder in ("recipes", "here"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "level.txt").touch()
        (tmp_path / folder / "easy").touch()
    (tmp_path / "recipes/mine.yaml").write_text(
        "extend: cartpole\ninit: old\nenv.kwargs: {a: level.txt, b: easy}"
    )
    monkeypatch.chdir(tmp_path / "here")
    config = build("../recipes/mine.yaml", "env.kwargs.c=level.txt", "env.kwargs.d=absent.txt")
    assert config.init == str(tmp_path / "recipes/old")
    assert config.env.kwargs == {
        "a": str(tmp_path / "recipes/level.txt"),
        "b": "easy",
        "c": str(tmp_path / "here/level.txt"),
        "d": "absent.txt",
    }


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("policy.learning_rte=1", "Unknown key policy.learning_rte"),
        ("policy.n_steps=5", "Here that is collect.steps"),
        ("policy.hidden=64,64", "a list in brackets"),
        ("policy.gama=0.9", "Did you mean policy.gamma"),
        ("polcy.lr=0.1", "Did you mean policy"),
        ("lr=0.1", "Did you mean policy.lr"),
        ("stop.retrun=5", "Did you mean stop.return"),
        ("policy.name=pop", "Unknown policy pop. Did you mean ppo"),
        ("policy.gamma=1.5", "policy.gamma=1.5: should be less than or equal to 1"),
        ("policy.lr=-1", "policy.lr=-1: should be 0 or more"),
        ("policy.lr=fast", "should be a number"),
        ("policy.value_coef=.nan", "finite"),
        ("policy.epochs=true", "should not be true or false"),
        ("env.count=0", "env.count=0"),
        ("env=CartPole-v1", "env is a group of keys.*env.id"),
        ("learner.device=gpu", "'auto', 'cpu' or 'cuda'"),
        ("policy.lr", "key=value"),
        ("policy.hidden=[64", "Broken YAML in policy.hidden"),
    ],
)
def test_refusals_name_the_cause(override, cause):
    with pytest.raises(BadInput, match=cause):
        build("cartpole", override)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("extend: mine.yaml", "extends itself"),
        ("- a list", "not a recipe"),
        ("", "not a recipe"),
        ("extend: ppo", "env.id is missing"),
        ("extend: cartpol", "Did you mean cartpole"),
        ("seed: 1\nSEED: 2", "twice"),
    ],
)
def test_a_bad_recipe(tmp_path, text, cause):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(BadInput, match=cause):
        build(tmp_path / "mine.yaml")


WORDS = [
    "env",
    "policy",
    "kwargs",
    "lr",
    "start",
    "hidden",
    "stop",
    "return",
    "init",
    "python_path",
    "seed",
    "",
    "model_kwargs",
]
TEXTS = [
    "1",
    "-1",
    "1e999",
    "null",
    "true",
    "x",
    "[1]",
    "[[]]",
    "{a: 1}",
    "{1: 2}",
    "{}",
    "''",
    "'\\0'",
    '"a/\\0"',
    "9" * 400,
    "a/" + "b" * 400,
]


@given(st.lists(st.sampled_from(WORDS), min_size=1, max_size=3), st.sampled_from(TEXTS))
def test_any_override_is_taken_or_refused_in_one_line(words, text):
    try:
        config = build("cartpole", f"{'.'.join(words)}={text}")
    except BadInput as error:
        message = str(error)
    else:
        message = ""
        assert RunConfig.build(config.to_values()) == config
    assert "\n" not in message
