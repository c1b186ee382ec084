"""Text files of numbers, one row a line."""

import io
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gnnops.data.columns import NUMBER
from gnnops.data.errors import DataError
from gnnops.data.files import decode

_SEPARATORS = str.maketrans(',;|"', "    ")
_FIRST_ROW = re.compile(rf"^(?:[ \t]*{NUMBER}(?![^\s#]))+[ \t]*(?:#.*)?$", re.I | re.M)
_SEPARATED_OTHERWISE = re.compile(r'^[-+\d.,eE" ]*\d"? *[;\t] *"?[-+\d]', re.M)
_WHOLE_CELL = re.compile(r'(?:^|[\s,;|"])\d+(?:$|[\s,;|"])')
_DECIMAL_COMMA = re.compile(r"(?<=\d),(?=\d)")


@dataclass
class Table:
    """The numbers in a file, which can still name the line of a row."""

    where: str
    values: NDArray[Any]
    text: str
    skipped: list[str]  # the lines of title and header

    def __len__(self) -> int:
        return len(self.values)

    def error(self, cause: str, row: int | None = None) -> DataError:
        line = "" if row is None else f", line {self._rows()[row][0]}"
        return DataError(f"{self.where}{line}: {cause}")

    def integers(self, columns: int | None = None) -> NDArray[np.int64]:
        if not len(self):
            return np.empty((0, columns or 1), np.int64)
        if columns not in (None, self.values.shape[1]):
            raise self.error(f"expected {columns} value(s) a line, found {self.values.shape[1]}", 0)
        whole = (self.values == np.rint(self.values)) & (np.abs(self.values) < 2**53)
        self.require(whole, "is not a whole number")
        return self.values.astype(np.int64)

    def floats(self) -> NDArray[np.float32]:
        self.require(np.abs(self.values) <= np.finfo(np.float32).max, "is not a finite float32")
        return self.values.astype(np.float32)

    def require(self, good: NDArray[np.bool_], otherwise: str) -> None:
        if not good.all():
            row, column = np.argwhere(~good)[0]
            raise self.error(f"{self._rows()[row][1][column]} {otherwise}", row)

    def require_header(self, expected: str) -> None:
        """A damaged first row would pass for a header, and be lost without a word."""
        above = "".join(self.skipped[-1:]).split("#")[0].strip()
        if _WHOLE_CELL.search(above):
            cause = f"{above[:40]!r} is not {expected}; if it is a header, start it with #"
            raise DataError(f"{self.where}, line {len(self.skipped)}: {cause}")

    def _rows(self) -> list[tuple[int, list[str]]]:
        lines = enumerate(self.text.split("\n"), len(self.skipped) + 1)
        return [(number, cells) for number, line in lines if (cells := line.split("#")[0].split())]

    def _diagnose(self) -> DataError:
        rows = self._rows()
        for row, (_, cells) in enumerate(rows):
            for cell in cells:
                if not re.fullmatch(NUMBER, cell, re.IGNORECASE | re.ASCII):
                    return self.error(f"{cell[:40]!r} is not a number", row)
            if len(cells) != len(rows[0][1]):
                hint = "; the file may be cut off" if row == len(rows) - 1 else ""
                cause = f"{len(cells)} value(s), but line {rows[0][0]} has {len(rows[0][1])}{hint}"
                return self.error(cause, row)
        return self.error("it is not a table of numbers")


def _unparsed(where: str, content: bytes) -> Table:
    text = decode(where, content)
    if (";" in text or "\t" in text) and _SEPARATED_OTHERWISE.search(text):
        text = _DECIMAL_COMMA.sub(".", text)
    original, text = text, text.translate(_SEPARATORS)
    first = _FIRST_ROW.search(text)
    start = first.start() if first else len(text)
    return Table(where, np.empty((0, 0)), text[start:], original[:start].split("\n")[:-1])


def read_table(where: str, content: bytes) -> Table:
    """Reads numbers between commas, semicolons, bars or spaces.

    Empty lines, comments after `#` and text above the first row are passed over.
    """
    table = _unparsed(where, content)
    if table.text:
        try:
            table.values = np.loadtxt(io.StringIO(table.text), ndmin=2)
        except ValueError:
            raise table._diagnose() from None
    return table


def read_rows(where: str, content: bytes) -> list[tuple[int, list[str]]]:
    """As `read_table`, for rows of any length: the line number and the cells of each."""
    return _unparsed(where, content)._rows()
