"""Tiny random models of the architectures that people use as teachers, with a byte tokenizer."""

import torch

_WIDTHS = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2}
_HEADS = _WIDTHS | {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 8}
_LINEAR = {
    **dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim"), 8),
    **dict.fromkeys(("linear_num_key_heads", "linear_num_value_heads"), 2),
}
ARCHITECTURES = {
    "qwen3": _HEADS,
    "gemma3_text": _HEADS
    | {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]},
    "qwen3_5_text": _HEADS | _LINEAR | {"layer_types": ["linear_attention", "full_attention"]},
    "lfm2": _HEADS | {"layer_types": ["conv", "full_attention"]},
    "mamba": _WIDTHS | {"state_size": 4},
}
_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\nPREFILL{% endif %}"
)


def save_teacher(folder, architecture="qwen3", tags=(), prefill=""):
    """As in Qwen3's tokenizer, the `tags` are added tokens that are not marked as special."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    of_bytes = Tokenizer(models.BPE({one: place for place, one in enumerate(alphabet)}, []))
    of_bytes.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    of_bytes.decoder = decoders.ByteLevel()
    of_bytes.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    of_bytes.add_tokens(list(tags))
    words = PreTrainedTokenizerFast(tokenizer_object=of_bytes, eos_token="<|im_end|>")
    words.chat_template = _TEMPLATE.replace("PREFILL", prefill)
    words.save_pretrained(folder)

    torch.manual_seed(0)
    ids = {"eos_token_id": words.eos_token_id, "bos_token_id": None, "pad_token_id": None}
    shape = ARCHITECTURES[architecture] | {"vocab_size": len(words), "initializer_range": 0.3}
    config = AutoConfig.for_model(architecture, **ids, **shape)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return str(folder)
