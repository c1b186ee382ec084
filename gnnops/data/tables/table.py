"""Where files, spreadsheets and frames meet: Arrow columns of text, which are typed on demand."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gnnops._extras import require
from gnnops.data.columns import FLOAT32_MAX, Column, Integers, number_fault
from gnnops.data.errors import DataError, describe, listing
from gnnops.data.request import Request
from gnnops.data.schema import key_of
from gnnops.data.tables import cells

pa, pc = require("pyarrow", "tables"), require("pyarrow.compute", "tables")


@dataclass
class Table:
    """Faults of single rows gather in `problems`, to be reported together."""

    where: str
    columns: dict[str, Any]
    lines: Integers
    unit: str = "line"
    problems: dict[int, str] = field(default_factory=dict)
    headed: bool = True
    semicolons: bool = False

    @staticmethod
    def of(where: str, names: Iterable[Any], columns: Iterable[Any], lines: Any = None) -> "Table":
        """From Arrow arrays of any type, or lists."""
        texts = named(where, names, map(_as_text, columns))
        rows = np.arange(1, 1 + max(map(len, texts.values()), default=0))
        return Table(where, texts, rows, "row") if lines is None else Table(where, texts, lines)

    def __len__(self) -> int:
        return len(self.lines)

    def listed(self) -> str:
        return listing(list(self.columns))

    def sound(self) -> NDArray[np.bool_]:
        """Which rows have no problem so far."""
        return np.bincount(np.fromiter(self.problems, np.int64), minlength=len(self)) == 0

    def report(self, row: Any, cause: str) -> None:
        self.problems.setdefault(int(row), f"{self.unit} {self.lines[row]}: {cause}")

    def refuse(self, name: str, bad: Any, fault: str) -> None:
        """Reports the rows that `bad` marks."""
        for row in np.flatnonzero(np.asarray(bad)):
            text = self.columns[name][row].as_py()
            self.report(row, describe(name, None if text in cells.MISSING else text, fault))

    def check(self, column: Column, fault: Callable[[Any], str | None]) -> None:
        for row, value in column.faults(fault):
            self.report(row, describe(column.name, value, fault(value)))

    def require_sound(self, rows: Iterable[int] | None = None) -> None:
        """For problems that leaving out a graph would not mend."""
        problems = self.problems if rows is None else {row: self.problems[row] for row in rows}
        Request().settle(self.where, problems, len(self), "rows")

    def texts(self, name: str) -> Column:
        found = self.columns[name].dictionary_encode()
        return Column(name, found.dictionary.to_pylist(), np.asarray(found.indices, np.int64))

    def values(self, name: str) -> Column:
        """The cells as None, numbers or text. Bad rows are None, so that they sway no choice."""
        column = self.texts(name)
        if self.problems:
            codes = np.where(self.sound(), column.codes, len(column.values))
            column = Column(name, [*column.values, ""], codes).take(slice(None))
        commas = [
            text for text in column.values if "," in text and cells.WITH_COMMA.fullmatch(text)
        ]
        decimal = not all(map(cells.DECIMALS_OR_THOUSANDS.fullmatch, commas)) or (
            self.semicolons and not any("." in text for text in column.values)
        )
        mark = "." if decimal else ","
        for code, text in enumerate(column.values if commas else ()):
            if mark in text and cells.DECIMALS_OR_THOUSANDS.fullmatch(text):
                raise DataError(
                    f"{self.where}, {self.unit} {self.lines[np.argmax(column.codes == code)]}: in "
                    f"{name}, the {mark!r} of {text} may mark decimals or thousands; write the "
                    "numbers with decimal points and nothing between thousands"
                )
        return column.map(lambda text: cells.parse_value(text, decimal))

    def plain_numbers(self, name: str) -> NDArray[np.float64] | None:
        """The column, if Arrow finds a finite number in every cell."""
        numbers = _cast(self.columns[name], pa.float64())
        return None if numbers is None or not (abs(numbers) <= FLOAT32_MAX).all() else numbers

    def attribute(self, name: str, or_category: bool = True) -> NDArray[np.float64]:
        """Numbers, of which every row must have one."""
        if (numbers := self.plain_numbers(name)) is not None:
            return numbers
        column, advice = (
            cells.as_numbers(self.values(name)),
            f" (--columns {name}=category)" * or_category,
        )
        self.check(column, lambda v: "" if v is None else (f := number_fault(v)) and f + advice)
        return column.floats()

    def ids(self, name: str, required: bool = True) -> Any:
        """An Arrow array of int64 or of text, in which "7.0" is 7, and a gap is null."""
        texts = self.columns[name]
        if (numbers := _cast(texts, pa.int64())) is not None and numbers.min(initial=0) >= 0:
            zeros = pc.binary_length(texts.filter(pc.starts_with(texts, "0")))
            if (np.asarray(zeros) == 1).all():  # else "007" would be 7
                return pa.array(numbers)
        initials = pc.binary_slice(texts.view(pa.large_binary()), 0, 1).view(texts.type)
        if pc.all(pc.ascii_is_alpha(initials)).as_py() and texts[0].as_py() not in cells.MISSING:
            return texts  # all are names
        column = self.texts(name).map(lambda text: str(cells.parse_id(text)))
        whole = all(cells.is_whole(text) or text in cells.MISSING for text in column.values)
        gaps = cells.MISSING if whole else {""}  # among whole numbers, "NA" is no name
        found = pa.array([None if text in gaps else text for text in column.values], texts.type)
        found = found.take(column.codes)
        rounded = pc.match_substring_regex(found, cells.ROUNDED_ID).fill_null(False)
        self.refuse(name, rounded, "which has lost digits; save such ids as text")
        self.refuse(name, found.is_null() if required else [], "")
        return found


def named(where: str, names: Iterable[Any], columns: Iterable[Any]) -> dict[str, Any]:
    names = [str(name).strip() or f"Unnamed: {number}" for number, name in enumerate(names)]
    for key, count in Counter(map(key_of, names)).most_common(1):
        if count > 1:
            raise DataError(f"{where}: two columns are named {key}")
    return dict(zip(names, columns, strict=True))


def alike(*ids: Any) -> list[Any]:
    """Columns of ids in one type."""
    mixed = len({column.type for column in ids}) > 1
    return [column.cast(pa.large_string()) if mixed else column for column in ids]


def locate(ids: Any, among: Any) -> Integers:
    """The first position of each id in `among`, or -1."""
    return np.asarray(pc.index_in(*alike(ids, among), skip_nulls=True).fill_null(-1), np.int64)


def _cast(texts: Any, kind: Any) -> Any:
    with suppress(pa.ArrowInvalid):
        texts[:64].cast(kind)  # failing is slow
        return np.asarray(texts.cast(kind))
    return None


def _as_text(column: Any) -> Any:
    if not isinstance(column, list):
        column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        with suppress(pa.ArrowException):
            return pc.utf8_trim_whitespace(column.cast(pa.large_string())).fill_null("")
        column = column.to_pylist()
    words = (" ".join(map(str, cell)) if isinstance(cell, list) else cell for cell in column)
    return pa.array(
        ["" if cell is None else str(cell).strip() for cell in words], pa.large_string()
    )
