import pytest

from tests import toy_text
from tiltyard.core.errors import BadInput
from tiltyard.policies.lm.chat import ChatTokenizer
from tiltyard.policies.lm.config import TextConfig

ASKED = [{"role": "user", "content": "Hi"}]
BEGUN = [*ASKED, {"role": "assistant", "content": "<think>"}]
SKIPPED = [*ASKED, {"role": "assistant", "content": "<think></think>"}]


def chat(config=(), **options):
    model, tokenizer = toy_text.model(**options)
    return ChatTokenizer(tokenizer, model, TextConfig(model="tiny", **dict(config)))


def test_a_turn_is_learned_after_a_template_that_writes_prompts_only():
    one = chat(template="<s>Q: {{ messages[0].content }} A:")
    (pair,) = one.encode_completions([([{"role": "user", "content": "1+2?"}], "3")])
    assert list(map(one.tokenizer.decode, pair)) == ["<s>Q: 1+2? A:", "3</s>"]


def test_a_prompt_is_the_templates_own_ids_with_one_start_token():
    one = chat()
    own = one.tokenizer.apply_chat_template(ASKED, add_generation_prompt=True)["input_ids"]
    assert one.encode_prompts([ASKED])[0].tolist() == own
    assert own.count(0) == 1


@pytest.mark.parametrize("options", [{"template": None}, {"config": {"chat_template": False}}])
def test_without_a_template_the_tokenizer_adds_the_start_token(options):
    one = chat(**options)
    ((prompt, text),) = one.encode_completions([(ASKED, " you")])
    assert (one.tokenizer.decode(prompt), one.tokenizer.decode(text)) == ("<s>Hi", " you</s>")


def test_given_text_ends_as_the_template_ends_a_turn_and_every_end_stops():
    one = chat()
    assert one.tokenizer.decode(one.encode_completions([(ASKED, "Yo")])[0][1]) == "Yo</turn>"
    assert one.tokenizer.convert_ids_to_tokens(sorted(one.end_ids)) == ["</s>", "</turn>"]


def test_a_reward_sees_special_tags_but_no_end_token():
    one = chat()
    ids = one.tokenizer.encode("<think>a</think>b</turn>", add_special_tokens=False)
    assert one.decode(ASKED, ids) == "<think>a</think>b"
    assert [one.token_at(ASKED, ids, character) for character in (0, 7, 16)] == [0, 1, 3]


@pytest.mark.parametrize(
    ("prefill", "prompt", "left", "read"),
    [
        ("", BEGUN, "a</think>b", "<think>a</think>b"),
        ("<think>\n", ASKED, "a</think>b", "<think>\na</think>b"),
        ("<think>\n", BEGUN, "a</think>b", "<think>\na</think>b"),
        ("<think>\n", SKIPPED, "b", "<think>\n</think>b"),
        ("<think>\n</think>\n", BEGUN, "b", "<think>\n</think>\nb"),
    ],
)
def test_a_prefilled_thought_is_opened_once_and_read_with_the_reply(prefill, prompt, left, read):
    one = chat(prefill=prefill)
    ((asked, text),) = one.encode_completions([(prompt, "<think>a</think>b")])
    assert one.tokenizer.decode(asked).count("<think>") == 1
    assert one.tokenizer.decode(text) == f"{left}</turn>"
    assert one.decode(prompt, text.tolist()) == read


def test_a_template_that_refuses_a_role_is_named():
    refusing = "{% if messages[0].role == 'system' %}{{ raise_exception('No system') }}{% endif %}"
    with pytest.raises(BadInput, match=r"refuses a prompt \(system, user\): No system"):
        chat(template=refusing + toy_text.TEMPLATE).encode_prompts(
            [[{"role": "system", "content": ""}, *ASKED]]
        )
