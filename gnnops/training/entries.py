"""One model in a comparison: its name, its options and how it is trained."""

import difflib
import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from gnnops import models
from gnnops.training import classical
from gnnops.training.fit import fit
from gnnops.training.links import link_split
from gnnops.training.loop import Loop
from gnnops.training.nodes import FULL_BATCH, fit_nodes

NAMES = (*models.NAMES, *classical.NAMES)
# With few labels on one graph, these do far better than the defaults for graphs.
_NODE_MODEL = {"layers": 2, "plain": True, "node_dropout": 0.5}
# Within a list of templates, a comma goes on to the next: "gsn:patterns=cycle5,cycle6".
_LABEL_END = re.compile(r",(?!\s*(?:(?:path|cycle|star|clique)\d|\d+-\d+(?:[\s,:]|$)))", re.I)
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def _defaults(function: Callable[..., Any], *left_out: str) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters.values()
    return {
        p.name: p.default for p in parameters if p.default is not p.empty and p.name not in left_out
    }


LOOP = _defaults(Loop, "seed", "metric", "checkpoint", "on_epoch")
SETTINGS = {
    "graph": LOOP | _defaults(fit),
    "node": LOOP | FULL_BATCH | _defaults(fit_nodes),
    "link": LOOP | FULL_BATCH | _defaults(link_split, "seed", "validation", "test"),
}
"""For each task, how a network can be trained, with the defaults."""


class Entry(NamedTuple):
    label: str
    name: str
    options: dict[str, Any]
    settings: dict[str, Any]

    @property
    def is_network(self) -> bool:
        return self.name in models.NAMES

    def among(self, names: Iterable[str]) -> dict[str, Any]:
        """Those of its settings that have one of these names."""
        return {name: self.settings[name] for name in names if name in self.settings}


def parse_entries(labels: str | Sequence[str], task: str, shared: Mapping[str, Any]) -> list[Entry]:
    """From labels such as "gin" or "gin:hidden=128:lr=0.01". Each takes what it has of `shared`."""
    if task not in SETTINGS:
        raise ValueError(f"the tasks are {', '.join(SETTINGS)}, not {task!r}")
    given = _LABEL_END.split(labels) if isinstance(labels, str) else labels
    distinct = dict.fromkeys(label.strip().lower() for label in given if label.strip())
    entries = [_parse(label, task, shared) for label in distinct]
    if not entries:
        raise ValueError("name at least one model")
    for key in shared:
        if not any(key in entry.options | entry.settings for entry in entries):
            raise ValueError(f"{key} does not go with {' or '.join(distinct)} in a {task} task")
    if "k" in shared and len({entry.name for entry in entries if "k" in entry.options}) > 1:
        raise ValueError("k is the number in a model's name, so give it to one model, as in s3:k=5")
    if any(entry.settings.get("consistency") for entry in entries):  # the others are baselines
        for entry in entries:
            if entry.settings.get("consistency") == 0:
                entry.settings.update(references=None, first_to_last=False)
    return entries


def _parse(label: str, task: str, shared: Mapping[str, Any]) -> Entry:
    name, *parts = label.split(":")
    if name not in NAMES:
        near = difflib.get_close_matches(name, NAMES) or NAMES
        raise ValueError(f"unknown model {name!r}; try {', '.join(near)}")
    options, settings = (
        ({}, {}) if name in classical.NAMES else (models.defaults(name), dict(SETTINGS[task]))
    )
    if task == "node" and _NODE_MODEL.keys() <= options.keys():
        options |= _NODE_MODEL
    if task == "link" and name in classical.NAMES:
        raise ValueError(f"{name} classifies graphs, and does not predict links")
    if (task, name) == ("link", "id-gnn-full"):
        settings["disjoint"] = 0.3  # or it would only learn to see the edge that it is asked about
    known = options | settings
    chosen = known | dict(shared) | dict(_parse_option(label, part, known) for part in parts)
    return Entry(label, name, *({key: chosen[key] for key in own} for own in (options, settings)))


def _parse_option(label: str, part: str, known: Mapping[str, Any]) -> tuple[str, Any]:
    key, equals, text = part.partition("=")
    if (key := key.replace("-", "_")) not in known:
        raise ValueError(
            f"{label}: there is no option {key!r}; it has {', '.join(known) or 'none'}"
        )
    kind = int if known[key] is None else type(known[key])
    try:
        return key, _TRUTH[text if equals else "true"] if kind is bool else kind(text)
    except (KeyError, ValueError):
        raise ValueError(f"{label}: {key} must be of type {kind.__name__}, not {text!r}") from None
