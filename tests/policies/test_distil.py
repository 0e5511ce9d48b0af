"""On-policy distillation of a language model, on real roles with tiny models."""

import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from math import log
from unittest.mock import patch

import numpy as np
import pytest
import torch

import tiltyard
from benchmarks.vllm_stand_in import StandIn
from tests import toy_text, toy_tools
from tests.policies.test_grpo_variants import learn
from tests.running import column, make_plan, rows, text_roles
from tests.toy_text import TINY, save_model
from tests.workloads.test_tool_runs import ENV, TOOLS
from tiltyard.policies import objectives
from tiltyard.policies.lm import blueprint, network
from tiltyard.policies.lm import teacher as teachers
from tiltyard.training.keys import nest, read_overrides
from tiltyard.workloads.base import build_workload, find_workload
from tiltyard.workloads.estimate import Host

TEACHER = {"policy.teacher": "tests.policies.test_distil:teacher_model"}
SEVERAL_TURNS = {"task.reply": "tests.toy_text:again", "policy.max_new_tokens": 60}
SEVERAL_TURNS |= {"policy.temperature": 20, "collect.steps": 6, "policy.max_tokens": 256}
# Its turns end with </s>, where the student's end with </turn>.
OTHER_TEMPLATE = (
    "<s>Be kind.{% for m in messages %}[{{ m.role }}]{{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)


def teacher_model():
    return toy_text.model("llama")


def roles_with(keys=()):
    return text_roles("distil", TEACHER | dict(keys))


def prompts():
    return [{"prompt": row["question"]} for row in toy_text.sums()]


def train(run, keys, **options):
    tiny = {key: value for key, value in TINY.items() if not key.startswith("task.")}
    keys = tiny | {"task.data": prompts} | keys
    return tiltyard.train("distil", keys, out=run, local=True, quiet=True, **options)


def plain_log_probs(model, prompt, tokens, temperature=1):
    """The distributions that predict each token, straight from transformers."""
    logits = model(torch.tensor([[*prompt, *tokens]])).logits[0, len(prompt) - 1 : -1]
    return (logits.detach() / temperature).log_softmax(1)


def reverse_kl(student, teacher):
    return (student.exp() * (student - teacher)).sum().item()


def seeded(factory, **options):
    torch.manual_seed(0)
    model, tokenizer = factory(**options)
    return model.eval(), tokenizer


@pytest.mark.parametrize(
    ("beta", "expected"),
    [
        (1, 0.5 * log(0.5 / 0.9) + 0.5 * log(0.5 / 0.1)),
        (0, 0.9 * log(0.9 / 0.5) + 0.1 * log(0.1 / 0.5)),
        (  # The mixture is 0.6 and 0.4.
            0.25,
            0.25 * (0.9 * log(0.9 / 0.6) + 0.1 * log(0.1 / 0.4))
            + 0.75 * (0.5 * log(0.5 / 0.6) + 0.5 * log(0.5 / 0.4)),
        ),
    ],
)
def test_the_divergence_by_worked_numbers(beta, expected):
    student, teacher = torch.tensor([[[0.5, 0.5], [0.9, 0.1]], [[0.9, 0.1], [0.9, 0.1]]]).log()
    found = objectives.generalised_jsd(student, teacher, beta)
    assert found.tolist() == pytest.approx([expected, 0], abs=1e-6)


def in_trl(student_folder, teacher_folder, sequences, beta, temperature):
    """TRL's loss and flat gradient. Importing TRL changes pickle, so this needs its own process."""
    from transformers import AutoModelForCausalLM
    from trl.trainer.distillation_trainer import _chunked_divergence_loss

    student, teacher = map(AutoModelForCausalLM.from_pretrained, (student_folder, teacher_folder))

    def hidden(model):
        rows = [(torch.tensor([[*one.prompt, *one.tokens]]), len(one.prompt)) for one in sequences]
        return torch.cat([model.model(ids)[0][:, start - 1 : -1] for ids, start in rows], 1)

    states, heads = (hidden(student), hidden(teacher)), (student.lm_head, teacher.lm_head)
    arguments = *states, *(head.weight for head in heads), torch.ones(states[0].shape[:2]), beta
    loss = _chunked_divergence_loss(*arguments, temperature=temperature)[0]
    loss.backward()
    return loss.item(), torch.cat([one.grad.flatten() for one in student.parameters()]).numpy()


def test_the_loss_and_its_gradient_are_trls(tmp_path):
    student, teacher = save_model(tmp_path / "s"), save_model(tmp_path / "t", seed=1)
    keys = {"policy.model": student, "policy.teacher": teacher, "policy.lora_rank": None}
    keys |= {"policy.temperature": 1.5, "policy.max_new_tokens": 30, "collect.steps": 6}
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        for beta in (0, 0.3, 1):
            roles = roles_with(keys | {"policy.beta": beta, "policy.micro_batch_tokens": 64})
            groups = roles.collect()[1]
            sequences = [one.sequences[0] for (one,) in groups]
            theirs = pool.submit(in_trl, student, teacher, sequences, beta, 1.5)
            (metrics, (gradient,)), (loss, expected) = learn(roles, groups), theirs.result()
            assert metrics["loss"] == pytest.approx(loss, rel=1e-4)
            np.testing.assert_allclose(gradient, expected, rtol=1e-3, atol=1e-5)


def test_only_the_students_own_tokens_count_and_no_split_changes_the_gradient(monkeypatch):
    roles = roles_with(SEVERAL_TURNS)
    groups, (student, _), (teacher, _) = (
        roles.collect()[1],
        *map(seeded, (toy_text.model, teacher_model)),
    )
    sequences = [sequence for (one,) in groups for sequence in one.sequences]
    assert not all(sequence.loss_mask.all() for sequence in sequences)
    total = 0
    for one in sequences:
        pair = (plain_log_probs(model, one.prompt, one.tokens, 20) for model in (student, teacher))
        total += reverse_kl(*(log_probs[one.loss_mask] for log_probs in pair))
    whole, gradient = learn(roles, groups)
    assert whole["loss"] == whole["teacher_kl"] == pytest.approx(total / whole["tokens"], rel=1e-3)
    assert whole["log_prob_gap"] < 1e-5
    monkeypatch.setattr(network, "LOGITS_AT_ONCE", 2000)
    split, in_parts = learn(roles_with(SEVERAL_TURNS | {"policy.micro_batch_tokens": 1}), groups)
    assert split == pytest.approx(whole, rel=1e-3, abs=1e-5)
    torch.testing.assert_close(in_parts, gradient, atol=1e-7, rtol=1e-3)


def test_the_teacher_reads_its_own_template_and_its_end_token_stands_for_the_students():
    def other():
        return toy_text.model("llama", template=OTHER_TEMPLATE)

    roles = roles_with(SEVERAL_TURNS | {"policy.teacher": other})
    groups, (student, _), (teacher, words) = (
        roles.collect()[1],
        *map(seeded, (toy_text.model, other)),
    )
    total, texts, swapped = 0, [], [0, 3, 2, 1, *range(4, len(words))]
    for (one,) in groups:
        for own, shown in zip(one.sequences, one.for_teacher, strict=True):
            texts.append(words.decode(shown.prompt))
            wanted = plain_log_probs(teacher, shown.prompt, own.tokens, 20)[:, swapped]
            total += reverse_kl(plain_log_probs(student, own.prompt, own.tokens, 20), wanted)
    assert all(text.startswith("<s>Be kind.[user]") for text in texts)
    assert any(text.endswith("</s>[user]Again!</s>[assistant]") for text in texts)
    found, _ = learn(roles, groups)
    assert found["teacher_kl"] == pytest.approx(total / found["tokens"], rel=1e-3)


def test_a_thought_that_the_students_template_opens_is_opened_for_the_teacher():
    keys = {"policy.model_kwargs.prefill": "<think>", "policy.max_tokens": 30}
    other = {"policy.teacher": lambda: toy_text.model(template=OTHER_TEMPLATE)}
    assert roles_with(keys | other).update()["tokens"] == 0
    (one,) = roles_with(keys | other | {"policy.max_tokens": 36}).collect()[1][0]
    (shown,) = one.for_teacher
    assert toy_text.tokenizer().decode(shown.prompt).endswith("[assistant]<think>")
    assert len(shown.prompt) + one.length == 36  # The teacher's longer prompt leaves less room.


@pytest.mark.parametrize(("student", "teacher"), [(128, 112), (112, 128)])
def test_embeddings_may_be_padded_to_different_sizes(student, teacher):
    def padded(size):
        def build():
            model, words = toy_text.model("qwen2")
            model.resize_token_embeddings(size, mean_resizing=False)
            return model, words

        return build

    roles = roles_with({"policy.model": padded(student), "policy.teacher": padded(teacher)})
    groups = roles.collect()[1]
    groups = [group for group in groups if group[0].sequences[0].tokens.max() < 103]
    assert learn(roles, groups)[0]["teacher_kl"] == pytest.approx(0, abs=1e-6)  # the same weights
    assert np.isfinite(roles.update()["loss"])  # Some of these have ids from the padding.


def test_a_student_learns_from_prompts_alone_resumes_and_then_needs_no_teacher(run, tmp_path):
    teacher = save_model(tmp_path / "teacher", seed=1)
    keys = {"policy.teacher": teacher, "stop.updates": 8, "eval.every": 4}
    train(whole := tmp_path / "whole", keys)
    train(run, keys | {"stop.updates": 4})
    train(run, keys, resume=True)
    assert column(run, "train/loss")[:4] == column(whole, "train/loss")[:4]
    before, last = tiltyard.evaluate(run, checkpoint="untouched"), rows(run)[-1]
    assert last["update"] == 8
    assert last["eval/teacher_kl"] < 0.7 * before.details["teacher_kl"]
    assert tiltyard.evaluate(run, checkpoint="last").mean_return == last["eval/mean_return"]
    assert (last["eval/success_rate"], last["train/mean_return"]) == (None, None)
    assert "teacher_kl" in (run / "report.html").read_text()

    save_model(teacher, seed=2)
    with pytest.raises(tiltyard.BadInput, match="not those that this run learned from"):
        train(run, keys | {"stop.updates": 9}, resume=True)
    shutil.rmtree(teacher)
    with pytest.raises(tiltyard.BadInput, match=r"policy\.teacher=.* cannot be loaded"):
        tiltyard.evaluate(run)
    assert isinstance(tiltyard.load(run).generate("1+1?"), str)
    tiltyard.export_model(run, tmp_path / "model", merge=True)
    assert (tmp_path / "model/model.safetensors").is_file()


def test_a_stage_named_distil_follows_sft_and_takes_the_teacher_alone(run):
    keys = TINY | TEACHER | {"stages": ["sft", "distil"], "stop.updates": 1, "collect.steps": 2}
    tiltyard.train(keys, out=run, local=True, quiet=True)
    assert rows(run / "distil")[0]["train/teacher_kl"] > 0


@pytest.mark.parametrize(("task", "kind"), [(TOOLS, "llama3_1"), (ENV, "qwen2_5")])
def test_a_teacher_with_another_template_reads_the_results_of_tools_and_environments(task, kind):
    def other():
        model, words = toy_tools.model(kind, eager=True)
        words.chat_template = "Be kind." + words.chat_template
        return model, words

    keys = {"policy.model_kwargs": {"kind": kind, "eager": True}, "policy.teacher": other}
    roles = roles_with(task | keys | {"collect.steps": 8})
    with closing(roles.collector):
        envelope, groups = roles.collect()
    words, longest = other()[1], max((one for (one,) in groups), key=lambda one: len(one.sequences))
    first, *_, last = (words.decode(one.prompt) for one in longest.for_teacher)
    assert first.startswith("Be kind.")
    assert last.startswith(first)
    found, _ = learn(roles, groups)
    assert (found["tokens"], found["log_prob_gap"] < 1e-4) == (sum(envelope.lengths), True)


def test_a_student_learns_from_the_samples_of_a_server(run, tmp_path):
    keys = TEACHER | {"policy.model": save_model(tmp_path / "s", seed=1), "policy.top_p": 0.9}
    keys |= {"collect.sampler.folder": tmp_path / "shared", "policy.lora_rank": 4}
    with StandIn(keys["policy.model"], logprobs_mode="processed_logprobs") as server:
        train(run, keys | {"collect.sampler.url": server.url, "eval.episodes": 2})
    first, _, last = column(run, "train/teacher_kl")
    assert last < first
    assert max(column(run, "train/log_prob_gap")) < 1e-3


def test_training_calls_no_reward_and_evaluation_reports_it():
    calls = []

    def reward(completions):
        calls.append(len(completions))
        return [1.0] * len(completions)

    roles = roles_with({"task.reward": reward, "eval.episodes": 2})
    roles.update()
    assert not calls
    evaluation = roles.plan.evaluator().build().evaluate(roles.learner.broadcast())
    assert evaluation.success_rate == 1
    assert evaluation.mean_return < 0


def test_the_teacher_is_loaded_once_by_the_roles_that_need_it_and_is_never_saved(monkeypatch):
    plan, loaded, load = make_plan(TINY | TEACHER | {"policy.name": "distil"}), [], network._load
    monkeypatch.setattr(network, "_backbones", type(network._backbones)())
    monkeypatch.setattr(
        network, "_load", lambda *given: loaded.append(given[0].name) or load(*given)
    )
    collector = plan.collectors()[0].build(cancelled=lambda: False)
    assert loaded == [TINY["policy.model"]]
    learner, evaluator = plan.learners()[0].build(), plan.evaluator().build()
    collector.collect(learner.broadcast(), {})
    evaluator.evaluate(learner.broadcast())
    assert loaded == [TINY["policy.model"], TEACHER["policy.teacher"]]
    assert list(learner.state(0)["mode"]) == ["optimiser"]


def test_the_teacher_counts_in_the_memory_and_in_the_estimate_for_another_machine(monkeypatch):
    keys = TINY | {"policy.name": "distil", "policy.teacher": "Qwen/Qwen2.5-7B-Instruct"}
    estimate = build_workload(nest(read_overrides(keys))).estimate([], reads_init=False)
    host = Host(cpus=8, gpus=0, is_named=True)
    assert 30e9 < estimate.training_demand(1, host).memory < 45e9  # 7.6 billion weights in float32
    assert estimate.evaluation_demand(host).memory > 30e9
    monkeypatch.setattr(teachers, "known_meta_model", lambda _: estimate.models[1].shapes)
    monkeypatch.setattr(blueprint, "available_bytes", lambda: 20e9)
    with pytest.raises(tiltyard.BadInput, match=r"with .*teacher_model.* needs about 3\d"):
        roles_with()


def renamed():
    with patch.object(toy_text, "SPECIAL", [*toy_text.SPECIAL[:4], "</think>", "<think>"]):
        return toy_text.model()


def short():
    model, words = toy_text.model()
    model.config.n_positions = 64
    return model, words


@pytest.mark.parametrize(
    ("teacher", "cause"),
    [
        (renamed, "another vocabulary.*2 of the student's 103 tokens, such as '<think>'"),
        (short, r"reads at most 64 tokens.*Give policy\.max_tokens=64"),
        (lambda: None, r"policy\.teacher=.* should be a function that returns"),
        ("RUN", r"is an adapter or a run.*export RUN --merge"),
    ],
)
def test_a_teacher_that_does_not_suit_is_refused_before_the_run_starts(teacher, cause, tmp_path):
    (tmp_path / "run.json").write_text("{}")
    keys = {"policy.name": "distil", "policy.teacher": tmp_path if teacher == "RUN" else teacher}
    with pytest.raises(tiltyard.BadInput, match=cause):
        make_plan(TINY | keys)


@pytest.mark.parametrize(
    ("keys", "workload"),
    [
        ({"task.data": "a.jsonl", "policy.model": "small"}, "TextWorkload"),
        ({"env.id": "tiltyard/Arena-v0"}, "DistilWorkload"),
        ({"env.id": "tiltyard/Arena-v0", "task.data": "curated"}, "DistilWorkload"),
        ({"task.system": "Fight.", "policy.model": "planner"}, "DistilWorkload"),  # a later stage
    ],
)
def test_the_name_means_the_policy_of_its_kind_of_run(keys, workload):
    assert find_workload(nest(keys | {"policy.name": "distil"})).__name__ == workload


def test_a_teachers_name_stays_a_name_and_a_path_becomes_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs/big").mkdir(parents=True)
    names = "Qwen/Qwen3-8B", "runs/big", "runs/to-come/rlvr"
    found = [read_overrides([f"policy.teacher={name}"])["policy.teacher"] for name in names]
    assert found == [names[0], *(str(tmp_path.resolve() / name) for name in names[1:])]
