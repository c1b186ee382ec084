"""Text files of named columns: CSV with any separator, and lists between spaces."""

import csv
import io
import itertools
import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gnnops.data.columns import Column, Integers, numbering, parse_id, parse_ids, parse_value
from gnnops.data.errors import DataError
from gnnops.data.files import decode

Names = tuple[str, ...]
"""The keys that a column may have, the usual one first."""

_HEAD_LINES = 100
_CHUNK_ROWS = 256  # so few that the garbage collector never starts
_WITH_COMMA = re.compile(r"[-+−]?(?:\d*|\d{1,3}(?:[. '\xa0\u202f]\d{3})+),\d+(?:[eE][-+]?\d+)?")
_GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}(?:[, '\xa0\u202f]\d{3})+(?:\.\d+)?")
_EITHER = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")


def key_of(name: str) -> str:
    """A column's name without its letter case and its way of joining words."""
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


@dataclass
class Records:
    """The rows of a file. Faults of single rows gather in `problems`, to be reported together."""

    where: str
    delimiter: str
    columns: dict[str, Column]  # of text, by key
    lines: Integers
    rows: Integers  # the position of each among all rows of the file
    problems: dict[int, str]  # by that position; shared with every selection
    headed: bool = True
    _ids: dict[str, Column] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.rows)

    def find(self, names: Names) -> str | None:
        return next((name for name in names if name in self.columns), None)

    def take(self, rows: Any) -> "Records":
        columns = {key: column.take(rows) for key, column in self.columns.items()}
        return replace(self, columns=columns, lines=self.lines[rows], rows=self.rows[rows])

    def sound(self) -> Integers:
        """The rows that have no problem so far."""
        return np.flatnonzero(~np.isin(self.rows, np.fromiter(self.problems, np.int64)))

    def report(self, row: int, cause: str) -> None:
        self.problems.setdefault(int(self.rows[row]), f"line {self.lines[row]}: {cause}")

    def check(self, column: Column, fault: Callable[[Any], str | None]) -> None:
        """Reports each row whose value has a fault."""
        for row in column.rows(lambda value: fault(value) is not None):
            self.report(row, describe(column.name, column.cell(row), fault(column.cell(row))))

    def ids(self, key: str) -> Column:
        if key not in self._ids:
            self._ids[key] = column = parse_ids(self.columns[key])
            if None in column.values:
                self.check(column, lambda value: "" if value is None else None)
        return self._ids[key]

    def values(self, key: str) -> Column:
        """The cells as None, numbers or text."""
        column = self.columns[key]
        commas = [text for text in column.values if "," in text and _WITH_COMMA.fullmatch(text)]
        decimal = any(not _EITHER.fullmatch(text) for text in commas) or (
            bool(commas) and self.delimiter == ";" and not any("." in t for t in column.values)
        )
        if commas:
            mark = "." if decimal else ","
            for code, text in enumerate(column.values):
                if mark in text and _EITHER.fullmatch(text):
                    raise DataError(
                        f"{self.where}, line {self.lines[np.argmax(column.codes == code)]}: in "
                        f"{column.name}, the {mark!r} of {text} may mark decimals or thousands; "
                        "write the numbers with decimal points and nothing between thousands"
                    )

        def parse(text: str) -> Any:
            if decimal and _WITH_COMMA.fullmatch(text):
                return parse_value(re.sub(r"[.\s']", "", text).replace(",", "."))
            value = parse_value(text)
            if isinstance(value, str) and _GROUPED.fullmatch(text):
                return parse_value(re.sub(r"[,\s']", "", text))
            return value

        return column.map(parse)

    def listed(self) -> str:
        return listing([column.name for column in self.columns.values()])


def describe(name: str, value: Any, fault: str | None) -> str:
    if value is None:
        return f"{name} is missing"
    return f"{name} is {value[:40] if isinstance(value, str) else value!r}, {fault}"


def listing(items: Sequence[Any], most: int = 20) -> str:
    shown = ", ".join(" ".join(str(item).split()) for item in items[:most])
    return shown + (f" and {len(items) - most:,} more" if len(items) > most else "")


def read_records(where: str, content: bytes, *layouts: Sequence[Names]) -> Records:
    """The rows below the header that names all the columns of one of the `layouts`."""
    text = decode(where, content)
    found = _find_header(_head(text), layouts)
    if found is None:
        wanted = " or ".join(" + ".join(names[0] for names in layout) for layout in layouts)
        first = next((line.strip()[:60] for line in _head(text) if line.strip()), "")
        raise DataError(f"{where}: no header names the columns {wanted}; it starts {first!r}")
    line, delimiter, header = found
    return _parse(where, text, line + 1, delimiter, header, listed=False)


def read_list(where: str, content: bytes, ids: Sequence[Names]) -> Records:
    """Rows that start with these id columns, whether or not a header says so."""
    text = decode(where, content)
    head = _head(text)
    # Ids may be hashtags, which shows in rows further down than comments stand.
    tags = re.search(r"^[^#\n].*\n(?:.*\n)*?#\w|^#\w.*[,;\t]#\w", "".join(head), re.MULTILINE)
    other = re.compile(r"$|%|#(?!\w)" if tags else r"$|%|#(?!N/A|[A-Z/0]+[!?])")
    lines = [i for i, line in enumerate(head) if not other.match(line.strip(' \t,;|"\n'))]
    if any(line.startswith("%%MatrixMarket") for line in head):
        raise DataError(f"{where}: a Matrix Market file is no list; remove its banner and sizes")
    if not lines:
        raise DataError(f"{where}: there are no rows in its first {_HEAD_LINES} lines")
    if found := _find_header(head, [ids]):
        line, delimiter, header = found
        if all(len(_cells(head[i], delimiter)) != len(header) for i in lines if i < line):
            return _parse(where, text, line + 1, delimiter, header)

    last = head[lines[-1]]
    spaced = re.match(r" *\d+ +[-\d]", last)  # then a comma is a decimal one
    delimiter = next((mark for mark in "\t;|," if mark in last and not spaced), " ")
    rows = {i: _cells(head[i], delimiter) for i in lines}
    width = max(Counter(map(len, reversed(rows.values()))).most_common(1)[0][0], len(ids))
    numbered = [
        i
        for i, cells in rows.items()
        if len(cells) >= max(len(ids), 2)
        and all(isinstance(parse_id(cell), int) for cell in cells[: len(ids)])
    ]
    if numbered and len(numbered) * 2 > sum(i >= numbered[0] for i in lines):
        start = numbered[0]
    else:
        start = next((i for i in lines if len(rows[i]) > 1), lines[0])
    header = [f"column {number + 1}" for number in range(width)]
    above = [i for i in lines if i < start and len(rows[i]) == width]
    if len(above) > 2:  # rows with text ids, not a title and a header
        start = above[0]
    elif above:
        header = rows[above[-1]]
        if not header[0] and len(ids) > 1:
            raise DataError(f"{where}: its first column is a row index; save it without one")
        if any(isinstance(parse_id(cell), int) for cell in header[: len(ids)]):
            start, header = above[-1], [f"column {number + 1}" for number in range(width)]
    table = _parse(where, text, start, delimiter, [names[0] for names in ids] + header[len(ids) :])
    return replace(table, headed=bool(above) and start > above[-1])


def _head(text: str) -> list[str]:
    return [line[0] for line in itertools.islice(re.finditer(r".*\n?", text), _HEAD_LINES)]


def _reader(lines: Any, delimiter: str) -> Any:
    if delimiter == " ":
        lines = (line.replace("\t", " ") for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        cells = [cell.strip() for cell in next(_reader([line], delimiter), [])]
    except csv.Error:
        return []
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _find_header(
    head: list[str], layouts: Sequence[Sequence[Names]]
) -> tuple[int, str, list[str]] | None:
    """The first of the widest lines that fit, since a title may name a column too."""
    for delimiters in (",;\t|", " "):
        found = []
        for (number, line), delimiter in itertools.product(enumerate(head), delimiters):
            cells = _cells(line, delimiter)
            keys = set(map(key_of, cells))
            fits = any(all(keys.intersection(names) for names in layout) for layout in layouts)
            comment = line.startswith("#") and (delimiter == " " or cells[:1] != ["#"])
            if fits and not comment and (delimiter != " " or not set(",;") & {*line}):
                found.append((number, delimiter, cells))
        if found:
            return max(found, key=lambda one: len(one[2]))
    return None


def _parse(
    where: str, text: str, start: int, delimiter: str, header: list[str], listed: bool = True
) -> Records:
    header = [name or f"Unnamed: {number}" for number, name in enumerate(header)]
    keys = list(map(key_of, header))
    if (repeated := Counter(keys).most_common(1)[0])[1] > 1:
        raise DataError(f"{where}, line {start}: two columns are named {repeated[0]}")
    lines, problems = array("q"), dict[int, str]()
    rows = _rows(where, text, start, delimiter, len(header), lines, problems, listed)
    numbers = [numbering() for _ in header]
    codes = [array("q") for _ in header]
    while chunk := list(itertools.islice(rows, _CHUNK_ROWS)):
        for cells, number, own in zip(zip(*chunk, strict=True), numbers, codes, strict=True):
            own.extend(map(number.__getitem__, cells))
    columns = {
        key: Column(name, list(number), np.array(own, np.int64)).map(str.strip)
        for key, name, number, own in zip(keys, header, numbers, codes, strict=True)
    }
    every = np.arange(len(lines))
    return Records(where, delimiter, columns, np.array(lines, np.int64), every, problems)


def _rows(
    where: str,
    text: str,
    start: int,
    delimiter: str,
    width: int,
    lines: Any,
    problems: dict[int, str],
    listed: bool,
) -> Iterator[list[str]]:
    """Rows of `width` cells, without empty ones and comments. Fills `lines` and `problems`.

    Unless the file is a list of ids, a line with all its cells is a row even if it starts with #.
    """
    # The added line ends up inside a cell if a quote is left open.
    reader = _reader(itertools.islice(io.StringIO(text + "\n\n"), start, None), delimiter)
    end, last, padding = start, text.count("\n") + 2, 0
    try:
        for row in reader:
            line, end = end + 1, start + reader.line_num
            if end == last > line:
                raise DataError(f"{where}, line {line}: a quote is not closed")
            first = row[0] if row else ""
            if first[:1] in "# \t":
                comment = first[:2] in ("#", "# ") or (first[:1] == "#" and len(row) != width)
                comment &= listed or len(row) != width or not "".join(row[1:]).strip()
                gap = width == 1 and row == [""]  # "", as a table of one column has for a gap
                if (comment or not "".join(row).strip()) and not gap:
                    continue
            if len(row) != width:
                if len(row) < width or "".join(row[width:]).strip():
                    cause = f"{len(row)} cells, but the table has {width} columns"
                    problems[len(lines)] = f"line {line}: {cause}"
                    if (padding := padding + width - len(row)) > len(text) + (1 << 20):
                        raise DataError(f"{where}, {next(iter(problems.values()))}")
                row = (row + [""] * width)[:width]
            lines.append(line)
            yield row
    except csv.Error as error:
        raise DataError(f"{where}, line {end + 1}: {error}; is a quote not closed?") from None
