"""The prompts and the reward of `bench-tokens` and `bench-ragged`, which the peer uses too."""

import random
import zlib
from typing import Any

_GOODS = ("apples", "books", "candles", "chairs", "coins", "lamps", "maps", "ropes")
_SENTENCES = 12  # with the request and SmolLM2's chat template, about 192 tokens


def long_prompts(count: int = 256) -> list[dict[str, Any]]:
    """Return long prompts of numbers, the same ones every time."""
    rng = random.Random(0)
    return [{"prompt": [{"role": "user", "content": _ledger(rng)}]} for _ in range(count)]


def _ledger(rng: random.Random) -> str:
    sales = [
        f"On day {day + 10} we sold {rng.randrange(10, 100)} {rng.choice(_GOODS)}."
        for day in range(_SENTENCES)
    ]
    return " ".join(
        [*sales, "Write a short report on how the shop has done, and what to stock next week."]
    )


def checksum(completions: list[Any], **_: Any) -> list[float]:
    """Differs within every group, costs nothing, and teaches nothing that changes the lengths."""
    return [zlib.crc32(str(completion).encode()) / 2**32 for completion in completions]
