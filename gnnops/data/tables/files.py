"""A table from a text file, a workbook, a Parquet file or a frame."""

import csv
import io
import zipfile
from typing import Any

from gnnops._extras import require
from gnnops.data.errors import DataError
from gnnops.data.files import decode, require_bounded
from gnnops.data.request import Request
from gnnops.data.tables.roles import NEEDS, header_test
from gnnops.data.tables.table import Table, pa
from gnnops.data.tables.text import read_headed, read_list

_LISTS = {"edge list": ("source", "target"), "labels": ("node",), "features": ("node",)}


def from_frame(frame: Any, where: str = "frame") -> Table:
    """From pandas, Polars or whatever else Arrow takes. A named index is a column."""
    if hasattr(frame, "reset_index"):  # whose columns may mix types, which Arrow's cannot
        frame = frame.reset_index() if any(frame.index.names) else frame
        return Table.of(where, frame.columns, (_values(column) for _, column in frame.items()))
    found = pa.table(frame)
    return Table.of(where, found.column_names, found.columns)


def _values(column: Any) -> Any:
    """Of a pandas column. Intervals, as from `pandas.cut`, are named as they print."""
    if str(getattr(column.dtype, "categories", column).dtype).startswith("interval"):
        column = column.astype(str).astype(object).where(column.notna())
    return list(column.where(column.notna(), None)) if column.dtype == object else pa.array(column)


def from_file(where: str, content: bytes, kind: str, request: Request) -> Table:
    """`kind` is one of `roles.NEEDS`. Of a workbook, the one sheet that has such a table."""
    name, fits = where.lower().removesuffix(".gz"), header_test(kind, request)

    def parse(text: str) -> Table:
        if kind in _LISTS:
            return read_list(where, text, fits, _LISTS[kind])
        return read_headed(where, text, fits, " and ".join(NEEDS[kind]))

    if not name.endswith((".xlsx", ".parquet")):
        return parse(decode(where, content))
    try:
        if name.endswith(".parquet"):
            file = require("pyarrow.parquet", "tables").ParquetFile(pa.BufferReader(content))
            require_bounded(where, 8 * file.metadata.num_rows, len(content))
            return from_frame(file.read(), where)
        sheets = _sheets(where, content)
    except (DataError, ModuleNotFoundError, MemoryError):
        raise
    except Exception as error:  # these libraries raise many kinds
        cause = " ".join(str(error).split())[:100]
        raise DataError(f"{where}: it is cut off, damaged or locked ({cause})") from None
    tables, faults = {}, [DataError(f"{where}: its sheets are empty")]
    for title, text in sheets.items():
        try:
            tables[title] = parse(text)
        except DataError as error:
            faults.append(error)
    if len(tables) > 1:
        raise DataError(
            f"{where}: the sheets {' and '.join(tables)} each hold such a table; keep one"
        )
    if not tables:
        raise faults[min(1, len(faults) - 1)]
    return tables.popitem()[1]


def _sheets(where: str, content: bytes) -> dict[str, str]:
    """Each as text, so that a title or an empty row is passed over as it is in any file."""
    members = zipfile.ZipFile(io.BytesIO(content)).infolist()
    require_bounded(where, sum(member.file_size for member in members), len(content))
    book = require("openpyxl", "tables").load_workbook(io.BytesIO(content), True, data_only=True)
    found = {}
    for sheet in book.worksheets:
        sheet.reset_dimensions()
        rows, text = list(sheet.values), io.StringIO()
        width = max(map(len, rows), default=0)
        require_bounded(where, width * len(rows), len(content))
        padded = ([*row, *[None] * (width - len(row))] if row else [] for row in rows)
        csv.writer(text, delimiter="\t", lineterminator="\n").writerows(padded)
        found[sheet.title] = text.getvalue()
    return {title: text for title, text in found.items() if text.strip()}
