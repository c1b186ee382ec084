"""One model in a comparison: what it is, its options and how it is trained."""

import difflib
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from gnnops.data import Dataset
from gnnops.models.classical.candidates import MODELS
from gnnops.models.options import Option, canonical, keywords_of
from gnnops.models.records import BUILT_IN, RECORDS, Record, record_of
from gnnops.training.graphs import BATCH_SIZE, fit
from gnnops.training.links import link_split
from gnnops.training.loop import Loop
from gnnops.training.nodes import FULL_BATCH, fit_nodes
from gnnops.training.optimizers import completed, suited

# Within a list of templates, a comma goes on to the next: "gsn:templates=cycle5,cycle6".
_LABEL_END = re.compile(r",(?!\s*(?:(?:path|cycle|star|clique)\d|\d+-\d+(?:[\s,:]|$)))", re.I)
LOOP = keywords_of(
    Loop, "seed", "metric", "positive", "checkpoint", "on_epoch", "on_test", "progress"
)
_ONE_BATCH = LOOP | {name: LOOP[name]._replace(default=one) for name, one in FULL_BATCH.items()}
_FIT, _NODES = keywords_of(fit), keywords_of(fit_nodes)
SETTINGS = {
    "graph": LOOP | _FIT | {"batch_size": _FIT["batch_size"]._replace(default=BATCH_SIZE)},
    "node": _ONE_BATCH | {name: one._replace(default=0.0) for name, one in _NODES.items()},
    "link": _ONE_BATCH | keywords_of(link_split, "seed", "validation", "test", "given"),
}
"""For each task, how a network can be trained."""
Inherited = Callable[[str, dict[str, Any]], Mapping[str, Any]]
"""From a label and its model's recipe, the values of all that the user has not chosen."""


class Entry(NamedTuple):
    label: str
    name: str
    record: Record | None  # None for a model with no network
    options: dict[str, Any]
    settings: dict[str, Any]
    at_default: frozenset[str]

    def among(self, names: Iterable[str]) -> dict[str, Any]:
        """Those of its settings that have one of these names."""
        return {name: self.settings[name] for name in names if name in self.settings}


def labels_of(text: str) -> list[str]:
    return [label.strip() for label in _LABEL_END.split(text) if label.strip()]


def split_label(label: str) -> tuple[str, list[str]]:
    """The model of "gin:hidden=128" or "package.module:Class:hidden=128", and its options."""
    name, *parts = label.split(":")
    if name.lower() in (*RECORDS, *MODELS):
        return name.lower(), parts
    near = difflib.get_close_matches(name.lower(), [*RECORDS, *MODELS])
    if not parts or "=" in parts[0]:
        advice = ", ".join(near or [*RECORDS, *MODELS, "or package.module:Class"])
        raise ValueError(f"unknown model {name!r}; try {advice}")
    return f"{name}:{parts[0]}", parts[1:]


def parse_entries(
    models: Any,
    task: str,
    shared: Mapping[str, Any],
    data: Dataset,
    metric: str,
    inherited: Inherited = lambda _, recipe: recipe,
) -> list[Entry]:
    """From what `compare` takes. Each entry has what it knows of the `shared` options."""
    if task not in SETTINGS:
        raise ValueError(f"the tasks are {', '.join(SETTINGS)}, not {task!r}")
    given = (
        labels_of(models) if isinstance(models, str) else [models] if callable(models) else models
    )
    labelled = given.items() if isinstance(given, Mapping) else ((None, one) for one in given)
    found: dict[str, Entry] = {}
    for label, model in labelled:
        entry = _parse(label, model, task, shared, data, metric, inherited)
        if found.setdefault(entry.label, entry) is not entry and not isinstance(model, str):
            raise ValueError(
                f"two models are called {entry.label}; give a dict, with a name for each"
            )
    if not (entries := list(found.values())):
        raise ValueError("name at least one model")
    for key in shared:
        if not any(lacks(entry, [key]) == [] for entry in entries):
            raise ValueError(f"{key} does not go with {' or '.join(found)} in a {task} task")
    if "k" in shared and len({entry.name for entry in entries if "k" in entry.options}) > 1:
        raise ValueError("k is the number in a model's name, so give it to one model, as in s3:k=5")
    if any(entry.settings.get("consistency") for entry in entries):  # the others are baselines
        for entry in (entry for entry in entries if entry.settings.get("consistency") == 0):
            entry.settings.update(references=None, first_to_last=False)
    return entries


def lacks(entry: Entry, keys: Iterable[str]) -> list[str]:
    known = entry.options | entry.settings
    return [key for key in keys if not canonical({key: None}, known).keys() <= known.keys()]


def _parse(
    label: str | None,
    model: Any,
    task: str,
    shared: Mapping[str, Any],
    data: Dataset,
    metric: str,
    inherited: Inherited,
) -> Entry:
    name, parts = split_label(model.strip()) if isinstance(model, str) else (model, [])
    if isinstance(name, str) and name in MODELS and name not in RECORDS:
        if task == "link" or parts:
            raise ValueError(f"{name} has no options, and is for graphs, not links")
        return Entry(label or name, name, None, {}, {}, frozenset())
    record = record_of(name)
    options, settings = record.options, SETTINGS[task]
    if clash := options.keys() & settings.keys():
        raise ValueError(
            f"{record.name}: {min(clash)} is an option of training; rename the model's"
        )
    known = options | settings
    short = record.name if record.name in RECORDS else record.name.replace(":", ".").split(".")[-1]
    label = label or ":".join([short, *(map(str.lower, parts) if record.is_built_in else parts)])
    chosen = canonical(shared, known)
    chosen |= canonical(dict(_parse_option(model, part, known) for part in parts), known)
    if task != "graph" and "readout" in chosen:
        raise ValueError(f"readout pools a graph's nodes, so does not go with a {task} task")
    usual = inherited(label, suited(record.recipe(task, data, metric), chosen))
    values = {key: chosen.get(key, usual.get(key, option.default)) for key, option in known.items()}
    at_default = frozenset(key for key, option in known.items() if values[key] == option.default)
    values = completed(values, task)
    options, settings = ({key: values[key] for key in own} for own in (options, settings))
    return Entry(label, record.name, record, options, settings, at_default)


def _parse_option(label: str, part: str, known: Mapping[str, Option]) -> tuple[str, Any]:
    key, equals, text = part.partition("=")
    key = key.replace("-", "_") if key.replace("-", "_") in known else key.replace("-", "_").lower()
    if (key := next(iter(canonical({key: None}, known)))) not in known:
        raise ValueError(f"{label}: there is no option {key!r}; it has {', '.join(known)}")
    text = text.lower() if label.split(":")[0].lower() in BUILT_IN else text
    try:
        return key, known[key].parse(text if equals else "true")
    except ValueError as error:
        raise ValueError(f"{label}: {key} {error}") from None
