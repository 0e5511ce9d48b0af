import csv
import io
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tiltyard.core import tables
from tiltyard.core.errors import BadInput
from tiltyard.core.tables import Row, read_table, table_files

KNOWN = ("prompt", "answer")
ROWS = [
    {"prompt": 'Say "hé", twice;\nthen\u2028stop | now', "answer": "007"},
    {"prompt": " 1,5 + 1?", "answer": None},
    {"prompt": "# [1]", "answer": "[1]"},
]
CHAT = [{"role": "user", "content": "Hi"}]


def as_lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def as_columns(rows):
    return json.dumps({name: [row[name] for row in rows] for name in rows[0]})


def as_csv(rows, separator=","):
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0], delimiter=separator, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def as_parquet(table):
    content = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(table) if isinstance(table, list) else table, content)
    return content.getvalue()


TEXT_FORMATS = {
    "lines.jsonl": as_lines,
    "lines.NDJSON": as_lines,
    "lines.json": as_lines,
    "array.json": lambda rows: json.dumps(rows, indent=2),
    "array.jsonl": json.dumps,
    "wrapped.json": lambda rows: json.dumps({"tags": ["a", "b", "c"], "data": rows}, indent=2),
    "columns.json": as_columns,
    "comma.CSV": as_csv,
    "semicolon.csv": lambda rows: as_csv(rows, ";"),
    "pipe.csv": lambda rows: as_csv(rows, "|"),
    "tab.csv": lambda rows: as_csv(rows, "\t"),
    "tab.tsv": lambda rows: as_csv(rows, "\t"),
    "declared.csv": lambda rows: "sep=:\n" + as_csv(rows, ":"),
}
FORMATS = {**TEXT_FORMATS, "table.parquet": as_parquet}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def values(name, content, known=KNOWN):
    return [row.values for row in read_table(write(name, content), known)]


def refusal(path):
    with pytest.raises(BadInput) as caught:
        read_table(Path(path), KNOWN)
    return str(caught.value)


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_rows(name):
    assert values(name, FORMATS[name](ROWS)) == ROWS


@pytest.mark.parametrize("name", TEXT_FORMATS)
@pytest.mark.parametrize(("encoding", "ending"), [("utf-8-sig", "\r\n"), ("utf-16", "\r")])
def test_encodings_and_line_endings(name, encoding, ending):
    assert values(name, TEXT_FORMATS[name](ROWS).replace("\n", ending).encode(encoding)) == ROWS


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text(st.sampled_from("a1é ,;|\t\n\"'#{\\\u2028\x85😀"), min_size=1), min_size=1))
def test_any_text_survives_every_format(prompts):
    rows = [{"prompt": prompt, "answer": str(index)} for index, prompt in enumerate(prompts)]
    for name, render in FORMATS.items():
        assert values(name, render(rows)) == rows, name


@pytest.mark.parametrize(
    ("name", "content", "places"),
    [
        ("a.jsonl", '\n{"a": 1}\n \n{}\n{"a": ""}\n\ufeff{"a": 0}', ["line 2", "line 6"]),
        ("a.json", '[\n{"a":\n1},\n\n{"a": 2}]', ["line 2", "line 5"]),
        ("a.json", '{"name": "data",\n"data": [\n{"a": 1},\n{"a": 2}]}', ["line 3", "line 4"]),
        ("a.json", '{"a": [1, 2]}', ["row 1", "row 2"]),
        ("a.csv", 'Title\n\nprompt,b\n"1\n\n1",2\n,\n3,4', ["line 4", "line 8"]),
        ("a.csv", "sep=;\na;b\n1;2", ["line 3"]),
        ("a.parquet", as_parquet([{"a": 1}, {"a": None}, {"a": 3}]), ["row 1", "row 3"]),
    ],
    ids=range(7),
)
def test_a_row_knows_where_it_begins(name, content, places):
    rows = read_table(write(name, content), KNOWN)
    assert [row.place for row in rows] == [f"{name}, {place}" for place in places]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("My set, v2, final\n# prompt\n;\n PROMPT ;n\n1,5;2\n", {"PROMPT": "1,5", "n": "2"}),
        ("Track,,\n# metres, east, north\nx,y,w\n1,2,3\n", {"x": "1", "y": "2", "w": "3"}),
        ("x;y\n1,5;2,5\n", {"x": "1,5", "y": "2,5"}),
        ('prompt, answer\na, "b, c"\n', {"prompt": "a", "answer": "b, c"}),
        (",prompt,answer,\n0,a,b,,\n", {"prompt": "a", "answer": "b"}),
        ("prompt,answer\na\n", {"prompt": "a", "answer": None}),
        ("prompt\nOne, two; three\n", {"prompt": "One, two; three"}),
        ("Answer\nprompt,n\na,2\n", {"prompt": "a", "n": "2"}),
        (
            "# id, prompt, answer\nid,prompt,answer\n1,a,b",
            {"id": "1", "prompt": "a", "answer": "b"},
        ),
    ],
)
@pytest.mark.filterwarnings("error")
def test_csv_as_people_lay_it_out(content, expected):
    assert values("a.csv", content) == [expected]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Exported,today\nprompt,n\nanswer,2\n", {"prompt": "answer", "n": "2"}),
        ("By,Ann\nOn,Monday\nprompt,answer\na,b\n", {"prompt": "a", "answer": "b"}),
    ],
)
def test_a_full_row_above_the_header_is_left_out_with_a_warning(content, expected):
    with pytest.warns(UserWarning, match=r"a\.csv is read as the header.* Line 1 is left out"):
        assert values("a.csv", content) == [expected]


