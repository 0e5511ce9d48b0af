"""A local store. `test_s3.py` and the releases' tests cover the one on S3."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tiltyard import BadInput
from tiltyard.runs.store import open_store


def test_a_listing_follows_no_link_and_every_name_in_it_can_be_read(tmp_path):
    store, odd = open_store(tmp_path), os.fsdecode(b"logs/\xff.jsonl")
    store.write(odd, b"fight")
    (tmp_path / "logs/loop").symlink_to(tmp_path)
    assert store.names() == [odd]
    assert [store.read(name) for name in (odd, "logs", "none")] == [b"fight", None, None]


def test_writers_of_one_file_never_mix_their_content(tmp_path):
    store, contents = open_store(tmp_path), [bytes([n]) * 100_000 for n in range(8)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda content: store.write("file", content), contents))
    assert store.read("file") in contents
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


@pytest.mark.parametrize(
    ("content", "cause"), [(b'{"format": 2}', "has format 2.*Upgrade"), (b"[]", "is damaged")]
)
def test_a_file_that_cannot_be_read_is_named_with_the_cause(tmp_path, content, cause):
    (store := open_store(tmp_path)).write("entry.json", content)
    with pytest.raises(BadInput, match=f"entry.json {cause}"):
        store.read_json("entry.json", 1)
