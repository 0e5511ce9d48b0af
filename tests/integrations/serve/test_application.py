"""What a server answers, for each kind of source."""

import shutil

import numpy as np
import pytest
import torch

import tiltyard
from tests.running import ROOT, toy, train, train_text
from tests.toy_envs import Masked
from tests.toy_games import UP, ladder
from tests.toy_monsters import TAUGHT, planned
from tiltyard.integrations.serve.application import ModelRouter
from tiltyard.training.serving import model_loader
from tiltyard.workloads.serving import Signers


def served(source):
    return ModelRouter(model_loader(source, Signers()))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_control_policy_answers_as_it_acts_and_a_bad_request_fails_alone(
    run, device, monkeypatch
):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    agent = tiltyard.load(train(run, {"policy.lr": 0.01, "learner.device": "cpu"}))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: device == "cuda")
    seen, models = np.random.default_rng(0).normal(size=(9, 4)).tolist(), served(str(run))
    bodies = ({"observations": one} for one in (seen[:2], [[1]], seen[2:], [[None] * 4]))
    first, short, rest, empty = models([("act", body) for body in bodies])
    assert (models.device, first["actions"] + rest["actions"]) == (
        device,
        list(map(agent.act, seen)),
    )
    assert ("does not fit" in str(short), "no number" in str(empty)) == (True, True)


def test_a_policy_that_learned_with_masks_needs_them(run):
    env = Masked()
    seen, info = env.reset(seed=0)
    body = {"observations": [np.asarray(seen).tolist()]}
    masked = body | {"action_masks": [np.asarray(info["action_mask"]).tolist()]}
    odd = (body | {"action_masks": [one]} for one in ({"a": 1}, [10**400] * 4))
    models = served(str(train(run, toy("Masked")).path))
    bare, answer, *refused = models([("act", one) for one in (body, masked, *odd)])
    assert list(map(type, refused)) == [tiltyard.BadInput] * 2
    assert "give action_masks" in str(bare)
    assert info["action_mask"][answer["actions"][0]]


def test_a_language_model_answers_a_batch_as_it_does_one_prompt(run):
    agent, prompts = tiltyard.load(train_text(run, "sft")), ["1+2", "3+4+5"]
    models = served(str(run))
    *answers, refused = models([("generate", {"prompt": one}) for one in [*prompts, 7]])
    assert [one["text"] for one in answers] == list(map(agent.generate, prompts))
    assert "prompt should be" in str(refused)
    for field in ("tools", "chat_template_kwargs"):
        (refused,) = models([("generate", {"prompt": "1+2", field: 7})])
        assert f"{field} should be" in str(refused)


def test_each_family_of_a_store_writes_and_acts(tmp_path):
    shutil.unpack_archive(ROOT / "tests/fixtures/format-1/monster.tar.xz", tmp_path)
    tiltyard.approve(tmp_path / "families/climber")
    shutil.copytree(tmp_path / "families/climber", tmp_path / "families/imp")
    seen, info = ladder(declaration=TAUGHT).reset(seed=0)
    state = {"observations": [seen.tolist()], "action_masks": [info["action_mask"].tolist()]}
    prompt = {"prompt": planned(tmp_path / "run")[0]["steps"][0]["prompt"]}
    requests = [("act", state | {"family": "Imp"}), ("generate", prompt | {"family": "climber"})]
    acted, written, unnamed = served(str(tmp_path / "families"))([*requests, ("act", state)])
    assert (acted, '"type": "Climb"' in written["text"]) == ({"actions": [UP]}, True)
    assert "Valid: climber, imp" in str(unnamed)