def test_a_line_inside_a_quoted_cell_is_never_the_header():
    rows = [{"n": "1", "prompt": "Fill in:\nprompt|answer\n1|2\n3|4"}, {"n": "2", "prompt": "b"}]
    assert values("a.csv", as_csv(rows)) == rows


def test_a_single_column_is_never_split():
    prompts = ["a", "b", "c, d", "e; f", "g | h", "i\tj"]
    assert values("a.csv", "\n".join(["prompt", *prompts])) == [{"prompt": p} for p in prompts]


def test_a_very_long_cell():
    rows = [{"prompt": ("long " * 200 + "\n") * 1200, "answer": "1"}]
    assert values("a.csv", as_csv(rows)) == rows


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
@pytest.mark.parametrize("row", [{"prompt": CHAT}, {"prompt": CHAT, "answer": 4}, {"x": 1.5}])
def test_a_lone_object_is_one_row(name, row):
    assert values(name, json.dumps(row)) == [row]


def test_only_column_names_are_stripped():
    path = write("a.jsonl", '{"\\ufeff Prompt ": {" key ": " \\ud83d\\ude00 "}}')
    assert read_table(path) == [Row({"Prompt": {" key ": " 😀 "}}, "a.jsonl, line 1")]


def test_nested_parquet_becomes_plain_values():
    extra = pa.array([[("index", 3)]], pa.map_(pa.string(), pa.int64()))
    table = pa.table({"prompt": [CHAT], "reward": [{"truth": "4"}], "extra": extra})
    expected = {"prompt": CHAT, "reward": {"truth": "4"}, "extra": {"index": 3}}
    assert values("a.parquet", as_parquet(table)) == [expected]


def test_a_folder_is_its_data_files_in_order():
    for name in ("README.md", "state.json", "a/dataset_info.json", ".a.csv", ".cache/a.json"):
        write(f"set/{name}", "no data")
    second, first = write("set/b.CSV", "n\n2"), write("set/a/z.jsonl", '{"n": 1}')
    assert table_files(Path("set")) == [first, second]
    assert table_files(first) == [first]
    assert read_table(Path("set")) == [
        Row({"n": 1}, "set/a/z.jsonl, line 1"),
        Row({"n": "2"}, "set/b.CSV, line 2"),
    ]


def nested(levels):
    return '{"a":' * levels + "1" + "}" * levels


