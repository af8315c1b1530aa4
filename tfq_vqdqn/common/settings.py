"""Validated groups of options, shared by the Python interface and config files."""

import difflib
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self, get_args, get_origin

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator


def _refuse_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"must be a number, got {value!r}")
    return value.item() if isinstance(value, np.generic) else value


Whole = Annotated[int, BeforeValidator(_refuse_bool), Field(ge=0)]
Count = Annotated[Whole, Field(ge=1)]
Number = Annotated[float, BeforeValidator(_refuse_bool)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Share = Annotated[Number, Field(ge=0, le=1)]


def suggest(word: object, choices: Iterable[str], fallback: str = "") -> str:
    """The end of an error message: the nearest choice, or else the fallback or all the choices."""
    options = {choice.lower(): choice for choice in sorted(choices)}
    near = difflib.get_close_matches(str(word).lower(), options, n=1)
    return f"did you mean {options[near[0]]!r}?" if near else fallback or f"choose from {', '.join(options.values())}"


class Settings(BaseModel):
    """Immutable options. A mistake raises a ValueError that names the key and the near match."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
    # What another library calls an option, and what to write here.
    other_names: ClassVar[Mapping[str, str]] = {}

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise SettingsError([line for problem in error.errors() for line in _explain(problem)]) from None

    @model_validator(mode="before")
    @classmethod
    def _check_words(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        checked, problems = dict(values), []
        for key, value in values.items():
            if key not in cls.model_fields and key in cls.other_names:
                problems.append((key, f"that is Stable-Baselines3's name; here it is {cls.other_names[key]}"))
            elif key not in cls.model_fields:
                problems.append((key, f"unknown key; {suggest(key, cls.model_fields)}"))
            elif (words := _words(cls.model_fields[key].annotation)) and isinstance(value, str):
                checked[key] = value.lower()
                if checked[key] not in words:
                    problems.append((key, f"{value!r} is not possible; {suggest(value, words)}"))
        if problems:
            raise SettingsError(problems)
        return checked

    def replace(self, **changes: Any) -> Self:
        return type(self)(**{**dict(self), **changes})


class SettingsError(ValueError):
    """One or more (dotted key, what is wrong with it) pairs."""

    def __init__(self, problems: list[tuple[str, str]]) -> None:
        super().__init__(problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(f"{key}: {message}" if key else message for key, message in self.problems)


def one_of(*kinds: type[Settings]) -> BeforeValidator:
    """Validates a table as the class that its `kind` names. The first class is the default."""
    by_name = {kind.model_fields["kind"].default: kind for kind in kinds}

    def choose(value: Any) -> Any:
        if isinstance(value, kinds):
            return value
        if not isinstance(value, Mapping):
            raise ValueError(f"must be a table with a kind ({', '.join(by_name)}), got {value!r}")
        name = str(value.get("kind", next(iter(by_name)))).lower()
        if name not in by_name:
            raise SettingsError([("kind", f"{name!r} is not possible; {suggest(name, by_name)}")])
        return by_name[name](**value)

    return BeforeValidator(choose)


def _words(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [word for part in get_args(annotation) if get_origin(part) is Literal for word in get_args(part)]


def _explain(problem: Any) -> list[tuple[str, str]]:
    path = [str(part) for part in problem["loc"]]
    cause = problem.get("ctx", {}).get("error")
    if isinstance(cause, SettingsError):
        return [(".".join(filter(None, [*path, key])), message) for key, message in cause.problems]
    if problem["type"] == "missing":
        return [(".".join(path), "is required")]
    message = cause or f"{problem['msg'].removeprefix('Input ')}, got {problem['input']!r}"
    return [(".".join(path), str(message))]


def keywords_of(options: type[Settings]) -> list[inspect.Parameter]:
    """The options as keyword arguments, for the signature that `help()` shows."""
    return [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=field.annotation)
        for name, field in options.model_fields.items()
        if name != "kind"
    ]


def shows_options[Target](options: type[Settings], described_by: type | None = None) -> Callable[[Target], Target]:
    """For a function or class that takes `**options`: `help()` then lists them as keyword arguments.

    Where its docstring says {options}, it gets the Attributes from the docstring of `options`, or of `described_by`.
    """

    def decorate(target: Any) -> Any:
        signature = inspect.signature(target)
        named = [parameter for parameter in signature.parameters.values() if parameter.kind != parameter.VAR_KEYWORD]
        target.__signature__ = signature.replace(parameters=[*named, *keywords_of(options)])
        if target.__doc__:  # which `python -OO` strips
            described = inspect.cleandoc((described_by or options).__doc__ or "").partition("Attributes:\n")[2]
            target.__doc__ = inspect.cleandoc(target.__doc__).replace("{options}", described.strip())
        return target

    return decorate
