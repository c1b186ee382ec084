"""The arguments that `train` and `predict` share: the data and the device."""

import argparse
import dataclasses
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from gnnops import data


def add_data(parser: argparse.ArgumentParser) -> Any:
    known = ", ".join(data.GENERATORS)
    parser.add_argument(
        "data", metavar="DATA", help=f"a file, a folder, or a name: NCI1, Cora, {known}, ..."
    )
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: cuda if there is one)")
    group = parser.add_argument_group("reading the data")
    group.add_argument(
        "--features", metavar="FILE", help="for an edge list: an id and its features on each line"
    )
    return group


def device(name: str | None) -> torch.device:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    known = ["cpu", *(["cuda", *gpus] if gpus else [])]
    if name not in (None, *known):
        raise ValueError(f"there is no device {name} here; choose from {', '.join(known)}")
    return torch.device(name or ("cuda" if gpus else "cpu"))


def read(source: str, task: str, reading: Mapping[str, Any], **given: Any) -> data.Dataset:
    """`reading` is what a saved model remembers; `given`, the further arguments of its reader."""
    given = {
        key: value
        for key, value in {**reading, **given}.items()
        if value is not None and value is not False
    }
    width, seed = given.pop("random_features", None), given.pop("seed", 0)
    if width is not None and "like" in given:
        given["like"] = dataclasses.replace(given["like"], node_attributes=0)
    labels_only = given.pop("no_attributes", False)
    others = ("labels", "features", "normalize") if task == "graph" else ("skip_bad", "target_kind")
    for name in others:
        if name in given:
            raise ValueError(f"--{name.replace('_', '-')} does not go with a {task} task")
    found = (data.load if task == "graph" else data.load_graph)(source, **given)
    if labels_only:
        found = data.without_attributes(found)
    return found if width is None else data.with_random_features(found, width, seed)


def show_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(f"note: {note}", file=sys.stderr)
