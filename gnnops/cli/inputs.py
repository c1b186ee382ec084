"""The arguments that the commands share: how data is read, and the device."""

import argparse
import sys
from collections.abc import Iterable
from typing import Any

import torch

from gnnops import data, diagnostics
from gnnops.training.distributed import own_device

_READING: dict[str, dict[str, Any]] = {
    "target": {"metavar": "COLUMNS", "help": "a table's target columns, between commas"},
    "target-kind": {"choices": data.TARGET_KINDS, "help": "if the values leave a doubt"},
    "columns": {
        "metavar": "NAME=ROLE",
        "help": f"what columns are, between commas; the roles: {', '.join(data.ROLES)}",
    },
    "skip-bad": {"action": "store_true", "help": "leave out rows that cannot be read"},
    "directed": {"action": "store_true", "help": "take the file's edges as they are listed"},
    "labels": {"metavar": "FILE", "help": "for an edge list: each node's id and class"},
    "features": {"metavar": "FILE", "help": "for an edge list: each node's id and features"},
    "normalize": {"action": "store_true", "help": "in one graph, each node's features sum to 1"},
    "no-attributes": {"action": "store_true", "help": "use only the labels of nodes and edges"},
    "random-features": {"type": int, "metavar": "WIDTH", "help": "noise in place of node features"},
}
READING = tuple(_READING)


def add_data(
    parser: argparse.ArgumentParser, meaning: str = "a file, a folder, or a name such as NCI1"
) -> None:
    parser.add_argument("data", metavar="DATA", help=meaning)
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: cuda if there is one)")


def add_reading(parser: Any, *names: str) -> None:
    for name in names:
        parser.add_argument(f"--{name}", **_READING[name])


def device(name: str | None) -> torch.device:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    known = ["cpu", *(["cuda", *gpus] if gpus else [])]
    if name not in (None, *known):
        raise ValueError(f"there is no device {name} here; choose from {', '.join(known)}")
    chosen = torch.device(name or ("cuda" if gpus else "cpu"))
    if chosen.type == "cpu" or not (problem := diagnostics.problem_on(own_device(chosen))):
        return chosen
    if name is not None:
        raise RuntimeError(problem)
    show_notes([f"using the CPU, as {problem}"])
    return torch.device("cpu")


def read(source: str, task: str, options: argparse.Namespace, **more: Any) -> data.Dataset:
    flags = {name: getattr(options, name, None) for name in (n.replace("-", "_") for n in READING)}
    given = {name: one for name, one in flags.items() if one is not None and one is not False}
    for name in (
        ("labels", "features", "normalize") if task == "graph" else ("skip_bad", "target_kind")
    ):
        if name in given:
            raise ValueError(f"--{name.replace('_', '-')} does not go with a {task} task")
    width, labels_only = given.pop("random_features", None), given.pop("no_attributes", False)
    # Links have no classes to predict, so a column of the nodes that would hold them is a feature.
    given["targets"] = given.pop("target", [] if task == "link" and "like" not in more else None)
    found = (data.load if task == "graph" else data.load_graph)(source, **given | more)
    found = data.without_attributes(found) if labels_only else found
    return found if width is None else data.with_random_features(found, width, options.seed)


def show_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(f"note: {note}", file=sys.stderr)
