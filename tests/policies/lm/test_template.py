"""What is trained is what `apply_chat_template` renders, for every field of a message."""

from functools import cache
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import toy_text
from tiltyard.core.errors import BadInput
from tiltyard.core.tables import Row
from tiltyard.policies.lm.chat import ChatTokenizer
from tiltyard.policies.lm.config import TextConfig
from tiltyard.tasks.config import TaskConfig
from tiltyard.tasks.examples import detect_columns, read_example
from tiltyard.tasks.interface import Problem, attach_arguments
from tiltyard.tasks.task import PromptBuilder

ASKED = [{"role": "user", "content": "Hi"}]
TOOLS = [toy_text.SCHEMA]
# It gives the last turn a thought, keeps no earlier one, and reads arguments in both forms.
THINKING = """<s>{{ tools | tojson if tools }}{{ mood }}
{%- for m in messages %}<turn>{{ m.role }}
{% if m.role == 'assistant' and loop.last %}<think>{{ m.reasoning_content }}</think>{% endif %}
{%- if m.content is string %}{{ m.content | trim }}
{%- else %}{% for part in m.content %}{{ part.text | trim }}{% endfor %}{% endif %}
{%- for call in m.tool_calls %}<call>{{ call.function.name }}
{%- set given = call.function.arguments %}{{ given if given is string else given | tojson }}
{%- endfor %}</turn>
{% endfor %}{% if add_generation_prompt %}<turn>assistant
{% endif %}"""
# It ends a call with a token of its own, and writes more after the token that ends a turn.
CHANNELS = """{{ tools | tojson if tools }}{% for m in messages %}<turn>{{ m.role }}
{%- for call in m.tool_calls %} to={{ call.function.name }}/{{ call.id }}{% endfor %}:
{{- m.content | map(attribute='text') | join('|') if m.content is not string else m.content }}
{{- '</s>' if m.tool_calls else '</turn>' }}{% endfor %}
{{- '<turn>assistant' if add_generation_prompt else '\\n<turn>' }}"""
TEMPLATES = {"fields": toy_text.TOOL_TEMPLATE, "thinking": THINKING, "channels": CHANNELS}


@cache
def chat_of(template, merging=False, sanitising=False):
    tokenizer = merging_tokenizer() if merging else toy_text.tokenizer()
    tokenizer.chat_template, tokenizer.sanitize_control_tokens = template, sanitising
    ends = SimpleNamespace(eos_token_id=tokenizer.convert_tokens_to_ids(["</s>", "</turn>"]))
    outline = SimpleNamespace(generation_config=ends, config=SimpleNamespace(get_text_config=dict))
    return ChatTokenizer(tokenizer, outline, TextConfig(model="tiny"))


