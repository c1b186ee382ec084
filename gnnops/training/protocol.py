"""How a comparison divides its data."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from gnnops.data import Dataset
from gnnops.training.checkpoint import data_digest
from gnnops.training.entries import Entry
from gnnops.training.links import link_split
from gnnops.training.splits import Split, checked, default_kind, has_split, has_target, make_splits
from gnnops.training.tasks import level_of, targets_of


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
            # Every model asks for the same ones, and scaffolds take seconds to find.
            for_seed = cache(lambda seed: make_splits(data, kind, folds, seed, **shares))
            return Protocol(data, task, name, lambda seed, _: for_seed(seed))
        if folds is not None or shares:
            raise ValueError("a list of splits takes neither folds nor shares")
        own = [split] if isinstance(split, Split) else list(split)
        own = [checked(one, len(targets_of(data))) for one in own]
        return Protocol(data, task, f"{len(own)} given split(s)", lambda *_: own)

    @cached_property
    def digest(self) -> str:
        return data_digest(self.data)

    def notes(self, first: Any) -> Iterator[str]:
        """What a reader of the results should know, given the first split."""
        data = self.data
        if self.task == "link":
            return
        if has_split(data) and "given" not in self.name:
            yield f"the data's own split is set aside for {self.name}"
        if self.task == "graph" and (unused := int((~has_target(data)).sum())):
            yield f"{unused} graph(s) have no target, and are in no part"
        if data.origin and data.origin.key == "smiles" and (rows := data.field("row")) is not None:
            train, _, test = ([data.origin.names[i] for i in rows[ids].tolist()] for ids in first)
            if repeated := len(set(test) & set(train)):
                yield (
                    f"{repeated} test SMILES are in the training part too, which flatters the "
                    "scores; a scaffold split or a group column keeps them together"
                )
