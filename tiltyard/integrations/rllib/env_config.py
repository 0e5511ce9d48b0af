"""A checkpoint's `env` and `env_config`, as `env.id` and `env.kwargs`."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from tiltyard.core.errors import BadInput
from tiltyard.core.references import import_module, is_unimportable, reference_to, resolve
from tiltyard.envs.source import EnvConfig
from tiltyard.integrations.rllib.registry import find_registered
from tiltyard.integrations.rllib.storable import is_plain, plain


@dataclass(frozen=True)
class StoredEnv:
    maker: object  # a registered name or a class, or None for a module that was saved alone
    options: Mapping[str, Any]

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> Self:
        return cls(config.get("env"), config.get("env_config") or {})

    @property
    def _id(self) -> str | None:
        name = reference_to(self.maker) if isinstance(self.maker, type) else self.maker
        return name if isinstance(name, str) and not is_unimportable(name) else None

    def keys(self, given: object) -> dict[str, Any]:
        """Return the keys that lie below the user's own `env.*`, which is `given`."""
        env = given if isinstance(given, Mapping) else {}
        chosen, own = env.get("id") or self._id, env.get("kwargs") or {}
        if not (isinstance(chosen, str) and isinstance(own, Mapping)):
            return {}
        is_another = chosen != self._id
        if is_another and (own or not self.options):
            return {}
        if (route := self._route_to_options(chosen, env.get("module"))) is None:
            return {}
        self._refuse_loss(own.get(route[0]) if route else own, ".".join(["env.kwargs", *route]))
        kept = {key: plain(one) for key, one in self.options.items() if is_plain({key: one})}
        return {"env.id": chosen, "env.kwargs": {route[0]: kept} if route else kept}

    def _route_to_options(self, chosen: str, module: object) -> list[str] | None:
        """Return the argument that takes them whole, none if each is one, or None if unwanted."""
        if chosen == self.maker:
            return []
        name = chosen.partition(":")[2]
        if not (name.isidentifier() or is_unimportable(chosen)):
            if isinstance(module, str):
                import_module(module, "env.module")
            return [] if find_registered(EnvConfig(id=chosen)) else None
        maker = resolve(chosen, "env.id")
        is_class = isinstance(maker, type)
        names = list(inspect.signature(maker.__init__ if is_class else maker).parameters)
        names = names[is_class:]
        is_the_same = getattr(maker, "__name__", "") == getattr(self.maker, "__name__", None)
        if is_the_same or names[:1] in (["config"], ["env_config"]):
            return names[:1]  # RLlib calls a class with the whole `env_config`.
        return [] if set(self.options) <= set(names) else None

    def _refuse_loss(self, given: object, place: str) -> None:
        named = given if isinstance(given, Mapping) else {}
        for key, value in self.options.items():
            if key not in named and not is_plain({key: value}):
                raise BadInput(
                    f"The checkpoint's env_config has a {type(value).__name__} as {key}, and a run "
                    f"stores only numbers, text, lists and mappings. Give it as {place}.{key}, or "
                    "give another env.id that makes the whole environment itself."
                )
