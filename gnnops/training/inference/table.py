"""A table of results, as CSV, JSON or a data frame."""

import csv
import html
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from gnnops._extras import require
from gnnops.training.store.files import as_json

_FORMULA = re.compile(r"\s*[=+@-](?!\d+(\.\d+)?$)|[\t\r]")
_SHOWN = 20  # the rows that a notebook shows


@dataclass(frozen=True)
class Predictions:
    """A row that could not be read has None for its outputs, and its cause under "error"."""

    columns: list[str]
    rows: list[list[Any]]
    notes: list[str]

    def to_csv(self, header: bool = True) -> str:
        """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
        file = io.StringIO()
        rows = [self.columns] * header + self.rows
        csv.writer(file, lineterminator="\n").writerows(map(_csv_cell, row) for row in rows)
        return file.getvalue()

    def to_pandas(self) -> Any:
        """The notes are in the frame's `attrs`."""
        frame = require("pandas", "frames").DataFrame(self.rows, columns=self.columns)
        frame.attrs["notes"] = list(self.notes)
        return frame

    def _repr_html_(self) -> str:
        more = [f"the first {_SHOWN} of {len(self.rows):,} rows"] * (len(self.rows) > _SHOWN)
        return as_html(self.columns, self.rows[:_SHOWN], more + self.notes)


def _csv_cell(cell: Any) -> Any:
    if type(cell) is list:  # the brackets keep it from being a formula
        return as_json(cell)
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def as_html(columns: Sequence[str], rows: Iterable[Sequence[Any]], notes: Iterable[str]) -> str:
    def tagged(tag: str, cells: Iterable[Any]) -> str:
        texts = ("" if cell is None else html.escape(str(cell)) for cell in cells)
        return "".join(f"<{tag}>{text}</{tag}>" for text in texts)

    body = "".join(f"<tr>{tagged('td', row)}</tr>" for row in rows)
    table = f"<table><thead><tr>{tagged('th', columns)}</tr></thead><tbody>{body}</tbody></table>"
    # Without these classes a notebook would typeset what stands between two dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{table}{tagged("p", notes)}</div>'


def csv_texts(chunks: Iterable[Predictions]) -> Iterator[str]:
    return (chunk.to_csv(header=not number) for number, chunk in enumerate(chunks))


def json_texts(chunks: Iterable[Predictions]) -> Iterator[str]:
    """The pieces of one object with the columns, all rows and all notes."""
    notes, started, comma = list[str](), False, ""
    for chunk in chunks:
        yield "" if started else f'{{"columns": {as_json(chunk.columns)}, "rows": ['
        yield comma + as_json(chunk.rows)[1:-1] if chunk.rows else ""
        notes, started, comma = notes + chunk.notes, True, ", " if chunk.rows else comma
    yield f'], "notes": {as_json(notes)}}}\n'
