"""How a comparison divides its data and scores its models."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch

from gnnops.data import Dataset
from gnnops.training import splits
from gnnops.training.experiments.report import Run, Summary
from gnnops.training.links import link_split
from gnnops.training.splits import Split
from gnnops.training.store.checkpoints import data_digest
from gnnops.training.tasks import LINKS, Task, level_of, targets_of, task_of


@dataclass
class Protocol:
    """`rules` is 1 in a folder that was begun in format 1, whose splits and metrics it keeps."""

    data: Dataset
    level: str
    split: Any
    folds: int | None
    shares: dict[str, float | None]
    seeds: Sequence[int]
    metric: str | None
    positive: Any
    rules: int
    _drawn: dict[Any, Sequence[Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        data, test = self.data, self.shares["test"]
        if self.rules == 1 and self.level != "link":
            self.data, classes = data.replaced(metric=None), data.schema.classes or ()
            self.positive = (
                classes[1] if self.positive is None and len(classes) == 2 else self.positive
            )
        if self.level == "link":
            if self.split not in (None, "random", "given") or self.folds is not None:
                raise ValueError(
                    "links are split at random or as given, with no folds; use repeats"
                )
            given = data.field("edge_split") is not None and test is None and self.rules > 1
            self.split = self.split or ("given" if given else "random")
        elif self.level == "node" and level_of(data) != "node":
            raise ValueError(f"{data.name}: the nodes have no classes")
        elif self.split is None:
            self.split = splits.default_kind(data, self.folds, test)
        elif not isinstance(self.split, str):
            if self.folds is not None or any(self.shares.values()):
                raise ValueError("a list of splits takes neither folds nor shares")
            own = [self.split] if isinstance(self.split, Split) else self.split
            self.split = [splits.checked(one, len(targets_of(data))) for one in own]

    @cached_property
    def task(self) -> Task:
        links = self.level == "link"
        return LINKS.by(self.metric) if links else task_of(self.data, self.metric, self.positive)

    @cached_property
    def digest(self) -> str:
        return data_digest(self.data)

    @property
    def name(self) -> str:
        name = f"{self.split} split" if self.folds is None else f"{self.folds} {self.split} folds"
        name = name if isinstance(self.split, str) else f"{len(self.split)} given split(s)"
        return name + f", {len(self.seeds)} times" * (len(self.seeds) > 1)

    def splits(self, seed: int, disjoint: float = 0.0) -> Sequence[Any]:
        """They are drawn once, as every model asks for the same."""
        if not isinstance(self.split, str):
            return self.split
        if (key := (seed, disjoint)) not in self._drawn:
            data, shares = self.data, self.shares
            self._drawn[key] = (
                [link_split(data, seed, **shares, disjoint=disjoint, given=self.split == "given")]
                if self.level == "link"
                else splits.make_splits(
                    data, self.split, self.folds, seed, **shares, rules=self.rules
                )
            )
        return self._drawn[key]

    def baseline(self) -> Summary:
        """What answers the same for everything: the training part's shares, or its mean."""
        task, runs = self.task, []
        for split in (one for seed in self.seeds for one in self.splits(seed)):
            if self.level == "link":
                sizes = [
                    torch.tensor([a.size(1), b.size(1)]) for a, b in (split[2::2], split[3::2])
                ]
                held = [torch.tensor([[1.0], [0.0]]).repeat_interleave(own, 0) for own in sizes]
                answer = torch.zeros(1)
            else:
                y, *held = (targets_of(self.data)[ids] for ids in split)
                if classes := self.data.schema.classes:
                    answer = y[y >= 0].bincount(minlength=len(classes)).add(1e-9).log()
                else:
                    answer = y.nanmean(0).nan_to_num() - 0.5 * self.data.schema.multilabel
            validation, test = (task.scores(answer.expand(len(y), -1), y) for y in held)
            runs.append(Run(validation[task.metric], test[task.metric], test, 0.0, 0))
        kind = "chance" if self.level == "link" else "mean" if task.sign < 0 else "majority class"
        return Summary.of(f"baseline: {kind}", {}, runs)

    def notes(self) -> Iterator[str]:
        """What a reader of the results should know."""
        data, drawn = self.data, isinstance(self.split, str) and self.split != "given"
        if (
            drawn
            and data.field({"graph": "split", "node": "node_split"}.get(self.level, "edge_split"))
            is not None
        ):
            yield f"the data's own split is set aside for {self.name}"
        if self.rules == 1:
            yield "the folder was begun in format 1, so it keeps that format's splits and metric"
        if self.level == "link":
            if unused := [n for n in ("split", "group") if data.field(f"node_{n}") is not None]:
                yield f"the nodes' {' and '.join(unused)} cannot decide how links are split"
            return
        if self.task.metric == "ap" and self.task.positive is not None:
            name = (data.schema.classes or ())[self.task.positive]
            yield f"AP is that of the class {name!r}; positive= (--positive) chooses"
        if self.level == "graph" and (count := int((~splits.has_target(data)).sum())):
            yield f"{count} graph(s) have no target, and are in no part"
        if self.split == "scaffold" and self.folds is None and len(self.seeds) > 1:
            yield "every repeat has the same scaffold split; random-scaffold draws new ones"
        if (not drawn or self.rules == 1) and (equal := splits.molecules(data)) is not None:
            train, _, test = (equal[ids] for ids in self.splits(self.seeds[0])[0])
            if count := int(torch.isin(test, train).sum()):
                what = f"{count} test molecule(s) are in the training part too"
                yield f"{what}, which flatters the scores"