def merging_tokenizer():
    """As SentencePiece does, it puts a space before a text, and its tokens cross a turn's start."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    merges = [("\n", "\n"), (":", "a"), ("▁", "a"), ("a", "b")]
    pieces = [*toy_text.tokenizer().get_vocab(), "▁", *map("".join, merges)]
    words = Tokenizer(models.BPE({one: n for n, one in enumerate(sorted(pieces))}, merges))
    words.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    words.decoder = decoders.Metaspace(prepend_scheme="first", split=False)
    words.add_special_tokens(toy_text.SPECIAL)
    return PreTrainedTokenizerFast(tokenizer_object=words, eos_token="</s>")


words = st.lists(st.sampled_from(["a", "b", " ", "\n", "{{", '"', "<s>", "</turn>"]), max_size=4)
texts = words.map(lambda pieces: "".join([*pieces, "z"]))
parts = st.lists(texts.map(lambda text: {"type": "text", "text": text}), min_size=2, max_size=3)
function = st.fixed_dictionaries(
    {"name": st.just("add"), "arguments": st.dictionaries(st.just("a"), st.none() | texts)}
)
call = st.fixed_dictionaries(
    {"type": st.just("function"), "function": function}, optional={"id": texts}
)


def message(role, **optional):
    required = {"role": st.just(role), "content": texts | parts}
    return st.fixed_dictionaries(required, optional={"name": texts, **optional})


calls = st.lists(call, min_size=1, max_size=2)
turns = message("assistant", reasoning_content=texts, tool_calls=calls) | st.fixed_dictionaries(
    {"role": st.just("assistant"), "content": st.just(""), "tool_calls": calls}
)
middles = st.lists(message("user") | message("tool", tool_call_id=texts) | turns, max_size=4)
conversations = st.tuples(message("system") | message("user"), middles, turns).map(
    lambda drawn: [drawn[0], *drawn[1], drawn[2]]
)
options = st.fixed_dictionaries({}, optional={"tools": st.just(TOOLS), "mood": texts})


def trained(chat, row):
    """Return the ids of each prompt and turn that `sft` makes of a row."""
    config, rows = TaskConfig(data=""), [Row(row, "the row")]
    example = read_example(rows[0], detect_columns(rows, config, "data"), config)
    return chat.encode_completions(PromptBuilder(config).demonstration(Problem(example)))


@pytest.mark.parametrize("template", TEMPLATES)
@settings(max_examples=40, deadline=None, derandomize=True)
@given(conversations, options, st.booleans(), st.booleans())
def test_each_turn_is_the_templates_own_ids(template, messages, options, merging, sanitising):
    chat = chat_of(TEMPLATES[template], merging, sanitising)
    others = {name: one for name, one in options.items() if name != "tools"}
    row = {"messages": messages, "tools": options.get("tools"), "chat_template_kwargs": others}
    places = [place for place, one in enumerate(messages) if one["role"] == "assistant"]
    for place, (prompt, turn) in zip(places, trained(chat, row), strict=True):
        apply = chat.tokenizer.apply_chat_template
        whole = apply(messages[: place + 1], **options)["input_ids"]
        asked = apply(messages[:place], add_generation_prompt=True, **options)["input_ids"]
        if template == "thinking" and messages[place - 1]["role"] == "assistant":
            continue  # Its prompt keeps a thought that its history drops.
        ids = [*prompt, *turn]
        assert ids == whole[: len(ids)]
        assert turn[-1] in chat.end_ids
        assert chat.tokenizer.decode(whole[len(ids) :]) in ("", "\n", "\n<turn>")
        # Only a token that reaches into the turn may leave the prompt.
        assert prompt.tolist() in ([asked, asked[:-1]] if merging else [asked])
        if messages[place - 1]["role"] != "assistant":
            config, rows = TaskConfig(data=""), [Row(row | {"messages": messages[:place]}, "")]
            example = read_example(rows[0], detect_columns(rows, config, "data"), config)
            assert (
                chat.encode_prompts([PromptBuilder(config).prompt(Problem(example))])[0].tolist()
                == asked
            )


def written(template, prompt, turn, **options):
    chat = chat_of(template, **options)
    return tuple(map(chat.tokenizer.decode, chat.encode_completions([(prompt, turn)])[0]))


def calling(arguments):
    function = {"name": "add", "arguments": arguments}
    return {"role": "assistant", "content": "", "tool_calls": [{"function": function}]}


@pytest.mark.parametrize("arguments", [{"a": 1}, '{"a": 1}'])
@pytest.mark.parametrize(
    "reading",
    ["given | tojson", "'' + given", "given if given is string else given | tojson"],
    ids=["objects", "text", "both"],
)
def test_arguments_reach_a_template_in_the_form_that_it_reads(reading, arguments):
    template = toy_text.TOOL_TEMPLATE.replace("call.function.arguments | tojson", reading)
    template = template.replace("given", "call.function.arguments")
    assert written(template, ASKED, calling(arguments))[1] == '[add{"a": 1}]</turn>'


@pytest.mark.parametrize(
    "content", ["m.content", "'' + m.content", "m.content if m.content is string"]
)
def test_parts_are_joined_for_a_template_that_reads_only_text(content):
    template = toy_text.TEMPLATE.replace("m.content", content).replace("PREFILL", "")
    asked = {"role": "user", "content": [{"type": "text", "text": text} for text in "ab"]}
    ((prompt, _),) = trained(chat := chat_of(template), {"prompt": [asked], "completion": "c"})
    assert chat.tokenizer.decode(prompt) == "<s><turn>u:ab</turn>\n<turn>a:"


@pytest.mark.parametrize("template", [toy_text.TEMPLATE, None])
def test_a_call_that_the_template_would_drop_is_refused(template):
    with pytest.raises(BadInput, match="write tool_calls"):
        written(template, ASKED, calling({}))


def test_what_a_template_hides_is_named():
    turn = {"role": "assistant", "content": "a", "reasoning_content": "b"}
    prompt = attach_arguments([*ASKED, calling({}), *ASKED], {"tools": TOOLS})
    hidden = chat_of(toy_text.TEMPLATE).template.ignored_fields(prompt, turn)
    assert hidden == ["tools", "reasoning_content", "tool_calls"]
    assert chat_of(toy_text.TOOL_TEMPLATE).template.ignored_fields(prompt, turn) == []


@pytest.mark.parametrize(
    ("prefill", "turn"),
    [("", "<think>why</think>so</turn>"), ("<think>\n", "why</think>so</turn>")],
)
def test_a_thought_that_the_template_strips_from_history_is_still_learned(prefill, turn):
    template = toy_text.TEMPLATE.replace("m.content", "m.content.split('</think>')[-1]")
    found = written(template.replace("PREFILL", prefill), ASKED, "<think>why</think>so")
    assert found == (f"<s><turn>u:Hi</turn>\n<turn>a:{prefill}", turn)


def test_a_system_prompt_that_moves_with_the_last_message_stays_in_the_prompt():
    template = (
        "{% for m in messages[1:] %}{{ messages[0].content if loop.last and m.role == 'user' }}"
        "{{ m.content }}{{ '>' if m.role == 'user' else '</turn>' }}{% endfor %}"
    )
    prompt = [{"role": "system", "content": "Rule. "}, *ASKED]
    assert written(template, prompt, "Yo") == ("Rule. Hi>", "Yo</turn>")


def test_begun_words_are_carried_on_with_no_space_of_the_tokenizers():
    chat = chat_of(toy_text.TOOL_TEMPLATE, merging=True)
    ((_, turn),) = chat.encode_completions([([*ASKED, {"role": "assistant", "content": "c"}], "d")])
    assert chat.tokenizer.convert_ids_to_tokens(turn) == ["d", "</turn>"]


def test_a_rows_own_arguments_decide_the_prefill_and_cannot_replace_the_template():
    chat = chat_of(toy_text.TEMPLATE.replace("PREFILL", "{{ '<think>' if thinks }}"))
    prompts = [attach_arguments(ASKED, {"thinks": thinks}) for thinks in (True, False)]
    assert [chat.decode(prompt, []) for prompt in prompts] == ["<think>", ""]
    with pytest.raises(BadInput, match="cannot give chat_template"):
        chat.encode_prompts([attach_arguments(ASKED, {"chat_template": "mine"})])
