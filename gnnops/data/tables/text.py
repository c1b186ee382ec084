"""Finds the separator and the header of a text file, and has Arrow read the rows below."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gnnops._extras import require
from gnnops.data.errors import DataError, listing
from gnnops.data.tables.cells import is_whole, parse_value
from gnnops.data.tables.table import Table, named, pa, pc

Fits = Callable[[Sequence[str]], bool]
"""Whether these are the names of the columns that a table needs."""
_HEAD_LINES = 100


class OpenQuote(DataError):
    """The text ends within a quoted cell."""


def read_headed(where: str, text: str, fits: Fits, wanted: str) -> Table:
    return read_below(where, text, *header_of(where, text, fits, wanted))


def read_below(
    where: str, text: str, start: int, mark: str, names: list[str], done: int = 0
) -> Table:
    """The rows after line `start` of a text that follows `done` lines of its file."""
    return _read(where, text, _head(text), start, mark, names, listed=False, done=done)


def header_of(where: str, text: str, fits: Fits, wanted: str) -> tuple[int, str, list[str]]:
    """Its line, the separator and the names."""
    head = _head(text)
    if found := _find_header(head, fits):
        return found
    rows = (_cells(line, mark) for line in head[:10] for mark in ",;\t|")
    first = listing([cell[:30] for cell in max(rows, key=len, default=[])])
    advice = f"say which is what with columns= (--columns NAME={wanted.split()[0]})"
    raise DataError(f"{where}: no header names the columns {wanted}, but {first!r}; {advice}")


def read_list(where: str, text: str, fits: Fits, ids: Sequence[str]) -> Table:
    """Rows that start with these columns of ids, unless a header says otherwise."""
    head = _head(text)
    if any(line.startswith("%%MatrixMarket") for line in head):
        raise DataError(f"{where}: a Matrix Market file is no list; remove its banner and sizes")
    # Ids may be hashtags, which shows in rows further down than comments stand.
    tags = re.search(r"^[^#\n].*\n(?:.*\n)*?#\w|^#\w.*[,;\t]#\w", "".join(head), re.MULTILINE)
    other = re.compile(r"$|%|#(?!\w)" if tags else r"$|%|#(?!N/A|[A-Z/0]+[!?])")
    lines = [i for i, line in enumerate(head) if not other.match(line.strip(' \t,;|"\n'))]
    if not lines:
        raise DataError(f"{where}: there are no rows in its first {_HEAD_LINES} lines")
    if (found := _find_header(head, fits)) and all(
        len(_cells(head[i], found[1])) != len(found[2]) for i in lines if i < found[0] - 1
    ):
        return _read(where, text, head, *found)

    last = next((head[i] for i in reversed(lines) if re.search(r"\S[\t;|, ]", head[i])), "")
    spaced = re.match(r" *\d+ +[-\d]", last)  # then a comma is a decimal one
    mark = next((mark for mark in "\t;|," if mark in last and not spaced), " ")
    rows = {i: row for i in lines if len(row := _cells(head[i], mark)) > 1}
    if not rows:
        raise DataError(f"{where}: expected rows of two or more values, starting with a node id")
    width = Counter(map(len, reversed(rows.values()))).most_common(1)[0][0]
    numbered = [i for i, row in rows.items() if all(map(is_whole, row[: len(ids)]))]
    start = next(iter(rows))
    if numbered and len(numbered) * 2 > sum(i >= numbered[0] for i in rows):
        above = [i for i in rows if i < numbered[0] and len(rows[i]) == width]
        start = above[0] if above[2:] else above[-1] if above else numbered[0]
    first, *others = (row for i, row in rows.items() if i >= start)
    # A header stands over numbers, and its names are no ids. Ids come first, or after a counter.
    below = {cell for row in others for cell in row}
    over_numbers = any(
        (not name or _is_word(name)) and not any(map(_is_word, column))
        for name, column in zip(first, zip(*others, strict=False), strict=False)
    )
    if (
        over_numbers
        and any(map(_is_word, first))
        and not any(is_whole(cell) or cell in below for cell in first[: len(ids)] if cell)
    ):
        return _read(where, text, head, start + 1, mark, first + [""] * (width - len(first)))
    names = [*ids, *(f"column {number + 1}" for number in range(len(ids), width))]
    return replace(_read(where, text, head, start, mark, names), headed=False)


def _is_word(cell: str) -> bool:
    return isinstance(parse_value(cell, decimal_comma=True), str)


def _head(text: str) -> list[str]:
    return [line[0] for line in itertools.islice(re.finditer(r".*\n?", text), _HEAD_LINES)]


def _cells(line: str, mark: str, trimmed: bool = True) -> list[str]:
    line = line.replace("\t", " ").strip() if mark == " " else line
    try:
        found = next(csv.reader(io.StringIO(line), delimiter=mark, skipinitialspace=True), [])
    except csv.Error:
        return []
    while trimmed and found and not found[-1].strip():
        found.pop()
    return [cell.strip() for cell in found]


def _find_header(head: list[str], fits: Fits) -> tuple[int, str, list[str]] | None:
    """The first of the widest lines that fit, since a title may name a column too."""
    for marks in (",;\t|", " "):
        found = []
        for (number, line), mark in itertools.product(enumerate(head, 1), marks):
            names = _cells(line, mark)
            comment = line.startswith("#") and (mark == " " or names[:1] != ["#"])
            if not comment and (mark != " " or not set(",;") & {*line}) and fits(names):
                found.append((number, mark, names))
        if found:
            return max(found, key=lambda one: len(one[2]))
    return None


def _read(
    where: str,
    text: str,
    head: list[str],
    start: int,
    mark: str,
    names: list[str],
    listed: bool = True,
    done: int = 0,
) -> Table:
    """The rows from line `start` on, without empty ones and comments.

    Unless the file is a list of ids, a line with all its cells is a row even if it starts with #.
    """
    body = text[sum(map(len, head[:start])) :]
    if mark == " " and any(gap in f"\n{body}\n" for gap in ("  ", "\t", " \n", "\n ")):
        body = "\n".join(" ".join(line.split()) for line in body.split("\n"))
    if quoted := '"' in body:
        body = re.sub(f'(?<=[{mark}]) +"', '"', body)
    counts = Counter(len(_cells(line, mark, False)) for line in head[start:] if line.strip())
    width = max(len(names), *(count for count, _ in counts.most_common(1)), 1)
    if width > 16 and width * body.count("\n") > 8 * len(body) + (1 << 22):
        raise DataError(f"{where}: most of its lines lack most of its {width:,} columns")
    # The last line ends up inside a cell if a quote is left open.
    body += "\n" * (body[-1:] not in "\n") + "\0" + mark * (width - 1) + "\n"
    columns, odd = _parse(body.encode(), mark, width, quoted)
    lines = np.arange(len(columns[0])) + (first := done + start + 1)
    for column in columns if quoted else ():
        lines[1:] += np.asarray(pc.count_substring(column, "\n"))[:-1].cumsum()
    if columns[0][-1].as_py() != "\0":
        raise OpenQuote(f"{where}, line {lines[-1]}: a quote is not closed")
    if quoted or not body.isascii() or any(gap in body for gap in {" ", "\t"} - {mark}):
        columns = list(map(pc.utf8_trim_whitespace, columns))

    filled = np.stack([np.asarray(pc.binary_length(column)) > 0 for column in columns])
    kept = np.asarray(filled.any(0))
    ragged = dict.fromkeys(np.flatnonzero(filled[len(names) :].any(0)).tolist(), width)
    ragged |= {n: len(row) for n, row in odd.items() if len(row) < len(names) or any(row[width:])}
    if quoted and width == 1:  # a table of one column writes a gap as ""
        kept |= np.array([line == '""' for line in body.split("\n")])[lines - first]
    for row in np.flatnonzero(np.asarray(pc.starts_with(columns[0], "#"))) if "#" in body else ():
        remark = columns[0][row].as_py()[:2] in ("#", "# ") and (
            listed or not filled[1:, row].any()
        )
        kept[row] = not (remark or row in ragged)
    kept[-1] = False
    columns = [one[:-1] if kept[:-1].all() else one.filter(kept) for one in columns[: len(names)]]
    table = Table(where, named(where, names, columns), lines[kept], semicolons=mark == ";")
    for number in filter(kept.__getitem__, sorted(ragged)):
        cause = f"{ragged[number]} cells, but the table has {len(names)} columns"
        table.report(np.searchsorted(table.lines, lines[number]), cause)
    return table


def _parse(
    content: bytes, mark: str, width: int, quoted: bool, threads: bool = True
) -> tuple[list[Any], dict[int, list[str]]]:
    """Columns with a cell for every row of the file, and the rows that have another width."""
    arrow, keys, odd = require("pyarrow.csv", "tables"), list(map(str, range(width))), {}
    threads = threads and not quoted and width < 1000

    def keep(row: Any) -> str:
        odd[row.number - 1] = _cells(row.text, mark, False)
        return "skip"

    block = 1 << 21 if threads else min(len(content), 1 << 30)
    try:
        found = arrow.read_csv(
            pa.py_buffer(content),
            arrow.ReadOptions(use_threads=threads, block_size=block, column_names=keys),
            arrow.ParseOptions(
                delimiter=mark,
                newlines_in_values=quoted,
                ignore_empty_lines=False,
                invalid_row_handler=None if threads else keep,
            ),
            arrow.ConvertOptions(column_types=dict.fromkeys(keys, pa.large_string())),
        )
    except pa.ArrowInvalid:  # only a single thread knows the numbers of the odd rows
        if not threads:
            raise
        return _parse(content, mark, width, quoted, threads=False)
    if odd:
        padded = zip(*((row + [""] * width)[:width] for row in odd.values()), strict=True)
        places = np.delete(np.arange(len(found) + len(odd)), list(odd))
        found = pa.concat_tables([found, pa.table(list(map(list, padded)), schema=found.schema)])
        found = found.take(np.argsort(np.concatenate([places, list(odd)])))
    return [column.combine_chunks() for column in found.columns], odd
