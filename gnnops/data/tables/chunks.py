"""Files of molecules as tables, whole or a block of rows at a time."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gnnops._extras import require
from gnnops.data.errors import DataError
from gnnops.data.files import decode, read_blocks, read_file
from gnnops.data.formats.sdf import from_sdf
from gnnops.data.request import Request
from gnnops.data.tables.files import from_file, from_frame
from gnnops.data.tables.roles import header_test
from gnnops.data.tables.table import Table
from gnnops.data.tables.text import OpenQuote, header_of, read_below

_SDF_BLOCKS, _PARQUET_ROW = 32, 64  # how much longer a record is than a line; a row's bytes


def molecule_tables(
    path: Path, request: Request, block: int | None
) -> Iterator[Callable[[], Table]]:
    """What gives each table, of about `block` bytes of text. With None there is one."""
    where, ending = str(path), Path(path.name.lower().removesuffix(".gz")).suffix
    if ending == ".sdf":
        done = 0
        for content in read_blocks(path, block and block * _SDF_BLOCKS, b"$$$$"):
            if (text := decode(where, content)).strip() or not done:  # blank lines may end a file
                yield partial(from_sdf, where, text, done)
            done += text.count("\n$$$$")
    elif ending == ".parquet" and block and path.suffix.lower() == ending:
        yield from _row_groups(path, request, block // _PARQUET_ROW)
    elif ending in (".xlsx", ".parquet"):
        yield lambda: from_file(where, read_file(path), "molecules", request)
    else:
        texts = (decode(where, content) for content in read_blocks(path, block, b""))
        tables = _text_tables(where, texts, request, ending in (".smi", ".smiles"))
        found = 0
        for table in tables:
            if len(table):
                found += 1
                yield partial(_same, table)
        if not found:  # the reader says so
            yield partial(_same, table)


def _same(table: Table) -> Table:
    return table


def _text_tables(
    where: str, texts: Iterator[str], request: Request, listed: bool
) -> Iterator[Table]:
    fits, text, done = header_test("molecules", request), next(texts), 0
    listed = listed and not fits(next(iter(_words(text, 0).values()), "").split(",")[:1])
    start, mark, names = (0, "", []) if listed else header_of(where, text, fits, "smiles")
    while True:
        following = next(texts, None)
        try:
            if listed:
                words = _words(text, done)
                yield Table.of(where, ["smiles"], [[*words.values()]], np.array([*words]))
            else:
                yield read_below(where, text, start, mark, names, done)
            start, done, text = 0, done + text.count("\n"), ""
        except OpenQuote:  # a cell may run on into later blocks, for some megabytes
            if following is None or len(text) > 8 * max(len(following), 1 << 20):
                raise
        if following is None:
            return
        text += following


def _words(text: str, done: int) -> dict[int, str]:
    """With no header, all after a line's first word is a name."""
    lines = enumerate(text.split("\n"), done + 1)
    return {n: line.split()[0] for n, line in lines if line.strip()[:1] not in ("", "#")}


def _row_groups(path: Path, request: Request, rows: int) -> Iterator[Callable[[], Table]]:
    def table(batch: Any, done: int) -> Table:
        found = from_frame(batch, str(path))
        found.lines += done
        return found

    parquet, done = require("pyarrow.parquet", "tables"), 0
    try:
        for batch in parquet.ParquetFile(path).iter_batches(rows):
            yield partial(table, batch, done)
            done += len(batch)
    except (OSError, ValueError) as error:
        cause = " ".join(str(error).split())[:100]
        raise DataError(f"{path}: it is cut off, damaged or locked ({cause})") from None
    if not done:
        yield lambda: from_file(str(path), read_file(path), "molecules", request)
