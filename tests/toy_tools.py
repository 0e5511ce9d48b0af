"""Tools, environments and tiny models that call them, which a run can name."""

import asyncio
import enum
import os
import random
import signal
import time
import uuid
from importlib.util import find_spec
from pathlib import Path

from tests import toy_text

_CHATML = ["<|im_end|>", "<|im_start|>"]
_LLAMA = ["<|eot_id|>", "<|start_header_id|>", "<|end_header_id|>", "<|python_tag|>"]
_JSON = '{"name": "add", "arguments": {"a": 2, "b": 3}}'
# For each of TRL's copies of a template: its special tokens, the first of which ends a turn, and
# `add(2, 3)` as it writes that call.
KINDS = {
    "qwen2_5": (_CHATML, f"<tool_call>\n{_JSON}\n</tool_call>"),
    "qwen3": (_CHATML, f"<tool_call>\n{_JSON}\n</tool_call>"),
    "qwen3_coder": (
        _CHATML,
        "<tool_call>\n<function=add>\n<parameter=a>\n2\n</parameter>\n<parameter=b>\n3\n"
        "</parameter>\n</function>\n</tool_call>",
    ),
    "llama3_1": (_LLAMA, '{"name": "add", "parameters": {"a": 2, "b": 3}}'),
    "smollm2": (_CHATML, f"<tool_call>{_JSON}</tool_call>"),
    "gemma": (["<end_of_turn>", "<start_of_turn>"], f"<tool_call>{_JSON}</tool_call>"),
}


def template(kind):
    folder = Path(find_spec("trl").origin).parent
    return (folder / "chat_templates" / f"{kind}.jinja").read_text()


def model(kind="qwen2_5", eager=False):
    """An eager model has the whole call as one token, and writes little but that, 5 and the end."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    special, call = KINDS[kind]
    words = toy_text.tokenizer(template(kind))
    words.add_special_tokens({"extra_special_tokens": special})
    words.add_tokens(["\N{SNOWMAN}", "</tool_response>", *[call] * eager])
    end = words.convert_tokens_to_ids(special[0])
    shape = toy_text.ARCHITECTURES["llama"] | {"num_hidden_layers": 1, "initializer_range": 0.2}
    config = AutoConfig.for_model("llama", vocab_size=len(words), eos_token_id=end, **shape)
    made = AutoModelForCausalLM.from_config(config)
    if eager:
        made.lm_head.bias = torch.nn.Parameter(torch.zeros(len(words)))
        made.lm_head.bias.data[[end, *words.convert_tokens_to_ids([call, "5"])]] = 20
    return made, words


def questions():
    return [{"prompt": f"Q{number}", "answer": "5"} for number in range(12)]


def add(a: int, b: int = 0) -> int:
    """Add two numbers.

    Args:
        a: The first.
        b: The second.
    """
    return a + b


class Unit(enum.Enum):
    METRE = "m"


async def describe(sizes: list[int], unit: Unit, label: str | None = None):
    """Describe some sizes."""
    await asyncio.sleep(0)
    return {"total": sum(sizes), "unit": unit.name, "label": label}


def act(what: str) -> str:
    """Do something, or say it back."""
    match what:
        case "raise":
            raise ZeroDivisionError("no")
        case "exit":
            raise SystemExit(3)
        case "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        case "hang":
            return 9**9**9**9
        case "flood":
            return "\ud800" + "x" * 10**6
    return what


def wait_for(folder, pattern, count):
    while len(list(Path(folder).glob(pattern))) < count:
        time.sleep(0.005)


def meet(folder: str, count: int) -> str:
    """Return once so many calls are under way."""
    Path(folder, f"came-{uuid.uuid4()}").touch()
    wait_for(folder, "came-*", count)
    return "met"


class Counter:
    """It adds up the replies' lengths until `turns` are over. Files show each instance's life."""

    def reset(self, turns, folder=None, **_):
        self.left, self.total, self.folder, self.name = turns, 0, folder, uuid.uuid4()
        self.mark("opened")
        return f"Begin {random.randrange(10**6)}"

    def step(self, reply):
        if reply.startswith("wait"):
            wait_for(self.folder, "closed-*", int(reply[4:]))
        elif reply == "pair":
            return "message", 1
        elif reply == "hang":
            self.mark("hung")
        self.left, self.total = self.left - 1, self.total + len(act(reply))
        return f"Total {self.total}", 0.25, self.left == 0

    def close(self):
        self.mark("closed")

    def mark(self, event):
        if self.folder:
            Path(self.folder, f"{event}-{self.name}").write_text(str(os.getpid()))


class AsyncCounter(Counter):
    async def step(self, reply):
        await asyncio.sleep(0)
        return super().step(reply)

    async def close(self):
        super().close()


class Fives:
    """It pays for each reply that is `5`, for two turns."""

    def reset(self, level):
        self.turns = 0
        return f"Level {level}"

    def step(self, reply):
        self.turns += 1
        return "More", 0.5 * (reply == "5"), self.turns == 2


def levels():
    return [{"level": number} for number in range(12)]
