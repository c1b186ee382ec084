"""A model's options: found in its constructor, explained by its docstring, and read from text."""

import ast
import inspect
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from gnnops.data import Schema

SYNONYMS = {"patterns": "templates"}
"""The literature has two words for the small graphs that are searched for."""
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_ENTRY = re.compile(r"^ {4}(\w+(?:, \w+)*): (.*(?:\n {8}.*)*)", re.MULTILINE)


class Option(NamedTuple):
    default: Any
    kind: type | None  # bool, int, float or str, if it is one of these
    meaning: str
    optional: bool = False  # whether it may be None, though its default is not

    def parse(self, text: str) -> Any:
        """Raises a ValueError that says what was expected."""
        try:
            if (self.optional or self.default is None) and text.lower() == "none":
                return None
            if self.kind is None:
                return ast.literal_eval(text)
            return _TRUTH[text.lower()] if self.kind is bool else self.kind(text)
        except (KeyError, SyntaxError, ValueError):
            if self.kind is None:
                return text
            raise ValueError(f"must be of type {self.kind.__name__}, not {text!r}") from None


@cache
def options_of(build: Callable[..., Any]) -> dict[str, Option]:
    """The arguments after the schema. Through `**shared`, a class has those of its base too."""
    meanings = _meanings(build)
    found: dict[str, Option] = {}
    for parameters in _signatures(build):
        for one in parameters:
            if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY) and one.name != "schema":
                default = None if one.default is one.empty else one.default
                optional = bool(re.search("None|Optional", str(one.annotation)))
                kind, meaning = _kind(one.annotation, default), meanings.get(one.name, "")
                option = Option(default, kind, meaning, optional)
                found.setdefault(one.name, option)
    return found


def keywords_of(function: Callable[..., Any], *left_out: str) -> dict[str, Option]:
    """The arguments of any function that have defaults."""
    meanings = _meanings(function)
    return {
        name: Option(one.default, _kind(one.annotation, one.default), meanings.get(name, ""))
        for name, one in inspect.signature(function).parameters.items()
        if one.default is not one.empty and name not in left_out
    }


def _meanings(build: Callable[..., Any]) -> dict[str, str]:
    return {
        name: " ".join(text.split())
        for owner in reversed(build.__mro__ if isinstance(build, type) else [build])
        for names, text in _ENTRY.findall(inspect.cleandoc(owner.__doc__ or ""))
        for name in names.split(", ")
    }


def given_options(
    build: Callable[..., Any], arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[dict[str, Any], frozenset[str]]:
    """Every option of a call, and the names of those that differ from their defaults."""
    if arguments and not isinstance(arguments[0], Schema):  # so nothing could repeat the call
        return {"arguments": arguments}, frozenset(["arguments"])
    signatures = _signatures(build)
    names = [one.name for own in signatures for one in own if one.kind == one.POSITIONAL_OR_KEYWORD]
    defaults = {name: option.default for name, option in options_of(build).items()}
    options = defaults | dict(zip(names, arguments[1:], strict=False)) | dict(keywords)
    options.pop("schema", None)
    return options, differing(options, defaults)


def differing(options: Mapping[str, Any], defaults: Mapping[str, Any]) -> frozenset[str]:
    return frozenset(
        name
        for name, value in options.items()
        if name not in defaults or type(value) is not type(old := defaults[name]) or value != old
    )


def canonical(options: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    named = {key if key in known else SYNONYMS.get(key, key): v for key, v in options.items()}
    if len(named) < len(options):
        raise ValueError("patterns is another word for templates; give one of them")
    return named


def require_at_least(least: int, **values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not value >= least:
            raise ValueError(f"{name} must be at least {least}, not {value}")


def require_one_of(known: Collection[str], **values: str) -> None:
    for name, value in values.items():
        if value not in known:
            raise ValueError(f"{name} must be one of {', '.join(known)}, not {value!r}")


def require_own_head(model: str, shared: Mapping[str, Any]) -> None:
    if shared.get("head_skip") or shared.get("readout", "sum") != "sum":
        raise ValueError(f"{model} has a readout and a head of its own, so no readout or head_skip")


def _signatures(build: Callable[..., Any]) -> list[list[inspect.Parameter]]:
    """The parameters after the schema, of each constructor that options are passed on to."""
    if not isinstance(build, type):
        return [list(inspect.signature(build).parameters.values())[1:]]
    found = []
    for owner in (one for one in build.__mro__ if "__init__" in vars(one) and one is not object):
        _, *parameters = inspect.signature(vars(owner)["__init__"]).parameters.values()
        found.append(parameters[1:])
        if not any(one.kind == one.VAR_KEYWORD for one in parameters):
            break
    return found


def _kind(annotation: Any, default: Any) -> type | None:
    text = annotation.__name__ if isinstance(annotation, type) else str(annotation)
    words = {word.strip() for word in re.sub(r"^\S*Optional\[(.*)\]$", r"\1", text).split("|")}
    kinds = (bool, float, int, str)
    named = next((kind for kind in kinds if kind.__name__ in words), None)
    return named or (type(default) if type(default) in (bool, float, str) else None)
