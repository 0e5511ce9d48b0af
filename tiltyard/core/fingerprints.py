"""A digest of a function or class, by which a later program can tell whether it has the same."""

import dis
import hashlib
import inspect
from collections.abc import Iterator
from types import CodeType, FunctionType, SimpleNamespace

_PLAIN = (bool, int, float, complex, str, bytes, type(None))
_MOST_ITEMS = 10_000  # of one list or dict; of a longer one, only the first count


def fingerprint(thing: object) -> str:
    """Digest its code and the values that it reads, but not the file or line that it is in."""
    return hashlib.sha256("\n".join(_parts(thing, {})).encode()).hexdigest()[:8]


def _parts(thing: object, seen: dict[int, object]) -> Iterator[str]:
    import numpy as np  # `tiltyard --help` imports this module, and must stay quick.

    if type(thing) in _PLAIN or isinstance(thing, np.generic):
        yield ascii(thing)
    elif isinstance(thing, frozenset | set):
        yield from sorted(ascii(item) for item in thing if type(item) in _PLAIN)
    elif isinstance(thing, np.ndarray) and not thing.dtype.hasobject:
        yield f"{thing.shape} {hashlib.sha256(thing.tobytes()).hexdigest()}"
    else:
        yield getattr(thing, "__qualname__", "") if callable(thing) else type(thing).__name__
        if id(thing) not in seen:
            if not isinstance(thing, tuple):  # equal ones are one object or several, by chance
                seen[id(thing)] = thing
            for member in _members(thing):
                yield from _parts(member, seen)


def _members(thing: object) -> list[object]:
    if isinstance(thing, tuple | list | dict):
        return list(thing.items() if isinstance(thing, dict) else thing)[:_MOST_ITEMS]
    if isinstance(thing, CodeType):
        return [thing.co_code, *thing.co_names, *thing.co_consts]
    if isinstance(thing, staticmethod | classmethod):
        return [thing.__func__]
    if isinstance(thing, property):
        return [thing.fget]
    if getattr(thing, "__module__", None) != "__main__" and type(thing) is not SimpleNamespace:
        return []
    if isinstance(thing, FunctionType):
        read = [thing.__globals__.get(name) for name in _globals_read(thing.__code__)]
        enclosed = inspect.getclosurevars(thing).nonlocals.values()
        return [thing.__code__, thing.__defaults__, thing.__kwdefaults__, *read, *enclosed]
    attributes = getattr(thing, "__dict__", {})
    own = [name for name in sorted(attributes) if name[:2] != "__" or callable(attributes[name])]
    kinds = thing.__bases__ if isinstance(thing, type) else [type(thing)]
    return [*kinds, *((name, attributes[name]) for name in own)]


def _globals_read(code: CodeType) -> Iterator[str]:
    yield from (one.argval for one in dis.get_instructions(code) if one.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _globals_read(inner)
