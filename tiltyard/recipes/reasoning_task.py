"""The task and the model of the recipe `reasoning`: small enough to learn in minutes on a CPU.

A problem is a chain of five sums and products modulo 5, such as `3+4*2+4*4+3`, worked from the
left. Each step restates one operation, and the answer lists every result on the way:

    3+4=2 / 2*2=4 / 4+4=3 / 3*4=2 / 2+3=0 / #### 24320

Of the 3,125 possible answers, the commonest is right for 1% of the problems.
"""

import random
from operator import add, mul
from typing import Any

MODULUS = 5
OPERATIONS = 5
_OPERATORS = {"+": add, "*": mul}
_SYMBOLS = ["<end>", "<think>", "</think>", "#### ", "\n", "=", *_OPERATORS, *"0123456789"]


def problems(count: int = 5000) -> list[dict[str, Any]]:
    """Return arithmetic problems with their solution steps, the same ones every time."""
    rng = random.Random(0)
    made = (_problem(rng) for _ in range(count))
    return [problem for problem in made if int(problem["answer"])]  # 00000 would be a good guess


def _problem(rng: random.Random) -> dict[str, Any]:
    value = rng.randrange(MODULUS)
    prompt, steps, answer = str(value), [], ""
    for _ in range(OPERATIONS):
        operator, operand = rng.choice(list(_OPERATORS)), rng.randrange(MODULUS)
        result = _OPERATORS[operator](value, operand) % MODULUS
        prompt += f"{operator}{operand}"
        steps.append(f"{value}{operator}{operand}={result}")
        answer += str(value := result)
    return {"prompt": prompt, "steps": steps, "answer": answer}


def tiny_model(width: int = 64, layers: int = 2, heads: int = 4) -> tuple[Any, Any]:
    """A GPT-2 with random weights, and one token for each symbol."""
    from tokenizers import Tokenizer, decoders, models
    from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

    symbols = Tokenizer(models.WordLevel({"?": 0}, unk_token="?"))
    symbols.add_tokens(_SYMBOLS)
    symbols.decoder = decoders.Fuse()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=symbols, eos_token="<end>")
    end = tokenizer.eos_token_id
    shape = {"n_embd": width, "n_layer": layers, "n_head": heads, "n_positions": 64}
    ends = {"bos_token_id": end, "eos_token_id": end}
    config = GPT2Config(vocab_size=len(tokenizer), activation_function="gelu", **shape, **ends)
    return GPT2LMHeadModel(config), tokenizer
