"""Checkpoints that RLlib itself trained, held to what RLlib itself does with them."""

import json
import pickle
import shutil
from pathlib import Path
from types import SimpleNamespace

import cloudpickle
import numpy as np
import pytest
import ray
import torch
from ray import tune
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.connectors.env_to_module import (
    FlattenObservations,
    MeanStdFilter,
    PrevActionsPrevRewards,
)
from ray.rllib.core.rl_module import RLModuleSpec
from ray.rllib.examples.envs.classes.multi_agent import MultiAgentCartPole
from ray.rllib.examples.rl_modules.classes.action_masking_rlm import ActionMaskingTorchRLModule
from ray.rllib.utils.torch_utils import convert_to_torch_tensor

import tiltyard
from tests.running import ROOT, cli, column, rows
from tests.toy_rllib import (
    SPACES,
    OwnModule,
    Repeating,
    assert_acts_alike,
    play,
    repeating,
    small_ppo,
)
from tiltyard.policies.networks.distributions import log_probs_and_entropies
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.paths import CONSTRUCTOR

MODULE = "learner_group/learner/rl_module/default_policy"
BRIEF = {"env.count": 2, "collect.steps": 12, "eval.episodes": 1, "stop.updates": 1}


def through(config, *makers):
    return config.env_runners(env_to_module_connector=lambda *_: [make() for make in makers])


def with_module(config, kind):
    return config.rl_module(rl_module_spec=RLModuleSpec(kind))


CARRIED = {
    "plain": lambda: small_ppo("vector", "choice"),
    "nested": lambda: through(
        small_ppo("nested", "mixed", vf_share_layers=True), FlattenObservations, MeanStdFilter
    ),
    "unnormalised": lambda: through(
        small_ppo("vector", "box", free_log_std=True), lambda: MeanStdFilter(clip_by_value=1.0)
    ).environment(normalize_actions=False, clip_actions=True),
    "own": lambda: with_module(small_ppo("choice", "box", env=Repeating, width=5), OwnModule),
    "masking": lambda: with_module(small_ppo("masked", "choice"), ActionMaskingTorchRLModule),
}
REFUSED = {
    "is recurrent": lambda: small_ppo("vector", "choice", use_lstm=True, lstm_cell_size=4),
    "has PrevActionsPrevRewards": lambda: through(
        small_ppo("vector", "choice"),
        lambda: PrevActionsPrevRewards(n_prev_rewards=1),
        FlattenObservations,
    ),
    "multi-agent, with the modules a, b": lambda: small_ppo(
        "vector", "choice", env=MultiAgentCartPole
    ).multi_agent(policies={"a", "b"}, policy_mapping_fn=lambda *_, **__: "a"),
    "of DQN, not of PPO": lambda: DQNConfig().environment("CartPole-v1"),
}


@pytest.fixture(scope="module")
def saved(in_rllib, tmp_path_factory):
    def save(name):
        algorithm = (CARRIED | REFUSED)[name]().build_algo()
        if name in CARRIED:
            algorithm.train()
        path = Path(algorithm.save_to_path(tmp_path_factory.mktemp("checkpoint")))
        played = _as_rllib_has_it(algorithm) if name in CARRIED else {}
        algorithm.stop()
        return SimpleNamespace(path=path, name=f"rllib:{path}", **played)

    return in_rllib(save, CARRIED | REFUSED)


@torch.no_grad()
def _as_rllib_has_it(algorithm):
    episode, observations, actions = play(algorithm.env_runner)
    module = algorithm.learner_group._learner.module["default_policy"].eval()

    def batch():
        return {"obs": convert_to_torch_tensor(episode.get_observations(slice(0, len(episode))))}

    inputs = module.forward_inference(batch())["action_dist_inputs"]
    return {
        "observations": observations,
        "actions": actions,
        "score": episode.get_return(),
        "values": module.compute_values(batch()),
        "entropies": module.get_train_action_dist_cls().from_logits(inputs).entropy(),
        "module": module,
    }


def train(out, keys, **options):
    return tiltyard.train("ppo", BRIEF | keys, out=out, local=True, quiet=True, **options)


