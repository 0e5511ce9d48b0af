"""Tiny language models, data and rewards, which a run can name as `tests.toy_text:NAME`."""

import json
import os
import signal
import string
import time

TEMPLATE = (
    "<s>{% for m in messages %}<turn>{{ m.role[0] }}:{{ m.content }}</turn>\n{% endfor %}"
    "{% if add_generation_prompt %}<turn>a:PREFILL{% endif %}"
)
# It shows every field of a message.
TOOL_TEMPLATE = (
    "<s>{% for tool in tools or [] %}{{ tool.function.name }};{% endfor %}{{ mood }}"
    "{% for m in messages %}<turn>{{ m.role[0] }}:{{ m.name }}{{ m.tool_call_id }}"
    "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}"
    "{{ m.content if m.content is string else m.content | map(attribute='text') | join('|') }}"
    "{% for call in m.tool_calls %}"
    "[{{ call.id }}{{ call.function.name }}{{ call.function.arguments | tojson }}]"
    "{% endfor %}</turn>\n{% endfor %}{% if add_generation_prompt %}<turn>a:{% endif %}"
)
SCHEMA = {
    "type": "function",
    "function": {"name": "add", "parameters": {"properties": {"a": {"type": "integer"}}}},
}
SPECIAL = ["<s>", "</s>", "<turn>", "</turn>", "<think>", "</think>"]
_WIDTHS = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
_GROUPED = _WIDTHS | {"num_key_value_heads": 2, "intermediate_size": 64}
ARCHITECTURES = {
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 256},  # with dropout
    "llama": _GROUPED,
    "qwen2": _GROUPED,
    "mistral": _GROUPED | {"sliding_window": 6},
    "bloom": {"hidden_size": 32, "n_layer": 2, "n_head": 4},
    "lfm2": _GROUPED | {"layer_types": ["conv", "full_attention"]},
    "mamba": {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4},
}


def tokenizer(template=TEMPLATE, prefill=""):
    """One token for each character. It pads with its end token, and adds a start token."""
    from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    vocabulary = {one: place for place, one in enumerate([*SPECIAL, *string.printable[:97]])}
    characters = Tokenizer(models.WordLevel(vocabulary, unk_token="?"))
    characters.pre_tokenizer = pre_tokenizers.Split(Regex(r"[\s\S]"), "isolated")
    characters.decoder = decoders.Fuse()
    characters.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    characters.add_special_tokens(SPECIAL)
    ends = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "</s>"}
    made = PreTrainedTokenizerFast(tokenizer_object=characters, **ends)
    made.chat_template = template and template.replace("PREFILL", prefill)
    return made


def model(architecture="gpt2", **options):
    """Its generation config has options that must not leak into our sampling."""
    from transformers import AutoConfig, AutoModelForCausalLM

    words = tokenizer(**options)
    ids = {"vocab_size": len(words), "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
    shape = ARCHITECTURES[architecture] | {"initializer_range": 0.2}
    made = AutoModelForCausalLM.from_config(AutoConfig.for_model(architecture, **ids, **shape))
    made.generation_config.update(
        eos_token_id=[1, 3], do_sample=True, top_k=2, top_p=0.5, repetition_penalty=3.0
    )
    return made, words


def save_model(folder, architecture="llama", seed=0):
    import torch

    torch.manual_seed(seed)
    for part in model(architecture):
        part.save_pretrained(folder)
    return str(folder)


def sums():
    return [
        {
            "question": f"{a}+{b}?",
            "answer": f"Take {a}.\nAdd {b}.\n#### {a + b}",
            "chosen": "yes",
            "rejected": "no way",
            "first": a,
        }
        for a in range(5)
        for b in range(4)
    ]


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def digits(completions, **_):
    return [sum(map(str.isdigit, text)) / max(1, len(text)) for text in completions]


def length(completions):
    return [float(len(text) + sum(map(ord, text)) % 7) for text in completions]


def zero(completions):
    return [0.0] * len(completions)


def one(completions):
    return [1.0] * len(completions)


def slow(completions):
    """Quick until a file says otherwise."""
    while os.path.exists(marker := os.environ["SLOW_FILE"]):  # noqa: PTH110
        os.utime(marker, (1, 1))
        time.sleep(0.05)
    return length(completions)


def hangs(completions):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    return [9**9**9 ** len(completions)]


def again(messages):
    return "Again!" if len(messages) < 6 else None


TINY = {
    "policy.model": "tests.toy_text:model",
    "policy.max_new_tokens": 6,
    "policy.lr": 1e-2,
    "task.data": "tests.toy_text:sums",
    "task.reward": "tests.toy_text:length",
    "task.timeout": None,
    "task.step_prompt": "{problem}\n{steps}",
    "task.step_prefill": "<think></think>",
    "learner.device": "cpu",
    "stop.updates": 3,
}
