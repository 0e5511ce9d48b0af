"""Makes a run's environments as copies of one that the user has made, which is never touched."""

import copyreg
import io
import pickle
import random
from collections.abc import Iterator
from typing import Any

import cloudpickle
import numpy as np
from gymnasium.utils import EzPickle
from gymnasium.vector import SyncVectorEnv, VectorEnv

from tiltyard.core.errors import BadInput

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_MUJOCO = "gymnasium.envs.mujoco.mujoco_env"


def is_instance(thing: object) -> bool:
    """Return whether it is an environment, and not a class or function that makes one."""
    return not isinstance(thing, type) and hasattr(thing, "step") and hasattr(thing, "reset")


class Copier:
    """A factory of copies of an environment as it was when it was given.

    The members of a SyncVectorEnv are copied in turn.
    """

    def __init__(self, env: Any) -> None:
        originals = _single_envs(env)
        self.spec = getattr(originals[0], "spec", None)
        self._snapshots = [_Snapshot(original) for original in originals]

    def __call__(self, index: int, render_mode: str | None = None) -> Any:
        """Return the environment with that number in the run."""
        env = self._snapshots[index % len(self._snapshots)].restore()
        if render_mode:
            getattr(env, "unwrapped", env).render_mode = render_mode
        return env

    def cautions(self) -> Iterator[str]:
        """Yield a warning for each class whose copies may differ from the original."""
        for name in sorted({name for snapshot in self._snapshots for name in snapshot.rebuilt}):
            yield (
                f"Each copy of this {name} is made from its constructor's arguments, without any "
                "later changes. If you made any, give env.id a function that makes them."
            )


def _single_envs(env: Any) -> list[Any]:
    if type(env) is SyncVectorEnv:
        return list(env.envs)
    if isinstance(env, VectorEnv) or hasattr(env, "step_async"):
        raise BadInput(
            f"env.id cannot take this {type(env).__name__}, since each collector needs a vector "
            "of its own size. Give one environment, its id, or a function that takes num_envs. "
            "env.count says how many are played."
        )
    return [env]


class _Snapshot:
    """A pickle that never leaves the run's processes.

    `copy.deepcopy` would leave a copy's lambdas reading the original, and its generators in step.
    """

    def __init__(self, env: Any) -> None:
        kind = type(getattr(env, "unwrapped", env))
        self._name, buffer = kind.__name__, io.BytesIO()
        # Gymnasium's own environments make their windows and pictures again when they render.
        pickler = _Pickler(buffer, drops_pygame=kind.__module__.startswith("gymnasium."))
        try:
            pickler.dump(env)
        except Exception as error:  # A `__getstate__` may raise anything.
            raise self._refusal(error) from None
        self._content, self._classes = buffer.getvalue(), pickler.classes
        self.rebuilt = pickler.rebuilt

    def restore(self) -> Any:
        try:
            return _Unpickler(self._content, self._classes).load()
        except Exception as error:
            raise self._refusal(error) from None

    def _refusal(self, error: Exception) -> BadInput:
        return BadInput(
            f"A run needs many environments, and this {self._name} cannot be copied: {error}. "
            "Give env.id a class or a function that makes one."
        )


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, *, drops_pygame: bool) -> None:
        super().__init__(file)
        self._drops_pygame = drops_pygame
        self.classes: list[type] = []
        self.rebuilt: set[str] = set()

    def persistent_id(self, thing: object) -> int | None:
        """Keep a notebook's classes out, since unpickling one would replace its methods."""
        if not (isinstance(thing, type) and thing.__module__ != "builtins"):
            return None
        if thing not in self.classes:
            self.classes.append(thing)
        return self.classes.index(thing)

    def reducer_override(self, thing: Any) -> Any:
        if type(thing) in _GENERATORS:
            return _new_generator, (type(thing),)
        if self._drops_pygame and type(thing).__module__.startswith("pygame."):
            return type(None), ()
        if isinstance(thing, EzPickle):
            if any(base.__module__ == _MUJOCO for base in type(thing).__mro__):
                # Its state can be copied whole, with any change to the masses or to gravity.
                new = copyreg.__newobj__  # type: ignore[attr-defined]
                return new, (type(thing),), vars(thing), None, None, _set_attributes
            self.rebuilt.add(type(thing).__name__)
        return super().reducer_override(thing)


class _Unpickler(pickle.Unpickler):
    def __init__(self, content: bytes, classes: list[type]) -> None:
        super().__init__(io.BytesIO(content))
        self._classes = classes

    def persistent_load(self, index: int) -> type:
        return self._classes[index]


def _new_generator(kind: type) -> Any:
    """Seed it from NumPy's global generator, which the run has seeded differently in each role."""
    seed = int(np.random.randint(2**32, dtype=np.int64))
    return np.random.default_rng(seed) if kind is np.random.Generator else kind(seed)


def _set_attributes(thing: object, attributes: dict[str, Any]) -> None:
    vars(thing).update(attributes)
