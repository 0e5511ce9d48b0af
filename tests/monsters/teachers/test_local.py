"""A local teacher, on tiny random models of real architectures."""

import json

import numpy as np
import pytest
import torch

from tests.toy_teachers import ARCHITECTURES, save_teacher
from tiltyard.core.errors import BadInput
from tiltyard.monsters.policy.moves import object_schema
from tiltyard.monsters.teachers import local
from tiltyard.monsters.teachers.local import LocalModel
from tiltyard.monsters.teachers.questions import Question, TeacherConfig
from tiltyard.tasks.step_rewards import find_action, step_start

SCHEMA = object_schema({"go": {"enum": ["up", "down"]}})
SYSTEM = {"role": "system", "content": "You climb a ladder, and never look down."}


def teacher(folder, **options):
    return LocalModel(TeacherConfig(model=save_teacher(folder, **options), temperature=1), "sage")


def question(words, is_step=True):
    return Question([SYSTEM, {"role": "user", "content": words}], SCHEMA, is_step)


def fed_to(model):
    """The ids of each pass through the model, and the logits that it gave."""
    passes = []
    model._model.register_forward_hook(
        lambda _, given, found: passes.append((given[0][0].tolist(), found.logits[0, -1]))
    )
    return passes


@pytest.mark.parametrize(
    ("tags", "prefill"),
    [
        ([], ""),
        (["<think>", "</think>"], ""),  # Qwen3
        (["<think>", "</think>"], "<think>\n"),  # Qwen3.5
        (["<think>", "</think>"], "<think>\n\n</think>\n\n"),  # the same, told not to think
        (["<think>", "</think>", "<action>", "</action>"], ""),
    ],
)
def test_a_step_has_one_thought_whichever_tags_are_tokens_or_prefilled(tmp_path, tags, prefill):
    model = teacher(tmp_path, tags=tags, prefill=prefill)
    passes = fed_to(model)
    step = model.answer(question("Well?"))
    assert step.is_whole
    assert step.text[step_start(step.text) :].startswith("<action>{")
    assert find_action(step.text)["go"] in ("up", "down")
    words = model._chat.tokenizer
    read = [token for ids, _ in passes for token in ids]
    text = words.decode(read)
    assert (text.count("<think>"), text.count("</think>")) == (1, 1)
    assert all(words.convert_tokens_to_ids(tag) in read for tag in tags[:3])

    passes.clear()
    assert json.loads(model.answer(question("And now?", is_step=False)).text).keys() == {"go"}
    text = words.decode([token for ids, _ in passes for token in ids])
    assert text.count("<think>") == text.count("</think>") == bool(prefill)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@torch.no_grad()
def test_what_was_read_before_changes_no_logit_and_is_not_read_again(tmp_path, architecture):
    model = teacher(tmp_path, architecture=architecture)
    asked = [question(words, is_step=False) for words in ("Well?", "So?", "Then?", "Then?")]
    prompts = [model._chat.encode_prompts([one.messages])[0].tolist() for one in asked]
    for ids in [*prompts, [*prompts[-1], 70], [*prompts[-1], 70, 71, 72], prompts[0][5:]]:
        wanted = model._model(torch.tensor([ids])).logits[0, -1]
        np.testing.assert_allclose(model._prefix_cache.logits(ids), wanted, atol=1e-4)

    assert all(model.answer(one).is_whole for one in asked[:2])
    passes = fed_to(model)
    assert model.answer(asked[2]).is_whole
    assert sum(len(ids) for ids, _ in passes) < len(SYSTEM["content"])


def test_bitsandbytes_is_imported_safely_before_peft_reads_an_adapter(tmp_path, monkeypatch):
    imports = []
    monkeypatch.setattr(local, "import_bitsandbytes", lambda: imports.append("safely"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    config = TeacherConfig(model=save_teacher(tmp_path), adapter=str(tmp_path))
    with pytest.raises(BadInput, match="is no peft adapter"):
        LocalModel(config, "sage")
    assert imports == ["safely"]
