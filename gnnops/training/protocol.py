"""How a comparison divides its data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from gnnops.data import Dataset
from gnnops.training.entries import Entry
from gnnops.training.links import link_split
from gnnops.training.splits import Split, default_kind, make_splits
from gnnops.training.tasks import level_of


@dataclass(frozen=True)
class Protocol:
    data: Dataset
    task: str
    name: str
    splits: Callable[[int, Entry], Sequence[Any]]  # for a seed

    @staticmethod
    def of(data: Dataset, task: str, split: Any, folds: int | None, shares: Any) -> "Protocol":
        if task == "link":
            if split not in (None, "random") or folds is not None:
                raise ValueError("links are split at random, with no folds; use repeats")

            def links(seed: int, entry: Entry) -> list[Any]:
                return [link_split(data, seed, **shares, disjoint=entry.settings["disjoint"])]

            return Protocol(data, task, "random split", links)
        if task == "node" and level_of(data) != "node":
            raise ValueError(f"{data.name}: the nodes have no classes")
        if split is None or isinstance(split, str):
            kind = split or default_kind(data, folds, **shares)
            name = f"{kind} split" if folds is None else f"{folds} {kind} folds"
            return Protocol(
                data, task, name, lambda seed, _: make_splits(data, kind, folds, seed, **shares)
            )
        if folds is not None or shares:
            raise ValueError("a list of splits takes neither folds nor shares")
        own = [split] if isinstance(split, Split) else list(split)
        return Protocol(data, task, f"{len(own)} given split(s)", lambda *_: own)
