"""Users' classes and functions as the `module:name` text that a config can hold.

What no import can find is named with a fingerprint of its code, by which a later program can tell
whether it has the same.
"""

import dis
import filecmp
import hashlib
import importlib
import inspect
import re
import secrets
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

from tiltyard.core.errors import BadInput, suggest, wrap_user_errors

HUB_PREFIX = "hf://"  # before the name of a data set on the Hugging Face Hub
KEPT_DATASET = re.compile(r"dataset-[0-9a-f]{16}\.json")  # a run's copy of one given in Python

# These objects were given in Python. No import would find an instance, a lambda or a local class.
_registered: dict[str, object] = {}
# These folders are not on the import path yet. Each has the entry that it is to stand before.
_deferred: dict[str, str] = {}
# A run may name these with no approval.
_LIBRARIES = ("tiltyard", "gymnasium", "ale_py", "pettingzoo", "ray")
_PLAIN = (bool, int, float, complex, str, bytes, type(None))
_MOST_ITEMS = 10_000  # A fingerprint covers only so many items of one list or dict.


def reference_to(thing: object) -> str:
    """Return a name that `resolve` turns back into `thing`: anywhere if it can be imported."""
    # A wrapped environment is named after the one inside it.
    named = thing if hasattr(thing, "__qualname__") else type(getattr(thing, "unwrapped", thing))
    module = named.__module__
    name = getattr(named, "__qualname__", "")
    if getattr(sys.modules.get(module), name, None) is thing:
        home = script_name() if module == "__main__" else module
        # Another notebook, or this one later, may give the same name to something else.
        reference = f"{home}:{name}" + (fingerprint_suffix(thing) if home == "__main__" else "")
    else:
        known = (reference for reference, other in _registered.items() if other is thing)
        # The suffix is random, so that no object of another program ever answers to it.
        reference = next(known, f"{module}:{name} (object {secrets.token_hex(4)})")
    _registered[reference] = thing
    return reference


def fingerprint_suffix(thing: object) -> str:
    """Return what follows the name of something that only its own program defines."""
    return f" (code {_fingerprint(thing)})"


def script_name() -> str:
    """Return the running script's module name, or `__main__` if an import would run it again."""
    script = sys.modules["__main__"]
    path = Path(getattr(script, "__file__", ""))
    if not (path.suffix == ".py" and path.is_file() and b"__main__" in path.read_bytes()):
        return "__main__"
    return script.__spec__.name if script.__spec__ else path.stem


def script_mentions(text: str) -> bool:
    """Return whether the running script can be imported, and its source has that text."""
    importable = script_name() != "__main__"
    return importable and text.encode() in Path(str(sys.modules["__main__"].__file__)).read_bytes()


def is_reference(text: str) -> bool:
    """Return whether a text is `module:name`, and not a path or some other name."""
    return bool(re.match(r"[\w.]+:[\w<]", text))


def is_dataset(thing: object) -> bool:
    """Return whether it is a data set of the `datasets` library, without importing that."""
    kinds = "Dataset", "DatasetDict", "IterableDataset", "IterableDatasetDict"
    return any(
        kind.__name__ in kinds and kind.__module__.startswith("datasets.")
        for kind in type(thing).__mro__
    )


def is_registered_object(reference: str) -> bool:
    """Return whether this program gave the object itself, so that no import is needed."""
    return reference in _registered


def registered_objects() -> dict[str, object]:
    """Return the live table of given objects, which another process fills with its copies."""
    return _registered


class GivenObjects:
    """The objects that this program gave under these names. Unpickling gives them to a process."""

    def __init__(self, names: Iterable[object]) -> None:
        texts = (name for name in names if isinstance(name, str))
        self._objects = {name: _registered[name] for name in texts if name in _registered}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        _registered.update(self._objects)


def is_unimportable(reference: object) -> bool:
    """Return whether a reference names an object that lived only in the program that gave it."""
    return isinstance(reference, str) and (
        " (object " in reference or reference.startswith(("__main__:", "__main__ ("))
    )


def resolve(reference: str, key: str) -> Any:
    """Return the object that `key=reference` names."""
    if reference in _registered:
        return _registered[reference]
    module_name, _, name = reference.partition(":")
    if not module_name or not name:
        raise BadInput(f"{key}={reference} should have the form module:name.")
    if is_unimportable(reference):
        return _defined_again(reference, key)
    module = import_module(module_name, key)
    if not hasattr(module, name):
        raise BadInput(f"{key}: {module_name} has no {name}.{suggest(name, vars(module))}")
    return getattr(module, name)


