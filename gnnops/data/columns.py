"""A column of values, with each distinct one stored once."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
TRUTH = {"true": 1, "yes": 1, "false": 0, "no": 0}
FLOAT32_MAX = float(np.finfo(np.float32).max)


class Column(NamedTuple):
    """Row i holds `values[codes[i]]`, so that work on values is done once for each."""

    name: str
    values: list[Any]
    codes: Integers

    @classmethod
    def of(cls, name: str, cells: Iterable[Hashable]) -> "Column":
        number: dict[Any, int] = defaultdict(itertools.count().__next__)
        codes = np.fromiter(map(number.__getitem__, cells), np.int64)
        return cls(name, list(number), codes)

    @classmethod
    def of_array(cls, name: str, cells: NDArray[Any]) -> "Column":
        """NaN becomes None."""
        values, codes = np.unique(cells, return_inverse=True)
        return cls(name, [value if value == value else None for value in values.tolist()], codes)

    def map(self, function: Callable[[Any], Hashable]) -> "Column":
        merged = Column.of(self.name, map(function, self.values))
        return merged._replace(codes=merged.codes[self.codes])

    def array(self, function: Callable[[Any], Any], dtype: Any) -> NDArray[Any]:
        """`function` of each row's value."""
        return np.fromiter(map(function, self.values), dtype, len(self.values))[self.codes]

    def positions(self, values: Sequence[Hashable]) -> Integers:
        """Where in `values` each row's value is, or -1."""
        number = dict(zip(values, itertools.count()))
        return self.array(lambda value: number.get(value, -1), np.int64)

    def faults(self, fault: Callable[[Any], str | None]) -> list[tuple[int, Any]]:
        """The rows whose value has a fault, with that value."""
        rows = np.flatnonzero(self.array(lambda value: fault(value) is not None, np.bool_))
        return [(row, self.values[self.codes[row]]) for row in rows.tolist()]

    def take(self, rows: Any) -> "Column":
        """These rows, and only the values that they hold."""
        codes = self.codes[rows]
        used = np.bincount(codes, minlength=len(self.values)) > 0
        values = list(itertools.compress(self.values, used.tolist()))
        return Column(self.name, values, (used.cumsum() - 1)[codes])

    def present(self) -> list[Any]:
        return [value for value in self.values if value is not None]

    def is_binary(self) -> bool:
        return all(value in (0, 1) for value in self.present())

    def floats(self) -> NDArray[np.float64]:
        """NaN where a value is missing or has a `number_fault`."""
        return self.array(lambda v: np.nan if v is None or number_fault(v) else v, np.float64)


def sorted_values(values: Iterable[Any]) -> tuple[Any, ...]:
    """In an order that does not depend on the order given."""
    values = list(values)
    try:
        return tuple(sorted(values))
    except TypeError:
        return tuple(sorted(values, key=repr))


def number_fault(value: Any) -> str | None:
    if not isinstance(value, (int, float)):
        return None if value is None else "which is not a number"
    return None if abs(value) <= FLOAT32_MAX else "which is not a finite float32"


def spelling(value: Any) -> str:
    """The same for the values that one cell may become, such as "yes" and 1."""
    return str(TRUTH.get(str(value).lower(), value))
