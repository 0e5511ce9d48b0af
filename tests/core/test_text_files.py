import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiltyard import BadInput
from tiltyard.core.text_files import MAX_BYTES, parse_yaml, read_yaml, to_yaml

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
    | st.sampled_from(["1e-4", "010", "None", "off", "1_000", "12:30", "2026-01-01", "1e5", "./a"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=10,
)  # fmt: skip


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-4", 1e-4),
        ("3E5", 300_000.0),
        ("1_000_000", 1_000_000),
        ("010", 10),
        ("-.5", -0.5),
        ("12:30", "12:30"),
        ("2026-01-01", "2026-01-01"),
        ("4x4", "4x4"),
        ("None", None),
        ("TRUE", True),
        ("no", False),  # in rules, species and games; recipes are in tests/recipes
    ],
)
def test_plain_values_mean_what_people_mean(text, value):
    parsed = parse_yaml(text, "test")
    assert (parsed, type(parsed)) == (value, type(value))


@given(VALUES)
def test_what_is_written_is_read_back(value):
    assert parse_yaml(to_yaml({"key": value}), "test") == {"key": value}


@given(st.text("ab1:-[]{},&*!|>?#'\"\n\t <%@."))
def test_any_text_is_read_or_refused_in_one_line(text):
    try:
        parse_yaml(text, "test")
    except BadInput as error:
        message = str(error)
    else:
        return
    assert message.startswith("Broken YAML in test")
    assert "\n" not in message


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(tmp_path, encoding):
    path = tmp_path / "recipe.yaml"
    path.write_bytes("# café\r\n\r\nenv:\r\n\xa0\xa0id: X\r\n".encode(encoding))
    assert read_yaml(path) == {"env": {"id": "X"}}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: 1\nb: [1\nc: 2", "line 3"),
        ("a:\n\tb: 1", "line 2: indent with spaces"),
        ("a: 1\na: 2", "line 2: the key a is given twice"),
        ("a: !!python/object/apply:os.getcwd []", "constructor"),
        ("[" * 5000, "nested more than"),
        ("a: &a [*a]", "levels"),
        (
            "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9)),
            "values",
        ),
        ("#" * (MAX_BYTES + 1), "the limit"),
    ],
    ids=range(8),
)
def test_refusals_name_the_cause(tmp_path, text, cause):
    (tmp_path / "recipe.yaml").write_text(text)
    with pytest.raises(BadInput, match=cause):
        read_yaml(tmp_path / "recipe.yaml")
