"""Which library's interface an environment has."""

from typing import Any


def is_pettingzoo(env: Any) -> bool:
    """Without importing it. One that only has its methods counts too."""
    homes = (kind.__module__.partition(".")[0] for kind in type(env).__mro__)
    return "pettingzoo" in homes or hasattr(env, "possible_agents")
