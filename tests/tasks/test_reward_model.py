import json
from contextlib import closing

import pytest
import torch

import tiltyard
from tests import toy_text
from tests.running import rows, told, train_text
from tests.tasks.test_rewards import EXAMPLE, outcomes, task
from tiltyard.core.errors import BadInput
from tiltyard.runs.paths import relocate_paths
from tiltyard.tasks import reward_model
from tiltyard.tasks.interface import Episode, Problem, Reply
from tiltyard.training.keys import read_overrides

TEXTS = ["a", "a much longer answer", "bb", ""]


def save_classifier(folder, labels=("score",), architecture="gpt2", template=toy_text.TEMPLATE):
    """Return a function that gives the outputs for a text, which goes through the model alone."""
    from transformers import AutoConfig, AutoModelForSequenceClassification

    torch.manual_seed(0)
    words = toy_text.tokenizer(template)
    shape = toy_text.ARCHITECTURES.get(architecture, toy_text.ARCHITECTURES["llama"])
    shape = shape | {"vocab_size": len(words), "bos_token_id": 0, "eos_token_id": 1}
    config = AutoConfig.for_model(
        architecture, **shape, initializer_range=0.2, id2label=dict(enumerate(labels))
    )
    model = AutoModelForSequenceClassification.from_config(config).eval()
    if architecture == "bert":
        words.sep_token = "</s>"
    model.save_pretrained(folder)
    words.save_pretrained(folder)

    def outputs(text):
        return model(**words(text, add_special_tokens=False, return_tensors="pt")).logits[0]

    return torch.no_grad()(outputs)


def rewards(folder, texts=TEXTS, **options):
    return [score.reward for score in outcomes(texts, reward=str(folder), reward_model=options)]


def test_a_batch_scores_as_each_conversation_does_alone_in_the_models_own_template(tmp_path):
    outputs = save_classifier(tmp_path)
    chat = "<s><turn>s:Be kind.</turn>\n<turn>u:Q</turn>\n<turn>a:{}</turn>\n"
    scores = outcomes([*TEXTS, "<think>Hm.</think>a"], reward=str(tmp_path), system="Be kind.")
    wanted = [outputs(chat.format(text)).item() for text in [*TEXTS, "a"]]
    assert [score.reward for score in scores] == pytest.approx(wanted, abs=1e-5)


def test_a_text_that_is_too_long_keeps_its_end_and_is_counted(tmp_path):
    outputs = save_classifier(folder := tmp_path / "RM", template=None)
    short, long = outcomes(["a", "b" * 300 + "end"], reward=str(folder))
    assert short.reward == pytest.approx(outputs("<s>Qa").item(), abs=1e-5)
    assert long.reward == pytest.approx(outputs("<s>" + "b" * 252 + "end").item(), abs=1e-5)
    assert [score.metrics["reward/rm/truncated"] for score in (short, long)] == [0, 1]


def test_several_labels_give_the_log_odds_of_one_which_is_guessed_only_if_it_is_plain(tmp_path):
    outputs = save_classifier(tmp_path, ["bad", "POSITIVE", "so-so"], "bert", None)
    for label, index in ((None, 1), ("So-so", 2), (0, 0)):
        wanted = [outputs(f"<s>{text}").softmax(0)[index].logit().item() for text in TEXTS]
        assert rewards(tmp_path, label=label, input="completion") == pytest.approx(wanted, abs=1e-5)
    with pytest.raises(BadInput, match="Valid: POSITIVE, bad, so-so"):
        rewards(tmp_path, label="good")
    save_classifier(tmp_path, ["clean", "toxic"])
    with pytest.raises(BadInput, match=r"clean, toxic.*task\.reward_model\.label"):
        rewards(tmp_path)


