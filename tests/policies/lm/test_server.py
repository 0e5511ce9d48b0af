"""Training through a loopback server that runs a real model behind vLLM's routes."""

import shutil
import signal
import threading
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from statistics import fmean

import numpy as np
import psutil
import pytest
import torch

import tiltyard
from benchmarks.vllm_stand_in import StandIn
from tests.chat_server import chat_server
from tests.running import (
    as_arguments,
    column,
    make_plan,
    rows,
    status,
    text_roles,
    told,
    train_text,
    wait_until,
)
from tests.toy_text import TINY, save_model
from tiltyard.core.errors import BadInput, Cancelled, RunFailed
from tiltyard.core.payloads import Broadcast
from tiltyard.policies.gpu import GPU
from tiltyard.policies.lm.sampler import TurnRequest
from tiltyard.policies.lm.server.client import ServerClient
from tiltyard.policies.lm.server.config import SamplerConfig
from tiltyard.policies.lm.server.sampler import ServerSampler

PROCESSED = {"logprobs_mode": "processed_logprobs"}
FIVES = {"task.env": "tests.toy_tools:Fives", "task.data": "tests.toy_tools:levels"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its generation config has a top-k, a top-p and a penalty, which the server would apply."""
    return save_model(tmp_path_factory.mktemp("model"))


@pytest.fixture
def shared(tmp_path):
    return tmp_path / "shared"


@pytest.fixture
def keys(model, shared):
    def through(server, more=()):
        sampler = {"collect.sampler.url": server.url, "collect.sampler.folder": str(shared)}
        small = {"policy.model": model, "policy.lora_rank": 4, "eval.episodes": 2}
        return small | sampler | {"policy.lora_targets": ["v_proj", "down_proj"]} | dict(more)

    return through


def versions(server, action):
    names = [name for done, name in server.history if done == action]
    return [int(name.split("-")[2][1:]) for name in names if "-v" in name]


def most_loaded(server):
    return max(accumulate(1 if action == "load" else -1 for action, _ in server.history))


def assert_nothing_is_left(server, shared):
    assert server.adapters == {}
    assert list(shared.iterdir()) == []


def test_a_model_learns_through_a_server_and_then_needs_none(model, keys, shared, run, monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "sesame-1234")
    more = {"task.reward": "tests.toy_text:digits", "stop.updates": 10, "collect.steps": 32}
    batches = []
    with StandIn(model, bfloat16=True, api_key="sesame-1234", on_batch=batches.append) as server:
        train_text(run, "rlvr", keys(server, more | {"policy.lr": 0.03}))
    returns = [row["train/reward/digits"] for row in rows(run)]
    assert fmean(returns[-2:]) > fmean(returns[:2]) + 0.2
    assert all(1e-3 < gap < 0.05 for gap in column(run, "train/log_prob_gap"))
    assert max(map(len, batches)) > 1
    assert versions(server, "load") == versions(server, "unload") == list(range(10))
    assert most_loaded(server) == 1
    assert_nothing_is_left(server, shared)
    assert not any(b"sesame" in path.read_bytes() for path in run.rglob("*") if path.is_file())

    assert tiltyard.evaluate(run, {"eval.samples": 0}).mean_return == pytest.approx(
        status(run)["best"]["mean_return"]
    )
    assert isinstance(tiltyard.load(run).generate("1+1?"), str)
    assert (tiltyard.export_model(run, shared / "out") / "adapter_config.json").is_file()
    local = {"collect.sampler.url": None, "stop.updates": 11, "policy.min_reward_std": 0}
    train_text(run, "rlvr", keys(server, more | local), resume=True)
    assert [share is None for share in column(run, "train/truncated_share")[-2:]] == [False, True]


@pytest.mark.parametrize(
    "more",
    [
        {"policy.temperature": 0.7, "policy.top_p": 0.8, "policy.max_new_tokens": 20} | FIVES,
        {"policy.advantage": "value", "policy.ignore_end": True},
    ],
    ids=["an environment in a nucleus", "a value head"],
)
def test_at_one_precision_the_servers_log_probabilities_are_the_learners(model, keys, more):
    with StandIn(model, **PROCESSED) as server:
        roles = text_roles("rlvr", keys(server, more))
        for _ in range(2):  # The second has an adapter that has learned.
            metrics = roles.update()
            assert metrics["log_prob_gap"] < 1e-4
            assert metrics["truncated_share"] == 0
        turns = {one.turns for group in roles.collect()[0].samples for one in group.samples}
    assert (max(turns) > 1) == ("task.env" in more)
    assert roles.collector._generator.local_network is None


def test_a_server_that_restarts_in_a_request_gets_the_adapter_again(model, keys, shared, tmp_path):
    def restart_once(requests):
        if "-v1-" in requests[0].model and not restarts:
            server.stop()
            restarts.append(threading.Timer(0.2, server.start))
            restarts[0].start()

    unchecked, restarts = {"collect.sampler.max_gap": None}, []
    with StandIn(model) as server:
        train_text(calm := tmp_path / "calm", "rlvr", keys(server, unchecked))
        server.on_batch, server.history = restart_once, []
        train_text(run := tmp_path / "run", "rlvr", keys(server, unchecked))
    assert versions(server, "load") == [0, 1, 1, 2]
    assert column(run, "train/mean_return") == column(calm, "train/mean_return")
    assert column(run, "train/grad_norm") == pytest.approx(column(calm, "train/grad_norm"), 1e-3)
    (recovery,) = told(run, "recovery")
    assert "works again, and has the adapter" in recovery
    assert_nothing_is_left(server, shared)


def test_a_run_whose_server_stays_away_saves_and_resumes_on_another(model, keys, shared, run):
    more = {"collect.sampler.wait": 0.2, "collect.sampler.max_gap": None}
    with StandIn(model) as first, StandIn(model) as second:
        first.on_batch = lambda requests: "-v1-" in requests[0].model and first.stop()
        with pytest.raises(RunFailed, match=r"has not worked for 0\.2 s.*No connection"):
            train_text(run, "rlvr", keys(first, more))
        assert (status(run)["checkpoint"], list(shared.iterdir())) == (1, [])
        train_text(run, "rlvr", keys(second, more), resume=True)
    assert versions(second, "load") == [1, 2]
    assert not {name for _, name in first.history} & {name for _, name in second.history}


def test_a_collector_keeps_the_adapters_that_another_may_be_using(model, keys):
    with StandIn(model) as server:
        roles = text_roles("rlvr", keys(server, {"collect.actors": 2, "collect.max_lag": 2}))
        ahead, behind = roles.collector, roles.plan.collectors()[1].build(cancelled=lambda: False)
        weights = roles.learner.broadcast().weights
        for collector, version in ((behind, 0), (ahead, 0), (ahead, 2), (behind, 0), (ahead, 3)):
            assert collector.collect(Broadcast(version, weights), {})[0].recoveries == []
        assert (versions(server, "load"), versions(server, "unload")) == ([0, 2, 3], [0])

        name_of = roles.plan.server.adapters.name_of  # After a roll-back, a version comes again.
        others = {name: array + 1 for name, array in weights.items()}
        assert name_of(Broadcast(3, others)) != name_of(Broadcast(3, weights))


def test_nothing_is_left_after_a_lost_collector_and_ctrl_c(
    model, keys, shared, run, launch, shared_workers
):
    more = {"collect.actors": 2, "collect.max_lag": 1, "stop.updates": None}
    with StandIn(model) as server:
        process = launch("rlvr", *as_arguments(TINY | keys(server, more)), until_rows=2)
        collector = next(one for one in status(run)["actors"] if one["role"] == "collector")
        psutil.Process(collector["pid"]).kill()
        wait_until(lambda: 1 in column(run, "collectors"))
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert process.returncode == 130
    assert set(column(run, "policy_lag")) == {0, 1}
    assert most_loaded(server) == 2
    assert not any("sampling server" in message for message in told(run, "recovery"))
    assert_nothing_is_left(server, shared)


def test_a_run_clears_what_a_killed_one_left_and_spares_a_live_one(model, keys, shared):
    with StandIn(model) as server:
        roles = text_roles("rlvr", keys(server))
        live, weights = roles.plan.server.adapters, roles.learner.broadcast().weights
        killed = replace(live, folder=shared / "tiltyard-killed")
        with live.in_use():
            shutil.copytree(live.folder, killed.folder)  # Nothing holds the copy's lock.
            for adapters in (live, killed):
                adapters.load(ServerClient(live.config), adapters.name_for("v0-0"), weights)
            assert len(server.adapters) == 2
            make_plan(TINY | {"policy.name": "rlvr"} | keys(server))
            assert list(server.adapters) == [live.name_for("v0-0")]
            assert list(shared.iterdir()) == [live.folder]


def test_the_server_may_know_the_folder_by_another_path(model, keys, shared, tmp_path):
    (tmp_path / "mount").symlink_to(shared)
    with StandIn(model) as server:
        more = {"collect.sampler.server_folder": str(tmp_path / "mount")}
        text_roles("rlvr", keys(server, more)).collect()
        (path,) = server.adapters.values()
    assert path.startswith(f"{tmp_path}/mount/tiltyard-")
    (tmp_path / "plain").touch()  # The server may be another user's.
    assert {file.stat().st_mode for file in Path(path).iterdir()} == {
        (tmp_path / "plain").stat().st_mode
    }


class Sparse(StandIn):
    """It has only the routes that sampling needs, other statuses, and fails to unload."""

    def answer(self, method, route, key, body):
        if route in ("/v1/models", "/tokenize"):
            return 404, "Not Found"
        status, reply = super().answer(method, route, key, body)
        if route == "/v1/load_lora_adapter":
            return {200: 201, 400: 409}[status], ""
        return (500, "Failed to remove it.") if "unload" in route else (status, reply)


def test_a_server_with_fewer_routes_will_do_and_old_files_do_not_pile_up(model, keys):
    with Sparse(model) as server:
        roles = text_roles("rlvr", keys(server, {"collect.actors": 2}))
        other = roles.plan.collectors()[1].build(cancelled=lambda: False)
        weights = roles.learner.broadcast().weights
        for collector, version in ((roles.collector, 0), (other, 0), (other, 1)):
            assert collector.collect(Broadcast(version, weights), {})[0].recoveries == []
    (kept,) = roles.plan.server.adapters.folder.iterdir()
    assert "-v1-" in kept.name


class Ignoring(StandIn):
    def apply_adapter(self, model, path):
        return model


class IgnoringPart(StandIn):
    def apply_adapter(self, model, path):
        adapted = super().apply_adapter(model, path)
        for name, weight in adapted.named_parameters():
            weight.data *= "v_proj.lora_B" not in name
        return adapted


class SGLang(StandIn):
    def _list_models(self, _):
        return {"data": [{"id": self.model, "owned_by": "sglang"}]}


def with_other_weights(model):
    server = StandIn(model)
    head = server.base.lm_head.weight
    head.data = torch.randn(head.shape, generator=torch.Generator().manual_seed(0)) * head.std()
    return server


def with_another_tokenizer(model):
    server = StandIn(model)
    server.tokenizer.add_tokens(["aa", "bb", "ab"])
    return server


REFUSALS = {
    "key": ({"api_key": "other"}, {}, "answered 401.*read from VLLM_API_KEY"),
    "SGLang": (SGLang, {}, "is SGLang"),
    "context": ({"max_model_len": 16}, {}, r"--max-model-len \d+, or give policy.max_tokens=16"),
    "tokenizer": (with_another_tokenizer, {}, "has another tokenizer"),
    "no route": ({"allow_runtime_lora_updating": False}, {}, "VLLM_ALLOW_RUNTIME_LORA_UPDATING"),
    "no LoRA": ({"enable_lora": False}, {}, "could not load the adapter.*--enable-lora"),
    "rank": ({}, {"policy.lora_rank": 24}, "--max-lora-rank 32"),
    "folder": ({}, {"collect.sampler.server_folder": "/none"}, "does not find the adapter"),
    "unwritable": ({}, {"collect.sampler.folder": "/dev/null/x"}, "No adapter can be written"),
    "all weights": ({}, {"policy.lora_rank": None, "policy.lora_targets": None}, "a LoRA adapter"),
    "weights": (with_other_weights, {}, "over collect.sampler.max_gap=0.5"),
    "raw": ({}, {"policy.top_p": 0.9}, "gives raw log-probabilities"),
    "ignored": (Ignoring, {}, "ignores all or part of an adapter"),
    "ignored beside a wide gap": (Ignoring, {"policy.quantize": "4bit"}, "ignores all or part"),
    "partly ignored": (IgnoringPart, {}, "ignores all or part of an adapter"),
    "a key's name": ({}, {"collect.sampler.ulr": "x"}, "Did you mean collect.sampler.url"),
    "address": ({}, {"collect.sampler.url": "localhost:8000"}, "needs a url such as"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_a_server_that_does_not_suit_is_refused_before_any_update(case, model, keys, shared, run):
    made, more, message = REFUSALS[case]
    server = made(model) if callable(made) else StandIn(model, **made)
    with server, pytest.raises(BadInput, match=message):
        train_text(run, "rlvr", keys(server, more))
    assert (rows(run), server.adapters, list(shared.glob("*"))) == ([], {}, [])


def test_a_wide_gap_below_the_limit_is_trained_through_with_a_warning(model, keys, run):
    with StandIn(model) as server:
        train_text(run, "rlvr", keys(server, {"policy.quantize": "4bit", "stop.updates": 1}))
    assert any(name.endswith("random") for _, name in server.history)
    assert any("quantised alike" in warning for warning in told(run, "warning"))


def test_a_server_that_is_down_is_refused_unless_the_policy_samples_nothing(model, keys):
    with StandIn(model) as server:
        pass
    with pytest.raises(BadInput, match=r"cannot be reached.*collect\.sampler\.url=null"):
        make_plan(TINY | {"policy.name": "rlvr"} | keys(server))
    assert make_plan(TINY | {"policy.name": "sft"} | keys(server)).server is None


def test_collectors_need_no_gpu_and_sample_while_the_learner_learns(model, keys):
    more = {"policy.name": "rlvr", "learner.device": "cuda", "collect.max_lag": 1}
    with StandIn(model) as server:
        plan = make_plan(TINY | keys(server, more), lambda _: GPU(2**34, 2**34, True))
    (collector,) = plan.collectors()
    assert (collector.beside, collector.resources) == (None, {})
    assert plan.evaluator().beside == "the learner"


def completion(tokens, log_probs, reason="stop"):
    choice = {"token_ids": tokens, "logprobs": {"token_logprobs": log_probs}}
    return {"choices": [choice | {"finish_reason": reason}]}


@pytest.fixture
def scripted(model, keys):
    """Return a function that samples one completion from a server with the given answers."""
    with StandIn(model) as server:
        roles = text_roles("rlvr", keys(server))

    def sample(*answers, troubles=()):
        left, planned = list(answers), roles.plan.server
        with chat_server(lambda body: left.pop(0) if "prompt" in body else {}, troubles) as other:
            config = planned.adapters.config.model_copy(update={"url": other.url})
            moved = replace(planned, adapters=replace(planned.adapters, config=config))
            sampler = ServerSampler(moved, lambda: False)
            sampler.use_version(roles.learner.broadcast())
            request = TurnRequest(np.array([7]), 3, 1.0, np.random.default_rng(0))
            return sampler.complete([request], {1})[0].tokens.tolist()

    return sample


def test_only_a_whole_completion_is_trained_on(scripted):
    whole = completion([8, 1], [-1.0, -2.0])
    assert scripted(completion([9], [-1.0], "abort"), whole) == [8, 1]
    assert scripted(whole, whole, troubles=[503, None, "torn"]) == [8, 1]
    for broken in (
        completion(None, [-1.0]),
        completion([], []),
        completion([8, 1], [-1.0]),
        completion([8, 1], [None, -1.0]),
        completion([8] * 4, [-1.0] * 4),
    ):
        with pytest.raises(RunFailed, match="gave no completion with token ids"):
            scripted(broken)
    with pytest.raises(RunFailed, match=r"a token that policy\.model does not have"):
        scripted(completion([10**6], [-1.0]))


def test_a_request_ends_at_its_time_limit_or_with_the_run_and_follows_no_redirect():
    with chat_server(lambda _: {}, ["silence", 307, "silence"]) as server:
        config = SamplerConfig(url=server.url, timeout=0.1)
        assert "took over 0.1 s" in ServerClient(config).send("/v1/completions", {}).body
        patient = SamplerConfig(url=server.url)
        assert ServerClient(patient).send("/v1/completions", {}).status == 307
        with pytest.raises(Cancelled):
            ServerClient(patient, lambda: len(server.requests) == 3).send("/v1/completions", {})
