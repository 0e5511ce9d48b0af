"""A digest of a function or class, by which a later program can tell whether it has the same."""

import hashlib
import inspect
from collections.abc import Iterator
from types import CodeType, FunctionType

_PLAIN = (bool, int, float, complex, str, bytes, type(None))
_MOST_ITEMS = 1000  # of one list or dict; a longer one is data, and no part of the definition
_SET_BY_PYTHON = ("__doc__", "__firstlineno__", "__slotnames__")


def fingerprint(thing: object) -> str:
    """Digest its code and the plain values that it names, but not the file or line it is in."""
    return hashlib.sha256("\n".join(_parts(thing, set())).encode()).hexdigest()[:8]


def _parts(thing: object, seen: set[int]) -> Iterator[str]:
    if type(thing) in _PLAIN:
        yield ascii(thing)
    elif isinstance(thing, frozenset | set):
        yield from sorted(ascii(item) for item in thing if type(item) in _PLAIN)
    elif id(thing) not in seen:
        seen.add(id(thing))
        yield getattr(thing, "__qualname__", "") if callable(thing) else type(thing).__name__
        for member in _members(thing):
            yield from _parts(member, seen)


def _members(thing: object) -> list[object]:
    if isinstance(thing, tuple | list | dict):
        items = [*thing, *thing.values()] if isinstance(thing, dict) else list(thing)
        return items if len(items) <= _MOST_ITEMS else []
    if isinstance(thing, CodeType):
        return [thing.co_code, *thing.co_names, *thing.co_consts]
    if isinstance(thing, staticmethod | classmethod):
        return [thing.__func__]
    if isinstance(thing, property):
        return [thing.fget]
    if getattr(thing, "__module__", None) != "__main__":
        return []
    if isinstance(thing, FunctionType):
        named = [thing.__globals__.get(name) for name in _names(thing.__code__)]
        enclosed = inspect.getclosurevars(thing).nonlocals.values()
        return [thing.__code__, thing.__defaults__, thing.__kwdefaults__, *named, *enclosed]
    if isinstance(thing, type):
        own = (pair for pair in vars(thing).items() if pair[0] not in _SET_BY_PYTHON)
        return [*thing.__bases__, *(part for pair in own for part in pair)]
    return []


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)