def test_roles_share_one_model_and_its_cache_and_a_batch_halves_when_memory_runs_out(
    tmp_path, monkeypatch
):
    save_classifier(tmp_path)
    wanted, forward, sizes = rewards(tmp_path), reward_model._Classifier._forward, []

    def cramped(self, encodings):
        sizes.append(len(encodings))
        if len(encodings) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return forward(self, encodings)

    monkeypatch.setattr(reward_model._Classifier, "_forward", cramped)
    episodes = [Episode(Problem(EXAMPLE), [], [Reply(text)]) for text in TEXTS * 2]
    with task(reward=str(tmp_path)) as first, closing(first.open()) as second:
        for role in (first, second):
            scores = role.score_outcomes(episodes)
            assert [score.reward for score in scores] == pytest.approx(wanted * 2, abs=1e-5)
    assert sizes == [4, 2, 2]
    assert not reward_model._loaded


def test_a_model_with_no_trained_head_is_refused(tmp_path):
    toy_text.save_model(tmp_path)
    with pytest.raises(BadInput, match="not a trained sequence classifier"):
        rewards(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"architectures": None}))
    with pytest.raises(BadInput, match="not a trained sequence classifier"):
        rewards(tmp_path, label=1)
    with pytest.raises(BadInput, match="cannot be loaded"):
        rewards(tmp_path / "absent")


def test_a_reward_model_that_does_not_fit_is_refused_before_it_is_loaded(run, tmp_path):
    save_classifier(folder := tmp_path / "rm", architecture="llama")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"vocab_size": 10**11}))
    with pytest.raises(BadInput, match=rf"with {folder} beside it, needs about 14,2\d\d\.\d GB"):
        train_text(run, "rlvr", {"task.reward": folder})  # 32 * 10^11 floats are 90% of that.


def test_a_folder_is_found_from_anywhere_but_never_hides_a_built_in_reward(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("rm", "math", "env"):
        (tmp_path / name).mkdir()
    keys = read_overrides(["task.reward={math: 1, env: 1, rm: 2, Owner/RM: 3}"])
    assert keys["task.reward"] == {"math": 1, "env": 1, str(tmp_path / "rm"): 2, "Owner/RM": 3}
    assert relocate_paths({"/opt/ml/project/rm": 2}) == {str(tmp_path / "rm"): 2}


def test_a_run_has_no_success_rate_unless_it_is_given_a_bar_and_resumes(run, tmp_path):
    save_classifier(tmp_path / "rm")
    keys = {"task.reward": tmp_path / "rm", "collect.steps": 8, "eval.episodes": 2}
    for updates in (1, 2):
        train_text(run, "rlvr", keys | {"stop.updates": updates}, resume=updates > 1)
    last = rows(run)[-1]
    assert (last["train/success_rate"], last["eval/success_rate"]) == (None, None)
    assert last["eval/reward/rm"] == last["eval/mean_return"]
    assert tiltyard.evaluate(run).details["pass@4"] is None
    assert tiltyard.evaluate(run, {"task.success": -100}).details["pass@4"] == 1


def test_a_run_keeps_to_the_commit_that_it_began_with(run, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    repository = tmp_path / "models--Us--RM-1.5"

    def publish(commit, architecture):
        save_classifier(repository / "snapshots" / commit, architecture=architecture)
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs/main").write_text(commit)

    publish("a" * 40, "gpt2")
    keys = {"task.reward": "Us/RM-1.5", "collect.steps": 8, "eval.episodes": 2, "eval.samples": 0}
    train_text(run, "rlvr", keys | {"stop.updates": 1})
    before = rows(run)[-1]["eval/mean_return"]
    publish("b" * 40, "llama")
    assert tiltyard.evaluate(run).mean_return == before
    assert tiltyard.evaluate(run, {"task.reward_model.commits": None}).mean_return != before
    train_text(run, "rlvr", keys | {"stop.updates": 2}, resume=True)
    assert not any("scored again" in note for note in told(run, "note"))
    train_text(run, "rlvr", keys | {"task.reward_model.commits": None}, resume=True)
    assert any("scored again" in note for note in told(run, "note"))


def test_verls_reward_file_is_not_taken_for_a_model():
    with pytest.raises(BadInput, match="write gsm:compute_score"):
        rewards("rewards/gsm.py")
