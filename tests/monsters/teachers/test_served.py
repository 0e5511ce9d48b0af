import json
import re
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from tests.chat_server import Refusal, chat_server, completion, obeying, openai_reasoning, thinking
from tests.toy_monsters import ladder_world
from tiltyard import BadInput, RunFailed
from tiltyard.monsters.lore import dossier
from tiltyard.monsters.policy.prompts import GamePrompter
from tiltyard.monsters.teachers.model import open_teacher
from tiltyard.monsters.teachers.questions import Question, TeachersConfig
from tiltyard.tasks import chat_client

MESSAGES = [{"role": "user", "content": "Well?"}]
QUESTION = Question(MESSAGES, {"const": "A whole answer."})
ANSWER = '"A whole answer."'


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    monkeypatch.setattr(chat_client, "sleep", (asked := []).append)
    return asked


def teacher(server, cache=None, **keys):
    planner = {"model": "sage", "url": server.url, "retries": 2} | keys
    config = TeachersConfig.read({"planner": planner, "cache": cache and str(cache)}, "teachers")
    return open_teacher(config, "planner")


def ask(server, cache=None, **keys):
    return teacher(server, cache, **keys).ask([QUESTION])[0]


@pytest.mark.parametrize(("trouble", "wait"), [(429, 7), (503, 7), ("silence", 0.5), ("torn", 0.5)])
def test_a_passing_trouble_is_waited_out(trouble, wait, waits):
    with chat_server(troubles=[trouble]) as server:
        assert ask(server, timeout=1 if trouble == "silence" else 60) == ANSWER
    assert (len(server.requests), waits) == (2, [wait])


@pytest.mark.parametrize(
    ("trouble", "cause"),
    [
        (429, "answered 429"),
        ("silence", "took over 0.2 s"),
        ("trickle", "took over 0.2 s"),
        ("torn", "cut off"),
    ],
)
def test_a_lasting_trouble_fails_with_its_cause(trouble, cause):
    with chat_server(troubles=[trouble] * 3) as server, pytest.raises(RunFailed, match=cause):
        ask(server, timeout=0.2 if "took over" in cause else 60)


def test_a_reply_that_runs_out_of_tokens_gets_more_and_is_never_cached(tmp_path):
    with chat_server(troubles=["length"] * 3) as server:
        assert ask(server, tmp_path) == '{"ans'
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


@pytest.mark.parametrize("key", ["", "open-sesame"])
def test_nothing_that_is_meant_for_openai_or_a_proxy_is_used(monkeypatch, key):
    monkeypatch.setenv("TILTYARD_API_KEY", key)
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: private\nAuthorization: Bearer private")
    with chat_server() as server, chat_server() as other:
        for name in ("OPENAI_BASE_URL", "http_proxy", "all_proxy"):
            monkeypatch.setenv(name, other.url)
        monkeypatch.setenv("no_proxy", "")
        assert ask(server) == ANSWER
    assert "private" not in str(server.headers)
    assert (server.requests[0]["key"], other.requests) == (f"Bearer {key}" if key else None, [])


def test_a_redirect_is_not_followed():
    with chat_server(troubles=[307]) as server, pytest.raises(BadInput, match="answered 307"):
        ask(server)
    assert len(server.requests) == 1


@pytest.mark.parametrize("path", ["", "/v1/", "/v1/chat/completions"])
def test_a_url_keeps_its_query_whichever_path_it_has(path):
    with chat_server() as server:
        ask(server, url=f"{server.url.removesuffix('/v1')}{path}?api-version=1")
    assert server.requests[0]["path"] == "/v1/chat/completions?api-version=1"


@pytest.mark.parametrize("key", ["open-sesame", "open-sesame\nagain"])
def test_a_key_is_in_no_message_even_if_the_server_repeats_it(monkeypatch, key):
    monkeypatch.setenv("TILTYARD_API_KEY", key)
    with chat_server(refusing(f"Wrong key: {key}.")) as server, pytest.raises(BadInput) as error:
        ask(server)
    assert "sesame" not in str(error.value)


def test_a_url_whose_port_is_no_number_is_refused():
    with pytest.raises(BadInput, match=r"teachers\.planner"):
        TeachersConfig.read({"planner": {"model": "sage", "url": "http://127.0.0.1:x"}}, "teachers")


def test_a_reply_that_is_too_long_is_given_up():
    with chat_server(lambda _: "x" * 2**22) as server, pytest.raises(RunFailed, match="too long"):
        ask(server, retries=0)


def test_a_server_that_is_gone_fails_with_that_cause():
    with chat_server() as server:
        pass
    with pytest.raises(RunFailed, match="no connection"):
        ask(server)


def test_half_of_a_surrogate_pair_is_not_passed_on():
    with chat_server(lambda _: json.dumps({"answer": "Up \ud83d"})) as server:
        assert ask(server) == '"Up ?"'


