import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiltyard import BadInput
from tiltyard.monsters.pipeline.generate import GenerateRun
from tiltyard.monsters.pipeline.lore_stage import LoreRun
from tiltyard.monsters.pipeline.planner_stages import CurateRun
from tiltyard.policies.registry import find_policy
from tiltyard.recipes import shipped_recipes
from tiltyard.training.keys import nest, read_overrides
from tiltyard.training.pipeline import Stage, make_pipeline
from tiltyard.training.recipe import find_recipe, read_recipe
from tiltyard.workloads.base import build_workload


def validate(values):
    return build_workload(values).config


def build(recipe, *overrides):
    return validate(nest(read_recipe(find_recipe(recipe)).keys, read_overrides(overrides)))


@pytest.mark.parametrize("name", shipped_recipes())
def test_every_shipped_recipe_is_valid_and_survives_being_stored(name):
    recipe = read_recipe(find_recipe(name))
    control, text = {"env.id": "any"}, {"policy.model": "any", "task.data": "any"}
    wanted = {"control": control, "text": text, "distil": {"policy.teacher": "any"}}
    wanted["imitation"] = wanted["lagrangian"] = control
    stages = make_pipeline(recipe).stages if recipe.stage_names() else [Stage(name, recipe)]
    for stage in stages:
        keys = stage.recipe.keys
        untrained = {"generate": GenerateRun, "curate": CurateRun, "lore": LoreRun}.get(stage.name)
        build = untrained.build if untrained else validate
        policy = keys.get("policy.name")
        needed = wanted[find_policy(policy, nest(keys)).config_type.workload] if policy else {}
        config = build(nest(needed, {"policy.teacher": "any"} if name == "distil" else {}, keys))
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
        (tmp_path / folder / "maps").mkdir(parents=True)
        (tmp_path / folder / "maps/first.txt").touch()
    (tmp_path / "recipes/mine.yaml").write_text(
        "extend: cartpole\ninit: old\nenv.kwargs: {a: maps/first.txt, b: [./easy]}"
    )
    monkeypatch.chdir(tmp_path / "here")
    (tmp_path / "here/lstm").mkdir()
    config = build("../recipes/mine.yaml", "env.kwargs.c=maps/first.txt", "policy.model=lstm")
    assert (config.init, config.policy.model) == (str(tmp_path / "recipes/old"), "lstm")
    assert config.env.kwargs == {
        "a": str(tmp_path / "recipes/maps/first.txt"),
        "b": [str(tmp_path / "recipes/easy")],
        "c": str(tmp_path / "here/maps/first.txt"),
    }


def test_our_own_flags_take_yes_and_no():
    given = "policy.normalise_rewards=NO", "curriculum.enabled=off", "env.kwargs.flat=yes"
    config = build("cartpole", *given, "policy.model_kwargs.trust_remote_code=no")
    assert (config.policy.normalise_rewards, config.curriculum.enabled) == (False, False)
    assert config.env.kwargs | config.policy.model_kwargs == {
        "flat": True,
        "trust_remote_code": False,
    }


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("[64,64]", [64, 64]),
        ("[256,128]", [256, 128]),
        ("[3,224,224]", [3, 224, 224]),
        ("[0,0.5,1,0]", [0, 0.5, 1, 0]),
        ("[1, 500]", [1, 500]),
        ("[[1,2], [3,4]]", [[1, 2], [3, 4]]),
        ("[1,2,\n 3,4]", [1, 2, 3, 4]),
        ("['1,024']", ["1,024"]),
        ("{1: 2,3: 4}", {1: 2, 3: 4}),
        ("{a: , b: null}", {"a": None, "b": None}),
        ("{NO: 1, on: TRUE}", {"NO": 1, "on": True}),
        ("0,1", "0,1"),
        ("#ff0000", "#ff0000"),
        ("level #2", "level #2"),
    ],
)
def test_what_can_be_read_in_one_way(text, value):
    assert read_overrides(f"env.kwargs.x={text}") == {"env.kwargs.x": value}


def test_a_group_and_an_argument_may_be_blank(tmp_path):
    (tmp_path / "mine.yaml").write_text(
        "extend: cartpole\nstop:\nenv:\n  kwargs:\n    render_mode:\n  wrappers:\n  - ClipAction:"
    )
    config = build(tmp_path / "mine.yaml")
    assert config.stop == build("cartpole").stop
    assert (config.env.kwargs, config.env.wrappers[0].name) == ({"render_mode": None}, "ClipAction")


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
        ("policy.hidden=[1,024]", "1,024 could be one number or several"),
        ("policy.hidden=[1,536]", "1,536 could be one number or several"),
        ("policy.hidden=[64,1,024]", "64,1,024 could be one number or several"),
        ("env.kwargs.a=[0,5, 0,9]", "0,5 could be one number or several"),
        ("env.kwargs.a=[12,500, 3]", "12,500 could be one number or several"),
        ("env.kwargs={a: 0,5}", "the comma in 0,5 begins another key. Write a number with no"),
        ("env.kwargs={a: 1,000,000}", "the comma in 1,000 begins another key"),
        ("env.kwargs={a: Oslo, Norway}", "Put a text that has a comma in quotes"),
        ("env.kwargs={size:5}", "size:5 needs a space after its colon"),
        ("policy.gamma=0,99", "should be a number with no comma"),
        ("policy.lr=0,001", "should be a number with no comma"),
        ("stop.steps=1,000,000", "should be a number with no comma"),
        ("stop.steps=", "stop.steps= has no value"),
        ("stop.return=off", "stop.return='off': should be a valid number"),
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
        ("extend: cartpole\nstop:\n  steps:", "stop.steps lacks a value, in line 3"),
        ("env:\n  wrappers:", "env.wrappers lacks a value, in line 2"),
        ("task:\n  step_prefill:", "task.step_prefill lacks a value, in line 2"),
        ("extend: cartpole\nstop: {steps: }", "stop.steps lacks a value, in line 2"),
        ("extend: cartpole\nstop: {steps}", "line 2: steps has no value"),
        ("targets:\n  mean_return:\n    min:", "targets.mean_return lacks a value, in line 3"),
        ("stages:\n- name: a\n  stop.updates:", "stop.updates lacks a value, in line 3"),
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
    "no",
    "{a: }",
    "[!!str ./a]",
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
        assert validate(config.to_values()) == config
    assert "\n" not in message
