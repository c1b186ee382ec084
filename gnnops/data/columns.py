"""A column of values, and what the text of a cell means."""

import itertools
import operator
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]

NUMBER = r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|nan|inf|infinity)"
_NUMBER = re.compile(NUMBER, re.IGNORECASE | re.ASCII)
_NUMBER_LIKE = re.compile(r"[<>≤≥~=$€£(' ]*[-+−]?[.,]?\d")
_WHOLE_ID = re.compile(r"(0|-?[1-9]\d{0,17})(?:[.,]0+)?", re.ASCII)
_SCIENTIFIC_ID = re.compile(r"\d(?:\.(\d+))?[eE]\+(0\d|1[0-4])", re.ASCII)
# In any column. "Na" is an element, and "none" or "-" may be a class.
_MISSING = {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "NULL", "null", r"\N"}
_MISSING_NUMBER = {"na", "n/a", "n.a.", "nd", "n.d.", "none", "null", "missing", *"-–—?."}
_TRUTH = {"true": 1, "yes": 1, "false": 0, "no": 0}
_FLOAT32_MAX = float(np.finfo(np.float32).max)


class Column(NamedTuple):
    """Row i holds `values[codes[i]]`, so that work on values is done once for each."""

    name: str
    values: list[Any]
    codes: Integers

    @classmethod
    def of(cls, name: str, cells: Iterable[Hashable]) -> "Column":
        number = numbering()
        codes = np.fromiter(map(number.__getitem__, cells), np.int64)
        return cls(name, list(number), codes)

    def map(self, function: Callable[[Any], Hashable]) -> "Column":
        mapped = list(map(function, self.values))
        if all(map(operator.is_, mapped, self.values)):
            return self
        merged = Column.of(self.name, mapped)
        return merged._replace(codes=merged.codes[self.codes])

    def array(self, function: Callable[[Any], Any], dtype: Any) -> NDArray[Any]:
        """`function` of each row's value."""
        return np.fromiter(map(function, self.values), dtype, len(self.values))[self.codes]

    def rows(self, condition: Callable[[Any], bool]) -> list[int]:
        return np.flatnonzero(self.array(condition, np.bool_)).tolist()

    def take(self, rows: NDArray[Any]) -> "Column":
        """These rows, and only the values that they hold."""
        codes = self.codes[rows]
        used = np.bincount(codes, minlength=len(self.values)) > 0
        values = [self.values[code] for code in np.flatnonzero(used).tolist()]
        return Column(self.name, values, (used.cumsum() - 1)[codes])

    def cell(self, row: int) -> Any:
        return self.values[self.codes[row]]

    def cells(self) -> list[Any]:
        return [self.values[code] for code in self.codes.tolist()]

    def present(self) -> list[Any]:
        return [value for value in self.values if value is not None]

    def is_numeric(self) -> bool:
        """Whether most cells hold numbers, or what was meant as one, such as ">10" or "5 nM"."""
        return bool(self.array(_vote, np.int64).sum() >= 0)

    def is_binary(self) -> bool:
        return all(value in (0, 1) for value in self.present())

    def is_naming(self) -> bool:
        """Whether it holds text that differs in every row."""
        filled = self.array(lambda value: value is not None, np.bool_).sum()
        return len(self.present()) == filled > 1 and not self.is_numeric()

    def has_fractions(self) -> bool:
        return any(isinstance(value, float) and not value.is_integer() for value in self.values)

    def numbers(self) -> "Column":
        """With the further spellings of a missing number, and of 0 and 1, understood."""
        return self.map(_as_number)

    def floats(self) -> NDArray[np.float32]:
        """NaN where a value is missing or has a `number_fault`."""
        return self.array(lambda v: np.nan if v is None or number_fault(v) else v, np.float32)


def numbering() -> dict[Any, int]:
    """Gives each new key the next number, without a step in Python."""
    return defaultdict(itertools.count().__next__)


def sorted_values(values: Iterable[Any]) -> tuple[Any, ...]:
    """In an order that does not depend on the order given."""
    values = list(values)
    try:
        return tuple(sorted(values))
    except TypeError:
        return tuple(sorted(values, key=repr))


def positions(column: Column, values: Sequence[Hashable]) -> Integers:
    """Where in `values` each row's value is, or -1."""
    return locator(values)(column)


def locator(values: Sequence[Hashable]) -> Callable[[Column], Integers]:
    """`positions`, for several columns."""
    number = dict(zip(values, itertools.count()))

    def locate(column: Column) -> Integers:
        found = map(number.get, column.values, itertools.repeat(-1))
        return np.fromiter(found, np.int64, len(column.values))[column.codes]

    return locate


def repeats(keys: Integers) -> Integers:
    """The rows whose key an earlier row has too."""
    order = np.argsort(keys, kind="stable")
    return np.sort(order[1:][np.diff(keys[order]) == 0])


def number_fault(value: Any) -> str | None:
    if value is None:
        return None
    if not isinstance(value, (int, float)):
        return "which is not a number"
    return None if abs(value) <= _FLOAT32_MAX else "which is not a finite float32"


def parse_value(text: str) -> Hashable:
    """None, an int, a float or the text, whatever else the column holds: "6.0" is always 6."""
    if text in _MISSING:
        return None
    if not _NUMBER.fullmatch(plain := text.replace("−", "-")):
        return text
    number = float(plain)
    if number != number:
        return None
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def parse_id(text: str) -> int | str | None:
    """As `parse_value`, but "007" is not 7, "1.10" is not "1.1", and "NA" is a name."""
    if whole := _WHOLE_ID.fullmatch(text):
        return int(whole[1])
    # As NumPy and R write them, but not as a spreadsheet does, which rounds digits away.
    if (parts := _SCIENTIFIC_ID.fullmatch(text)) and float(text).is_integer():
        digits = (parts[1] or "").rstrip("0")
        if len(digits) < 4 or len(parts[1]) >= int(parts[2]):
            return int(float(text))
    return text or None


def parse_ids(column: Column) -> Column:
    """Among whole numbers, "NA" is no name but a missing id."""
    with suppress(ValueError):  # the usual case, at a fifth of the time
        numbers = list(map(int, column.values))
        plain = all(map(operator.eq, map(str, numbers), column.values))
        if plain and max(map(abs, numbers), default=0) < 10**18:
            return column._replace(values=numbers)
    column = column.map(parse_id)
    if all(isinstance(value, int) or is_missing(value) for value in column.values):
        return column.map(lambda value: None if is_missing(value) else value)
    return column


def is_missing(value: Any) -> bool:
    return value is None or value in _MISSING


def _as_number(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return None if value.lower() in _MISSING_NUMBER else _TRUTH.get(value.lower(), value)


def _vote(value: Any) -> int:
    value = _as_number(value)
    if isinstance(value, str):
        return 1 if _NUMBER_LIKE.match(value) else -1
    return 0 if value is None else 1 if isinstance(value, (int, float)) else -1
