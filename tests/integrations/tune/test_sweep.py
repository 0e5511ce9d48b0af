import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiltyard.core.errors import BadInput
from tiltyard.integrations.tune.sweep import Dimension, parse_arguments, sample_trials

ENDS = st.lists(st.floats(1e-12, 1e12), min_size=2, max_size=2, unique=True).map(sorted)


@pytest.mark.parametrize(
    ("text", "kind", "values"),
    [
        ("loguniform(1e-4,1e-2)", "loguniform", [1e-4, 1e-2]),
        (" tune.Uniform( -1, 2.5 ) ", "uniform", [-1, 2.5]),
        ("grid_search([1, 2])", "grid", [1, 2]),
        ("grid([64,64],[32])", "grid", [[64, 64], [32]]),
        ("choice(null, true, a:b, 'c,(d)')", "choice", [None, True, "a:b", "c,(d)"]),
        ("grid(0.1, {start: 1, end: 0})", "grid", [0.1, {"start": 1, "end": 0}]),
    ],
)
def test_ranges_as_people_write_them(text, kind, values):
    space, fixed = parse_arguments([f"Policy.Key={text}", "seed=3"])
    assert (space, fixed) == ({"policy.key": Dimension(kind, values)}, {"seed": 3})


def test_paths_are_resolved_where_they_were_typed_and_quoted_text_stays_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    space, fixed = parse_arguments(["task.data=grid(a.csv, b.csv)", 'task.system="grid(1,2)"'])
    assert space["task.data"].values == [str(tmp_path / "a.csv"), str(tmp_path / "b.csv")]
    assert fixed == {"task.system": "grid(1,2)"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a.b=logunifrom(1,2)", "Did you mean loguniform"),
        ("a.b=uniform(1,2", "closing bracket"),
        ("a.b=grid()", "no values"),
        ("a.b=uniform(1)", "two numbers"),
        ("a.b=uniform(0,.inf)", "two numbers"),
        ("a.b=uniform(false,true)", "two numbers"),
        ("a.b=randint(1,2.5)", "two whole numbers"),
        ("a.b=uniform(2,1)", "low end first"),
        ("a.b=loguniform(0,1)", "above 0"),
        ("a.b=grid(.nan,1)", "finite"),
        ("a.b=grid([1,2)", "Broken YAML"),
        ("env.kwargs=grid({a: 1},{a: 2})", "group of keys"),
        ("stages=grid([sft],[srl])", "group of keys"),
        ("grid(1,2)", "key=value"),
    ],
)
def test_what_is_refused(text, cause):
    with pytest.raises(BadInput, match=cause):
        parse_arguments([text])


@given(
    st.sampled_from(["grid", "choice", "uniform", "loguniform", "randint"]),
    st.text("0123456789.,-e[]{}:'() an", max_size=12),
)
def test_any_text_gives_trials_or_one_message(kind, inside):
    try:
        space, _ = parse_arguments([f"a.b={kind}({inside})"])
    except BadInput:
        return
    assert all("a.b" in trial for trial in sample_trials(space, 2, 0))


@given(st.sampled_from(["uniform", "loguniform"]), ENDS, st.floats(0, 1e13))
def test_neither_a_draw_nor_a_mutation_leaves_the_range(kind, ends, mutated):
    dimension = Dimension(kind, ends)
    assert ends[0] <= dimension.sample(random.Random(0)) <= ends[1]
    assert ends[0] <= dimension.clip(mutated) <= ends[1]


def test_each_kind_draws_as_its_name_says():
    texts = ["a=loguniform(1e-6,1)", "b=uniform(0.9999,0.99999)", "c=randint(1,3)", "d=choice(x,y)"]
    trials = sample_trials(parse_arguments(texts)[0], 400, 0)
    a, b, c, d = ([trial[key] for trial in trials] for key in "abcd")
    assert sum(one < 1e-3 for one in a) == pytest.approx(200, abs=30)
    assert sum(one < 0.999945 for one in b) == pytest.approx(200, abs=30)
    assert (len(set(b)) > 300, set(c), set(d)) == (True, {1, 2}, {"x", "y"})


def test_each_point_of_the_grid_is_sampled_and_more_samples_only_add():
    space, _ = parse_arguments(["a=grid(1,2)", "b=uniform(0,1)", "c=grid(x,y)"])
    trials = sample_trials(space, 2, 0)
    assert [(one["a"], one["c"]) for one in trials] == [(1, "x"), (1, "y"), (2, "x"), (2, "y")] * 2
    assert len({one["b"] for one in trials}) == 8
    assert sample_trials(space, 1, 0) == trials[:4] != sample_trials(space, 1, 1)
    with pytest.raises(BadInput, match="1,004 trials"):
        sample_trials(space, 251, 0)


def test_samples_of_a_plain_grid_differ_by_their_seed():
    space, _ = parse_arguments(["a=grid(1,2)"])
    assert [one["seed"] for one in sample_trials(space, 2, 5)] == [5, 5, 6, 6]
    assert sample_trials(space, 1, 5) == [{"a": 1}, {"a": 2}]
