"""A config's references to code: "module:name" in a file, or from Python the function or class itself."""

import importlib
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer

from tfq_vqdqn.common.user_code import place_in_user_code
from tfq_vqdqn.experiments.configs.code_identity import CodeIdentity


class GivenCode(str):
    """The name under which a callable is stored, with the callable itself."""

    function: Callable[..., Any]


def as_reference(value: Any) -> str:
    """A name as it is, or a callable as a `GivenCode`."""
    if isinstance(value, str):
        return value
    if not callable(value):
        raise ValueError(f"must be a name, or a function or class, got {value!r:.80}")
    inner = getattr(value, "func", value)
    name = f"{getattr(inner, '__module__', '')}:{getattr(inner, '__qualname__', type(inner).__name__)}"
    # A lambda, a partial or a local function shares its name with others, so a digest of its code is added.
    plain = inner is value and hasattr(value, "__qualname__") and "<" not in name
    reference = GivenCode(name if plain else f"{name}#{CodeIdentity(value).digest[:6]}")
    reference.function = value
    return reference


Reference = Annotated[Any, BeforeValidator(as_reference), PlainSerializer(str)]


def bare_name(reference: object) -> str:
    """The name without its module, which stays the same when code moves from a script into a module."""
    return (as_reference(reference) if callable(reference) else str(reference)).rpartition(":")[2]


def module_of(reference: str, key: str) -> Any:
    """Imports the part before the colon, if there is one."""
    module_name = reference.rpartition(":")[0]
    try:
        return importlib.import_module(module_name) if module_name else None
    except ImportError as cause:
        if place_in_user_code(cause):
            raise
        raise ValueError(f"{key}: cannot import {module_name!r}: {cause}") from None


def code_of(reference: str, key: str) -> Callable[..., Any]:
    """The function or class, imported if need be. `key` is the config key to name in an error."""
    if isinstance(reference, GivenCode):
        return reference.function
    found = getattr(module_of(reference, key), reference.rpartition(":")[2], None)
    if not callable(found):
        raise ValueError(f"{key}: {reference!r} is not a function or class; write it as 'module:name'")
    return found
