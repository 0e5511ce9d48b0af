"""`yes`, `no`, `on` and `off`, which are text unless their place takes true or false."""

from collections.abc import Mapping
from inspect import Parameter
from typing import Any

_TRUTHS = {"yes": True, "on": True, "no": False, "off": False}
_FLAGS = (bool, bool | None, "bool", "bool | None", "Optional[bool]")


def truth_of(value: Any) -> Any:
    """Return True or False for one of those words, and any other value as it is."""
    return _TRUTHS.get(value.lower(), value) if isinstance(value, str) else value


def with_truths(
    arguments: Mapping[str, Any], parameters: Mapping[str, Parameter]
) -> dict[str, Any]:
    """Return the arguments with those words read, where the parameter is a bool.

    As text, `no` would count as true.
    """
    flags = {name for name, parameter in parameters.items() if _is_flag(parameter)}
    return {name: truth_of(value) if name in flags else value for name, value in arguments.items()}


def _is_flag(parameter: Parameter) -> bool:
    return isinstance(parameter.default, bool) or parameter.annotation in _FLAGS