def refusing(message, is_refused=lambda _: True, answer=obeying):
    def refuse_or_answer(request):
        if is_refused(request):
            raise Refusal(message)
        return answer(request)

    return refuse_or_answer


def test_a_server_that_takes_no_schema_is_asked_without():
    words = 'response_format type must be one of "text" or "json_object"'
    plain = refusing(words, lambda request: "response_format" in request, lambda _: "Plain.")
    with chat_server(plain) as server, pytest.warns(UserWarning, match="refuses a schema"):
        assert ask(server) == "Plain."
    assert ["response_format" in one for one in server.requests] == [True, False]


def test_a_schema_that_is_too_large_to_be_strict_is_still_shown():
    words = (
        "Invalid schema for response_format 'answer': too many enum values in 'self.temperature'"
    )
    answer = refusing(words, lambda request: "strict" in request["response_format"]["json_schema"])
    with chat_server(answer) as server, pytest.warns(UserWarning, match="a strict schema"):
        assert ask(server) == ANSWER


def test_a_seed_that_is_refused_is_left_out():
    with chat_server(refusing('Unknown name "seed"', lambda request: "seed" in request)) as server:
        assert ask(server) == ANSWER


@pytest.mark.parametrize(
    "words",
    [
        "request (4390 tokens) exceeds the available context size (4096 tokens)",
        "'max_tokens' or 'max_completion_tokens' is too large: 256.",
        "System role not supported",
        "invalid model ID",
    ],
)
def test_any_other_400_is_told_in_the_servers_words_and_costs_no_schema(words):
    with chat_server(refusing(words)) as server, pytest.raises(BadInput, match=re.escape(words)):
        ask(server)
    assert len(server.requests) == 1


@pytest.mark.parametrize("distinct_first_keys", [False, True])
def test_openais_reasoning_models_answer_every_kind_of_question(distinct_first_keys):
    moves = GamePrompter(ladder_world()).moves
    schema = moves.schema(np.arange(len(moves)), {0: {"self.height": "up"}})
    lore = dossier._question("climber", [], {})
    lore.schema["properties"]["statements"]["items"]["properties"]["passage"]["enum"] = ["one"]
    questions = [Question(MESSAGES, schema, is_step=True), Question(MESSAGES, schema), lore]
    answer = partial(openai_reasoning, distinct_first_keys=distinct_first_keys)
    with chat_server(answer) as server, pytest.warns(UserWarning, match="a temperature") as told:
        step, mended, listed = teacher(server, concurrency=1).ask(questions)
    action = moves.write(0, "model", {"self.height": "up"})
    assert (step, mended) == (f"<think>Because.</think><action>{action}</action>", action)
    assert list(json.loads(listed)) == ["statements"]
    assert (len(server.requests), len(told)) == (3 + 2 + distinct_first_keys, 1)


@pytest.mark.parametrize("context", [10**6, 8192])
@pytest.mark.parametrize("field", ["reasoning", "reasoning_content", None])
def test_a_thinking_model_gets_room_to_think_and_only_its_answer_is_kept(field, context):
    with chat_server(thinking(field, context)) as server:
        assert teacher(server, retries=0, concurrency=1).ask([QUESTION] * 2) == [ANSWER] * 2
    assert len(server.requests) == 3 + (context == 8192)


@pytest.mark.parametrize(
    ("said", "step"),
    [
        (completion("<action>{}</action>", reasoning="Well.\nUp."), "Up."),
        (completion("Well.</think><think>Up.</think>\n<action>{}</action>"), "Up."),
        (completion(None, reasoning='{"think": "Up.", "action": {}}'), "Up."),
        (completion('{"think": "Up.</think>", "action": {}}'), "Up./think>"),
        (completion([{"thinking": []}, {"text": '{"think": "Up.", "action": {}}'}]), "Up."),
    ],
)
def test_a_step_is_found_wherever_the_server_has_put_its_parts(said, step):
    with chat_server(lambda _: said) as server:
        (found,) = teacher(server).ask([replace(QUESTION, is_step=True)])
    assert found == f"<think>{step}</think><action>{{}}</action>"


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (thinking("reasoning", context=2048), "all of its tokens on thinking"),
        (lambda _: completion(None, reasoning="Hm."), "empty"),
        (lambda _: completion(None, refusal="I cannot help."), "refused .*I cannot help"),
        (lambda _: completion("", "content_filter"), "content_filter"),
    ],
)
def test_an_empty_answer_is_never_passed_on_or_cached(tmp_path, answer, cause):
    with chat_server(answer) as server, pytest.raises(RunFailed, match=cause):
        ask(server, tmp_path)
    assert {one["seed"] for one in server.requests} == {0, 1, 2}
    assert not list(tmp_path.iterdir())
