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
    if isinstance(value, str):
        return value
    if not callable(value):
        raise ValueError(f"must be a name, or a function or class, got {value!r:.80}")
    inner = getattr(value, "func", value)
    name = f"{getattr(inner, '__module__', '')}:{getattr(inner, '__qualname__', type(inner).__name__)}"
    # A lambda, a partial or a local function shares its name with others.
    plain = inner is value and hasattr(value, "__qualname__") and "<" not in name
    reference = GivenCode(name if plain else f"{name}#{CodeIdentity(value).digest[:6]}")
    reference.function = value
    return reference


Reference = Annotated[Any, BeforeValidator(as_reference), PlainSerializer(lambda name: name[:])]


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
    if isinstance(reference, GivenCode):
        return reference.function
    found = getattr(module_of(reference, key), reference.rpartition(":")[2], None)
    if not callable(found):
        raise ValueError(f"{key}: {reference!r} is not a function or class; write it as 'module:name'")
    return found