def _defined_again(reference: str, key: str) -> Any:
    """Return what this program has under that name, if it is the same."""
    name = reference.removeprefix("__main__:").partition(" (code ")[0]
    thing = getattr(sys.modules["__main__"], name, None)
    plain = f"__main__:{name}"
    if thing is not None and reference in (plain, plain + fingerprint_suffix(thing)):
        return thing
    other = "" if thing is None else f", and this program's {name} differs from it"
    raise BadInput(
        f"{key}={reference} was defined inside the program that trained this run{other}. "
        f"Give it again, as {key}=module:name or, in Python, as an override."
    )


def check_not_shadowed(references: Iterable[str], folders: Sequence[str]) -> None:
    """Refuse a module in `folders` if another of the same name has been imported already."""
    for name in {text.partition(":")[0].partition(".")[0] for text in references if ":" in text}:
        spec = name and PathFinder.find_spec(name, list(folders))
        module = sys.modules.get("__main__" if name == script_name() else name)
        wanted, imported = spec and spec.origin, getattr(module, "__file__", None)
        if wanted and imported and Path(imported).is_file() and not filecmp.cmp(wanted, imported):
            raise BadInput(
                f"This run needs {wanted}, but this program has already imported another {name}, "
                f"from {imported}. Open the run in a new process, or give python_path."
            )


def import_module(name: str, key: str) -> Any:
    """Import the module that a key names, with a clear message if that fails."""
    if "/" in name or name.endswith(".py") or name.startswith("."):
        dotted = name.removesuffix(".py").strip("./").replace("/", ".")
        raise BadInput(f"{key} names a module, not a file: write {dotted}, not {name}.")
    if name.partition(".")[0] not in _LIBRARIES:
        add_deferred_folders()
    with wrap_user_errors(f"module {name}"):
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise  # It is there, and one of its own imports is not.
            raise BadInput(
                f"{key}: there is no module {name} in this folder, beside the recipe, "
                "on python_path or installed."
            ) from None


def extend_import_path(folders: Iterable[str]) -> None:
    """Put folders at the front of the import path, unless they are on it already."""
    sys.path[:0] = [folder for folder in dict.fromkeys(folders) if folder not in sys.path]
    importlib.invalidate_caches()


def defer_import_folder(folder: str) -> None:
    """Keep a folder off the import path until a user's own module is imported.

    Libraries import what they find, so a file such as dill.py there would run unasked.
    """
    _deferred[folder] = sys.path[0]


def add_deferred_folders() -> None:
    """Put the folders that `defer_import_folder` held back on the import path."""
    while _deferred:
        folder, following = _deferred.popitem()
        sys.path.insert(sys.path.index(following) if following in sys.path else 0, folder)


def import_folder(reference: str) -> str | None:
    """Return the folder from which a user's module was imported, or None if it is installed."""
    name = reference.rpartition(":")[0]
    file = getattr(sys.modules.get("__main__" if name == script_name() else name), "__file__", None)
    if file is None or is_unimportable(reference) or name.partition(".")[0] == "tiltyard":
        return None
    path = Path(file).resolve()
    folder = path.parents[name.count(".") + (path.stem == "__init__")]
    installed = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    return None if folder in [Path(path).resolve() for path in installed] else str(folder)


def _fingerprint(thing: object) -> str:
    """Digest its code and the values that it reads, but not the file or line that it is in."""
    return hashlib.sha256("\n".join(_fingerprint_parts(thing, {})).encode()).hexdigest()[:8]


def _fingerprint_parts(thing: object, seen: dict[int, object]) -> Iterator[str]:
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
            if not isinstance(thing, tuple):  # Equal ones are one object or several, by chance.
                seen[id(thing)] = thing
            for member in _members(thing):
                yield from _fingerprint_parts(member, seen)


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
    names = [name for name in sorted(attributes) if name[:2] != "__" or callable(attributes[name])]
    kinds = thing.__bases__ if isinstance(thing, type) else [type(thing)]
    return [*kinds, *((name, attributes[name]) for name in names)]


def _globals_read(code: CodeType) -> Iterator[str]:
    yield from (op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _globals_read(inner)
