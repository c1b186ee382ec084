"""One record for each model's name. Built-in models come in by the same door as a user's."""

import difflib
import importlib
import importlib.util
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from pathlib import Path
from typing import Any

from gnnops.data import Dataset, Schema
from gnnops.models.base import Network
from gnnops.models.options import Option, canonical, differing, options_of

Build = Callable[..., Network]
"""A subclass of `Network`, or a function that returns one. Both take the schema first."""

Recipe = Mapping[str, Any] | Callable[[Dataset, str], Mapping[str, Any]]
"""Defaults for one task, or a function that gives them for a data set and a metric."""


@dataclass(frozen=True)
class Record:
    name: str
    build: Build
    bound: str | None = None
    fixed: Mapping[str, Any] = field(default_factory=dict)
    changed: Mapping[str, Any] = field(default_factory=dict)
    tasks: Mapping[str, Recipe] = field(default_factory=dict)

    @staticmethod
    def of(name: str | None, build: Build, **fields: Any) -> "Record":
        changed: Mapping[str, Any] = {}
        if isinstance(build, partial) and not build.args:
            changed, build = build.keywords, build.func
        is_class = isinstance(build, type)
        if not (issubclass(build, Network) if is_class else callable(build)) or (  # type: ignore[arg-type]
            isinstance(build, Network)
        ):
            raise TypeError(
                "a model is a name, a subclass of gnnops.models.Network, or a function that makes "
                f"one from a schema; not {build if is_class else type(build).__name__}"
            )
        return Record(name or path_of(build), build, changed=changed, **fields)

    @property
    def is_built_in(self) -> bool:
        return getattr(self.build, "__module__", "").startswith("gnnops.")

    @property
    def options(self) -> dict[str, Option]:
        found = {k: one for k, one in options_of(self.build).items() if k not in self.fixed}
        for key, value in self.changed.items():
            found[key] = found.get(key, Option(None, None, ""))._replace(default=value)
        return found

    @property
    def defaults(self) -> dict[str, Any]:
        return {name: option.default for name, option in self.options.items()}

    def recipe(self, task: str, data: Dataset, metric: str) -> dict[str, Any]:
        found = self.tasks.get(task, {})
        return dict(found(data, metric) if callable(found) else found)

    def create(self, data: Dataset | Schema, **options: Any) -> Network:
        options = canonical(options, defaults := self.defaults)
        for option in (option for option in options if option not in defaults):
            raise ValueError(f"{self.name} has no option {option!r}; it has {', '.join(defaults)}")
        if not isinstance(data, (Dataset, Schema)):
            raise TypeError(f"data must come from gnnops.data.load, but is a {type(data).__name__}")
        # Only what differs is passed, as a class may set an option of its base itself.
        chosen = differing(options, defaults)
        given = {**self.changed, **{key: options[key] for key in chosen}, **self.fixed}
        model = self.build(data.schema if isinstance(data, Dataset) else data, **given)
        if not isinstance(model, Network):
            raise TypeError(f"{self.name} gave a {type(model).__name__}, not a models.Network")
        model.name, model.options, model.chosen = self.name, defaults | options, chosen
        if isinstance(data, Dataset):
            model.introduce(data.sample().whole)
        return model


RECORDS: dict[str, Record] = {}


def register(
    name: str,
    cls: Build,
    bound: str | None = None,
    *,
    fixed: Mapping[str, Any] | None = None,
    tasks: Mapping[str, Recipe] | None = None,
) -> None:
    """Makes a model known by `name` to `create`, `compare`, `save`, `load` and the command.

    Args:
        cls: a subclass of `Network`, or a function that makes one; a `functools.partial` of either
            changes its defaults. Its arguments after the schema are the model's options.
        bound: the exact method of `gnnops.wl` that the model cannot exceed.
        fixed: arguments that belong to the name, and so are no options.
        tasks: for "graph", "node" or "link", the defaults there, or a function of the data and the
            metric that gives them. `fit` takes those that are its options; `compare` and the
            command also take the model's.
    """
    if not re.fullmatch(r"[\w+][\w+.-]*", name := name.lower()):
        raise ValueError(f"a model's name is made of letters, digits and + . - _, unlike {name!r}")
    if name in BUILT_IN:
        raise ValueError(f"{name} is a built-in model; choose another name")
    RECORDS[name] = Record.of(name, cls, bound=bound, fixed=fixed or {}, tasks=tasks or {})


BUILT_IN: set[str] = set()


def protect_built_in(usual: Mapping[str, Recipe]) -> None:
    """Also gives them the `usual` recipes, for the tasks where they have none."""
    BUILT_IN.update(RECORDS)
    RECORDS.update({n: replace(one, tasks={**usual, **one.tasks}) for n, one in RECORDS.items()})


def record_of(model: str | Build) -> Record:
    """For a registered name, a class, a factory, or "package.module:Class", which it imports."""
    if not isinstance(model, str):
        plain = (one for one in RECORDS.values() if not (one.fixed or one.changed))
        return next((one for one in plain if one.build is model), None) or Record.of(None, model)
    if model.lower() in RECORDS:
        return RECORDS[model.lower()]
    module, _, name = model.rpartition(":")
    if not module:
        near = difflib.get_close_matches(model, RECORDS) or RECORDS
        raise ValueError(f"unknown model {model!r}; try {', '.join(near)}")
    found = import_code(module)
    if name.lower() in RECORDS and not hasattr(found, name):
        return RECORDS[name.lower()]
    try:
        return record_of(reduce(getattr, name.split("."), found))
    except AttributeError:
        raise ValueError(f"{module} has no class or function {name!r}") from None


def import_code(module: str) -> Any:
    """A module that the user has named, or a file that ends in .py."""
    if not module.endswith(".py"):
        return importlib.import_module(module)
    path = Path(module).expanduser().resolve(strict=True)
    if (known := sys.modules.get(path.stem)) is not None:
        if getattr(known, "__file__", None) == str(path):
            return known
        raise ValueError(f"{module}: another module is named {path.stem}; rename the file")
    spec: Any = importlib.util.spec_from_file_location(path.stem, path)
    found = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(found)
    except BaseException:
        del sys.modules[path.stem]
        raise
    return found


def stored_record(name: str) -> Record | None:
    """For a name that a file gives. Nothing is imported, and only a `Network` is ever made."""
    if name in RECORDS:
        return RECORDS[name]
    classes = [one for one in _subclasses(Network) if path_of(one) == name]
    return Record.of(name, classes[-1]) if classes else None


def path_of(build: Any) -> str:
    module = getattr(build, "__module__", type(build).__module__)
    name = getattr(build, "__qualname__", type(build).__qualname__)
    return f"{'gnnops.models' if module.startswith('gnnops.models.') else module}:{name}"


def _subclasses(base: Any) -> Iterator[Any]:
    for one in base.__subclasses__():
        yield one
        yield from _subclasses(one)


def create(name: str | Build, data: Dataset | Schema, **options: Any) -> Network:
    """A new model for the features and targets of `data`. `defaults(name)` lists the options."""
    return record_of(name).create(data, **options)


def defaults(name: str | Build) -> dict[str, Any]:
    """The options of a model, with their default values."""
    return record_of(name).defaults
