"""Batches from a packed data set."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from gnnops.data.batch import Batch
from gnnops.data.dataset import Dataset


class Loader:
    """Yields each graph once an epoch. A batch takes microseconds, so there are no workers.

    Args:
        batch_size: the most graphs in a batch.
        shuffle: draw a new order for each epoch, from `generator` or else PyTorch's global one.
        max_cost: the most that a batch may cost, by `data.costs`: nodes, or the tuples or runs of
            a prepared data set, which brings its own default. A costlier graph goes alone.
        drop_last: leave out a last batch of fewer than `batch_size` graphs.
        ids: the positions of the graphs to load; by default, all.
    """

    def __init__(
        self,
        data: Dataset,
        batch_size: int = 32,
        shuffle: bool = False,
        *,
        max_cost: int | None = None,
        drop_last: bool = False,
        generator: torch.Generator | None = None,
        ids: Tensor | None = None,
    ) -> None:
        if not isinstance(data, Dataset):
            raise TypeError(f"data must come from gnnops.data.load, but is a {type(data).__name__}")
        for name, limit in (("batch_size", batch_size), ("max_cost", max_cost)):
            if limit is not None and limit < 1:
                raise ValueError(f"{name} must be at least 1, not {limit}")
        self.data, self.batch_size, self.shuffle = data, batch_size, shuffle
        self.max_cost = max_cost or data.max_cost or math.inf
        self.drop_last, self.generator, self.ids = drop_last, generator, ids
        self._next: Sequence[Tensor] | None = None

    def __len__(self) -> int:
        """The number of batches in the next epoch, which under `max_cost` depends on its order."""
        if self._next is None:
            self._next = self.draw()
        return len(self._next)

    def __iter__(self) -> Iterator[Batch]:
        batches, self._next = self._next or self.draw(), None
        yield from map(self.data.batch, batches)

    def draw(self) -> Sequence[Tensor]:
        """The positions of the graphs in each batch of a new epoch."""
        count = len(self.data if self.ids is None else self.ids)
        order = (
            torch.randperm(count, generator=self.generator) if self.shuffle else torch.arange(count)
        )
        order = order if self.ids is None else self.ids[order]
        sizes: list[int] = []
        total = 0
        for cost in self.data.costs[order].tolist():
            if not sizes or sizes[-1] == self.batch_size or total + cost > self.max_cost:
                sizes.append(0)
                total = 0
            sizes[-1] += 1
            total += cost
        short = self.drop_last and bool(sizes) and sizes[-1] < self.batch_size
        return order.split(sizes)[: len(sizes) - short]
