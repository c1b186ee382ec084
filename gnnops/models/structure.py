"""What a model computes from its graphs, declared once."""

import hashlib
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple

from torch import Tensor

from gnnops.data import Batch, Dataset


class Cost(NamedTuple):
    """The rows that a model works on, by which its batches are cut and its memory is checked.

    Attributes:
        rows: their number for each graph of a batch, in float64, as it may be huge.
        vectors: how many hidden vectors a training step holds for each row.
        unit, advice: what a refusal calls the rows, and what it suggests.
    """

    rows: Callable[[Batch], Tensor]
    vectors: float
    unit: str = "rows"
    advice: str = ""


@dataclass(frozen=True)
class Structure:
    """`compute(batch)` becomes the attribute `name` of every batch that the model sees.

    Attributes:
        compute: a function, or a `functools.partial` of one with its settings.
        level: "graph", "node", "edge" or "pair", if the result is a tensor with a row for each of
            those. It is then computed once and kept with the data set, unless that is mapped. With
            None it is built for each batch, and may be anything; the items of a dict become
            attributes each.
        check: raises for graphs that the model cannot take.
    """

    name: str
    compute: Callable[[Batch], Any]
    level: str | None = None
    cost: Cost | None = None
    check: Callable[[Batch], object] | None = None
    key: str = field(init=False)  # equal for two that compute the same

    def __post_init__(self) -> None:
        digest = hashlib.blake2b(_identity(self.compute).encode(), digest_size=8)
        object.__setattr__(self, "key", digest.hexdigest())

    def add_to(self, data: Dataset) -> Dataset:
        if self.check is not None:
            for piece in data.manageable():
                self.check(piece.whole)
        if self.level is None or data.mapped:
            data = data.with_step(self.name, partial(_attributes, self.name, self.compute))
        else:
            data = data.with_field(self.name, self.compute(data.whole), self.level)
        return data.replaced(built=data.built | {self.name: self.key})

    def extend(self, batch: Batch) -> Batch:
        if self.check is not None:
            self.check(batch)
        built = (batch.built or {}) | {self.name: self.key}
        return batch.extended(**_attributes(self.name, self.compute, batch), built=built)


def _attributes(name: str, compute: Callable[[Batch], Any], batch: Batch) -> dict[str, Any]:
    found = compute(batch)
    return found if isinstance(found, dict) else {name: found}


def _identity(function: Any) -> str:
    """A closure or a method may hold settings that nothing shows, so it equals no other."""
    if isinstance(function, partial):
        return repr([_identity(function.func), function.args, function.keywords])
    named = isinstance(function, FunctionType) and "<" not in function.__qualname__
    return f"{function.__module__}:{function.__qualname__}" if named else uuid.uuid4().hex
