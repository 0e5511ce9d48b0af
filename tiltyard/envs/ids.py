"""Registers our environments' ids with Gymnasium, without making `import tiltyard` wait for it."""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def register() -> None:
    """Register the ids now if Gymnasium is loaded, and otherwise when it is imported."""
    if "gymnasium" in sys.modules:
        _register_with(sys.modules["gymnasium"])
    else:
        sys.meta_path.insert(0, _OnImport)


def _register_with(gymnasium: ModuleType) -> None:
    from tiltyard.core.plugins import declared_table  # `import tiltyard` should read no file.

    for name, spec in declared_table("environments").items():
        gymnasium.register(name, **spec)


class _OnImport:
    """A finder that lets Gymnasium load as usual, and registers the ids once it has."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "gymnasium":
            return None
        others = (finder for finder in sys.meta_path if finder is not _OnImport)
        spec = next(filter(None, (finder.find_spec(name, path) for finder in others)), None)
        if spec is None:
            return None
        loader: Any = spec.loader
        load = loader.exec_module

        def load_and_register(module: ModuleType) -> None:
            load(module)
            sys.meta_path.remove(_OnImport)
            _register_with(module)

        loader.exec_module = load_and_register
        return spec
