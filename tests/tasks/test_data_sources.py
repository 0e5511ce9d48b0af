"""The `datasets` library's data sets, and data that stays on the disk."""

import json
import subprocess
import sys

import datasets
import huggingface_hub.constants
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import ClassLabel, Dataset, DatasetDict
from hypothesis import given
from hypothesis import strategies as st

from tests.hub_server import serving_hub
from tests.running import ROOT
from tests.tasks.test_dataset import IN_PLACE, calling, check_data, said, schema
from tests.toy_text import sums, write_jsonl
from tiltyard.core import mapped, tables
from tiltyard.core.errors import BadInput, RunFailed
from tiltyard.core.large_tables import open_table
from tiltyard.core.mapped import Mapped, concatenate, select
from tiltyard.core.tables import read_table
from tiltyard.tasks.config import TaskConfig
from tiltyard.tasks.dataset import dataset_digest, load_dataset, load_splits
from tiltyard.tasks.hub import HubAddress
from tiltyard.training.keys import read_overrides

CARD = b"""---
configs:
- config_name: easy
  data_files: [{split: train, path: easy/train.jsonl}, {split: test, path: easy/test.jsonl}]
- config_name: hard
  data_files: [{split: train, path: hard/train.jsonl}]
---
"""


@pytest.fixture
def on_disk(monkeypatch):
    monkeypatch.setattr(mapped, "MAPPED_FROM_BYTES", 0)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Both libraries read their variables as they are imported, so this sets what they made."""
    with serving_hub("us/sums") as server:
        files = f"{server.url}/datasets/{{repo_id}}/resolve/{{revision}}/{{path}}"
        for name, value in {
            "HF_ENDPOINT": server.url,
            "HUB_DATASETS_URL": files,
            "HF_HUB_OFFLINE": False,
            "HF_DATASETS_CACHE": tmp_path / "cache/datasets",
            "DOWNLOADED_DATASETS_PATH": tmp_path / "cache/downloads",
        }.items():
            monkeypatch.setattr(datasets.config, name, value)
        for name, value in {
            "ENDPOINT": server.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_CACHE": str(tmp_path / "cache/hub"),
        }.items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)
        yield server


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def config_of(data, **keys):
    given = read_overrides({"task": {"data": data, **keys}})
    return TaskConfig(**{key.removeprefix("task."): value for key, value in given.items()})


def examples_of(data):
    config = config_of(data)
    return list(load_dataset(config.data, config).examples)


def prompts(data, **keys):
    return [[one.prompt for one in part] for part in load_splits(config_of(data, **keys))[:2]]


@pytest.mark.parametrize("mapped_from", [0, 10**9])
def test_the_same_rows_in_any_form_give_the_same_split_order_and_digest(
    tmp_path, monkeypatch, mapped_from
):
    rows = [
        {"prompt": f"{n}?", "answer": "NA" if n % 7 == 0 else str(n), "weight": n % 2 or 0.5}
        | ({"extra": {"ab"[n % 2]: n}} if n % 3 == 0 else {})
        for n in range(150)
    ]
    rows.insert(5, {"prompt": " "})

    def outline(data):
        training, held, _ = load_splits(config_of(data))
        return [(one.prompt, one.answer) for one in (*training, *held)], dataset_digest(held)

    wanted = outline(write_jsonl(tmp_path / "d.jsonl", rows))
    assert (len(wanted[0]), ("7?", None) in wanted[0]) == (150, True)
    monkeypatch.setattr(mapped, "MAPPED_FROM_BYTES", mapped_from)
    data = Dataset.from_list(rows)
    data.save_to_disk(tmp_path / "saved", num_shards=3)
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "d.parquet")
    (tmp_path / "parts").mkdir()
    write_jsonl(tmp_path / "parts/a.jsonl", rows[:70])
    (tmp_path / "parts/b.json").write_text(json.dumps(rows[70:]))
    backwards = Dataset.from_list([rows[0], *rows[::-1]]).select(range(len(rows), 0, -1))
    files = [tmp_path / name for name in ("d.jsonl", "saved", "d.parquet", "parts")]
    for form in (*files, data, data.with_format("numpy"), backwards):
        assert outline(form) == wanted
        assert isinstance(load_splits(config_of(form))[0].items, Mapped) == (mapped_from == 0)


def test_an_older_runs_digest_of_rows_with_nulls_stands(tmp_path):
    held = examples_of(write_jsonl(tmp_path / "d.jsonl", [{"prompt": "a", "b": None}]))
    older = "d37678a48b82ddbd"  # the start of the SHA-256 of [('b', None), ('prompt', 'a')]
    assert dataset_digest(held, older) == older != dataset_digest(held, "other")


def test_arrows_nulls_reach_no_call_or_schema():
    turns = [calling("add", {"a": 1}), calling("neg", {"b": 2})]
    tools = [schema("add", "a"), schema("neg", "b")]
    rows = [{"messages": [said("user", "Go"), turn], "tools": tools} for turn in turns]
    for data in (Dataset.from_list(rows), Dataset.from_list(rows, on_mixed_types="use_json")):
        found = [(one.completion, one.template_arguments) for one in examples_of(data)]
        assert found == [(turn, {"tools": tools}) for turn in turns]


def test_a_class_label_is_its_name_and_a_format_hides_its_columns():
    data = Dataset.from_dict({"prompt": ["a", "b"], "answer": [1, -1], "system": ["x", "y"]})
    data = data.cast_column("answer", ClassLabel(names=["no", "yes"]))
    examples = examples_of(data.with_format("numpy", columns=["prompt", "answer"]))
    assert [(one.prompt, one.answer) for one in examples] == [("a", "yes"), ("b", None)]


def test_data_sets_that_cannot_serve_are_refused_with_the_cause(tmp_path):
    data = Dataset.from_list(sums())
    kinds = datasets.Features(prompt=datasets.Value("string"), seen=datasets.List(datasets.Image()))
    data.save_to_disk(tmp_path / "cut")
    next((tmp_path / "cut").glob("*.arrow")).write_bytes(b"half")
    for bad, cause in [
        (data.to_iterable_dataset(), "is a streaming data set"),
        (data.with_transform(dict), "has a transform"),
        (Dataset.from_dict({"prompt": ["a"], "seen": [[]]}, kinds), "seen of .* holds Image"),
        (data.select([]), "has no rows"),
        (DatasetDict(easy=data, hard=data), "has the splits easy, hard, and none is called train"),
        (Dataset.from_dict({"prompt": ["a", None], "n": [1, 2]}), "row 2: there is no prompt"),
        (tmp_path / "cut", "cut cannot be read"),
    ]:
        with pytest.raises(BadInput, match=cause):
            examples_of(bad)


def test_a_dataset_dicts_own_splits_are_used(tmp_path):
    names = "train", "test", "validation", "unsupervised"
    data = DatasetDict({name: Dataset.from_dict({"prompt": [name]}) for name in names})
    data.save_to_disk(tmp_path)
    assert prompts(data) == prompts(tmp_path, eval_data=data) == [["train"], ["validation"]]
    assert prompts(tmp_path, eval_data=tmp_path / "test") == [["train"], ["test"]]
    found = check_data(tmp_path)
    assert (found["rows"], found["held_out_rows"]) == (1, 1)
    assert "leaves out test, validation, unsupervised" in found["notes"][0]


def test_plain_files_beside_a_saved_data_set_are_read_and_that_is_said(tmp_path):
    Dataset.from_list(sums()).save_to_disk(tmp_path)
    write_jsonl(tmp_path / "some.jsonl", sums()[:5])
    found = check_data(tmp_path, IN_PLACE)
    assert (found["rows"], "such as some.jsonl" in found["notes"][0]) == (5, True)
    write_jsonl(tmp_path / "some.jsonl", [{"mean": 1}])
    with pytest.raises(BadInput, match="move them out"):
        examples_of(tmp_path)


def test_data_check_says_the_same_of_data_on_the_disk(tmp_path, monkeypatch):
    path = write_jsonl(tmp_path / "d.jsonl", [*sums(), {"question": "Why?"}])
    wanted = check_data(path, IN_PLACE)
    monkeypatch.setattr(mapped, "MAPPED_FROM_BYTES", 0)
    assert check_data(path, IN_PLACE) == wanted


def test_the_hub_gives_a_config_a_split_and_a_revision(hub, monkeypatch):
    files = {"README.md": CARD, "hard/train.jsonl": lines([{"prompt": "x"}, {"prompt": "y"}])}
    files |= {"easy/train.jsonl": lines(sums()[:4]), "easy/test.jsonl": lines(sums()[4:5])}
    first = hub.push(files, "old")
    hub.push(files | {"easy/test.jsonl": lines(sums()[5:6])})
    assert prompts("hf://us/sums?config=easy") == [["0+0?", "0+1?", "0+2?", "0+3?"], ["1+1?"]]
    assert prompts("hf://us/sums@old?config=easy")[1] == ["1+0?"]
    found = check_data("hf://us/sums?config=easy&split=train[:50%]+test&revision=old", IN_PLACE)
    assert (found["rows"], found["held_out_rows"]) == (3, 0)
    for address, cause in [
        ("hf://us/sums", r"Config name is missing.*'easy', 'hard'"),
        ("hf://us/sums?config=easy&split=dev", 'Unknown split "dev"'),
        ("hf://us/sums@new", "Revision Not Found"),
        ("hf://us/none", "Repository Not Found"),
        ("hf://us/sums?splits=a", "Did you mean split"),
        ("hf://datasets/us/sums/easy/train.jsonl", "should name a whole data set"),
    ]:
        with pytest.raises(BadInput, match=cause):
            prompts(address)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    cached = HubAddress.parse("hf://us/sums?config=easy").pinned()
    assert prompts(str(cached))[1] == (["1+0?"] if cached.commit == first else ["1+1?"])
    with pytest.raises(BadInput, match=f"is not of the commit {'0' * 40}"):
        prompts(f"hf://us/sums@{'0' * 40}?config=easy")


@pytest.mark.usefixtures("on_disk")
@pytest.mark.parametrize(
    "content",
    [
        b'\xef\xbb\xbf{" a ": 1}\r\n\r\n{"a": null}\r\n{"b": "\xc3\xa9"}',
        b'{"a": 1}\n{\n"a": 2\n}\n',
        '{"a": 1}\n{"a": 2}\n'.encode("utf-16"),
        b'{"a": 1}\r{"a": 2}\r',
        b'[{"a": 1}, {"a": 2}]\n',
    ],
)
def test_a_large_file_gives_the_rows_of_a_small_one(tmp_path, content):
    (path := tmp_path / "d.jsonl").write_bytes(content)
    assert list(open_table(path).rows) == read_table(path)


@pytest.mark.usefixtures("on_disk")
def test_a_large_file_that_is_broken_or_is_changed_says_so(tmp_path, monkeypatch):
    (path := tmp_path / "d.jsonl").write_text('{"a": 1}\n{"a": 1, "a": 2}\n')
    with pytest.raises(BadInput, match="line 2, has the column 'a' more than once"):
        open_table(path)
    monkeypatch.setattr(tables, "MAX_BYTES", 1)
    with pytest.raises(BadInput, match="line 2, is not one valid JSON object"):
        open_table(path)
    path.write_text('{"a": 1}\n')
    rows = open_table(path).rows
    path.write_text('{"a": 12}\n')
    with pytest.raises(RunFailed, match="was changed while"):
        rows[0]


@given(st.lists(st.integers(0, 100), max_size=4), st.data())
def test_a_selection_of_joined_parts_is_that_of_their_lists(lengths, data):
    lists = [[(part, n) for n in range(length)] for part, length in enumerate(lengths)]
    parts = [Mapped(lambda at, one=one: select(one, at), np.arange(len(one))) for one in lists]
    whole = [item for one in lists for item in one]
    indices = data.draw(st.lists(st.sampled_from(range(len(whole))))) if whole else []
    joined = concatenate([*parts[:-1], *lists[-1:]])
    assert list(joined) == whole
    assert list(select(joined, np.array(indices, int))) == [whole[index] for index in indices]


def test_a_plain_file_imports_no_datasets(tmp_path):
    code = (
        "import sys; from tiltyard.tasks.dataset import TaskConfig, load_splits;"
        "load_splits(TaskConfig(data=sys.argv[1])); sys.exit('datasets' in sys.modules)"
    )
    path = write_jsonl(tmp_path / "d.jsonl", sums())
    subprocess.run([sys.executable, "-c", code, path], check=True, cwd=ROOT)
