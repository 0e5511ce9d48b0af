import pytest

from tests.chat_server import chat_server
from tiltyard import BadInput, RunFailed
from tiltyard.teachers.models import served
from tiltyard.teachers.models.cached import open_teacher
from tiltyard.teachers.models.questions import Question, TeachersConfig

QUESTION = Question([{"role": "user", "content": "Well?"}], {"const": "A whole answer."})
ANSWER = '"A whole answer."'


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    monkeypatch.setattr(served, "sleep", (asked := []).append)
    return asked


def ask(server, cache=None, **keys):
    planner = {"model": "sage", "url": server.url, "retries": 2} | keys
    config = TeachersConfig.read({"planner": planner, "cache": cache and str(cache)}, "teachers")
    return open_teacher(config, "planner").ask([QUESTION])[0]


@pytest.mark.parametrize(("trouble", "wait"), [(429, 7), (503, 7), ("silence", 0.5), ("torn", 0.5)])
def test_a_passing_trouble_is_waited_out(trouble, wait, waits):
    with chat_server(troubles=[trouble]) as server:
        assert ask(server, timeout=1 if trouble == "silence" else 60) == ANSWER
    assert (len(server.requests), waits) == (2, [wait])


@pytest.mark.parametrize(
    ("trouble", "cause"),
    [(429, "answered 429"), ("silence", "took over 0.2 s"), ("torn", "cut off")],
)
def test_a_lasting_trouble_fails_with_its_cause(trouble, cause):
    with chat_server(troubles=[trouble] * 3) as server, pytest.raises(RunFailed, match=cause):
        ask(server, timeout=0.2 if trouble == "silence" else 60)


def test_a_reply_that_runs_out_of_tokens_gets_more_and_is_never_cached(tmp_path):
    with chat_server(troubles=["length"] * 3) as server:
        assert ask(server, tmp_path) == ANSWER[:5]
        assert [ask(server, tmp_path), ask(server, tmp_path)] == [ANSWER] * 2
        assert [one["max_tokens"] for one in server.requests] == [256, 512, 1024, 256]
        ask(server, tmp_path, adapter="undead")
    assert server.requests[4]["model"] == "undead"


def test_a_wrong_key_is_not_tried_again(monkeypatch):
    monkeypatch.setenv("TILTYARD_API_KEY", "open-sesame")
    with chat_server(troubles=[401]) as server, pytest.raises(BadInput, match="TILTYARD_API_KEY"):
        ask(server)
    (request,) = server.requests
    assert (request["path"], request["key"]) == ("/v1/chat/completions", "Bearer open-sesame")
    assert request["temperature"] == 0.7


def test_a_server_that_takes_no_schema_is_asked_without():
    told = pytest.warns(UserWarning, match="refuses a schema")
    with chat_server(lambda _: "Plain.", troubles=[400]) as server, told:
        assert ask(server) == "Plain."
    assert ["response_format" in one for one in server.requests] == [True, False]
