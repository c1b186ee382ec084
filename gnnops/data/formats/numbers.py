"""The files of bare numbers that TU, OGB and graph6 data sets have. NumPy reads them."""

import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gnnops.data.columns import FLOAT32_MAX, Column, Integers
from gnnops.data.errors import DataError
from gnnops.data.files import decode
from gnnops.data.tables.cells import NUMBER

_FIRST_ROW = re.compile(rf"^(?:[ \t]*{NUMBER}(?![^\s#]))+[ \t]*(?:#.*)?$", re.I | re.M)
_SEPARATED_OTHERWISE = re.compile(r'^[-+\d.,eE" ]*\d"? *[;\t] *"?[-+\d]', re.M)


class Numbers:
    """Empty lines, comments after `#` and text above the first row are passed over."""

    def __init__(self, where: str, content: bytes, ragged: bool = False) -> None:
        text = decode(where, content)
        if (";" in text or "\t" in text) and _SEPARATED_OTHERWISE.search(text):
            text = re.sub(r"(?<=\d),(?=\d)", ".", text)
        spaced = text.translate(str.maketrans(',;|"', "    "))
        start = first.start() if (first := _FIRST_ROW.search(spaced)) else len(text)
        self.where, self.text, self.above = where, spaced[start:], text[:start].split("\n")[:-1]
        self.values: NDArray[Any] = np.empty((0, 1))
        try:
            if self.text and not ragged:
                self.values = np.loadtxt(io.StringIO(self.text), ndmin=2)
        except ValueError:
            width = len(next(self.rows())[1])
            for row, (_, cells) in enumerate(self.rows()):
                for cell in (c for c in cells if not re.fullmatch(NUMBER, c, re.I | re.ASCII)):
                    raise self.error(f"{cell[:40]!r} is not a number", row) from None
                if len(cells) != width:
                    cause = f"{len(cells)} value(s), not {width}; the file may be cut off"
                    raise self.error(cause, row) from None
            raise self.error("it is not a table of numbers") from None

    def __len__(self) -> int:
        return len(self.values)

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """The line number and the cells of each."""
        lines = enumerate(self.text.split("\n"), len(self.above) + 1)
        return ((number, cells) for number, line in lines if (cells := line.split("#")[0].split()))

    def error(self, cause: str, row: int | None = None) -> DataError:
        line = "" if row is None else f", line {next(islice(self.rows(), row, None))[0]}"
        return DataError(f"{self.where}{line}: {cause}")

    def require(self, good: NDArray[np.bool_], otherwise: str) -> None:
        for row, column in np.argwhere(~good)[:1]:
            raise self.error(f"{next(islice(self.rows(), row, None))[1][column]} {otherwise}", row)

    def integers(self, columns: int | None = None) -> Integers:
        if len(self) and columns not in (None, self.values.shape[1]):
            raise self.error(f"expected {columns} value(s) a line, found {self.values.shape[1]}", 0)
        whole = (self.values == np.rint(self.values)) & (abs(self.values) < 2**53)
        self.require(whole, "is not a whole number")
        return self.values.astype(np.int64).reshape(len(self), columns or self.values.shape[1])

    def floats(self) -> NDArray[np.float64]:
        self.require(abs(self.values) <= FLOAT32_MAX, "is not a finite float32")
        return self.values

    def labels(self, rows: Integers) -> list[Column]:
        return [Column.of_array("label", column) for column in self.integers()[rows].T]