@torch.no_grad()
def values_and_entropies(agent, observations):
    network, spaces = agent._mode.network, agent._mode.spaces
    features = np.empty((len(observations), spaces.observation.size), np.float32)
    for observation, row in zip(observations, features, strict=True):
        spaces.observation.encode(observation, row)
    outputs, values = network(torch.tensor(network.normaliser.normalise(features)))
    actions = torch.zeros(len(features), spaces.action.width)
    return values, log_probs_and_entropies(spaces.action, outputs, network.log_std, actions, None)[
        1
    ]


@pytest.mark.parametrize("case", CARRIED)
def test_it_acts_values_and_explores_as_in_rllib(saved, case):
    theirs = saved[case]
    agent = tiltyard.load(theirs.name)
    assert_acts_alike(agent, theirs.observations, theirs.actions)
    values, entropies = values_and_entropies(agent, theirs.observations)
    if case == "unnormalised":  # ours are in units of half the range
        entropies += np.log((SPACES["box"].high - SPACES["box"].low) / 2).sum()
    torch.testing.assert_close(values, theirs.values, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(entropies, theirs.entropies, atol=1e-4, rtol=1e-4)
    score = tiltyard.evaluate(theirs.name, episodes=2)
    assert score.mean_return == pytest.approx(theirs.score, abs=1e-3)
    assert not ray.is_initialized()


@pytest.mark.parametrize("case", ["nested", "unnormalised", "own", "masking"])
def test_a_run_starts_from_it_and_never_needs_it_again(saved, case, run, tmp_path, monkeypatch):
    theirs = saved[case]
    monkeypatch.chdir(tmp_path)
    shutil.copytree(theirs.path, "copy")
    keys = {"init": "rllib:copy", "policy.lr": 0}
    assert train(run, keys).best_return == pytest.approx(theirs.score, abs=1e-3)
    assert rows(run)[0]["train/kl"] == pytest.approx(0, abs=1e-8)  # it learns on what it sampled

    shutil.rmtree("copy")
    monkeypatch.setattr("tiltyard.integrations.rllib.importing.pickle", None)
    agent = tiltyard.load(run)
    assert_acts_alike(agent, theirs.observations, theirs.actions)
    values, _ = values_and_entropies(agent, theirs.observations)
    torch.testing.assert_close(values, theirs.values, atol=1e-4, rtol=1e-4)
    train(run, keys | {"policy.lr": 0.01, "stop.updates": 2}, resume=True)
    assert column(run, "train/kl")[1] > 1e-5
    assert list(run.rglob("*.pkl")) == []


def test_the_command_line_scores_it_in_a_new_program(saved):
    theirs = saved["nested"]
    done = cli("eval", theirs.name, "env.module=tests.toy_rllib", "--json")
    assert (done.returncode, done.stderr) == (0, "")
    assert json.loads(done.stdout)["mean_return"] == pytest.approx(theirs.score, abs=1e-3)


@pytest.mark.parametrize("inner", [MODULE, Path(MODULE).parent])
def test_a_module_inside_an_algorithm_keeps_its_connectors(saved, inner):
    theirs = saved["nested"]
    assert_acts_alike(tiltyard.load(f"{theirs.name}/{inner}"), theirs.observations, theirs.actions)


def test_a_module_saved_alone_needs_an_environment(saved, tmp_path):
    theirs, alone = saved["plain"], f"rllib:{tmp_path}/alone"
    shutil.copytree(theirs.path / MODULE, tmp_path / "alone")
    assert_acts_alike(tiltyard.load(alone), theirs.observations, theirs.actions)
    assert tiltyard.evaluate(alone, repeating("vector", "choice")).mean_return == theirs.score
    with pytest.raises(tiltyard.BadInput, match=r"give env\.id"):
        tiltyard.evaluate(alone)
    with pytest.raises(tiltyard.BadInput, match=r"shape \(3,\), where .* shape \(4,\)"):
        tiltyard.evaluate(alone, {"env.id": "CartPole-v1"})

    shutil.copytree(saved["nested"].path / MODULE, tmp_path / "filtered")
    with pytest.raises(tiltyard.BadInput, match="as a MeanStdFilter's do"):
        tiltyard.load(f"rllib:{tmp_path}/filtered")
    tiltyard.load(f"rllib:{tmp_path}/filtered", {"policy.model_kwargs.filter_clip": None})


def test_an_inference_only_module_gets_a_new_critic(saved, run, tmp_path):
    theirs = saved["plain"]
    spec = RLModuleSpec.from_module(theirs.module)
    spec.inference_only = True
    module = spec.build()
    module.set_state(theirs.module.get_state())
    module.save_to_path(tmp_path / "actor")
    keys = repeating("vector", "choice") | {"init": f"rllib:{tmp_path}/actor", "policy.lr": 0}
    with pytest.warns(UserWarning, match="critic starts anew"):
        assert train(run, keys).best_return == theirs.score


def test_what_a_run_cannot_store_is_evaluated_but_must_be_named_to_train(saved, run, tmp_path):
    class Local(OwnModule):
        pass

    theirs, keys = saved["own"], repeating("choice", "box")
    for name, kind, more in [("class", Local, {}), ("config", OwnModule, {"squash": abs})]:
        spec = RLModuleSpec(kind, SPACES["choice"], SPACES["box"], model_config={"width": 5} | more)
        module = spec.build()
        module.set_state(theirs.module.get_state())
        module.save_to_path(tmp_path / name)
        score = tiltyard.evaluate(f"rllib:{tmp_path}/{name}", keys).mean_return
        assert score == pytest.approx(theirs.score, abs=1e-3)
    with pytest.raises(tiltyard.BadInput, match="model_config has squash="):
        train(run, keys | {"init": f"rllib:{tmp_path}/config"})
    with pytest.raises(tiltyard.BadInput, match=r"Name it, as policy\.model=module:Local"):
        train(run, keys | {"init": f"rllib:{tmp_path}/class"})
    keys |= {"init": f"rllib:{tmp_path}/class", "policy.model": OwnModule, "policy.lr": 0}
    assert train(run, keys).best_return == pytest.approx(theirs.score, abs=1e-3)


@pytest.mark.parametrize("cause", REFUSED)
def test_what_would_act_otherwise_is_refused(saved, cause):
    with pytest.raises(tiltyard.BadInput, match=cause):
        tiltyard.load(saved[cause].name)


def test_keys_that_would_spoil_it_are_refused(saved, run):
    name = saved["plain"].name
    for keys, cause in [
        ({"init": name, "policy.normalise_observations": True}, "normalise_observations false"),
        ({"init": name, "policy.name": "dqn"}, "Only ppo can start"),
        ({"init": name, "env.id": "CartPole-v1"}, r"a Box of shape \(3,\)"),
        ({"init": name, "policy.model_kwargs.fcnet_hiddens": [9]}, "do not fit this model"),
        ({"policy.model": name}, "Give it as init=rllib:PATH"),
    ]:
        with pytest.raises(tiltyard.BadInput, match=cause):
            train(run, keys)
        assert not run.exists()


def with_config(checkpoint, folder, **changes):
    constructor = shutil.copytree(checkpoint.path, folder) / CONSTRUCTOR
    stored = pickle.loads(constructor.read_bytes())
    stored["ctor_args_and_kwargs"][0][0].update(changes)
    constructor.write_bytes(cloudpickle.dumps(stored))
    return f"rllib:{folder}"


def test_an_env_config_that_cannot_be_kept_is_asked_for(saved, tmp_path):
    options = {"observation": "vector", "action": "choice", "walls": np.zeros(2)}
    name = with_config(saved["plain"], tmp_path / "checkpoint", env_config=options)
    tiltyard.load(name)
    for given in ({}, {"env.id": "repeating"}, {"env.kwargs.action": "choice"}):
        with pytest.raises(tiltyard.BadInput, match=r"Give it as env\.kwargs\.walls"):
            tiltyard.evaluate(name, given)
    score = tiltyard.evaluate(name, {"env.kwargs.walls": [0, 0]}, episodes=1)
    assert score.mean_return == saved["plain"].score


class Defaulting(Repeating):
    def __init__(self, config=None):
        super().__init__(config or {"observation": "image", "action": "box"})


def by_keywords(observation="image", action="box"):
    return Repeating({"observation": observation, "action": action})


@pytest.mark.parametrize("maker", [Defaulting, by_keywords, "renamed"])
def test_the_env_config_reaches_an_environment_under_another_name(saved, maker):
    tune.register_env("renamed", Defaulting)
    score = tiltyard.evaluate(saved["plain"].name, {"env.id": maker}, episodes=1)
    assert score.mean_return == saved["plain"].score


def test_a_run_keeps_the_discount_and_hands_the_module_on(saved, run, tmp_path):
    theirs = saved["unnormalised"]
    first = train(
        tmp_path / "first", {"init": with_config(theirs, tmp_path / "c", gamma=0.5), "policy.lr": 0}
    )
    assert RunFolder(first).read_config()["policy"]["gamma"] == 0.5
    train(run, repeating("vector", "box") | {"init": first, "policy.lr": 0})
    assert_acts_alike(tiltyard.load(run), theirs.observations, theirs.actions)


def test_a_damaged_checkpoint_is_named(saved, tmp_path):
    shutil.copytree(saved["plain"].path, tmp_path / "checkpoint_000003")
    name, weights = f"rllib:{tmp_path}/checkpoint_000003", f"checkpoint_000003/{MODULE}"
    file = tmp_path / weights / "module_state.pkl"
    state = pickle.loads(file.read_bytes())
    del state["vf.net.mlp.0.bias"]
    for content, cause in [
        (pickle.dumps(state), r"vf\.net\.mlp\.0\.bias is absent there"),
        (file.read_bytes()[:50], "It is damaged"),
        (b"cnowhere\nThing\n.", "needs the module nowhere"),
    ]:
        file.write_bytes(content)
        with pytest.raises(tiltyard.BadInput, match=cause):
            tiltyard.load(name)
    constructor = tmp_path / "checkpoint_000003/env_runner/env_to_module_connector" / CONSTRUCTOR
    constructor.write_bytes(pickle.dumps({"class": dict, "ctor_args_and_kwargs": ((), {})}))
    for wrong, cause in [
        (name, "another version of Ray"),
        (f"rllib:{tmp_path}", f"Did you mean {name}"),
        ("rllib:s3://bucket/checkpoint", "a folder on this machine"),
    ]:
        with pytest.raises(tiltyard.BadInput, match=cause):
            tiltyard.load(wrong)
    (tmp_path / "algorithm_state.pkl").touch()
    with pytest.raises(tiltyard.BadInput, match="old API stack"):
        tiltyard.load(f"rllib:{tmp_path}")


def test_nothing_is_unpickled_without_the_prefix(run, tmp_path):
    class Marking:
        def __reduce__(self):
            return (tmp_path / "unpickled").touch, ()

    folder = tmp_path / "checkpoint"
    folder.mkdir()
    (folder / CONSTRUCTOR).write_bytes(pickle.dumps(Marking()))
    for use in [
        lambda: tiltyard.load(folder),
        lambda: tiltyard.evaluate(folder),
        lambda: tiltyard.export_model(folder, tmp_path / "out", format="rllib"),
        lambda: train(run, {"env.id": "CartPole-v1", "init": folder}),
        lambda: train(run, {"env.id": "CartPole-v1", "policy.model": folder}),
    ]:
        with pytest.raises(tiltyard.BadInput, match=f"If you trust it, write rllib:{folder}"):
            use()
    assert not (tmp_path / "unpickled").exists()
    with pytest.raises(tiltyard.BadInput, match="not as RLlib writes it"):
        tiltyard.load(f"rllib:{folder}")
    assert (tmp_path / "unpickled").exists()


def test_a_run_of_format_1_that_began_in_rllib_opens_whole(run):
    shutil.copytree(ROOT / "tests/fixtures/format-1/from-rllib", run)
    (stored,) = rows(run)
    assert tiltyard.evaluate(run).mean_return == pytest.approx(stored["eval/mean_return"], rel=0.01)
    tiltyard.train(None, {"stop.updates": 2}, out=run, resume=True, local=True, quiet=True)
    assert rows(run)[1]["train/loss"] is not None
