import inspect
import warnings
from contextlib import suppress
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.running import make_plan
from tiltyard import BadInput
from tiltyard.core.config import parse_bool_arguments
from tiltyard.core.text_files import to_yaml
from tiltyard.integrations.tune.sweep import parse_arguments
from tiltyard.training.keys import merge, nest, read_overrides
from tiltyard.training.recipe import read_recipe

PLACES = ("env.kwargs.name", "env.kwargs.lore", "policy.model_kwargs.name", "env.kwargs.a.b")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).touch()


def without_and_with(file, keys):
    with warnings.catch_warnings(action="ignore"):
        without = read_overrides(keys)
        make(file)
        return [without, read_overrides(keys)]


@pytest.mark.parametrize(
    "text",
    [
        *("BTC/USD", "v1.2", "org/model", "openai/whisper-tiny.en", "Qwen/Qwen2.5-0.5B", "dark"),
        *("NYSE/BRK.B", "https://a.org/b.json", "1/2"),
    ],
)
def test_a_text_stays_as_it_is_whatever_files_there_are(text):
    keys = dict.fromkeys(PLACES, text) | {"env.wrappers": [{"my:Wrapper": {"name": text}}]}
    assert without_and_with(text, keys) == [keys, keys]


@pytest.mark.parametrize(
    ("key", "text", "is_path"),
    [
        ("name", "maps/first.txt", True),
        ("name", "./my maps", True),
        ("name", "data/*.CSV", True),
        ("name", "notes.txt", False),
        ("name", "see docs/notes.txt", False),
        ("name", "example.org/a.json", False),
        ("name", "./sim --fast", False),
        ("track", "Red Bull Ring.csv", True),
        ("species", "hag.yaml", True),
        ("species", "lich", False),
        ("command", "build/game", True),
        ("command", "python game.py", False),
    ],
)
def test_the_form_alone_makes_a_path(key, text, is_path):
    expected = {f"env.kwargs.{key}": str(Path(text).absolute()) if is_path else text}
    assert without_and_with(text, {f"env.kwargs.{key}": text}) == [expected, expected]


def test_what_may_have_been_meant_otherwise_is_pointed_out():
    make("level.txt")
    with pytest.warns(UserWarning, match=r"write \./level.txt"):
        read_overrides("env.kwargs.level=level.txt")
    with pytest.warns(UserWarning, match="there is no file.*!!str assets/ant.xml"):
        read_overrides("env.kwargs.xml=assets/ant.xml")
    with pytest.warns(UserWarning, match='Write false, or "NO" in quotes'):
        assert read_overrides("env.kwargs.country=NO") == {"env.kwargs.country": "NO"}
    with warnings.catch_warnings(action="error"):
        make("v1.2")
        read_overrides("env.kwargs={a: ./level.txt, b: 'NO', c: !!str level.txt, d: v1.2}")


def test_a_tagged_text_stays_text_when_it_is_stored_and_read_again():
    values = {"env": {"kwargs": {"a": "assets/ant.xml", "b": ["./c"]}}}
    keys = read_overrides("env.kwargs={a: !!str assets/ant.xml, b: [!!str ./c]}")
    Path("config.yaml").write_text(to_yaml(nest(keys)))
    for again in (keys, read_overrides(merge(values)), read_recipe(Path("config.yaml")).keys):
        assert nest(again) == values
        assert type(nest(again)["env"]["kwargs"]["a"]) is str


def test_yes_and_no_are_true_and_false_for_a_parameter_that_is_a_bool():
    def maker(country, wind: bool, fog: "bool | None" = None, ice=True, mode="on", **others): ...

    typed = {"country": "NO", "wind": "Yes", "fog": "off", "ice": "NO", "mode": "off", "x": "no"}
    read = parse_bool_arguments(typed, inspect.signature(maker).parameters)
    assert read == typed | {"wind": True, "fog": False, "ice": False}


@pytest.mark.filterwarnings("ignore")
@given(
    st.sampled_from(["env.kwargs.a", "env.kwargs.command", "env", "init", "task.reward", "stages"]),
    st.lists(st.sampled_from([*"a01:,[]{}#~/. ?", ": ", "no", "!!str ", ".txt", '"\\0"', "./"])),
)
def test_any_value_is_made_plain_or_refused(key, pieces):
    with suppress(BadInput):
        values = nest(read_overrides(f"{key}={''.join(pieces)}"))
        assert yaml.safe_load(to_yaml(values)) == values  # which no marker would survive


def test_the_choices_of_a_sweep_are_read_as_a_recipe_is():
    with warnings.catch_warnings(action="ignore"):
        space, _ = parse_arguments(["env.kwargs.country=grid(NO,SE)", "seed=randint(1,100)"])
    assert [one.values for one in space.values()] == [["NO", "SE"], [1, 100]]
    with pytest.raises(BadInput, match="could be one number or several"):
        parse_arguments(["collect.steps=grid(512,1,024)"])


def test_no_switches_off_an_environments_and_a_wrappers_flag():
    typed = "env.kwargs.is_slippery=no", "env.wrappers=[TimeAwareObservation: {flatten: off}]"
    with warnings.catch_warnings(action="ignore"):
        plan = make_plan({"env.id": "FrozenLake-v1"} | read_overrides(typed))
    env = plan.environment.source.make_one(0).env
    assert (len(env.unwrapped.P[0][0]), env.get_wrapper_attr("flatten")) == (1, False)