REFUSALS = [
    ("a.jsonl", '{"a": 1}\n{"a": 2\n{"a": 3}', "Broken JSON in a.jsonl, line 2: Expecting ','"),
    ("a.jsonl", "// note\n{}", "line 1: Expecting value at line 1, column 1, before '// note'"),
    ("a.json", '[{"a": 1}\n{"a": 2}]', "line 2: Expecting ','"),
    ("a.json", '[{"a": 1},\n{"a": 2}', "line 2: the file ends early"),
    ("a.jsonl", '{"a": ' + "9" * 5000 + "}", "line 1: a number has too many digits"),
    ("a.jsonl", '{"a": 1}\n"text"', "line 2, is not an object"),
    ("a.json", '[{"a": 1},\n[2]]', "line 2, is not an object"),
    ("a.json", '{"a": [1, 2], "b": [3]}', "unequal length: a has 2, b has 1"),
    ("a.json", '{"train": [{"a": 1}], "test": [{"a": 2}]}', "several tables: train, test"),
    ("a.json", '[{},\n{"a": 1, "a": 2}]', "line 2, has the column 'a' more than once"),
    ("a.jsonl", '{"a": 1, "a ": 2}', "line 1, has the column 'a' more than once"),
    ("a.jsonl", '{}\n{"a": [{"b": "\\ud83d"}]}', "line 2, has half a character"),
    ("a.jsonl", '{"\\udc00": 1}', "lone surrogate '\\udc00'"),
    ("a.jsonl", "\n" + nested(65), "line 2, is nested more than 64"),
    ("a.json", nested(100_000), "line 1, is nested more than 64"),
    ("a.csv", "\nprompt, prompt\n1,2", "line 2, has the column 'prompt' more than once"),
    ("a.csv", "prompt,answer\n1,2\n3,4,5", "line 3, has 3 cells, but the header has 2"),
    ("a.csv", 'prompt,answer\n1,2\n"3,4\n5,6', "line 3: a quote is not closed"),
    ("a.csv", 'prompt,answer\n"1,2\n"3",4', "line 2: a quote is not closed"),
    ("a.csv", ",".join(map(str, range(4000))) + ",prompt" + "\n1" * 4000, "4,001 columns"),
    ("a.csv", "prompt,n\na,1\nanswer,prompt\nb,2", "header of a.csv could be line 1 or line 3"),
    ("a.csv", "word,n\na,1\nb,2\nanswer,3\nc,4", "header of a.csv could be line 1 or line 4"),
    ("a.csv", "prompt,n;answer\na,1;b", "separator of a.csv could be ',' or ';'"),
    ("a.csv", "x,m;y,m\n1,5;2,5", "Say which in a new first line, such as sep="),
    ("a.csv", "```csv\nprompt\na\n```", "line 1, is a Markdown fence"),
    ("a.csv", "prompt\né".encode("cp1252"), "line 2, is not UTF-8"),
    ("a.csv", "prompt\na".encode("utf-16-le"), "line 1, is not UTF-8"),
    ("a.csv", "prompt,answer\n", "has no rows"),
    ("a.csv", " \n", "has no rows"),
    ("a.json", "[]", "has no rows"),
    ("a.jsonl", "", "is empty"),
    ("a.xlsx", "PK", "unknown suffix .xlsx"),
    ("a.parquet", "version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ("a.parquet", as_parquet(ROWS)[:-20], "Damaged Parquet"),
    ("a.parquet", b"PAR1" + b"\xff" * 40 + as_parquet(ROWS)[44:], "Damaged Parquet"),
    ("a.parquet", as_parquet(pa.table([[1], [2]], ["a", "a"])), "column 'a' more than once"),
]


@pytest.mark.parametrize(("name", "content", "cause"), REFUSALS, ids=[one[2] for one in REFUSALS])
def test_a_refusal_names_the_file_and_the_cause(name, content, cause):
    message = refusal(write(name, content))
    assert name in message
    assert cause in message


def test_a_missing_file_and_a_folder_without_data():
    assert refusal("a.csv") == "Cannot read a.csv: there is no such file or folder."
    assert "The folder set has no data files" in refusal(write("set/README.md", "Hi").parent)


def test_the_deepest_nesting_is_read():
    assert values("a.jsonl", nested(64)) == [json.loads(nested(64))]


@pytest.mark.parametrize("name", FORMATS)
def test_the_limit_on_rows(name, monkeypatch):
    monkeypatch.setattr(tables, "MAX_ROWS", 3)
    assert values(name, FORMATS[name](ROWS)) == ROWS
    assert "over 3 rows" in refusal(write(name, FORMATS[name](ROWS + ROWS[:1])))


def test_the_limit_on_bytes_is_for_a_whole_folder_and_comes_before_reading(monkeypatch):
    monkeypatch.setattr(tables, "MAX_BYTES", 10)
    write("set/a.json", "broken")
    write("set/b.json", "broken")
    assert refusal("set") == "set holds over 10 bytes, the limit for a table."


@pytest.mark.parametrize("cells", [["a" * 100_000], ["a" * 100] * 1000], ids=["long", "repeated"])
def test_parquet_counts_by_its_uncompressed_size(cells, monkeypatch):
    monkeypatch.setattr(tables, "MAX_BYTES", 50_000)
    path = write("a.parquet", as_parquet(pa.table({"prompt": cells})))
    assert path.stat().st_size < tables.MAX_BYTES
    assert "over 50,000 bytes" in refusal(path)
